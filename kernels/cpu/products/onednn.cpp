// Products by oneDNN. All its operands are dense: given strides, it leaves its fastest code for
// code that allocates.

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/cpu/core.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"

// Declared here because not every compiler ships <omp.h>.
extern "C" void omp_set_num_threads(int threads);

namespace ppl::cpu {
namespace {

// The operands of a call, in the order in which they are kept.
constexpr std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};

// Neither this nor a primitive is ever destroyed: a host may hold a run until its statics go.
const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

dnnl::memory::data_type type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return dnnl::memory::data_type::f32;
    case DType::bf16: return dnnl::memory::data_type::bf16;
    case DType::i32: break;
  }
  return dnnl::memory::data_type::s32;
}

dnnl::memory::desc dense(int64_t rows, int64_t columns, DType dtype) {
  return {{rows, columns}, type_of(dtype), {columns, 1}};
}

dnnl::matmul::primitive_desc describe(const Form& form) {
  const auto a = dense(form.rows, form.depth, form.dtype);
  const auto b = dense(form.depth, form.columns, form.dtype);
  const auto c = dense(form.rows, form.columns, DType::f32);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  return {engine(), a, b, c, attributes};
#else
  return {dnnl::matmul::desc(a, b, c), attributes, engine()};
#endif
}

// What one thread needs to call one primitive. Making it allocates, so each thread keeps its own.
struct Binding {
  std::array<dnnl::memory, roles.size()> memories;
  std::array<dnnl_exec_arg_t, roles.size()> arguments{};
};

// Room for oneDNN's tables, and for a copy of b with its rows in pairs, as bf16 instructions want.
int64_t scratch_for(int64_t b_elements, DType dtype) {
  return 4096 + (dtype == DType::bf16 ? round_up(b_elements, 16) : 0);
}

struct Primitive final : Microkernel {
  Primitive(const Form& form, size_t index)
      : description(describe(form)),
        matmul(description),
        index(index),
        scratch_floats(scratch_for(form.depth * form.columns, form.dtype)),
        scratch_suffices(description.scratchpad_desc().get_size() <=
                         scratch_floats * sizeof(float)) {}

  Binding bind() const {
    Binding binding;
    for (size_t i = 0; i < roles.size(); ++i) {
      // oneDNN promises no bound on its scratch. Where it wants more, the binding owns that.
      const bool owned = roles[i] == DNNL_ARG_SCRATCHPAD && !scratch_suffices;
      binding.memories[i] = {description.query_md(dnnl::query::exec_arg_md, roles[i]), engine(),
                             owned ? DNNL_MEMORY_ALLOCATE : DNNL_MEMORY_NONE};
      binding.arguments[i] = {roles[i], binding.memories[i].get()};
    }
    return binding;
  }

  void run(const Tile& tile, Pointer product) const {
    thread_local const dnnl::stream stream(engine());
    thread_local std::vector<Binding> bindings;
    omp_set_num_threads(1);
    if (bindings.size() <= index) bindings.resize(index + 1);
    Binding& binding = bindings[index];
    if (!binding.memories[0]) binding = bind();

    binding.memories[0].set_data_handle(tile.a.first.address);
    binding.memories[1].set_data_handle(tile.b.address);
    binding.memories[2].set_data_handle(product.address);
    if (scratch_suffices) binding.memories[3].set_data_handle(tile.scratch.address);
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(matmul.get(), stream.get(), roles.size(), binding.arguments.data()),
        "oneDNN could not run a product");
  }

  // The primitive may have more rows and depth than the form.
  void multiply(const Form& form, const Tile& tile) const override {
    const TileLoops& loops = tile_loops();
    const Matrix sums{tile.sums, form.columns};
    if (form.accumulate) {
      // Asked to add, some of oneDNN's code goes on with one chain of sums, and loses accuracy.
      const Pointer product = tile.scratch + scratch_floats;
      run(tile, product);
      loops.add({product, form.columns}, sums, form.rows, form.columns);
    } else {
      run(tile, tile.sums);
    }
    if (tile.adds_to_result) {
      loops.add(sums, tile.result, form.rows, form.columns);
    } else if (tile.result.first) {
      loops.copy(sums, tile.result, form.rows, form.columns);
    }
  }

  dnnl::matmul::primitive_desc description;
  dnnl::matmul matmul;
  size_t index;
  int64_t scratch_floats;
  bool scratch_suffices;
};

