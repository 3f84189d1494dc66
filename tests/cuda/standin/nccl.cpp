// NCCL's calls that ppl may use, on blocking communicators.

#include <fmt/format.h>
#include <fmt/ranges.h>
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
#include "tests/cuda/standin/nccl_setup.h"
#include "tests/cuda/standin/pairing.h"

using namespace ppl::standin;

struct ncclComm {
  std::string name;  // The same on all its ranks.
  int rank;
  int gpu;
  NcclSetup setup;
  std::vector<int> gpus;  // Of each rank.

  bool is_world = false;
  bool exists = true;
  bool in_call = false;
  int64_t bytes = 0;   // That it has taken of the GPU.
  uint64_t order = 0;  // Of its sums.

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

thread_local const char* last_complaint = "the stand-in planted this fault";
thread_local int group_depth = 0;
thread_local bool group_aborts = false;

struct Request {
  std::string name;
  ncclComm_t comm;
  cudaStream_t stream;
  std::vector<int>
      ends;  // A collective has none, and a transfer the sender's rank and the receiver's.
  Collective::Call call;
  const void* from;
  void* to;
};

thread_local std::vector<Request> grouped;  // Nothing is enqueued before the group ends.

void require_existing(ncclComm_t comm, const std::string& call) {
  if (!comm || !comm->exists) violation(call + " uses a null, destroyed or aborted communicator");
}

void require_idle(ncclComm_t comm, const std::string& call) {
  require_existing(comm, call);
  if (comm->in_call) violation(call + " uses a communicator that another thread is calling");
  if (comm->gpu != current_gpu()) violation(call + " uses a communicator of another GPU");
  if (group_depth > 0)
    violation(call + " is in a group, which is only for communication and aborts");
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

ncclResult_t status_of(const Machine& machine, const ncclComm& comm) {
  return machine.gpus[comm.gpu].fault == Fault::network ? ncclRemoteError : ncclSuccess;
}

// NCCL has the same words for any resource that CUDA can't give.
ncclResult_t out_of_memory() {
  last_complaint = "Cuda failure 2 'out of memory'";
  return ncclUnhandledCudaError;
}

ncclResult_t take(Machine& machine, ncclComm& comm, int64_t bytes) {
  if (!machine.memory.take(comm.gpu, bytes)) return out_of_memory();
  comm.bytes += bytes;
  return ncclSuccess;
}

// Blocks, without the machine's lock, until each of so many ranks has posted.
std::vector<std::string> await_messages(const std::string& topic, size_t ranks) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    const Machine::Lock machine;
    if (auto messages = collect(topic, ranks_below(ranks))) return std::move(*messages);
  }
}

