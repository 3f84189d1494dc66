#pragma once

// Builds the bodies that work on a rank's state alone, whose addresses are all fixed.

#include <vector>

#include "runtime/plan/plan.h"

namespace ppl {

struct StateArray {
  Ref place;
  Shape shape;
  DType dtype = DType::f32;
};

inline Ref fixed_at(int64_t address) { return {.offset = address}; }

inline Ref float_at(int64_t address, int64_t index) {
  return fixed_at(address + index * size_of(DType::f32));
}

inline void launch(Body& body, kernel::Operation operation, const std::vector<StateArray>& arrays) {
  Launch launch{.kernel = {.operation = std::move(operation)}};
  for (const StateArray& array : arrays) {
    launch.kernel.operands.push_back(Tensor::dense(array.dtype, array.shape));
    launch.operands.push_back(array.place);
  }
  body.actions.emplace_back(std::move(launch));
}

inline Run add_body(RankPlan& plan, Job job, Body body) {
  plan.bodies.push_back(std::move(body));
  return {.job = job, .body = static_cast<int32_t>(plan.bodies.size() - 1)};
}

}  // namespace ppl
