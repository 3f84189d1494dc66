#pragma once

// How a tensor lies on the ranks of one axis of the mesh.

#include <optional>
#include <vector>

#include "kernels/mesh.h"
#include "kernels/tensor.h"

namespace ppl {

// One axis of a tensor is `parts` equal parts, and each part is split over the ranks. If they don't
// divide it, the last slices end in padding, which holds zeros and gets no gradient.
struct Split {
  int axis = 0;
  // The whole group, or a factor of it: 2 key-value heads on 8 ranks are split over {2, 4}.
  MeshAxis over;
  int64_t parts = 1;
  // The weight whose rule it comes from. A split between tokens has none.
  std::optional<int32_t> origin;
  // If it runs through a head: the most ways in which that weight could be split so that it didn't.
  std::optional<int32_t> ways_between_heads;

  bool operator==(const Split& other) const {
    return axis == other.axis && over == other.over && parts == other.parts;
  }

  Split on(int other_axis) const { return {other_axis, over, parts, origin, ways_between_heads}; }

  int64_t part_extent(const Shape& shape) const { return shape[axis] / parts; }
  int64_t local_part_extent(const Shape& shape) const;
  bool pads(const Shape& shape) const { return part_extent(shape) % over.size != 0; }
  Slice slice(const Shape& shape) const;

  // Whether each rank's slice lies within its slice by `coarser`.
  bool refines(const Split& coarser, const Shape& shape) const;
};

struct Layout {
  std::vector<Split> splits;  // By axis, and over separate factors of the group.
  // Whether the ranks put the tensor to different uses, as they do any that is split. Its gradient
  // is then partial: the sum of those on all the ranks that hold the same slice.
  bool varying = false;

  static Layout of(std::vector<Split> splits);

  bool operator==(const Layout&) const = default;

  const Split* split_on(int axis) const;
  Shape local_shape(const Shape& shape) const;

  // If the splits amount to one, in the order of the elements.
  std::optional<Slice> flatten(const Shape& shape) const;
};

// The layout in which a tensor of this shape is that slice, if there is one.
std::optional<Layout> unflatten(const Slice& slice, const Shape& shape,
                                std::optional<int32_t> origin);

std::optional<Layout> reshaped(const Layout& layout, const Shape& from, const Shape& to);

// The same ranks, in fewer ways: neighbours then share a slice.
constexpr MeshAxis coarsened(MeshAxis over, int32_t ways) {
  return {ways, over.stride * over.size / ways};
}

// Whether a tensor can be split over both.
constexpr bool are_separate(MeshAxis a, MeshAxis b) {
  return a.stride % (b.stride * b.size) == 0 || b.stride % (a.stride * a.size) == 0;
}

}  // namespace ppl
