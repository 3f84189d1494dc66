#pragma once

// Ranks that share a job's body differ only in which part of each tensor they hold. These types say
// which, as a function of the rank, so that one plan serves them all.

#include <algorithm>
#include <cstdint>
#include <limits>

namespace ppl {

// Divides the ranks into groups of `size`, whose members are `stride` apart.
struct MeshAxis {
  int32_t size = 1;
  int32_t stride = 1;

  // The rank's index in its group.
  constexpr int64_t coordinate(int64_t rank) const { return rank / stride % size; }

  auto operator<=>(const MeshAxis&) const = default;
};

// The index of padding, which is no element of the whole tensor.
inline constexpr int64_t padding = -1;

// A rank's part of a tensor that is split over an axis of the mesh. Seen as rows of `whole`
// elements, each row is cut into runs of `run`, one for each member. Where those come to more than
// the row, they end in padding.
struct Slice {
  MeshAxis over;
  int64_t run = 1;
  int64_t whole = 1;

  // Where the part's element i lies in the whole tensor. Padding gets the indices that follow its
  // row.
  constexpr int64_t position(int64_t rank, int64_t i) const {
    return i / run * whole + over.coordinate(rank) * run + i % run;
  }

  constexpr int64_t index(int64_t rank, int64_t i) const {
    return over.coordinate(rank) * run + i % run < whole ? position(rank, i) : padding;
  }

  // Of the whole tensor, given those of a part.
  constexpr int64_t whole_elements(int64_t elements) const { return elements / run * whole; }
};

// A rank's part of a weight: its slice, flattened, and cut into equal shards over another axis.
// A stack of experts is first cut into equal blocks, of which the rank has one.
struct TensorShard {
  Slice slice;
  MeshAxis shards;
  int64_t slice_elements = std::numeric_limits<int64_t>::max();  // What follows them is padding.
  MeshAxis blocks;

  // In the whole weight, of element j of a shard that has n.
  constexpr int64_t index(int64_t rank, int64_t n, int64_t j) const {
    const int64_t i = shards.coordinate(rank) * n + j;
    if (i >= slice_elements) return padding;
    return slice.index(rank, blocks.coordinate(rank) * slice_elements + i);
  }

  // How many elements from j on have consecutive indices, or are all padding. At least 1.
  constexpr int64_t stretch(int64_t rank, int64_t n, int64_t j) const {
    const int64_t i = shards.coordinate(rank) * n + j;
    if (i >= slice_elements) return n - j;
    const int64_t most = std::min(n - j, slice_elements - i);
    if (slice.over.size == 1) return most;
    const int64_t filled = slice.whole - slice.over.coordinate(rank) * slice.run;
    const int64_t column = i % slice.run;
    return std::min(most, (column < filled ? std::min(filled, slice.run) : slice.run) - column);
  }
};

}  // namespace ppl
