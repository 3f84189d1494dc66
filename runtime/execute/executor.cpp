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

size_t most_tensors(const RankPlan& plan) {
  size_t most = 0;
  for (const Body& body : plan.bodies) {
    for (const Action& action : body.actions) {
      if (const auto* call = std::get_if<Start>(&action))
        most = std::max(most, call->tensors.size());
    }
  }
  return most;
}

std::set<HostCopy> host_copies_of(const RankPlan& plan) {
  std::set<HostCopy> directions;
  const auto add = [&](const Body& body) {
    for (const Action& action : body.actions) {
      const auto* call = std::get_if<Start>(&action);
      if (call && call->host_copy()) directions.insert(*call->host_copy());
    }
  };
  add(plan.initialize);
  add(plan.setup);
  std::ranges::for_each(plan.bodies, add);
  return directions;
}

std::map<int32_t, Route> routes_of(const RankPlan& plan) {
  std::map<int32_t, Route> routes;
  for (const Body& body : plan.bodies) {
    for (const Action& action : body.actions) {
      if (const auto* read = std::get_if<ReadCounts>(&action)) routes[read->route.id] = read->route;
    }
  }
  return routes;
}

int64_t count_bytes(const Route& route) {
  return route.over.size * route.experts * size_of(DType::i32);
}

int find_group(const Topology& topology, MeshAxis axis, int rank) {
  const auto& groups = topology.groups;
  return static_cast<int>(std::ranges::find(groups, group_of(axis, rank)) - groups.begin());
}

}  // namespace

Executor::Executor(const Plan& plan, const Topology& topology, int rank, Device& device,
                   const Executor* owner)
    : plan_(plan),
      rank_(rank),
      program_(plan.program_of(rank)),
      arena_(owner ? owner->arena_ : device.allocate(program_.arena_bytes)),
      host_arena_(program_.host_arena_bytes == 0 ? nullptr
                  : owner                        ? owner->host_arena_
                                                 : device.allocate_host(program_.host_arena_bytes)),
      staging_(device.allocate_host(std::min(max_copied * float_bytes, program_.arena_bytes))),
      inputs_(device.allocate_host(plan.input_count * float_bytes)),
      outputs_(device.allocate_host(plan.output_count() * float_bytes)),
      initialize_(prepare(device, program_.initialize, {})),
      setup_(prepare(device, program_.setup, {})),
      events_(program_.events),
      operands_ready_(device.make_event()),
      passed_(program_.step.size()),
      compute_(device.make_stream(Purpose::compute)) {
  tensors_.reserve(most_tensors(program_));
  int64_t most_counts = 0;
  for (const auto& [id, route] : routes_of(program_)) {
    routings_.try_emplace(id, plan.batch.microbatches, Routing(route, rank));
    most_counts = std::max(most_counts, count_bytes(route));
  }
  if (most_counts > 0) counts_ = device.allocate_host(most_counts);
  const auto merged = merge_slots(program_);
  for (size_t body = 0; body < program_.bodies.size(); ++body) {
    bodies_.push_back(prepare(device, program_.bodies[body], merged[body]));
  }
  std::ranges::generate(events_, [&] { return device.make_event(); });
  std::ranges::generate(passed_, [&] { return device.make_event(); });
  for (const Instruction& instruction : program_.step) {
    if (const Transfer* transfer = transfer_of(instruction))
      lanes_[*transfer].other_end = plan.mesh.rank_at(transfer->peer, rank);
  }
  for (const MeshAxis axis : axes_of(program_))
    lanes_[axis].other_end = find_group(topology, axis, rank);
  for (const HostCopy copy : host_copies_of(program_)) lanes_[copy];
  for (auto& [link, lane] : lanes_) lane.stream = device.make_stream(Purpose::communication);
  if (device.loads_code_lazily()) warm_up();
  captures_ = capture_jobs(program_, plan.takes_turns, device, *compute_,
                           [&](const Run& job, int64_t action) {
                             launch(std::get<Launch>(program_.bodies[job.body].actions[action]),
                                    *bodies_[job.body][action], job, {.rank = rank});
                           });
}

std::byte* Executor::at(const Ref& ref, std::span<const int64_t> slots) const {
  return at(ref.offset + ref.per_replica * ref.replicas.coordinate(rank_) +
            (ref.slot == Ref::fixed ? 0 : slots[ref.slot]));
}

// Each body runs once, on zeros: they are safe as token ids, positions and targets too.
void Executor::warm_up() {
  std::set<std::tuple<int32_t, int32_t, int32_t>> seen;
  for (const Instruction& instruction : program_.step) {
    const auto* job = std::get_if<Run>(&instruction);
    if (!job || !seen.emplace(job->body, job->first, job->end).second) continue;
    run(program_.bodies[job->body], *job, bodies_[job->body], nullptr, nullptr, {.rank = rank_});
    for (auto& [link, lane] : lanes_) lane.stream->synchronize();
    compute_->clear(at(0), program_.arena_bytes);
  }
  compute_->synchronize();
  if (host_arena_) std::memset(host_arena_->base(), 0, program_.host_arena_bytes);
}

