#pragma once

// The inner loops, compiled once for each instruction set. Each runs on one thread, over
// consecutive elements. The end of a row goes through the same instructions as the rest, and
// nothing depends on alignment.

#include <array>
#include <cstdint>
#include <span>

#include "kernels/cpu/pointer.h"
#include "kernels/map.h"
#include "kernels/optimizer.h"
#include "kernels/visibility.h"

namespace ppl::cpu {

// Loops in which each result depends on one element of each input.
class ElementLoops {
 public:
  virtual void copy(Pointer x, Pointer y, int64_t n) const = 0;
  virtual void repeat(uint32_t bits, Pointer y, int64_t n) const = 0;  // y is fp32.
  virtual void binary(kernel::Arithmetic op, Pointer a, Pointer b, Pointer y, int64_t n) const = 0;
  virtual void unary(kernel::Function f, Pointer x, Pointer y, int64_t n) const = 0;
  virtual void slope(kernel::Function f, Pointer x, Pointer y, int64_t n) const = 0;

  // Integers come and go as the bits of fp32 operands.
  virtual void integer_binary(kernel::Arithmetic op, Pointer a, Pointer b, Pointer y,
                              int64_t n) const = 0;
  virtual void compare(kernel::Comparison comparison, bool of_floats, Pointer a, Pointer b,
                       Pointer y, int64_t n) const = 0;
  virtual void select(Pointer condition, Pointer a, Pointer b, Pointer y, int64_t n) const = 0;
  virtual void to_floats(Pointer x, Pointer y, int64_t n) const = 0;
  virtual void to_integers(Pointer x, Pointer y, int64_t n) const = 0;

  // A whole program as one loop over its operands, if it is common enough to have one; or null.
  using ProgramLoop = void (*)(const Pointer* operands, int64_t n);
  virtual ProgramLoop find_loop(const kernel::MapProgram& program) const = 0;

  // What the mask multiplies n elements by, from the global index `first` on.
  virtual void dropout_factors(const kernel::Mask& mask, int64_t step, int64_t first,
                               float* factors, int64_t n) const = 0;

  // n elements of the whole tensor, from the index `first` on.
  virtual void normals(const kernel::RandomNormal& op, int64_t first, float* y,
                       int64_t n) const = 0;

  // `copy` may be null.
  virtual void adamw(const AdamWFactors& factors, float clip, float* gradient, float* weight,
                     float* mean, float* variance, Pointer copy, int64_t n) const = 0;

 protected:
  ~ElementLoops() = default;
};

// One row of a NormGrad's operands. All but the first three may be null.
struct NormGradRow {
  Pointer dy, x, weight;
  Pointer addend, dx;
  float* weight_sums = nullptr;  // The row's terms are added to these two.
  float* bias_sums = nullptr;
};

struct ScaledRow {
  Pointer x;
  float factor = 1;
};

// Loops over a whole row of n elements.
class RowLoops {
 public:
  virtual float sum(Pointer x, int64_t n) const = 0;
  virtual float dot(Pointer a, Pointer b, int64_t n) const = 0;
  // The two products of a vector in fp32 with `count` rows. Each result's bits follow from its own
  // row or column alone. y[i] = x . rows[i], and y += the sum of x[i] * rows[i].
  virtual void dots(float* x, Matrix rows, int64_t count, int64_t n, float* y) const = 0;
  virtual void add_rows(float* x, Matrix rows, int64_t count, int64_t n, float* y) const = 0;
  // y = the sum of the terms, in order.
  virtual void add_scaled(std::span<const ScaledRow> terms, Pointer y, int64_t n) const = 0;
  virtual float log_sum_exp(Pointer x, int64_t n) const = 0;
  virtual void softmax(Pointer x, Pointer y, float* scratch, int64_t n) const = 0;
  virtual void softmax_grad(Pointer dy, Pointer y, Pointer dx, int64_t n) const = 0;

  // y = factor * exp(x - shift)
  virtual void scaled_exp(Pointer x, float shift, float factor, Pointer y, int64_t n) const = 0;

  // `bias` may be null.
  virtual void norm(kernel::Normalization by, Pointer x, Pointer weight, Pointer bias, Pointer y,
                    int64_t n) const = 0;
  virtual void norm_grad(kernel::Normalization by, NormGradRow row, int64_t n) const = 0;

  // `angles` is one row of a RopeTable.
  virtual void rotate(kernel::Rope op, Pointer x, Pointer angles, Pointer y, int64_t n) const = 0;

 protected:
  ~RowLoops() = default;
};

// Attention's scores for one block of queries and one chunk of keys.
struct Scores {
  static constexpr int64_t queries = 64;

  float* values;   // [keys, queries], not yet scaled.
  float* factors;  // Dropout's, laid out alike, or null.
  int64_t keys;
  float scale;
  float soft_cap;  // If above 0, the values have been through cap().
  DType dtype;     // Of the weights that overwrite the scores.
  // Query i sees the keys from bounds[i] to below bounds[queries + i], which may be none.
  const float* bounds;
  Indices seen_by_all;
};

// A block's softmax over the chunks so far. Exponents are taken relative to the maxima.
struct RunningSoftmax {
  std::array<float, Scores::queries> maxima{};
  std::array<float, Scores::queries> totals{};
  float* sums;  // [d, queries]: the values, weighted.
  int64_t d;
};

struct FinishedSoftmax {
  std::array<float, Scores::queries> logsumexp{};
  std::array<float, Scores::queries> mean_grads{};  // Of the probabilities, which is dy . y.
};

// Loops over the tiles of products and of attention.
class TileLoops {
 public:
  // `from` may be transposed, and `to` may not.
  virtual void copy(Matrix from, Matrix to, int64_t rows, int64_t columns) const = 0;

  // to += from. Both are fp32, and neither is transposed.
  virtual void add(Matrix from, Matrix to, int64_t rows, int64_t columns) const = 0;

  // x = tanh(factor * x)
  virtual void cap(float* x, float factor, int64_t n) const = 0;

  // Turns the scores into the weights of their values, and rescales `softmax` to match.
  virtual void weigh(const Scores& scores, RunningSoftmax& softmax) const = 0;

  // Divides the sums by the totals.
  virtual void normalize(const RunningSoftmax& softmax) const = 0;

  // Turns the scores into the weights of their values, and the weights' gradients into those of
  // the unscaled scores. Both results have the scores' `dtype`.
  virtual void weigh_grads(const Scores& scores, const FinishedSoftmax& softmax,
                           float* grads) const = 0;

 protected:
  ~TileLoops() = default;
};

// The loops for instructions().
const ElementLoops& element_loops();
const RowLoops& row_loops();
const TileLoops& tile_loops();

}  // namespace ppl::cpu