// Products of one form share their generated code, whether or not they accumulate.
const Primitive& primitive_for(Form form) {
  form.accumulate = false;
  static std::mutex mutex;
  static auto& primitives = *new std::map<Form, Primitive>;
  // The count belongs to the thread, and oneDNN reads it both when it plans and when it runs.
  omp_set_num_threads(1);
  const std::scoped_lock lock(mutex);
  return primitives.try_emplace(form, form, primitives.size()).first->second;
}

bool has_avx512() { return instructions() >= Instructions::avx512; }

bool is_dense(Matrix x, int64_t columns, DType dtype) {
  return x.first.dtype == dtype && x.column_stride == 1 && x.row_stride == columns;
}

Pointer make_dense(Matrix x, int64_t rows, int64_t columns, Pointer room) {
  const bool aligned = reinterpret_cast<uintptr_t>(x.first.address) % 64 == 0;
  if (aligned && is_dense(x, columns, room.dtype)) return x.first;
  tile_loops().copy(x, {room, columns}, rows, columns);
  return room;
}

class OneDnn : public Multiplier {
 public:
  // The AVX-512 code holds 64 columns in registers, and reads a one element at a time, at any
  // alignment. Older code packs a again in each call, and so wants fewer calls. A slice of a isn't
  // dense, so one that needs no packing is left whole.
  Blocking blocking(const Tensor& a) const override {
    constexpr int64_t whole_depth = 2048;
    const Matrix first{{nullptr, a.dtype}, a.strides[a.strides.size() - 2], a.strides.back()};
    const bool in_place = has_avx512() && a.shape.back() <= whole_depth &&
                          is_dense(first, a.shape.back(), product_dtype(a.dtype));
    return {!in_place, 512, has_avx512() ? 64 : 192, in_place ? whole_depth : 768};
  }

  Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const override {
    if (has_avx512() && is_dense(a, depth, room.dtype)) return a;
    return {make_dense(a, rows, depth, room), depth};
  }

  Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const override {
    return make_dense(b, depth, columns, room);
  }

  Product prepare(const Form& form) const override { return {form, &primitive_for(form)}; }

  const Multiplier& for_any_form() const override;

  int64_t left_elements(int64_t rows, int64_t depth) const override { return rows * depth; }
  int64_t right_elements(int64_t depth, int64_t columns) const override { return depth * columns; }
  int64_t scratch_floats(int64_t b_elements, int64_t accumulated, DType dtype) const override {
    return scratch_for(b_elements, dtype) + accumulated;
  }
};

// Generated code is kept for good, outside the planned memory. So where the data decides the rows
// or the depth, this pads them with zeros to one of a few sizes.
class PaddingOneDnn final : public OneDnn {
 public:
  Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const override {
    return pad(a, rows, depth, {room, padded(depth)});
  }

  Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const override {
    return pad(b, depth, columns, {room, columns}).first;
  }

  Product prepare(const Form& form) const override {
    return {form,
            &primitive_for({padded(form.rows), form.columns, padded(form.depth), form.dtype})};
  }

  int64_t left_elements(int64_t rows, int64_t depth) const override {
    return padded(rows) * padded(depth);
  }
  int64_t right_elements(int64_t depth, int64_t columns) const override {
    return padded(depth) * columns;
  }

 private:
  static int64_t padded(int64_t extent) { return round_up(extent, piece_unit); }

  static Matrix pad(Matrix x, int64_t rows, int64_t columns, Matrix room) {
    tile_loops().copy(x, room, rows, columns);
    for (int64_t row = 0; columns < room.row_stride && row < rows; ++row)
      room.from(row, columns).first.fill(room.row_stride - columns, 0);
    room.from(rows, 0).first.fill((padded(rows) - rows) * room.row_stride, 0);
    return room;
  }
};

const Multiplier& OneDnn::for_any_form() const {
  static constexpr PaddingOneDnn instance;
  return instance;
}

}  // namespace

const Multiplier& onednn_multiplier() {
  static constexpr OneDnn instance;
  return instance;
}

}  // namespace ppl::cpu
