#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/data/batch.h"
#include "runtime/devices/device.h"
#include "runtime/execute/recorder.h"
#include "runtime/links/transport.h"
#include "runtime/plan/plan.h"

namespace ppl {

// Carries out one rank's plan. It decides nothing, and after construction allocates nothing.
class Executor {
 public:
  // The most floats that write() and read() take at once, so that they need next to no memory.
  static constexpr int64_t piece = int64_t{1} << 18;

  // Takes the arena, which it leaves zeroed, and has the device load all the plan's code.
  // With a `host`, whose state is not yet loaded, it works in that one's arena, by turns with it.
  Executor(const Plan& plan, const Topology& topology, int rank, Device& device,
           const Executor* host = nullptr);

  // Both start at the array's element `first`, and wait for the copy.
  void write(const Ref& array, int64_t first, std::span<const float> values);
  void read(const Ref& array, int64_t first, std::span<float> values);

  // Each weight's moments are younger than the run, by so many updates.
  void set_missed_updates(std::vector<int64_t> updates) { missed_updates_ = std::move(updates); }

  void initialize();
  void set_up();

  // Issues a whole step, together with the other ranks, and then waits for it.
  // Once `*drop` is set, the device may leave out the rest of the forward and backward passes. The
  // messages still go, and the loss is NaN, which holds back the update on every rank.
  void step(Transport& transport, const Batch& batch, Moment moment,
            const std::atomic<bool>* drop = nullptr);

  // RankPlan::totals, as the last step left them.
  struct Totals {
    std::span<const float> squared_norms;  // Of each weight's gradient.
    float loss;
    bool flagged;
    float grad_norm;
  };
  Totals totals() const;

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

  std::byte* at(int64_t address) const { return arena_->base() + address; }
  std::byte* at(const Ref& ref, std::span<const int64_t> slots = {}) const;
  Moment moment_of(const Launch& launch, Moment moment) const;
  void warm_up();
  // Outside a step there is neither batch nor transport: uploads give zeros, and nothing is sent.
  void run(const Body& body, JobKind kind, const Routines& routines, std::span<const int64_t> slots,
           const Batch* batch, Transport* transport, const Moment& moment);
  void start(Transport& transport, const Transfer& transfer, const Event& after);
  void start(Transport& transport, const Communicate& call, int64_t action,
             std::span<const int64_t> slots);
  void gather(Transport& transport, const AllGather& all);

  struct Group {
    int index = 0;  // In the topology.
    std::unique_ptr<Stream> stream;
  };

  Mesh mesh_;
  int rank_;
  int pipeline_group_;
  const RankPlan& plan_;
  int64_t total_count_;
  int64_t upload_bytes_;
  std::shared_ptr<Arena> arena_;
  std::unique_ptr<Arena> staging_;  // On the host, as are the totals.
  std::unique_ptr<Arena> totals_;
  Routines initialize_;
  Routines setup_;
  std::vector<Routines> bodies_;
  std::vector<std::unique_ptr<Event>> events_;
  std::vector<int64_t> missed_updates_;

  std::unique_ptr<Event> operands_ready_;  // For the latest collective.
  // For each instruction, its end on the compute stream. For a transfer that is its start.
  std::vector<std::unique_ptr<Event>> passed_;
  std::atomic<int64_t> issued_ = 0;
  std::atomic<int64_t> synchronized_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::atomic<bool> stepping_ = false;
  Recorder recorder_;

  // Streams come last, so they drain before anything that their work uses is destroyed.
  std::unique_ptr<Stream> compute_;
  // One for each peer and direction: a transfer that waits holds up no other.
  std::map<std::pair<int32_t, Transfer::Direction>, std::unique_ptr<Stream>> channels_;
  std::map<MeshAxis, Group> groups_;
};

}  // namespace ppl
