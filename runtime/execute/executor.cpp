#include "runtime/execute/executor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "runtime/links/topology.h"
#include "support/overloaded.h"

namespace ppl {
namespace {

constexpr int64_t float_bytes = size_of(DType::f32);

// For each body, the bitwise or of every address that each of its slots takes.
std::vector<std::vector<int64_t>> merge_slots(const RankPlan& plan) {
  std::vector<std::vector<int64_t>> merged(plan.bodies.size());
  for (const Instruction& instruction : plan.step) {
    if (const auto* job = std::get_if<Run>(&instruction)) {
      std::vector<int64_t>& slots = merged[job->body];
      slots.resize(job->slots.size());
      std::ranges::transform(slots, job->slots, slots.begin(), std::bit_or{});
    }
  }
  return merged;
}

std::vector<std::unique_ptr<Routine>> prepare(Device& device, const Body& body,
                                              std::span<const int64_t> merged_slots) {
  std::vector<std::unique_ptr<Routine>> routines(body.actions.size());
  for (size_t i = 0; i < body.actions.size(); ++i) {
    const auto* launch = std::get_if<Launch>(&body.actions[i]);
    if (!launch) continue;
    std::vector<int> alignments;
    for (const Ref& ref : launch->operands) {
      const int64_t bits = Device::alignment | ref.offset | ref.per_replica |
                           (ref.slot == Ref::fixed ? 0 : merged_slots[ref.slot]);
      alignments.push_back(static_cast<int>(bits & -bits));
    }
    routines[i] = device.prepare(launch->kernel, alignments);
  }
  return routines;
}

int find_group(const Topology& topology, MeshAxis axis, int rank) {
  const auto& groups = topology.groups;
  return static_cast<int>(std::ranges::find(groups, group_of(axis, rank)) - groups.begin());
}

}  // namespace

Executor::Executor(const Plan& plan, const Topology& topology, int rank, Device& device,
                   const Executor* host)
    : mesh_(plan.mesh),
      rank_(rank),
      pipeline_group_(find_group(topology, mesh_.pipeline_axis(), rank)),
      plan_(plan.program_of(rank)),
      total_count_(std::ssize(plan.weights) + 3),
      upload_bytes_(plan.batch.upload_bytes()),
      arena_(host ? host->arena_ : device.allocate(plan_.arena_bytes)),
      staging_(device.allocate_host(std::min(piece * float_bytes, plan_.arena_bytes))),
      totals_(device.allocate_host(total_count_ * float_bytes)),
      initialize_(prepare(device, plan_.initialize, {})),
      setup_(prepare(device, plan_.setup, {})),
      events_(plan_.events),
      missed_updates_(plan.weights.size()),
      operands_ready_(device.make_event()),
      passed_(plan_.step.size()),
      compute_(device.make_stream(Purpose::compute)) {
  const auto merged = merge_slots(plan_);
  for (size_t body = 0; body < plan_.bodies.size(); ++body) {
    bodies_.push_back(prepare(device, plan_.bodies[body], merged[body]));
  }
  std::ranges::generate(events_, [&] { return device.make_event(); });
  std::ranges::generate(passed_, [&] { return device.make_event(); });
  for (const Instruction& instruction : plan_.step) {
    if (const auto* transfer = std::get_if<Transfer>(&instruction)) {
      auto& channel = channels_[{transfer->peer, transfer->direction}];
      if (!channel) channel = device.make_stream(Purpose::communication);
    }
  }
  for (const MeshAxis axis : axes_of(plan_)) {
    groups_[axis] = {find_group(topology, axis, rank), device.make_stream(Purpose::communication)};
  }
  if (device.loads_code_lazily()) warm_up();
}

std::byte* Executor::at(const Ref& ref, std::span<const int64_t> slots) const {
  return at(ref.offset + ref.per_replica * mesh_.data_axis().coordinate(rank_) +
            (ref.slot == Ref::fixed ? 0 : slots[ref.slot]));
}

// Each body runs once, on zeros: they are safe as token ids, positions and targets too.
void Executor::warm_up() {
  std::set<std::pair<int32_t, JobKind>> seen;
  for (const Instruction& instruction : plan_.step) {
    const auto* job = std::get_if<Run>(&instruction);
    if (!job || !seen.emplace(job->body, job->job.kind).second) continue;
    run(plan_.bodies[job->body], job->job.kind, bodies_[job->body], job->slots, nullptr, nullptr,
        {.rank = rank_});
    compute_->clear(at(0), plan_.arena_bytes);
  }
  compute_->synchronize();
}

void Executor::write(const Ref& array, int64_t first, std::span<const float> values) {
  std::memcpy(staging_->base(), values.data(), values.size_bytes());
  compute_->copy(at(array) + first * float_bytes, staging_->base(),
                 std::ssize(values) * float_bytes);
  compute_->synchronize();
}

void Executor::read(const Ref& array, int64_t first, std::span<float> values) {
  compute_->copy(staging_->base(), at(array) + first * float_bytes,
                 std::ssize(values) * float_bytes);
  compute_->synchronize();
  std::memcpy(values.data(), staging_->base(), values.size_bytes());
}

Moment Executor::moment_of(const Launch& launch, Moment moment) const {
  if (launch.updates) moment.skipped += missed_updates_[*launch.updates];
  return moment;
}

void Executor::initialize() {
  run(plan_.initialize, JobKind::update, initialize_, {}, nullptr, nullptr, {.rank = rank_});
}

void Executor::set_up() {
  run(plan_.setup, JobKind::update, setup_, {}, nullptr, nullptr, {.rank = rank_});
  compute_->synchronize();
}

void Executor::step(Transport& transport, const Batch& batch, Moment moment,
                    const std::atomic<bool>* drop) {
  // The rank's part of the loss lies before its flag.
  const Dropping dropping{drop, reinterpret_cast<float*>(at(plan_.flag)) - 1};
  stepping_ = true;
  moment.rank = rank_;
  const int64_t replica = mesh_.data_axis().coordinate(rank_);
  recorder_.start(*compute_);
  for (size_t i = 0; i < plan_.step.size(); ++i) {
    recorder_.enter(i);
    Event& passed = *passed_[i];
    std::visit(Overloaded{
                   [&](const Run& job) {
                     moment.microbatch = int64_t{job.job.microbatch} * mesh_.dp + replica;
                     const bool of_passes =
                         is_scheduled(job.job.kind) || job.job.kind == JobKind::replay;
                     compute_->allow_dropping(of_passes ? dropping : Dropping{});
                     // A name is short enough for a string to hold without allocating.
                     compute_->begin(name_of(job.job).c_str());
                     recorder_.time(*compute_, Lap::whole, [&] {
                       run(plan_.bodies[job.body], job.job.kind, bodies_[job.body], job.slots,
                           &batch, &transport, moment);
                     });
                     compute_->end();
                     compute_->record(passed);
                   },
                   [&](const Transfer& transfer) {
                     compute_->record(passed);
                     start(transport, transfer, passed);
                   },
                   [&](const Await& await) {
                     compute_->wait(*events_[await.event]);
                     compute_->record(passed);
                   },
                   [&](const AllGather& all) {
                     recorder_.time(*compute_, Lap::whole, [&] { gather(transport, all); });
                     compute_->record(passed);
                   },
               },
               plan_.step[i]);
    ++issued_;
  }
  recorder_.stop();
  compute_->copy(totals_->base(), at(plan_.totals), total_count_ * float_bytes);
  compute_->synchronize();
  synchronized_ = issued_.load();
  stepping_ = false;
}

Executor::Totals Executor::totals() const {
  const auto* norms = reinterpret_cast<const float*>(totals_->base());
  const float* rest = norms + total_count_ - 3;
  return {{norms, rest}, rest[0], rest[1] > 0, rest[2]};
}

// If the next step records an event again just before it is asked, the count is only late.
int64_t Executor::count_finished() {
  int64_t known = finished_;
  int64_t count = std::max(known, synchronized_.load());
  const int64_t issued = issued_;
  while (count < issued && passed_[count % std::ssize(passed_)]->reached()) ++count;
  while (known < count && !finished_.compare_exchange_weak(known, count)) continue;
  return finished_;
}

std::optional<size_t> Executor::position() const {
  if (!stepping_) return std::nullopt;
  const int64_t done = std::max<int64_t>(finished_ - synchronized_, 0);
  return std::min<size_t>(done, passed_.size() - 1);
}

void Executor::run(const Body& body, JobKind kind, const Routines& routines,
                   std::span<const int64_t> slots, const Batch* batch, Transport* transport,
                   const Moment& moment) {
  const bool early = kind == JobKind::replay;
  const int64_t end = early ? body.replay_actions : std::ssize(body.actions);
  for (int64_t i = early ? 0 : body.replay_actions; i < end; ++i) {
    std::visit(Overloaded{
                   [&](const Launch& launch) {
                     std::array<std::byte*, max_operands> operands{};
                     std::ranges::transform(launch.operands, operands.begin(),
                                            [&](const Ref& ref) { return at(ref, slots); });
                     compute_->launch(*routines[i], {operands.data(), launch.operands.size()},
                                      at(plan_.workspace), moment_of(launch, moment));
                   },
                   [&](const Upload& upload) {
                     std::byte* to = at(upload.to, slots);
                     if (!batch) return compute_->clear(to, upload_bytes_);
                     compute_->copy(to, batch->rows(upload.field, moment.microbatch),
                                    upload_bytes_);
                   },
                   [&](const Communicate& call) {
                     if (transport) start(*transport, call, i, slots);
                   },
                   [&](const Await& await) {
                     if (!transport) return;
                     recorder_.time(*compute_, i, [&] { compute_->wait(*events_[await.event]); });
                   },
               },
               body.actions[i]);
  }
}

// A send waits for its bytes to be written, and a receive for their last use to end.
void Executor::start(Transport& transport, const Transfer& transfer, const Event& after) {
  Stream& channel = *channels_.at({transfer.peer, transfer.direction});
  channel.wait(after);
  const int peer = mesh_.rank_at(transfer.peer, rank_);
  std::byte* bytes = at({.offset = transfer.address, .per_replica = transfer.per_replica});
  recorder_.time(channel, Lap::whole, [&] {
    if (transfer.direction == Transfer::Direction::send) {
      transport.send(channel, peer, bytes, transfer.bytes);
    } else {
      transport.receive(channel, peer, bytes, transfer.bytes);
    }
  });
  channel.record(*events_[transfer.event]);
}

void Executor::start(Transport& transport, const Communicate& call, int64_t action,
                     std::span<const int64_t> slots) {
  const Group& group = groups_.at(call.collective.over);
  Stream& stream = *group.stream;
  compute_->record(*operands_ready_);
  stream.wait(*operands_ready_);
  using Kind = Collective::Kind;
  const auto collective = call.collective.kind == Kind::all_reduce   ? &Transport::all_reduce
                          : call.collective.kind == Kind::all_gather ? &Transport::all_gather
                                                                     : &Transport::reduce_scatter;
  recorder_.time(stream, action, [&] {
    (transport.*collective)(stream, group.index, at(call.from, slots), at(call.to, slots),
                            call.count, call.dtype);
  });
  stream.record(*events_[call.event]);
}

void Executor::gather(Transport& transport, const AllGather& all) {
  if (mesh_.pp == 1) return compute_->copy(at(all.to), at(all.from), all.bytes);
  transport.all_gather(*compute_, pipeline_group_, at(all.from), at(all.to),
                       all.bytes / float_bytes, DType::f32);
}

}  // namespace ppl
