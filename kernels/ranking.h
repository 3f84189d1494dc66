#pragma once

#include <cstdint>

namespace ppl {

// Orders the elements of a row as kernel::TopK does: the better has the greater key. `bits` are
// those of an fp32, or of an int32. The low half is the complement of the index, and no key is 0.
constexpr uint64_t ranking_key(uint32_t bits, bool is_float, bool largest, int64_t index) {
  constexpr uint32_t sign = 0x80000000;
  constexpr uint32_t infinity = 0x7f800000;
  uint32_t order = bits ^ sign;
  if (is_float) {
    const uint32_t size = bits & ~sign;
    order = size > infinity ? ~0U : bits == size ? sign + size : sign - size;
  }
  return uint64_t{largest ? order : ~order} << 32 | ~static_cast<uint32_t>(index);
}

constexpr int32_t index_in(uint64_t ranking_key) { return static_cast<int32_t>(~ranking_key); }

}  // namespace ppl
