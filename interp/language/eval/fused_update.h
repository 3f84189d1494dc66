#pragma once

#include "interp/language/eval/object.h"
#include "kernels/kernel.h"

namespace ppl {

// What an update may return in place of its results: one kernel that does it all.
struct FusedUpdate {
  static constexpr std::string_view name = "a fused update";

  kernel::Operation operation;
  size_t states = 0;  // Of the weight's shape.
  std::vector<Object> scalars;
};

}  // namespace ppl
