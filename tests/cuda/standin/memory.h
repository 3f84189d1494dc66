#pragma once

// The memory that the runtime has handed out, and the races on it. A race is found when its second
// half is enqueued, from the clocks alone, so it doesn't matter in which order the two then run.

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tests/cuda/standin/clock.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {

class Memory {
 public:
  static constexpr int pinned = -1;  // The place of host memory. Any other place is a GPU.
  static constexpr int64_t bytes_per_place = int64_t{80} << 30;

  // Null if the place is full. It holds NaNs, unless it is huge, and lies between guard pages.
  void* allocate(int place, int64_t bytes);

  int64_t free_bytes(int place);

  // For a library's own buffers, which nothing touches. False if they don't fit. A negative number
  // gives them back.
  bool take(int place, int64_t bytes);

  // `host` must follow every use of it.
  void release(void* address, const Clock& host);

  // It is a violation if no one allocation holds all the bytes.
  int place_of(const Access& access, const std::string& user);

  // Notes an access by the work that ends at `point`, whose stream is at `clock`.
  void use(const Access& access, const std::string& user, Point point, const Clock& clock);

  // The host must leave pinned bytes as they are until it knows that their upload has ended.
  void watch_copy(const void* pinned, int64_t bytes, bool is_upload, Point end);

  // They read as NaNs until the download has run, unless another copy still needs them.
  void expect_download(void* to, int64_t bytes);

  // Drops the uses that `host` follows, since all later work will follow them too.
  void forget(const Clock& host);

 private:
  struct Use {
    int64_t begin;
    int64_t end;
    bool written;
    Point point;
    std::string user;
  };
  struct Allocation {
    int place;
    std::byte* base;
    int64_t bytes;
    std::map<size_t, std::deque<Use>> uses;  // By stream, in its order.
  };
  struct HostCopy {
    std::string_view bytes;  // The pinned ones.
    Point end;
    bool is_download;
    std::optional<std::string> expected;  // For an upload of bytes that no download changes.

    bool overlaps(const void* first, int64_t count) const {
      return bytes.data() < static_cast<const char*>(first) + count &&
             first < bytes.data() + bytes.size();
    }
  };

  Allocation& holding(const Access& access, const std::string& user);

  std::map<const void*, Allocation> allocations_;
  std::map<int, int64_t> taken_bytes_;
  std::vector<HostCopy> host_copies_;
};

}  // namespace ppl::standin
