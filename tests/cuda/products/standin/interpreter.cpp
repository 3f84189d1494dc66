// cuDNN's ops by their definitions. It knows nothing of attention.

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tests/cuda/products/standin/graphs.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

using Axes = Graph::Axes;

// A value's elements, in fp32 and at its own strides.
struct Array {
  explicit Array(const Graph::Value& value)
      : shape(value.shape),
        strides(value.strides),
        elements(std::inner_product(shape.begin(), shape.end(), strides.begin(), int64_t{1},
                                    std::plus{},
                                    [](int64_t n, int64_t s) { return (n - 1) * s; })) {}

  // Where a line of a tensor of shape `whole` begins here. Along a shorter axis, neighbours share
  // an element: that is broadcasting, and also how query heads share a key-value head.
  float* line(const Axes& index, const Axes& whole) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (whole[axis] % shape[axis] != 0) throw std::logic_error("an op's shapes don't fit");
      offset += index[axis] / (whole[axis] / shape[axis]) * strides[axis];
    }
    return &elements[offset];
  }

  int64_t step(const Axes& whole) const {
    if (shape[3] != 1 && shape[3] != whole[3]) throw std::logic_error("an op's shapes don't fit");
    return shape[3] == 1 ? 0 : strides[3];
  }

  Axes shape;
  Axes strides;
  std::vector<float> elements;
};