// `world` is the size of the communicator of all the ranks.
ncclResult_t make(ncclComm comm, size_t world, ncclComm_t* made) {
  const Machine::Lock machine;
  if (comm.setup.nvls && settings().fault == Fault::multicast) return out_of_memory();
  comm.order = comm.setup.channels;
  if (!comm.setup.fixed_order) comm.order += 64 * (world + 64 * comm.gpus[0]);
  const ncclResult_t status = take(*machine, comm, comm.setup.start_bytes());
  if (status == ncclSuccess) *made = &communicators().emplace_back(std::move(comm));
  return status;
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

// Unless it is told which, NCCL takes a tree for a small collective, and a ring for a large one.
// Each pair of ranks connects by itself, and a group connects all its pairs before it starts.
ncclResult_t connect(Machine& machine, const Request& request, bool is_alone) {
  ncclComm& comm = *request.comm;
  const bool transfer = request.call.kind == Collective::Kind::transfer;
  if (!transfer && comm.setup.eager) return ncclSuccess;
  const bool ring = comm.setup.only_rings || request.call.bytes() > 64;
  const std::string way = transfer ? "route" : ring ? "ring" : "tree";
  if (!comm.connected.insert(fmt::format("{} {}", way, fmt::join(request.ends, " "))).second)
    return ncclSuccess;
  machine.may_wait_for_gpu("a connection of NCCL's");
  if (transfer && is_alone) connect_route(machine);
  return comm.connected.insert(way).second ? take(machine, comm, comm.setup.connection_bytes())
                                           : ncclSuccess;
}

// `starts_kernel` is false for the later calls of a group.
ncclResult_t enqueue(Request request, bool starts_kernel) {
  auto& [name, comm, handle, ends, call, from, to] = request;
  const Machine::Lock machine;
  require_idle(comm, name);
  if (const ncclResult_t status = status_of(*machine, *comm); status != ncclSuccess) return status;
  Stream& stream = machine->live_stream(handle, name);
  if (!ends.empty() && comm->stream != &stream && !machine->known_to_hosts(comm->latest)) {
    violation(name + " uses a communicator that another stream is using");
  }
  if (const ncclResult_t status = connect(*machine, request, true); status != ncclSuccess) {
    return status;
  }
  call.order += comm->order;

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

  stream.clock.join(comm->clock);
  machine->enqueue(stream, paired.work, paired.accesses);
  if (starts_kernel) machine->note_call(comm, stream, name);
  comm->stream = &stream;
  comm->latest = stream.end();
  comm->clock = stream.clock;
  return ncclSuccess;
}

ncclResult_t communicate(Request request) {
  if (group_depth == 0) return enqueue(std::move(request), true);
  grouped.push_back(std::move(request));
  return ncclSuccess;
}

// A group's collectives become one kernel, whose channels NCCL shares out by all their sizes. Its
// transfers run side by side, which here is one after another, in an order that all ranks share.
ncclResult_t enqueue_group(std::vector<Request> requests) {
  std::ranges::stable_sort(requests, {}, &Request::ends);
  uint64_t order = 0;
  for (const Request& request : requests) {
    if (request.comm != requests[0].comm || request.stream != requests[0].stream) {
      violation("a group has several communicators or streams, and makes each wait for all");
    }
    if (requests.size() > 1 && request.ends.empty()) order = 31 * order + request.call.bytes();
    if (request.ends.empty()) continue;
    const Machine::Lock machine;
    require_existing(request.comm, request.name);
    if (const ncclResult_t status = connect(*machine, request, false); status != ncclSuccess)
      return status;
  }
  for (Request& request : requests) {
    request.call.order = order;
    const ncclResult_t status = enqueue(request, &request == requests.data());
    if (status != ncclSuccess) return status;
  }
  return ncclSuccess;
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
  // A real library tells which CUDA it was built with only in such a constant.
  [[gnu::used]] static const auto& banner = "NCCL version 2.26.2+cuda12.2";
  *version = settings().fault == Fault::old_nccl      ? NCCL_VERSION(2, 20, 5)
             : settings().fault == Fault::serial_nccl ? NCCL_VERSION(2, 26, 2)
                                                      : NCCL_VERSION(2, 28, 9);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  if (status == ncclUnhandledCudaError) return "a call of CUDA failed";
  return status == ncclRemoteError ? "a peer or the network failed" : "a system call failed";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_complaint; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Machine::Lock machine;
  static uint64_t made = 0;
  *id = id_of(static_cast<uint64_t>(getpid()) << 32 | ++made);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  uint64_t number = 0;
  std::memcpy(&number, id.internal, sizeof number);
  if (!std::ranges::equal(id.internal, id_of(number).internal)) violation("an id is damaged");
  if (rank < 0 || rank >= ranks) violation("a rank is not in its communicator");
  ncclComm comm{std::to_string(number), rank, current_gpu(), NcclSetup(config)};
  comm.is_world = true;
  *made = nullptr;
  {
    const Machine::Lock machine;
    machine->may_wait_for_gpu("ncclCommInitRankConfig");
    if (!machine->gpus[comm.gpu].yields) violation("a host's waits would starve NCCL's proxy");
    if (settings().fault == Fault::start && comm.gpu == faulty_gpu) return ncclSystemError;
    post(comm.name, rank, fmt::format("{} {} {}", comm.gpu, ranks, text_of("NCCL_HOSTID")));
  }
  const std::vector<std::string> messages = await_messages(comm.name, ranks);
  if (std::set(messages.begin(), messages.end()).size() < messages.size()) {
    violation("two ranks of a communicator are on one GPU of one host");
  }
  for (const std::string& message : messages) {
    int count = 0;
    std::istringstream(message) >> comm.gpus.emplace_back() >> count;
    if (count != ranks) violation("ranks disagree on how many they are");
  }
  return make(std::move(comm), ranks, made);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  if (text_of("NCCL_LAUNCH_ORDER_IMPLICIT") != "1") {
    violation("a GPU gets a second communicator without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  }
  *made = nullptr;
  std::string topic;
  {
    const Machine::Lock machine;
    require_idle(parent, "ncclCommSplit");
    machine->may_wait_for_gpu("ncclCommSplit");
    parent->in_call = true;
    topic = fmt::format("{}-split-{}", parent->name, parent->splits++);
    post(topic, parent->rank, fmt::format("{} {}", color, key));
  }
  const std::vector<std::string> messages = await_messages(topic, parent->gpus.size());
  {
    const Machine::Lock machine;
    parent->in_call = false;
  }
  if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;

  std::multimap<int, int> members;  // From keys to the parent's ranks.
  for (int rank = 0; rank < std::ssize(messages); ++rank) {
    int their_color = 0;
    int their_key = 0;
    std::istringstream(messages[rank]) >> their_color >> their_key;
    if (their_color == color) members.emplace(their_key, rank);
  }
  ncclComm child{fmt::format("{}-{}", topic, color), 0, parent->gpu, NcclSetup(config)};
  for (const auto& [their_key, rank] : members) {
    if (rank == parent->rank) child.rank = static_cast<int>(child.gpus.size());
    child.gpus.push_back(parent->gpus[rank]);
  }
  return make(std::move(child), parent->gpus.size(), made);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  const Machine::Lock machine;
  require_existing(comm, "ncclCommGetAsyncError");
  *status = status_of(*machine, *comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Machine::Lock machine;
  require_idle(comm, "ncclCommDestroy");
  if (!machine->known_to_hosts(comm->latest)) violation("ncclCommDestroy waits for its transfers");
  machine->memory.take(comm->gpu, -comm->bytes);
  comm->exists = false;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const Machine::Lock machine;
    require_existing(comm, "ncclCommAbort");
    if (comm->in_call) violation("a blocking communicator is aborted during a call");
    if (settings().abort_blocks) {
      std::fputs("stand-in: ncclCommAbort blocks\n", stderr);
    } else {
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
  if (group_depth > 0) return ncclSuccess;
  if (std::exchange(group_aborts, false)) finish_aborts();
  return enqueue_group(std::exchange(grouped, {}));
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return communicate({"ncclSend",
                      comm,
                      stream,
                      {comm->rank, peer},
                      {Collective::Kind::transfer, count, type},
                      from,
                      nullptr});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return communicate({"ncclRecv",
                      comm,
                      stream,
                      {peer, comm->rank},
                      {Collective::Kind::transfer, count, type},
                      nullptr,
                      to});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return communicate(
      {"ncclAllGather", comm, stream, {}, {Collective::Kind::all_gather, count, type}, from, to});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  require_sum(operation);
  return communicate({"ncclReduceScatter",
                      comm,
                      stream,
                      {},
                      {Collective::Kind::reduce_scatter, count, type},
                      from,
                      to});
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  require_sum(operation);
  return communicate(
      {"ncclAllReduce", comm, stream, {}, {Collective::Kind::all_reduce, count, type}, from, to});
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
