#include "tests/cuda/standin/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/cuda/standin/settings.h"

namespace ppl::standin {
namespace {

constexpr int64_t alignment = 256;
// Larger allocations stay untouched, so a test can use the ends of a tensor that wouldn't fit.
constexpr int64_t most_poisoned_bytes = int64_t{256} << 20;

int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

// An allocation lies at the end of its pages, and there is a guard on either side of those.
struct Pages {
  explicit Pages(int64_t bytes)
      : guard_bytes(sysconf(_SC_PAGESIZE)),
        open_bytes(round_up(bytes, guard_bytes)),
        offset(guard_bytes + open_bytes - round_up(bytes, alignment)) {}

  int64_t all_bytes() const { return open_bytes + 2 * guard_bytes; }

  int64_t guard_bytes;
  int64_t open_bytes;
  int64_t offset;
};

const char* verb(bool written) { return written ? "writes" : "reads"; }

}  // namespace

void* Memory::allocate(int place, int64_t bytes) {
  if (bytes > free_bytes(place)) return nullptr;
  const Pages pages(bytes);
  void* mapping = mmap(nullptr, pages.all_bytes(), PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED || mprotect(static_cast<std::byte*>(mapping) + pages.guard_bytes,
                                        pages.open_bytes, PROT_READ | PROT_WRITE) != 0) {
    violation(fmt::format("the host can't map {} bytes", bytes));
  }
  std::byte* base = static_cast<std::byte*>(mapping) + pages.offset;
  if (bytes <= most_poisoned_bytes) std::memset(base, 0xff, bytes);
  taken_bytes_[place] += bytes;
  allocations_[base] = {place, base, bytes};
  return base;
}

int64_t Memory::free_bytes(int place) {
  return (place == pinned ? bytes_per_place : settings().free_bytes) - taken_bytes_[place];
}

bool Memory::take(int place, int64_t bytes) {
  if (bytes > free_bytes(place)) return false;
  taken_bytes_[place] += bytes;
  return true;
}

void Memory::release(void* address, const Clock& host) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end()) violation("memory is freed that is not allocated");
  const Allocation& allocation = found->second;
  for (const auto& [stream, uses] : allocation.uses) {
    if (uses.empty() || host.follows(uses.back().point)) continue;
    violation(fmt::format("memory is freed that {} may still use", uses.back().user));
  }
  const Pages pages(allocation.bytes);
  munmap(allocation.base - pages.offset, pages.all_bytes());
  taken_bytes_[allocation.place] -= allocation.bytes;
  allocations_.erase(found);
}

Memory::Allocation& Memory::holding(const Access& access, const std::string& user) {
  if (auto next = allocations_.upper_bound(access.address); next != allocations_.begin()) {
    Allocation& allocation = (--next)->second;
    const int64_t offset = static_cast<const std::byte*>(access.address) - allocation.base;
    if (offset + access.bytes <= allocation.bytes) return allocation;
  }
  violation(fmt::format("{} {} {} bytes that are pageable, or past the end of an allocation", user,
                        verb(access.written), access.bytes));
}

int Memory::place_of(const Access& access, const std::string& user) {
  return holding(access, user).place;
}

void Memory::use(const Access& access, const std::string& user, Point point, const Clock& clock) {
  Allocation& allocation = holding(access, user);
  const int64_t begin = static_cast<const std::byte*>(access.address) - allocation.base;
  const int64_t end = begin + access.bytes;
  for (const auto& [stream, uses] : allocation.uses) {
    for (auto use = uses.rbegin(); use != uses.rend() && !clock.follows(use->point); ++use) {
      if (!(use->written || access.written) || use->end <= begin || end <= use->begin) continue;
      violation(fmt::format(
          "a race: {} on stream {} {} bytes {}..{}, and nothing orders it after {} on stream {}, "
          "which {} bytes {}..{}",
          user, point.stream, verb(access.written), begin, end, use->user, stream,
          verb(use->written), use->begin, use->end));
    }
  }
  allocation.uses[point.stream].push_back({begin, end, access.written, point, user});
}

void Memory::watch_copy(const void* pinned, int64_t bytes, bool is_upload, Point end) {
  HostCopy copy{{static_cast<const char*>(pinned), static_cast<size_t>(bytes)}, end, !is_upload};
  const auto will_write = [&](const HostCopy& other) {
    return other.is_download && other.overlaps(pinned, bytes);
  };
  if (is_upload && std::ranges::none_of(host_copies_, will_write)) copy.expected = copy.bytes;
  host_copies_.push_back(std::move(copy));
}

void Memory::expect_download(void* to, int64_t bytes) {
  bool is_in_use = false;
  for (HostCopy& copy : host_copies_) {
    if (!copy.overlaps(to, bytes)) continue;
    is_in_use = true;
    copy.expected.reset();
  }
  if (!is_in_use) std::memset(to, 0xff, bytes);
}

void Memory::forget(const Clock& host) {
  std::erase_if(host_copies_, [&](const HostCopy& copy) {
    if (!host.follows(copy.end)) return false;
    if (!copy.expected || *copy.expected == copy.bytes) return true;
    violation("the host changed pinned memory before it knew that its upload had ended");
  });
  for (auto& [base, allocation] : allocations_) {
    for (auto& [stream, uses] : allocation.uses) {
      while (!uses.empty() && host.follows(uses.front().point)) uses.pop_front();
    }
  }
}

}  // namespace ppl::standin