void Executor::copy_and_wait(size_t variable, std::byte* to, const std::byte* from, int64_t bytes) {
  const bool is_offloaded = program_.variables[variable].value().offset >= host_start;
  if (!is_offloaded) compute_->copy(to, from, bytes);
  compute_->synchronize();
  if (is_offloaded) std::memcpy(to, from, bytes);
}

void Executor::write(size_t variable, int64_t first, std::span<const float> values) {
  const DType dtype = plan_.variables[variable].dtype;
  if (dtype == DType::bf16) {
    std::ranges::transform(values, reinterpret_cast<Bf16*>(staging_->base()), narrow);
  } else {
    std::memcpy(staging_->base(), values.data(), values.size_bytes());
  }
  copy_and_wait(variable, at(program_.variables[variable].value()) + first * size_of(dtype),
                staging_->base(), std::ssize(values) * size_of(dtype));
}

void Executor::read(size_t variable, int64_t first, std::span<float> values) {
  const DType dtype = plan_.variables[variable].dtype;
  copy_and_wait(variable, staging_->base(),
                at(program_.variables[variable].value()) + first * size_of(dtype),
                std::ssize(values) * size_of(dtype));
  if (dtype == DType::bf16) {
    const std::span narrowed(reinterpret_cast<const Bf16*>(staging_->base()), values.size());
    std::ranges::transform(narrowed, values.begin(), widen);
  } else {
    std::memcpy(values.data(), staging_->base(), values.size_bytes());
  }
}

void Executor::initialize() { run_whole(program_.initialize, initialize_); }

void Executor::set_up() {
  run_whole(program_.setup, setup_);
  compute_->synchronize();
}

void Executor::step(Transport& transport, const Batch& batch, int64_t step,
                    std::span<const float> inputs, const std::atomic<bool>* drop, int64_t turn) {
  const Dropping dropping{drop, reinterpret_cast<float*>(at(program_.inputs)) + step_input::abort};
  // The ranks of `tp` would route by different leftovers, and then disagree on the rounds.
  const bool may_drop = plan_.mesh.tp == 1 || plan_.mesh.ep == 1;
  stepping_ = true;
  LaunchContext context{.step = step, .rank = rank_ + turn * plan_.mesh.ranks()};
  const int64_t replica = plan_.mesh.data_axis().coordinate(rank_);
  recorder_.start(*compute_);
  std::memcpy(inputs_->base(), inputs.data(), inputs.size_bytes());
  compute_->copy(at(program_.inputs), inputs_->base(), std::ssize(inputs) * float_bytes);
  for (size_t i = 0; i < program_.step.size(); ++i) {
    recorder_.enter(i);
    Event& passed = *passed_[i];
    std::visit(Overloaded{
                   [&](const Run& job) {
                     context.microbatch = int64_t{job.job.microbatch} * plan_.mesh.dp + replica;
                     const bool of_passes =
                         is_scheduled(job.job.kind) || job.job.kind == JobKind::replay;
                     compute_->allow_dropping(of_passes && may_drop ? dropping : Dropping{});
                     // A name is short enough for a string to hold without allocating.
                     compute_->begin(name_of(job.job).c_str());
                     recorder_.time(*compute_, Lap::whole, [&] {
                       run(program_.bodies[job.body], job, bodies_[job.body], &batch, &transport,
                           context, captures_[i]);
                     });
                     compute_->end();
                     compute_->record(passed);
                   },
                   [&](const Start& transfer) { start(&transport, transfer, passed, {}); },
                   [&](const Await& await) {
                     compute_->wait(*events_[await.event]);
                     compute_->record(passed);
                   },
               },
               program_.step[i]);
    ++issued_;
  }
  recorder_.stop();
  compute_->copy(outputs_->base(), at(program_.outputs), plan_.output_count() * float_bytes);
  compute_->synchronize();
  synchronized_ = issued_.load();
  stepping_ = false;
}

