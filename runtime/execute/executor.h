#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/data/batch.h"
#include "runtime/devices/device.h"
#include "runtime/execute/captures.h"
#include "runtime/execute/recorder.h"
#include "runtime/links/transport.h"
#include "runtime/plan/plan.h"

namespace ppl {

// Carries out one rank's plan. It decides nothing, and after construction allocates nothing.
class Executor {
 public:
  // The most elements that write() and read() take at once, so that they need next to no memory.
  static constexpr int64_t max_copied = int64_t{1} << 18;

  // Takes the arenas, which it leaves zeroed, and has the device load all the plan's code.
  // With an `owner`, whose state is not yet loaded, it works in that one's arenas, by turns with
  // it.
  Executor(const Plan& plan, const Topology& topology, int rank, Device& device,
           const Executor* owner = nullptr);

  // Both start at element `first` of the rank's shard of one of the plan's variables, convert
  // between its dtype and fp32, and wait for the copy.
  void write(size_t variable, int64_t first, std::span<const float> values);
  void read(size_t variable, int64_t first, std::span<float> values);

  void initialize();
  void set_up();

  // Issues a whole step, together with the other ranks, and then waits for it. `inputs` are the
  // first of the plan's, and the others keep their values.
  // Once `*drop` is set, the device may leave out the rest of the forward and backward passes. The
  // messages still go, and the step is aborted.
  void step(Transport& transport, const Batch& batch, int64_t step, std::span<const float> inputs,
            const std::atomic<bool>* drop = nullptr, int64_t turn = 0);

  // As the last step left them.
  std::span<const float> outputs() const;

  // Switched on, it times each step.
  Recorder& recorder() { return recorder_; }

  // How many instructions the device has finished, in all steps together. Any thread may
  // ask while a step runs. Throws if the device has failed.
  int64_t count_finished();

  // The first instruction that count_finished() hasn't seen end; none between steps. Any thread.
  std::optional<size_t> position() const;

 private:
  // For each action of a body; null unless it is a launch.
  using Routines = std::vector<std::unique_ptr<Routine>>;

  std::byte* at(int64_t address) const {
    return address < host_start ? arena_->base() + address
                                : host_arena_->base() + (address - host_start);
  }
  std::byte* at(const Ref& ref, std::span<const int64_t> slots = {}) const;
  void warm_up();
  // Between the staging buffer and a part of this variable.
  void copy_and_wait(size_t variable, std::byte* to, const std::byte* from, int64_t bytes);
  // Outside a step there is neither batch nor transport: uploads give zeros, and nothing is sent.
  // Each route then has one round of equal groups.
  void run(const Body& body, const Run& part, const Routines& routines, const Batch* batch,
           Transport* transport, const LaunchContext& context,
           std::span<const Capture> captures = {});
  // Runs the actions of the Repeat at this index, for one round.
  void run_round(const Body& body, const Run& part, const Routines& routines, int64_t repeat,
                 int32_t round, Transport* transport, const LaunchContext& context);
  void run_whole(const Body& body, const Routines& routines);
  void launch(const Launch& launch, const Routine& routine, const Run& part, LaunchContext context,
              int32_t round = 0);
  void start(Transport* transport, const Start& start, Event& after, const Run& part,
             int64_t action = Lap::whole, int32_t round = 0);
  void swap_rows(Transport& transport, const Start& start, Stream& stream, int group,
                 const Run& part, int32_t round);
  void read_counts(const ReadCounts& read, const Run& part);
  Routing& routing_of(int32_t route, const Run& part) {
    return routings_.at(route)[part.job.microbatch];
  }

  // A peer or the host, with a direction; or a group. Each has a stream, so a transfer that waits
  // holds up no other.
  using Link = std::variant<Transfer, MeshAxis, HostCopy>;
  struct Lane {
    int other_end = 0;  // The peer's rank, or the group's index in the topology.
    std::unique_ptr<Stream> stream;
  };

  const Plan& plan_;
  int rank_;
  const RankPlan& program_;
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<Arena> host_arena_;  // Null if nothing is offloaded.
  std::unique_ptr<Arena> staging_;     // On the host, as are the next two.
  std::unique_ptr<Arena> inputs_;
  std::unique_ptr<Arena> outputs_;
  std::unique_ptr<Arena> counts_;  // Likewise, for any route's. Null if there is none.
  std::map<int32_t, std::vector<Routing>> routings_;  // By route and microbatch.
  Routines initialize_;
  Routines setup_;
  std::vector<Routines> bodies_;
  std::vector<std::vector<Capture>> captures_;  // For each instruction.
  std::vector<std::unique_ptr<Event>> events_;

  std::unique_ptr<Event> operands_ready_;     // For the latest collective.
  std::vector<Transport::Operands> tensors_;  // Likewise. It has room for any.
  // For each instruction, its end on the compute stream. For a transfer that is its start.
  std::vector<std::unique_ptr<Event>> passed_;
  std::atomic<int64_t> issued_ = 0;
  std::atomic<int64_t> synchronized_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::atomic<bool> stepping_ = false;
  Recorder recorder_;

  // Streams come last, so they drain before anything that their work uses is destroyed.
  std::unique_ptr<Stream> compute_;
  std::map<Link, Lane> lanes_;
};

}  // namespace ppl
