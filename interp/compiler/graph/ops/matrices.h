#pragma once

// How the operands of products must lie in memory.

#include "interp/compiler/graph/ops.h"

namespace ppl::ops {

// Whether each matrix of x lies in memory with axis `along` contiguous, and its lines apart.
inline bool runs_along(const Value& x, int along) {
  const int across = 2 * x.axes() - 3 - along;
  const Tensor& t = x.tensor;
  return t.strides[along] == 1 && t.strides[across] >= t.shape[along];
}

inline bool by_rows(const Value& x) { return runs_along(x, x.axes() - 1); }
inline bool by_columns(const Value& x) { return runs_along(x, x.axes() - 2); }

inline Value as_matrices(Builder& b, const Value& x) {
  if (by_rows(x) || by_columns(x)) return x;
  Value packed = dense(b, x);
  packed.tensor.strides = dense_strides(x.shape());  // Those of axes of extent 1 may be anything.
  return packed;
}

}  // namespace ppl::ops
