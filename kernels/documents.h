#pragma once

#include <cstdint>

namespace ppl {

// The positions [first, end) of a sample.
struct Positions {
  int64_t first;
  int64_t end;
};

// The document that a position lies in. `documents` has `seq` numbers, which never fall.
constexpr Positions document_around(const int32_t* documents, int64_t seq, int64_t position) {
  const int64_t own = documents[position];
  const auto first_from = [&](int64_t number, int64_t low, int64_t high) {
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (documents[middle] < number) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  return {first_from(own, 0, position), first_from(own + 1, position + 1, seq)};
}

}  // namespace ppl
