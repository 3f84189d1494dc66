#include "tests/cuda/emulator/instructions.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "tests/cuda/emulator/emulator.h"

namespace ppl::cuda::ptx {
namespace {

using emulator::meet_warp;
using emulator::Offer;
using emulator::Offers;

constexpr size_t unit_bytes = 16;
constexpr unsigned whole_warp = 0xffffffff;

struct Copy {
  void* to;
  const void* from;  // Null for zeros.
};

std::vector<Copy>& copies_in_flight() {
  static thread_local std::array<std::vector<Copy>, 1024> of_threads;
  return of_threads[threadIdx.x];
}

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % unit_bytes == 0;
}

bool is_shared_unit(const void* address) {
  const std::span<std::byte> all = emulator::shared_memory();
  const auto* start = static_cast<const std::byte*>(address);
  return is_aligned(address) && start >= all.data() &&
         start + unit_bytes <= all.data() + all.size();
}

const Offers& gather_rows(const void* row, int line) {
  Offer offer{};
  if (is_shared_unit(row)) {
    std::memcpy(offer.data(), row, unit_bytes);
  } else {
    emulator::fail("a matrix's row is not 16 aligned bytes of shared memory");
  }
  return meet_warp(offer, whole_warp, line);
}

float lower(uint32_t pair) { return std::bit_cast<float>(pair << 16); }
float upper(uint32_t pair) { return std::bit_cast<float>(pair & 0xffff0000); }

}  // namespace

std::byte* shared_memory() { return emulator::shared_memory().data(); }

void copy_async(void* to, const void* from, bool wanted) {
  if (!is_shared_unit(to) || !is_aligned(from)) {
    return emulator::fail("a copy is not of 16 aligned bytes, to shared memory");
  }
  std::memset(to, 0xff, unit_bytes);
  copies_in_flight().push_back({to, wanted ? from : nullptr});
}

void wait_for_copies() {
  constexpr std::array<std::byte, unit_bytes> zeros{};
  std::vector<Copy>& copies = copies_in_flight();
  for (const auto& [to, from] : copies) std::memcpy(to, from ? from : zeros.data(), unit_bytes);
  copies.clear();
}

void load_matrices(uint32_t (&pairs)[4], const void* row, int line) {
  const Offers& rows = gather_rows(row, line);
  const unsigned lane = threadIdx.x % 32;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    pairs[matrix] = rows[8 * matrix + lane / 4][lane % 4];
  }
}

void load_transposes(uint32_t (&pairs)[4], const void* row, int line) {
  const Offers& rows = gather_rows(row, line);
  const unsigned lane = threadIdx.x % 32;
  const auto element = [&, column = lane / 4](unsigned from) {
    return rows[from][column / 2] >> column % 2 * 16 & 0xffff;
  };
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const unsigned first = 8 * matrix + lane % 4 * 2;
    pairs[matrix] = element(first) | element(first + 1) << 16;
  }
}

// Lane 4r + t has columns 2t and 2t + 1, and those 8 further on, of rows r and r + 8 of a, and the
// same rows of column r of b. Of c it has columns 2t and 2t + 1 of rows r and r + 8.
void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line) {
  const Offers& lanes = meet_warp({a[0], a[1], a[2], a[3], b0, b1}, whole_warp, line);
  const unsigned lane = threadIdx.x % 32;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned column = lane % 4 * 2 + i % 2;
    float sum = 0;
    for (unsigned pair = 0; pair < 8; ++pair) {
      const uint32_t left = lanes[lane / 4 * 4 + pair % 4][i / 2 + pair / 4 * 2];
      const uint32_t right = lanes[column * 4 + pair % 4][4 + pair / 4];
      sum += lower(left) * lower(right) + upper(left) * upper(right);
    }
    c[i] += sum;
  }
}

float power_of_two(float x) {
  const float y = std::exp2(x);
  return y < std::numeric_limits<float>::min() ? 0 : y;
}

}  // namespace ppl::cuda::ptx
