#pragma once

// A product's routine is a list of steps, each with its shapes and offsets worked out beforehand.

#include <utility>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/products/places.h"

namespace ppl::cuda::products {

inline std::byte* address(const Place& place, const Launch& launch) {
  const bool scratch = place.operand == Place::workspace;
  return (scratch ? launch.workspace : launch.operands[place.operand]) + place.offset;
}

using Steps = std::vector<Routine>;

inline Routine in_order(Steps steps) {
  return [steps = std::move(steps)](const Launch& launch) {
    for (const Routine& step : steps) step(launch);
  };
}

}  // namespace ppl::cuda::products
