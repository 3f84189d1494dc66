#include "tests/cuda/emulator/emulator.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda/emulator/fiber.h"

namespace ppl::emulator {
namespace {

constexpr unsigned lanes = 32;

// Where a thread's turn ends.
struct Stop {
  enum Kind : uint8_t { exit, barrier, shuffle } kind = exit;
  int line = 0;

  bool operator==(const Stop&) const = default;

  std::string describe() const {
    if (kind == exit) return "has returned";
    return (kind == barrier ? "is at the barrier on line " : "is at the shuffle on line ") +
           std::to_string(line);
  }
};

// Visits 0 to count - 1, from any start and in either direction.
class Round {
 public:
  void start(unsigned count, uint32_t random) {
    count_ = left_ = count;
    step_ = random & 1 ? 1 : count - 1;
    at_ = (random >> 1) % count;
  }

  unsigned at() const { return at_; }
  bool is_first() const { return left_ == count_; }

  // Returns false after the last.
  bool advance() {
    at_ += step_;
    if (at_ >= count_) at_ -= count_;
    return --left_ > 0;
  }

 private:
  unsigned count_ = 0, left_ = 0, step_ = 0, at_ = 0;
};

unsigned blocks_at_each_end() {
  const char* text = std::getenv("PPL_EMULATED_BLOCKS");
  return text ? std::stoul(text) : 1U << 30;
}

// There is no scheduler's stack: a thread that stops chooses the next. If it has returned and the
// next has yet to start, that one takes over its fiber, so a kernel with no barrier never switches.
class Runner {
 public:
  // Returns what the kernel did wrong, if anything.
  std::string run(unsigned blocks, unsigned threads, const std::function<void()>& thread,
                  size_t shared_bytes) {
    thread_ = &thread;
    shared_.resize(shared_bytes);
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    skipped_ = blocks - std::min(blocks, 2 * each_end_);
    block_.start(blocks - skipped_, random_());
    start_block();
    select_thread();
    finished_ = false;
    running_ = &home_;
    switch_to(idle_fiber());
    return error_;
  }

  void wait(Stop stop) {
    waiting_[threadIdx.x] = running_;
    end_turn(stop);
    Fiber* next = take_next();
    switch_to(next ? *next : idle_fiber());
  }

  const Offers& meet_warp(const Offer& offer, unsigned mask, int line) {
    const Stop stop{Stop::shuffle, line};
    if (mask != 0xffffffff) fail("a thread " + stop.describe() + " with only part of its warp");
    // Lanes that go first may offer their next values before the last has read this one.
    Offers& offers = offered_[shuffles_ % 2];
    offers[lane_.at()] = offer;
    wait(stop);
    return offers;
  }

  std::span<std::byte> shared_memory() { return shared_; }

  void fail(const std::string& error) {
    if (error_.empty()) error_ = "in block " + std::to_string(blockIdx.x) + ", " + error;
    finished_ = true;
  }

 private:
  static void work();

  void start_block() {
    blockIdx = {block_.at() < each_end_ ? block_.at() : block_.at() + skipped_, 0, 0};
    std::ranges::fill(shared_, std::byte{0xff});
    warp_.start(blockDim.x / lanes, random_());
    lane_.start(lanes, random_());
  }

  void select_thread() const { threadIdx = {warp_.at() * lanes + lane_.at(), 0, 0}; }

  // The first of a warp or block to stop sets the place where the others must.
  void agree(Stop& expected, bool is_first, Stop stop, const char* group) {
    if (is_first) expected = stop;
    if (stop != expected) disagree(expected, stop, group);
  }

  [[gnu::cold, gnu::noinline]] void disagree(Stop expected, Stop stop, const char* group) {
    fail("thread " + std::to_string(threadIdx.x) + " " + stop.describe() + ", but another of its " +
         group + " " + expected.describe());
  }

  void end_turn(Stop stop) {
    agree(warp_stop_, lane_.is_first(), stop, "warp");
    if (!lane_.advance()) end_warp_turn(stop);
    select_thread();
  }

  void end_warp_turn(Stop stop) {
    lane_.start(lanes, random_());
    if (stop.kind == Stop::shuffle) {
      ++shuffles_;
      return;
    }
    agree(block_stop_, warp_.is_first(), stop, "block");
    if (warp_.advance()) return;
    if (stop.kind == Stop::barrier) {
      warp_.start(blockDim.x / lanes, random_());
    } else if (block_.advance()) {
      start_block();
    } else {
      finished_ = true;
    }
  }

  // The fiber to go on with, or null if the selected thread has yet to start.
  Fiber* take_next() { return finished_ ? &home_ : std::exchange(waiting_[threadIdx.x], nullptr); }

  Fiber& idle_fiber() {
    if (idle_.empty()) return fibers_.emplace_back(work);
    Fiber& fiber = *idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void switch_to(Fiber& next) {
    if (&next != running_) std::exchange(running_, &next)->switch_to(next);
  }

  const unsigned each_end_ = blocks_at_each_end();
  std::minstd_rand random_{1};
  const std::function<void()>* thread_ = nullptr;
  unsigned skipped_ = 0;
  Round block_, warp_, lane_;
  Stop block_stop_, warp_stop_;
  bool finished_ = false;
  std::string error_;

  unsigned shuffles_ = 0;
  std::array<Offers, 2> offered_{};
  std::vector<std::byte> shared_;

  Fiber home_;
  Fiber* running_ = nullptr;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  std::array<Fiber*, 1024> waiting_{};
};

// A plain pointer, since each use of a thread's variable that has a destructor costs a call.
thread_local Runner* runner = nullptr;

void Runner::work() {
  Runner& self = *runner;
  while (true) {
    (*self.thread_)();
    self.end_turn({});
    if (Fiber* next = self.take_next()) {
      self.idle_.push_back(self.running_);
      self.switch_to(*next);
    }
  }
}

std::mutex allowances_mutex;

// By GPU and kernel.
size_t& allowance_of(const void* kernel) {
  static std::map<std::pair<int, const void*>, size_t> allowances;
  int gpu = 0;
  cudaGetDevice(&gpu);
  return allowances.try_emplace({gpu, kernel}, 48 << 10).first->second;
}

}  // namespace

size_t allowed_shared_bytes(const void* kernel) {
  const std::scoped_lock lock(allowances_mutex);
  return allowance_of(kernel);
}

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  if (bytes > 99 << 10) return cudaErrorInvalidValue;  // The limit of sm_86, sm_89 and sm_120.
  const std::scoped_lock lock(allowances_mutex);
  allowance_of(kernel) = bytes;
  return cudaSuccess;
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread,
              size_t shared_bytes) {
  thread_local std::unique_ptr<Runner> owner;
  if (!owner) owner = std::make_unique<Runner>();
  runner = owner.get();
  const std::string error = runner->run(blocks, threads, thread, shared_bytes);
  if (error.empty()) return;
  owner.reset();  // Its fibers are stuck inside the kernel.
  throw std::logic_error("a kernel goes wrong: " + error);
}

void meet_block(int line) { runner->wait({Stop::barrier, line}); }

const Offers& meet_warp(const Offer& offer, unsigned mask, int line) {
  return runner->meet_warp(offer, mask, line);
}

std::span<std::byte> shared_memory() { return runner->shared_memory(); }

void fail(const std::string& error) { runner->fail(error); }

}  // namespace ppl::emulator
