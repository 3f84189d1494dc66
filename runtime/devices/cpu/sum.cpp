#include "runtime/devices/cpu/sum.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace ppl {
namespace {

template <typename T, typename Widen, typename Narrow>
void sum_as(std::byte* to, const std::byte* terms, int parts, int64_t count, Widen widen,
            Narrow narrow) {
  constexpr int64_t block = 1024;
  std::array<float, block> sums{};
  for (int64_t first = 0; first < count; first += block) {
    const int64_t size = std::min(block, count - first);
    const T* term = reinterpret_cast<const T*>(terms) + first;
    std::transform(term, term + size, sums.begin(), widen);
    for (int part = 1; part < parts; ++part) {
      term += count;
      for (int64_t i = 0; i < size; ++i) sums[i] += widen(term[i]);
    }
    std::transform(sums.begin(), sums.begin() + size, reinterpret_cast<T*>(to) + first, narrow);
  }
}

}  // namespace

void sum_on_host(std::byte* to, const std::byte* terms, int parts, int64_t count, DType dtype) {
  const auto same = [](float value) { return value; };
  switch (dtype) {
    case DType::f32: return sum_as<float>(to, terms, parts, count, same, same);
    case DType::bf16:
      return sum_as<Bf16>(
          to, terms, parts, count, [](Bf16 value) { return widen(value); },
          [](float value) { return narrow(value); });
    case DType::i32: throw std::invalid_argument("no collective adds up integers");
  }
}

}  // namespace ppl
