#pragma once

// A graph of cuDNN's operations, as plain data.

#include <cudnn.h>

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

namespace ppl::cuda::products {

struct CudnnGraph {
  using Axes = std::array<int64_t, 4>;

  // A virtual value exists only inside a kernel. A host value is one float, read at the launch.
  enum class Storage : uint8_t { none, device, host };

  struct Value {
    cudnnDataType_t type;
    Axes shape;
    Axes strides;
    Storage storage = Storage::none;

    auto operator<=>(const Value&) const = default;
  };

  enum class Kind : uint8_t { matmul, pointwise, reduction, reshape };

  struct Op {
    Kind kind;
    std::vector<int> inputs;  // Indices of values.
    int output;
    int mode = 0;  // A cudnnPointwiseMode_t, or a cudnnReduceTensorOp_t.
    cudnnDataType_t math = CUDNN_DATA_FLOAT;
    int64_t axis = -1;  // Only for CUDNN_POINTWISE_GEN_INDEX.

    auto operator<=>(const Op&) const = default;
  };

  std::vector<Value> values;
  std::vector<Op> ops;

  auto operator<=>(const CudnnGraph&) const = default;
};

}  // namespace ppl::cuda::products