std::span<const float> Executor::outputs() const {
  return {reinterpret_cast<const float*>(outputs_->base()),
          static_cast<size_t>(plan_.output_count())};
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

void Executor::run_whole(const Body& body, const Routines& routines) {
  run(body, {.end = static_cast<int32_t>(body.actions.size())}, routines, nullptr, nullptr,
      {.rank = rank_});
}

void Executor::run(const Body& body, const Run& part, const Routines& routines, const Batch* batch,
                   Transport* transport, const LaunchContext& context,
                   std::span<const Capture> captures) {
  const std::span slots(part.slots);
  for (int64_t i = part.first; i < part.end; ++i) {
    if (!captures.empty() && captures[0].first == i) {
      compute_->launch(*captures[0].routine, {}, nullptr, context);
      i = captures[0].end - 1;
      captures = captures.subspan(1);
      continue;
    }
    std::visit(Overloaded{
                   [&](const Launch& kernel) { launch(kernel, *routines[i], part, context); },
                   [&](const Upload& upload) {
                     std::byte* to = at(upload.to, slots);
                     if (!batch) return compute_->clear(to, plan_.batch.upload_bytes());
                     compute_->copy(to, batch->rows(upload.field, context.microbatch),
                                    plan_.batch.upload_bytes());
                   },
                   [&](const Start& call) { start(transport, call, *operands_ready_, part, i); },
                   [&](const Await& await) {
                     recorder_.time(*compute_, i, [&] { compute_->wait(*events_[await.event]); });
                   },
                   [&](const ReadCounts& read) {
                     if (batch) read_counts(read, part);
                   },
                   [&](const Repeat& repeat) {
                     recorder_.time_as_one(*compute_, i, [&] {
                       const int32_t rounds = routing_of(repeat.route, part).rounds();
                       for (int32_t round = batch ? 1 : 0; round < rounds; ++round)
                         run_round(body, part, routines, i, round, transport, context);
                     });
                     i = repeat.end - 1;
                   },
               },
               body.actions[i]);
  }
}

void Executor::run_round(const Body& body, const Run& part, const Routines& routines,
                         int64_t repeat, int32_t round, Transport* transport,
                         const LaunchContext& context) {
  for (int64_t i = repeat + 1; i < std::get<Repeat>(body.actions[repeat]).end; ++i) {
    const Action& action = body.actions[i];
    if (const auto* kernel = std::get_if<Launch>(&action)) {
      launch(*kernel, *routines[i], part, context, round);
    } else if (const auto* call = std::get_if<Start>(&action)) {
      start(transport, *call, *operands_ready_, part, i, round);
    } else {
      compute_->wait(*events_[std::get<Await>(action).event]);
    }
  }
}

void Executor::read_counts(const ReadCounts& read, const Run& part) {
  compute_->copy(counts_->base(), at(read.from, part.slots), count_bytes(read.route));
  compute_->begin("wait for the counts");
  compute_->synchronize();
  compute_->end();
  routing_of(read.route.id, part)
      .set_counts({reinterpret_cast<const int32_t*>(counts_->base()),
                   static_cast<size_t>(read.route.over.size * read.route.experts)});
}

void Executor::launch(const Launch& launch, const Routine& routine, const Run& part,
                      LaunchContext context, int32_t round) {
  if (launch.route != no_route) context.groups = routing_of(launch.route, part).groups(round);
  std::array<std::byte*, max_launch_operands> operands{};
  std::ranges::transform(launch.operands, operands.begin(),
                         [&](const Ref& ref) { return at(ref, part.slots); });
  compute_->launch(routine, {operands.data(), launch.operands.size()}, at(program_.workspace),
                   context);
}

// The padding gets zeros, as it does from a grouped product.
void Executor::swap_rows(Transport& transport, const Start& start, Stream& stream, int group,
                         const Run& part, int32_t round) {
  const auto& [from, to, row_bytes] = start.tensors.front();
  const Routing& routing = routing_of(start.route, part);
  const AllToAll call{&routing,
                      at(from, part.slots),
                      at(to, part.slots),
                      row_bytes,
                      round,
                      start.collective()->kind == Collective::Kind::from_experts};
  if (const auto [first, count] = routing.padding(round); count > 0 && !call.returns)
    stream.clear(call.to + first * row_bytes, count * row_bytes);
  transport.all_to_all(stream, group, call);
}

// It follows all earlier work, so its input is written, and its output's last use has ended.
void Executor::start(Transport* transport, const Start& start, Event& after, const Run& part,
                     int64_t action, int32_t round) {
  const std::span slots(part.slots);
  const Transfer* transfer = start.transfer();
  const HostCopy* copy = start.host_copy();
  if (!transport && !copy) return;
  const Lane& lane = lanes_.at(transfer ? Link(*transfer)
                               : copy   ? Link(*copy)
                                        : start.collective()->over);
  Stream& stream = *lane.stream;
  compute_->record(after);
  stream.wait(after);
  recorder_.time(stream, action, [&] {
    const Buffers& first = start.tensors.front();
    if (copy) {
      for (const auto& [from, to, bytes] : start.tensors)
        stream.copy(at(to, slots), at(from, slots), bytes);
    } else if (start.route != no_route) {
      swap_rows(*transport, start, stream, lane.other_end, part, round);
    } else if (!transfer) {
      tensors_.clear();
      for (const auto& [from, to, bytes] : start.tensors)
        tensors_.push_back({at(from, slots), at(to, slots), bytes / size_of(start.dtype)});
      transport->coalesced(start.collective()->kind, stream, lane.other_end, tensors_, start.dtype);
    } else if (transfer->direction == Transfer::Direction::send) {
      transport->send(stream, lane.other_end, at(first.from), first.bytes);
    } else {
      transport->receive(stream, lane.other_end, at(first.to), first.bytes);
    }
  });
  stream.record(*events_[start.event]);
}

}  // namespace ppl
