// NCCL's calls that ppl may use. A call takes effect only after its communicator has been polled a
// few times, or now and then at once.

#include <fmt/format.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <thread>

#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/messages.h"
#include "tests/cuda/standin/pairing.h"

using namespace ppl::standin;

struct ncclComm {
  std::string name;  // The same on all its ranks.
  int rank;
  int gpu;
  std::vector<int> gpus;  // Of each rank.

  bool is_world = false;
  bool exists = true;
  ncclResult_t failure = ncclSuccess;
  std::function<bool(Machine&)> progress;  // Of the call in progress. True once it is over.
  uint64_t polls_left = 0;

  uint64_t splits = 0;
  // A rank's nth collective meets the others' nth, as does its nth transfer along one direction.
  std::map<std::string, uint64_t> calls;
  std::set<std::string> connected;
  Stream* stream = nullptr;  // Of the latest call, as are the next two.
  Point latest;
  Clock clock;
};

namespace {

// Nothing is freed, so that a use after the end is seen. The machine's lock guards it.
std::deque<ncclComm>& communicators() {
  static auto& all = *new std::deque<ncclComm>;
  return all;
}

thread_local int group_depth = 0;
thread_local bool group_aborts = false;

void require_existing(ncclComm_t comm, const std::string& call) {
  if (!comm || !comm->exists) violation(call + " uses a null, destroyed or aborted communicator");
}

void require_idle(ncclComm_t comm, const std::string& call) {
  require_existing(comm, call);
  if (comm->progress) violation(call + " uses a communicator whose last call is in progress");
  if (comm->gpu != current_gpu()) violation(call + " uses a communicator of another GPU");
  if (group_depth > 0) violation(call + " is in a group, which the stand-in has only for aborts");
}

void require_sound(const ncclConfig_t* config) {
  if (!config || config->size != sizeof *config || config->magic != 0xcafebeef) {
    violation("a communicator's config doesn't start from NCCL_CONFIG_INITIALIZER");
  }
  if (config->blocking != 0) violation("a communicator is blocking, and can't be aborted safely");
  if (config->splitShare == 1) violation("communicators share resources, and so their order");
}

std::vector<int> ranks_below(size_t count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// Every byte of an id follows from its first eight, so that one that was cut short is seen.
ncclUniqueId id_of(uint64_t number) {
  ncclUniqueId id{};
  for (size_t i = 0; i < sizeof id; ++i) id.internal[i] = static_cast<char>(i * 2 + 1);
  std::memcpy(id.internal, &number, sizeof number);
  return id;
}

ncclResult_t poll(Machine& machine, ncclComm& comm) {
  if (machine.gpus[comm.gpu].fault == Fault::network) comm.failure = ncclRemoteError;
  if (comm.progress && comm.polls_left > 0) {
    --comm.polls_left;
  } else if (comm.progress && comm.progress(machine)) {
    comm.progress = nullptr;
  }
  return comm.progress ? ncclInProgress : comm.failure;
}

ncclResult_t start(Machine& machine, ncclComm& comm, std::function<bool(Machine&)> progress) {
  comm.progress = std::move(progress);
  comm.polls_left = machine.draw(4);
  return poll(machine, comm);
}

// An allocation may wait for the kernels on all the process's GPUs, and one of the world's spins
// until this rank joins it.
void connect_route(Machine& machine) {
  if (settings().fault != Fault::none) return;
  for (const ncclComm& comm : communicators()) {
    if (comm.exists && comm.is_world && !machine.reached(comm.latest)) {
      violation("a route connects while another thread's collective waits for it");
    }
  }
}

// A collective has no `ends`, and a transfer has the sender's rank and the receiver's.
ncclResult_t communicate(const std::string& name, ncclComm_t comm, cudaStream_t handle,
                         const std::vector<int>& ends, const Collective::Call& call,
                         const void* from, void* to) {
  const Machine::Lock machine;
  require_idle(comm, name);
  if (const ncclResult_t status = poll(*machine, *comm); status != ncclSuccess) return status;
  Stream& stream = machine->stream(handle, name);
  if (!ends.empty() && comm->stream != &stream && !machine->known_to_hosts(comm->latest)) {
    violation(name + " uses a communicator that another stream is using");
  }
  if (comm->connected.insert(name).second) {
    machine->may_wait_for_gpu("NCCL's first connection");
    if (!ends.empty()) connect_route(*machine);
  }

  const std::string series = fmt::format("{}-calls-{}", comm->name, fmt::join(ends, "-"));
  Attendance own{.topic = fmt::format("{}-{}", series, comm->calls[series]++),
                 .call = call,
                 .from = from,
                 .to = to,
                 .aborted = [comm] { return !comm->exists; }};
  std::string label = name + " with GPU";
  for (const int rank : ends.empty() ? ranks_below(comm->gpus.size()) : ends) {
    if (rank < 0 || rank >= std::ssize(comm->gpus)) violation(name + " has no such peer");
    if (rank == comm->rank) own.member = own.gpus.size();
    if (rank != comm->rank) label += fmt::format(" {}", comm->gpus[rank]);
    own.gpus.push_back(comm->gpus[rank]);
  }
  Paired paired = pair_up(own);
  paired.work.name = label;

  Host::current().enqueued();
  stream.lent = true;
  return start(*machine, *comm, [comm, &stream, paired](Machine& machine) {
    stream.lent = false;
    stream.clock.join(comm->clock);
    machine.enqueue(stream, paired.work, paired.accesses);
    comm->stream = &stream;
    comm->latest = stream.end();
    comm->clock = stream.clock;
    return true;
  });
}

void require_sum(ncclRedOp_t operation) {
  if (operation != ncclSum) violation("the stand-in's only reduction is the sum");
}

// Freeing a communicator's memory waits for every kernel on the GPU.
void finish_aborts() {
  while (settings().abort_blocks) std::this_thread::sleep_for(std::chrono::hours(1));
  const Machine::Lock machine;
  for (const ncclComm& comm : communicators()) {
    if (comm.exists && comm.gpu == current_gpu() && comm.stream && !machine->reached(comm.latest)) {
      violation("an abort waits for a communicator that is not aborted in the same group");
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are NVIDIA's.

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "a peer or the network failed" : "a system call failed";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return settings().fault == Fault::memory ? "Cuda failure 2 'out of memory'"
                                           : "the stand-in planted this fault";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Machine::Lock machine;
  static uint64_t made = 0;
  *id = id_of(static_cast<uint64_t>(getpid()) << 32 | ++made);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Machine::Lock machine;
  require_sound(config);
  machine->may_wait_for_gpu("ncclCommInitRankConfig");
  if (!machine->gpus[current_gpu()].yields) violation("a host's waits would starve NCCL's proxy");
  uint64_t number = 0;
  std::memcpy(&number, id.internal, sizeof number);
  if (!std::ranges::equal(id.internal, id_of(number).internal)) violation("an id is damaged");
  if (rank < 0 || rank >= ranks) violation("a rank is not in its communicator");

  communicators().push_back({std::to_string(number), rank, current_gpu()});
  ncclComm* comm = *made = &communicators().back();
  comm->is_world = true;
  const bool fails = settings().fault == Fault::start || settings().fault == Fault::memory;
  if (fails && comm->gpu == faulty_gpu) {
    comm->failure = ncclSystemError;
    return start(*machine, *comm, [](Machine& /*machine*/) { return true; });
  }
  post(comm->name, rank, fmt::format("{} {} {}", comm->gpu, ranks, text_of("NCCL_HOSTID")));
  return start(*machine, *comm, [comm, ranks](Machine& /*machine*/) {
    const auto messages = collect(comm->name, ranks_below(ranks));
    if (!messages) return false;
    if (std::set(messages->begin(), messages->end()).size() < messages->size()) {
      violation("two ranks of a communicator are on one GPU of one host");
    }
    for (const std::string& message : *messages) {
      int count = 0;
      std::istringstream(message) >> comm->gpus.emplace_back() >> count;
      if (count != ranks) violation("ranks disagree on how many they are");
    }
    return true;
  });
}

// As NCCL's does, it returns success while it is in progress.
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  const Machine::Lock machine;
  require_idle(parent, "ncclCommSplit");
  if (config) require_sound(config);
  machine->may_wait_for_gpu("ncclCommSplit");
  if (text_of("NCCL_LAUNCH_ORDER_IMPLICIT") != "1") {
    violation("a GPU gets a second communicator without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  }

  *made = nullptr;
  const std::string topic = fmt::format("{}-split-{}", parent->name, parent->splits++);
  post(topic, parent->rank, fmt::format("{} {}", color, key));
  start(*machine, *parent, [=](Machine& /*machine*/) {
    const auto messages = collect(topic, ranks_below(parent->gpus.size()));
    if (!messages || color == NCCL_SPLIT_NOCOLOR) return messages.has_value();
    std::multimap<int, int> members;  // From keys to the parent's ranks.
    for (int rank = 0; rank < std::ssize(*messages); ++rank) {
      int their_color = 0;
      int their_key = 0;
      std::istringstream((*messages)[rank]) >> their_color >> their_key;
      if (their_color == color) members.emplace(their_key, rank);
    }
    ncclComm child{.name = fmt::format("{}-{}", topic, color), .gpu = parent->gpu};
    for (const auto& [their_key, rank] : members) {
      if (rank == parent->rank) child.rank = static_cast<int>(child.gpus.size());
      child.gpus.push_back(parent->gpus[rank]);
    }
    *made = &communicators().emplace_back(std::move(child));
    return true;
  });
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  const Machine::Lock machine;
  require_existing(comm, "ncclCommGetAsyncError");
  *status = poll(*machine, *comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Machine::Lock machine;
  require_idle(comm, "ncclCommDestroy");
  if (!machine->known_to_hosts(comm->latest)) violation("ncclCommDestroy waits for its transfers");
  comm->exists = false;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const Machine::Lock machine;
    require_existing(comm, "ncclCommAbort");
    if (settings().abort_blocks) {
      std::fputs("stand-in: ncclCommAbort blocks\n", stderr);
    } else {
      if (comm->progress) comm->progress(*machine);
      comm->exists = false;
      machine->wake();
    }
  }
  group_aborts = group_depth > 0;
  if (!group_aborts) finish_aborts();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--group_depth < 0) violation("a group ends that has not started");
  if (group_depth == 0 && std::exchange(group_aborts, false)) finish_aborts();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return communicate("ncclSend", comm, stream, {comm->rank, peer},
                     {Collective::Kind::transfer, count, type}, from, nullptr);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return communicate("ncclRecv", comm, stream, {peer, comm->rank},
                     {Collective::Kind::transfer, count, type}, nullptr, to);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return communicate("ncclAllGather", comm, stream, {}, {Collective::Kind::all_gather, count, type},
                     from, to);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  require_sum(operation);
  return communicate("ncclReduceScatter", comm, stream, {},
                     {Collective::Kind::reduce_scatter, count, type}, from, to);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  require_sum(operation);
  return communicate("ncclAllReduce", comm, stream, {}, {Collective::Kind::all_reduce, count, type},
                     from, to);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
