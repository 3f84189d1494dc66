// NCCL's calls that ppl may use, for ranks that are threads of this process. A call takes effect
// only after its communicator has been polled a few times, or now and then at once.

#include <fmt/core.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "tests/cuda/standin/collectives.h"
#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/machine.h"

using namespace ppl::standin;

namespace {

// The calls that pair up: each rank's nth on a communicator, or along one direction of a pair.
struct Pairing {
  std::shared_ptr<Meeting> meeting;
  std::shared_ptr<Collective> collective;
};

struct Split {
  struct Request {
    int color;
    int key;
    int rank;
    auto operator<=>(const Request&) const = default;
  };

  std::set<Request> requests;
  std::map<int, struct Clique*> children;  // By color.
};

// What the ranks of a communicator share.
struct Clique {
  explicit Clique(size_t ranks) : members(ranks) {}

  bool complete() const { return std::ranges::count(members, nullptr) == 0; }

  std::vector<ncclComm*> members;
  std::map<std::pair<std::vector<int>, uint64_t>, Pairing> pairings;  // By ranks and number.
  std::map<uint64_t, Split> splits;
};

}  // namespace

struct ncclComm {
  Clique* clique;
  int rank;
  int gpu;

  bool exists = true;
  ncclResult_t failure = ncclSuccess;
  std::function<bool(Machine&)> progress;  // Of the call in progress. True once it is over.
  uint64_t polls_left = 0;

  uint64_t splits = 0;
  std::map<std::vector<int>, uint64_t> calls;  // By the ranks that take part.
  std::set<std::string> connected;
  Stream* stream = nullptr;
  Point latest;
};

namespace {

// Nothing is freed, so that a use after the end is seen. The machine's lock guards it.
struct Registry {
  std::deque<Clique> cliques;
  std::deque<ncclComm> communicators;
  std::vector<Clique*> by_id;
};

Registry& registry() {
  static Registry& registry = *new Registry;
  return registry;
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

ncclComm* add_member(Clique& clique, int rank, int gpu) {
  if (rank < 0 || rank >= std::ssize(clique.members) || clique.members[rank]) {
    violation(fmt::format("a communicator of {} has no free rank {}", clique.members.size(), rank));
  }
  for (const ncclComm* other : clique.members) {
    if (other && other->gpu == gpu) violation("two ranks of a communicator are on one GPU");
  }
  registry().communicators.push_back({&clique, rank, gpu});
  return clique.members[rank] = &registry().communicators.back();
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

// Finds the peers' matching calls, or leaves this one for them to find.
Pairing pair_up(ncclComm& comm, const std::vector<int>& ranks, const Collective::Call& call) {
  const std::pair key(ranks, comm.calls[ranks]++);
  Pairing& pairing = comm.clique->pairings[key];
  if (!pairing.meeting) {
    pairing = {std::make_shared<Meeting>(), std::make_shared<Collective>(call, ranks.size())};
    pairing.meeting->run = [collective = pairing.collective] { collective->run(); };
    for (const int rank : ranks) {
      if (rank < 0 || rank >= std::ssize(comm.clique->members)) violation("there is no such peer");
      pairing.meeting->seats.push_back({comm.clique->members[rank]->gpu});
    }
  } else if (pairing.collective->call() != call) {
    violation(fmt::format("{} meets {}", call.describe(), pairing.collective->call().describe()));
  }
  Pairing found = pairing;
  if (found.collective->lacks_one()) comm.clique->pairings.erase(key);
  return found;
}

ncclResult_t communicate(const std::string& name, ncclComm_t comm, cudaStream_t handle,
                         std::vector<int> ranks, const Collective::Call& call, const void* from,
                         void* to) {
  const Machine::Lock machine;
  require_idle(comm, name);
  if (const ncclResult_t status = poll(*machine, *comm); status != ncclSuccess) return status;
  Stream& stream = machine->stream(handle, name);
  if (comm->stream != &stream && !machine->known_to_hosts(comm->latest)) {
    violation(name + " uses a communicator that another stream is using");
  }
  if (comm->connected.insert(name).second) machine->may_wait_for_gpu("NCCL's first connection");

  if (ranks.empty()) {
    for (const ncclComm* member : comm->clique->members) ranks.push_back(member->rank);
  }
  const Pairing pairing = pair_up(*comm, ranks, call);
  const auto seat = static_cast<size_t>(std::ranges::find(ranks, comm->rank) - ranks.begin());
  pairing.meeting->seats[seat].aborted = [comm] { return !comm->exists; };
  std::string label = name + " with GPU";
  for (const Meeting::Seat& other : pairing.meeting->seats) {
    if (other.gpu != comm->gpu) label += fmt::format(" {}", other.gpu);
  }

  stream.lent = true;
  const Work work{.name = label, .meeting = pairing.meeting, .seat = seat};
  return start(
      *machine, *comm,
      [comm, &stream, work, accesses = pairing.collective->add(seat, from, to)](Machine& machine) {
        stream.lent = false;
        machine.enqueue(stream, work, accesses);
        comm->stream = &stream;
        comm->latest = stream.end();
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
  for (const ncclComm& comm : registry().communicators) {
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

const char* ncclGetLastError(ncclComm_t /*comm*/) { return "the stand-in planted this fault"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Machine::Lock machine;
  registry().by_id.push_back(nullptr);
  // In the last bytes, so that an id that was cut short is unknown.
  const size_t number = registry().by_id.size();
  *id = {};
  std::memcpy(std::end(id->internal) - sizeof number, &number, sizeof number);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Machine::Lock machine;
  require_sound(config);
  machine->may_wait_for_gpu("ncclCommInitRankConfig");
  size_t number = 0;
  std::memcpy(&number, std::end(id.internal) - sizeof number, sizeof number);
  if (number == 0 || number > registry().by_id.size()) violation("an id is not of this process");
  Clique*& clique = registry().by_id[number - 1];
  if (!clique) clique = &registry().cliques.emplace_back(ranks);
  if (std::ssize(clique->members) != ranks) violation("ranks disagree on how many they are");

  ncclComm* comm = *made = add_member(*clique, rank, current_gpu());
  return start(*machine, *comm, [comm](Machine& /*machine*/) {
    if (settings().fault != Fault::start) return comm->clique->complete();
    if (comm->gpu == faulty_gpu) comm->failure = ncclSystemError;
    return comm->gpu == faulty_gpu;
  });
}

// As NCCL's does, it returns success while it is in progress.
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  const Machine::Lock machine;
  require_idle(parent, "ncclCommSplit");
  if (config) require_sound(config);
  machine->may_wait_for_gpu("ncclCommSplit");
  const char* ordered = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  if (!ordered || ordered != std::string_view("1")) {
    violation("a GPU gets a second communicator without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  }

  *made = nullptr;
  Split& split = parent->clique->splits[parent->splits++];
  const Split::Request own{color, key, parent->rank};
  split.requests.insert(own);
  start(*machine, *parent, [=, &split](Machine& /*machine*/) {
    if (split.requests.size() < parent->clique->members.size()) return false;
    if (color == NCCL_SPLIT_NOCOLOR) return true;
    const auto count_before = [&](auto end) {
      return std::ranges::count(split.requests.begin(), end, color, &Split::Request::color);
    };
    Clique*& child = split.children[color];
    if (!child) child = &registry().cliques.emplace_back(count_before(split.requests.end()));
    const auto rank = static_cast<int>(count_before(split.requests.find(own)));
    if (!child->members[rank]) add_member(*child, rank, parent->gpu);
    if (child->complete()) *made = child->members[rank];
    return child->complete();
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
