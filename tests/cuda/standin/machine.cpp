#include "tests/cuda/standin/machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "tests/cuda/standin/host.h"

namespace ppl::standin {
namespace {

// Never destroyed, since threads may be blocked in it when the process exits.
Machine& the_machine() {
  static Machine& machine = *new Machine;
  return machine;
}

}  // namespace

Machine::Lock::Lock() : machine_(the_machine()), guard_(machine_.mutex_) {}

cudaError_t Machine::status(int gpu) const {
  return gpus[gpu].fault == Fault::kernel ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaStream_t Machine::create_stream(int priority) {
  if (settings().policy == Policy::mixed && std::ranges::none_of(streams_, &Stream::exists)) {
    policy_ = static_cast<Policy>(1 + draw(4));
  }
  const auto unused = std::ranges::find(streams_, false, &Stream::exists);
  Stream& stream =
      unused != streams_.end() ? *unused : streams_.emplace_back(Stream{.index = streams_.size()});
  stream.gpu = current_gpu();
  stream.priority = priority;
  stream.exists = true;
  stream.favour = random_();
  return reinterpret_cast<cudaStream_t>(&stream);
}

void Machine::destroy_stream(Stream& stream) {
  if (!hosts_.follows(stream.end())) violation("a stream is destroyed before it is drained");
  stream.exists = false;
}

Stream& Machine::stream(cudaStream_t handle, const std::string& user) {
  const auto found = std::ranges::find_if(streams_, [&](Stream& stream) {
    return stream.exists && reinterpret_cast<cudaStream_t>(&stream) == handle;
  });
  if (found == streams_.end()) violation(user + " uses stream 0, or a destroyed stream");
  if (found->gpu != current_gpu()) {
    violation(fmt::format("{} uses a stream of GPU {}, but the current GPU is {}", user, found->gpu,
                          current_gpu()));
  }
  return *found;
}

Stream& Machine::live_stream(cudaStream_t handle, const std::string& user) {
  Stream& found = stream(handle, user);
  if (found.capture) violation(user + " uses a stream that is being captured");
  return found;
}

void Machine::enqueue(Stream& stream, Work work, std::span<const Access> accesses) {
  for (const Access& access : accesses) {
    if (access.bytes == 0 || memory.place_of(access, work.name) == stream.gpu) continue;
    violation(fmt::format("{} on GPU {} uses memory that is elsewhere", work.name, stream.gpu));
  }
  enqueue_copy(stream, std::move(work), accesses);
}

void Machine::enqueue_copy(Stream& stream, Work work, std::span<const Access> accesses) {
  if (stream.capture) {
    stream.capture->push_back({std::move(work), {accesses.begin(), accesses.end()}});
    return;
  }
  Host::current().enqueued();
  if (!work.meeting && !accesses.empty()) gpus[stream.gpu].computed_since = true;
  work.name = Host::current().in_range(work.name);
  stream.clock.join(hosts_);
  const Point point = stream.clock.tick(stream.index);
  for (const Access& access : accesses) {
    if (access.bytes > 0) memory.use(access, work.name, point, stream.clock);
  }
  if (work.meeting) {
    work.meeting->members[work.member].stream = &stream;
    gpus[stream.gpu].communication.push_back(&stream);
    wake();
  }
  stream.queue.push_back(std::move(work));

  const auto goes_on = [&] {
    return policy_ == Policy::eager || (policy_ == Policy::random && draw(3) == 0);
  };
  while (goes_on() && run_one(std::nullopt)) continue;
}

void Machine::note_call(const void* communicator, const Stream& stream, const std::string& name) {
  Gpu& gpu = gpus[stream.gpu];
  const auto is_queued = [&](Point point) { return !stream.clock.follows(point); };
  if (std::exchange(gpu.communicator, communicator) != communicator) {
    for (const std::vector<Point>& burst : std::exchange(gpu.bursts, {})) {
      const auto queued = static_cast<uint64_t>(std::ranges::count_if(burst, is_queued));
      if (queued <= settings().most_queued) continue;
      violation(fmt::format("{} on GPU {} waits behind {} queued calls of another communicator",
                            Host::current().in_range(name), stream.gpu, queued));
    }
  }
  if (!gpu.bursts.empty() && known_to_hosts(gpu.bursts.back().back())) gpu.bursts.clear();
  if (std::exchange(gpu.computed_since, false) || gpu.bursts.empty()) gpu.bursts.emplace_back();
  gpu.bursts.back().push_back(stream.end());
}

bool Machine::ready(const Stream& stream) const {
  const auto works = [&](int gpu) {
    return gpus[gpu].fault != Fault::kernel && gpus[gpu].fault != Fault::stall;
  };
  if (stream.queue.empty() || !works(stream.gpu)) return false;
  const Work& head = stream.queue.front();
  if (head.after) return reached(*head.after);
  if (!head.meeting || !head.meeting->run || head.meeting->members[head.member].aborted())
    return true;
  const bool all_arrived =
      std::ranges::all_of(head.meeting->members, [&](const Meeting::Member& member) {
        const Gpu& gpu = gpus[member.gpu];
        return member.stream && !member.aborted() && gpu.fault == Fault::none &&
               member.stream->queue.front().meeting == head.meeting &&
               gpu.communication.front() == member.stream;
      });
  return all_arrived && (!head.meeting->others_arrived || head.meeting->others_arrived());
}

void Machine::add_needs(Stream& stream, Needs& needs) {
  if (stream.queue.empty() || std::ranges::count(needs.streams, &stream) > 0) return;
  needs.streams.push_back(&stream);
  if (ready(stream)) return;
  const Work& head = stream.queue.front();
  if (head.after) add_needs(streams_[head.after->stream], needs);
  if (!head.meeting) return;
  for (const Meeting::Member& member : head.meeting->members) {
    const Gpu& gpu = gpus[member.gpu];
    if (member.stream && !member.aborted() && !gpu.communication.empty()) {
      add_needs(*member.stream, needs);
      add_needs(*gpu.communication.front(), needs);
    } else if (!member.aborted() && gpu.awaited && !reached(*gpu.awaited)) {
      add_needs(streams_[gpu.awaited->stream], needs);
    } else {
      needs.awaits_host = true;
    }
  }
}

bool Machine::run_one(std::optional<Point> goal) {
  Needs needs;
  if (goal && policy_ == Policy::late) {
    add_needs(streams_[goal->stream], needs);
  } else {
    for (Stream& stream : streams_) needs.streams.push_back(&stream);
  }
  std::vector<Stream*>& choices = needs.streams;
  std::erase_if(choices, [&](const Stream* stream) { return !ready(*stream); });
  if (choices.empty()) return false;
  run_head(policy_ == Policy::starve ? *std::ranges::max(choices, {}, &Stream::favour)
                                     : *choices[draw(choices.size())]);
  return true;
}

void Machine::run_head(Stream& stream) {
  Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  if (work.meeting) {
    std::deque<Stream*>& communication = gpus[stream.gpu].communication;
    communication.erase(std::ranges::find(communication, &stream));
    if (!work.meeting->members[work.member].aborted())
      work.run = std::exchange(work.meeting->run, {});
  }
  try {
    if (work.run) work.run();
  } catch (const std::exception& error) {
    violation(work.name + ": " + error.what());
  }
  ++stream.finished;
}

void Machine::run_towards(Point goal) {
  while (!reached(goal) && run_one(goal)) continue;
  // What a planted fault or another process holds up is for the product to notice.
  if (reached(goal) || settings().fault != Fault::none || !settings().folder.empty()) return;
  Needs needs;
  add_needs(streams_[goal.stream], needs);
  if (!needs.awaits_host) report_deadlock();
}

void Machine::report_deadlock() const {
  std::string heads;
  for (const Stream& stream : streams_) {
    if (stream.queue.empty()) continue;
    const Work& head = stream.queue.front();
    heads += fmt::format("\n  GPU {}, stream {}: {}", stream.gpu, stream.index, head.name);
    if (head.after) heads += fmt::format(", for stream {}", head.after->stream);
  }
  violation("a deadlock. The streams are at" + heads);
}

bool Machine::wait(Point point, const Clock& clock) {
  const int gpu = streams_[point.stream].gpu;
  Host::current().waited();
  gpus[gpu].awaited = point;
  for (run_towards(point); !reached(point) && status(gpu) == cudaSuccess; run_towards(point)) {
    // Another process can't wake this one.
    changed_.wait_for(mutex_, std::chrono::milliseconds(settings().folder.empty() ? 1000 : 1));
  }
  gpus[gpu].awaited.reset();
  learn(clock);  // After a fault, nothing more will run.
  return reached(point);
}

bool Machine::poll(Point point, const Clock& clock) {
  // A watcher sees what has ended and hurries nothing, and what it sees excuses no race.
  if (!Host::current().drives()) return reached(point);
  Host::current().waited();
  if (draw(2) == 0) run_towards(point);
  if (reached(point)) learn(clock);
  return reached(point);
}

void Machine::learn(const Clock& clock) {
  hosts_.join(clock);
  memory.forget(hosts_);
}

void Machine::release(void* address) { memory.release(address, hosts_); }

void Machine::may_wait_for_gpu(const char* call) {
  Host::current().allocated(call);
  if (gpus[current_gpu()].communication.empty() || settings().fault != Fault::none) return;
  violation(fmt::format("{} on GPU {}, whose communication is in flight", call, current_gpu()));
}

void violation(const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "stand-in: %s\n", message.c_str());
  std::_Exit(violation_status);
}

void enqueue(cudaStream_t stream, std::string name, std::vector<Access> accesses,
             std::function<void()> run) {
  const Machine::Lock machine;
  Stream& found = machine->stream(stream, name);
  machine->enqueue(found, {std::move(name), std::move(run)}, accesses);
}

void may_wait_for_gpu(const char* call) { Machine::Lock()->may_wait_for_gpu(call); }

}  // namespace ppl::standin