template <class Visit>
void for_each_line(const Axes& shape, const Visit& visit) {
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) {
      for (int64_t k = 0; k < shape[2]; ++k) visit(Axes{i, j, k, 0});
    }
  }
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, const std::vector<void*>& addresses, Order order)
      : graph_(graph),
        addresses_(addresses),
        order_(order),
        arrays_(graph.values.begin(), graph.values.end()) {}

  void run() {
    for (int value = 0; value < std::ssize(arrays_); ++value) {
      if (addresses_[value] != nullptr && !is_output(graph_, value)) read(value);
    }
    for (const Graph::Op& op : graph_.ops) {
      switch (op.kind) {
        case Graph::Kind::matmul: matmul(op); break;
        case Graph::Kind::pointwise: pointwise(op); break;
        case Graph::Kind::reduction: reduce(op); break;
        case Graph::Kind::reshape: reshape(op); break;
      }
      if (graph_.values[op.output].type == CUDNN_DATA_BFLOAT16) {
        for (float& x : arrays_[op.output].elements) x = widen(narrow(x));
      }
      if (addresses_[op.output] != nullptr) write(op.output);
    }
  }

 private:
  // Calls visit(offset) for each element, and not for the gaps.
  template <class Visit>
  static void for_each_element(Array& array, const Visit& visit) {
    for_each_line(array.shape, [&](const Axes& index) {
      const int64_t start = array.line(index, array.shape) - array.elements.data();
      for (int64_t i = 0; i < array.shape[3]; ++i) visit(start + i * array.strides[3]);
    });
  }

  void read(int value) {
    Array& array = arrays_[value];
    const DType dtype = tensor_of(graph_.values[value]).dtype;
    for_each_element(array,
                     [&](int64_t i) { array.elements[i] = load(addresses_[value], dtype, i); });
  }

  void write(int value) {
    Array& array = arrays_[value];
    const DType dtype = tensor_of(graph_.values[value]).dtype;
    for_each_element(array,
                     [&](int64_t i) { store(addresses_[value], dtype, i, array.elements[i]); });
  }

  void matmul(const Graph::Op& op) {
    Array& a = arrays_[op.inputs[0]];
    Array& b = arrays_[op.inputs[1]];
    Array& c = arrays_[op.output];
    const auto [samples, heads, m, n] = c.shape;
    if (a.shape[2] != m || b.shape[3] != n || a.shape[3] != b.shape[2]) {
      throw std::logic_error("a product's shapes don't fit");
    }
    for_each_line({samples, heads, 1, 1}, [&](const Axes& index) {
      const auto view = [&](Array& x) {
        return MatrixView{x.line(index, {c.shape[0], c.shape[1], x.shape[2]}), DType::f32,
                          x.strides[2], x.strides[3]};
      };
      const int64_t rows = c.shape[2];
      const std::vector<float> product =
          multiply(rows, c.shape[3], a.shape[3], view(a), view(b), order_);
      float* to = c.line(index, c.shape);
      for (int64_t j = 0; j < c.shape[3]; ++j) {
        for (int64_t i = 0; i < rows; ++i) {
          to[i * c.strides[2] + j * c.strides[3]] = product[i + j * rows];
        }
      }
    });
  }

  // y = f(index of y, x, b, t). An op with fewer inputs repeats its last.
  template <class F>
  void map(const Graph::Op& op, size_t inputs, const F& f) {
    if (op.inputs.size() != inputs) throw std::logic_error("an op has the wrong number of inputs");
    Array& y = arrays_[op.output];
    for_each_line(y.shape, [&](Axes index) {
      std::array<const float*, 3> lines{};
      std::array<int64_t, 3> steps{};
      for (size_t i = 0; i < 3; ++i) {
        Array& x = arrays_[op.inputs[std::min(i, inputs - 1)]];
        lines[i] = x.line(index, y.shape);
        steps[i] = x.step(y.shape);
      }
      float* to = y.line(index, y.shape);
      for (int64_t i = 0; i < y.shape[3]; ++i) {
        index[3] = i;
        to[i * y.strides[3]] =
            f(index, lines[0][i * steps[0]], lines[1][i * steps[1]], lines[2][i * steps[2]]);
      }
    });
  }

  void pointwise(const Graph::Op& op) {
    const auto unary = [&](auto f) {
      map(op, 1, [&](const Axes&, float x, float, float) { return f(x); });
    };
    const auto binary = [&](auto f) {
      map(op, 2, [&](const Axes&, float x, float b, float) -> float { return f(x, b); });
    };
    switch (op.mode) {
      case CUDNN_POINTWISE_IDENTITY: return unary([](float x) { return x; });
      case CUDNN_POINTWISE_EXP: return unary([](float x) { return std::exp(x); });
      case CUDNN_POINTWISE_LOG: return unary([](float x) { return std::log(x); });
      case CUDNN_POINTWISE_ADD: return binary(std::plus{});
      case CUDNN_POINTWISE_SUB: return binary(std::minus{});
      case CUDNN_POINTWISE_MUL: return binary(std::multiplies{});
      case CUDNN_POINTWISE_DIV: return binary(std::divides{});
      case CUDNN_POINTWISE_CMP_GE: return binary(std::greater_equal{});
      case CUDNN_POINTWISE_BINARY_SELECT:
        return map(op, 3, [](const Axes&, float x, float b, float t) { return t != 0 ? x : b; });
      case CUDNN_POINTWISE_GEN_INDEX:
        return map(op, 1, [&](const Axes& index, float, float, float) {
          return static_cast<float>(index.at(op.axis));
        });
      default: throw std::logic_error("the stand-in lacks a pointwise op");
    }
  }

  void reduce(const Graph::Op& op) {
    const bool adds = op.mode == CUDNN_REDUCE_TENSOR_ADD;
    if (!adds && op.mode != CUDNN_REDUCE_TENSOR_MAX) {
      throw std::logic_error("the stand-in lacks a reduction");
    }
    Array& x = arrays_[op.inputs[0]];
    Array& y = arrays_[op.output];
    std::ranges::fill(y.elements, adds ? 0 : -INFINITY);
    for_each_line(x.shape, [&](const Axes& index) {
      const float* from = x.line(index, x.shape);
      float* to = y.line(index, x.shape);
      const int64_t step = y.step(x.shape);
      for (int64_t i = 0; i < x.shape[3]; ++i) {
        const float term = from[i * x.strides[3]];
        to[i * step] = adds ? to[i * step] + term : std::max(to[i * step], term);
      }
    });
  }

  // The same memory under another shape and other strides.
  void reshape(const Graph::Op& op) {
    const std::vector<float>& from = arrays_[op.inputs[0]].elements;
    std::vector<float>& to = arrays_[op.output].elements;
    if (from.size() != to.size()) throw std::logic_error("a reshape changes a value's extent");
    to = from;
  }

  const Graph& graph_;
  const std::vector<void*>& addresses_;
  Order order_;
  std::vector<Array> arrays_;
};

}  // namespace

void interpret(const Graph& graph, const std::vector<void*>& addresses, Order order) {
  Interpreter(graph, addresses, order).run();
}

}  // namespace ppl::standin
