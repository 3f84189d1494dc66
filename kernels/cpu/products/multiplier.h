#pragma once

// The products of tiles, on the calling thread, from which matmul and attention are made.

#include <compare>
#include <cstdint>

#include "kernels/cpu/pointer.h"

namespace ppl::cpu {

static_assert(dtype_traits.size() == 3, "the multipliers take any float that is not fp32 for bf16");

// a [rows, depth] times b [depth, columns], summed in fp32.
struct Form {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  DType dtype = DType::f32;  // Of a and b, once packed.
  bool accumulate = false;   // Whether it is added to the tile's `sums`.

  auto operator<=>(const Form&) const = default;
};

// Pieces of a product have a multiple of this many rows and this much depth, but for the last.
inline constexpr int64_t piece_unit = 32;

// Runs of bytes that lie a stride apart.
struct Runs {
  const std::byte* first = nullptr;
  int64_t count = 0;
  int64_t bytes = 0;
  int64_t stride = 0;
};

struct Tile {
  Matrix a;         // From pack_left.
  Pointer b;        // From pack_right.
  Pointer sums;     // Dense. It gets the product, or is spoiled if there is a `result`.
  Pointer scratch;  // Of scratch_floats().
  Matrix result;    // If set, the product is stored here. It is not transposed.
  bool adds_to_result = false;
  Runs upcoming;  // What will be packed next, and so is worth fetching meanwhile.
};

// Machine code for products. Any number of threads may call it at once.
class Microkernel {
 public:
  virtual void multiply(const Form& form, const Tile& tile) const = 0;

 protected:
  ~Microkernel() = default;
};

struct Product {
  Form form;
  const Microkernel* code = nullptr;

  void operator()(const Tile& tile) const { code->multiply(form, tile); }
};

// How a multiplier likes a large product to be cut.
struct Blocking {
  bool packs_left;  // If not, pack_left needs no room.
  int64_t rows, columns, depth;
};

// Packing gives an operand the form that the multiplier's products read, in `room`, which has its
// product_dtype(). It leaves alone one that has that form.
class Multiplier {
 public:
  virtual Blocking blocking(const Tensor& a) const = 0;
  virtual Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const = 0;
  virtual Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const = 0;
  virtual Product prepare(const Form& form) const = 0;
  // The multiplier for forms that only the data decides, and that a step must therefore prepare.
  // A tile's `sums` then need room for whole `piece_unit`s of rows.
  virtual const Multiplier& for_any_form() const { return *this; }

  // The room that those need, at most. `accumulated` counts the sums that a product is added to.
  virtual int64_t left_elements(int64_t rows, int64_t depth) const = 0;
  virtual int64_t right_elements(int64_t depth, int64_t columns) const = 0;
  virtual int64_t scratch_floats(int64_t b_elements, int64_t accumulated, DType dtype) const = 0;

 protected:
  ~Multiplier() = default;
};

const Multiplier& avx2_multiplier();
const Multiplier& avx512_multiplier();
const Multiplier& onednn_multiplier();

// The one for instructions().
const Multiplier& multiplier();

}  // namespace ppl::cpu
