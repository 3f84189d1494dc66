#include "interp/compiler/graph/layout.h"

#include <algorithm>

namespace ppl {
namespace {

int64_t elements_after(const Shape& shape, int axis) {
  return count_elements({shape.begin() + axis + 1, shape.end()});
}

}  // namespace

int64_t Split::local_part_extent(const Shape& shape) const {
  return (part_extent(shape) + over.size - 1) / over.size;
}

Slice Split::slice(const Shape& shape) const {
  const int64_t inner = elements_after(shape, axis);
  return {over, local_part_extent(shape) * inner, part_extent(shape) * inner};
}

bool Split::refines(const Split& coarser, const Shape& shape) const {
  return *this == coarser ||
         (axis == coarser.axis && parts == coarser.parts && !pads(shape) &&
          over.size % coarser.over.size == 0 && coarsened(over, coarser.over.size) == coarser.over);
}

Layout Layout::of(std::vector<Split> splits) {
  std::ranges::sort(splits, {}, &Split::axis);
  return {std::move(splits), true};
}

const Split* Layout::split_on(int axis) const {
  const auto found = std::ranges::find(splits, axis, &Split::axis);
  return found == splits.end() ? nullptr : &*found;
}

Shape Layout::local_shape(const Shape& shape) const {
  Shape local = shape;
  for (const Split& split : splits)
    local[split.axis] = split.parts * split.local_part_extent(shape);
  return local;
}

std::optional<Slice> Layout::flatten(const Shape& shape) const {
  if (splits.empty()) return Slice{};
  Slice flat = splits[0].slice(shape);
  for (size_t i = 1; i < splits.size(); ++i) {
    // Each further split must divide the very run that those before it leave.
    const Slice next = splits[i].slice(shape);
    if (splits[0].pads(shape) || splits[i].pads(shape) || next.whole != flat.run ||
        next.over.stride * next.over.size != flat.over.stride) {
      return std::nullopt;
    }
    flat = {{flat.over.size * next.over.size, next.over.stride}, next.run, flat.whole};
  }
  return flat;
}

std::optional<Layout> unflatten(const Slice& slice, const Shape& shape,
                                std::optional<int32_t> origin) {
  std::vector<Split> splits;
  MeshAxis over = slice.over;
  int64_t whole = slice.whole;
  for (int axis = 0; axis < std::ssize(shape) && over.size > 1; ++axis) {
    const int64_t inner = elements_after(shape, axis);
    if (inner >= whole) continue;
    if (whole % inner != 0 || shape[axis] * inner % whole != 0) return std::nullopt;
    const int64_t extent = whole / inner;
    const Split split{axis, over, shape[axis] / extent, origin};
    if (split.slice(shape).run == slice.run && (splits.empty() || !split.pads(shape))) {
      splits.push_back(split);
      return Layout::of(splits);
    }
    // With more ranks than this axis has elements, the rest of them split the next one.
    if (over.size % extent != 0) return std::nullopt;
    splits.push_back({axis, coarsened(over, static_cast<int32_t>(extent)), split.parts, origin});
    over.size /= static_cast<int32_t>(extent);
    whole = inner;
  }
  return slice.over.size == 1 ? std::optional(Layout::of({})) : std::nullopt;
}

std::optional<Layout> reshaped(const Layout& layout, const Shape& from, const Shape& to) {
  if (layout.splits.empty()) return layout;
  const std::optional<Slice> flat = layout.flatten(from);
  return flat ? unflatten(*flat, to, layout.splits[0].origin) : std::nullopt;
}

}  // namespace ppl
