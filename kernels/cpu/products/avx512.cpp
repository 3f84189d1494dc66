// Products for AVX-512 with bf16. A patch of up to 6 rows and 64 columns stays in 24 registers
// through the whole depth, and goes from there to the result. Each element is one chain of sums in
// the order of depth, so no cut of a product changes a bit.
//
// b is packed into panels of 64 columns. a is read where it lies if its words do, and is otherwise
// packed into strips of 16 rows.

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "kernels/cpu/products/avx512_packing.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"

namespace ppl::cpu {
namespace avx512 {
namespace {

constexpr int patch_rows = 6;
constexpr int64_t panel_columns = 4 * lanes;
constexpr int64_t panel_step_bytes = panel_columns * word_bytes;

// A patch asks for one line in this many steps. More at once would fill the queue of misses.
constexpr int64_t steps_per_fetch = 4;

// All strides are in bytes.
struct Patch {
  const std::byte* a;
  int64_t a_row_stride, a_step_stride;
  const std::byte* b;
  int64_t steps;
  uint64_t columns;       // A bit for each.
  const std::byte* sums;  // To go on from, or null.
  int64_t sums_stride;
  std::byte* result;
  int64_t result_stride;
  DType result_dtype;
  bool adds;
  std::span<const std::byte* const> fetches;
};

template <DType Type, int Rows, int Vectors>
PPL_AVX512 inline __attribute__((always_inline)) void take_step(__m512 (&sums)[Rows][Vectors],
                                                                const std::byte* a, int64_t stride,
                                                                const std::byte* b) {
  __m512 right[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) right[v] = _mm512_loadu_ps(b + v * vector_bytes);
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    float word;
    __builtin_memcpy(&word, a + row * stride, sizeof word);
    const __m512 left = _mm512_set1_ps(word);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (Type == DType::f32) {
        sums[row][v] = _mm512_fmadd_ps(left, right[v], sums[row][v]);
      } else {
        sums[row][v] = _mm512_dpbf16_ps(sums[row][v], (__m512bh)left, (__m512bh)right[v]);
      }
    }
  }
}

template <DType Type, int Rows, int Vectors>
PPL_AVX512 void multiply_patch(const Patch& given) {
  const Patch patch = given;
  const auto mask = [&](int v) { return static_cast<__mmask16>(patch.columns >> (v * lanes)); };
  __m512 sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int row = i / Vectors, v = i % Vectors;
    sums[row][v] = patch.sums
                       ? _mm512_maskz_loadu_ps(
                             mask(v), patch.sums + row * patch.sums_stride + v * vector_bytes)
                       : _mm512_setzero_ps();
  }

  const std::byte* a = patch.a;
  const std::byte* b = patch.b;
  const std::byte* const* fetch = patch.fetches.data();
  const std::byte* const* const end = fetch + patch.fetches.size();
  for (int64_t step = 0; step < patch.steps; ++step) {
    if (step % steps_per_fetch == 0 && fetch != end) _mm_prefetch(*fetch++, _MM_HINT_T1);
    take_step<Type>(sums, a, patch.a_row_stride, b);
    a += patch.a_step_stride;
    b += panel_step_bytes;
  }

#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int row = i / Vectors, v = i % Vectors;
    std::byte* const line = patch.result + row * patch.result_stride;
    __m512 sum = sums[row][v];
    if (patch.result_dtype == DType::bf16) {
      _mm256_mask_storeu_epi16(line + v * vector_bytes / 2, mask(v),
                               (__m256i)_mm512_cvtneps_pbh(sum));
      continue;
    }
    if (patch.adds) sum += _mm512_maskz_loadu_ps(mask(v), line + v * vector_bytes);
    _mm512_mask_storeu_ps(line + v * vector_bytes, mask(v), sum);
  }
}

using PatchCode = void (*)(const Patch&);

template <DType Type, int Vectors>
constexpr auto by_rows = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array<PatchCode, patch_rows>{multiply_patch<Type, Index + 1, Vectors>...};
}
(std::make_integer_sequence<int, patch_rows>());

// A narrow panel takes half the work. Lanes past its columns hold anything, and aren't stored.
const std::array<PatchCode, patch_rows>& code_for(DType dtype, int64_t columns) {
  using enum DType;
  if (columns <= 2 * lanes) return dtype == f32 ? by_rows<f32, 2> : by_rows<bf16, 2>;
  return dtype == f32 ? by_rows<f32, 4> : by_rows<bf16, 4>;
}

// The cache lines of some runs, one after another.
class Lines {
 public:
  explicit Lines(const Runs& runs) : runs_(runs) {}

  int64_t count() const { return runs_.count * divide_up(runs_.bytes, vector_bytes); }

  const std::byte** take(int64_t lines, const std::byte** to) {
    for (; lines > 0 && run_ < runs_.count; --lines) {
      *to++ = runs_.first + run_ * runs_.stride + at_;
      if ((at_ += vector_bytes) < runs_.bytes) continue;
      at_ = 0;
      ++run_;
    }
    return to;
  }

 private:
  Runs runs_;
  int64_t run_ = 0;
  int64_t at_ = 0;
};

// One step more than it needs, so that strips don't fall on the same sets of the cache.
constexpr int64_t strip_bytes(int64_t steps) { return (steps + 1) * vector_bytes; }

// A packed `a` has no strides of its own.
bool is_in_strips(const Matrix& a) { return a.column_stride == 0; }

void multiply(const Form& form, const Tile& tile) {
  constexpr int64_t most_upcoming = 128;  // Lines for one patch to fetch.
  const bool strips = is_in_strips(tile.a);
  const int64_t group_rows = strips ? lanes : form.rows;
  const Matrix sums{tile.sums, form.columns};
  const Matrix result = tile.result.first ? tile.result : sums;
  const int64_t result_bytes = size_of(result.first.dtype);
  Patch patch{.a_row_stride = strips ? word_bytes : tile.a.row_stride * size_of(form.dtype),
              .a_step_stride = strips ? vector_bytes : word_bytes,
              .steps = steps_of(form.depth, form.dtype),
              .sums_stride = form.columns * word_bytes,
              .result_stride = result.row_stride * result_bytes,
              .result_dtype = result.first.dtype,
              .adds = tile.adds_to_result};
  Lines upcoming(tile.upcoming);
  const int64_t share =
      std::min(most_upcoming, divide_up(upcoming.count(), divide_up(form.rows, patch_rows)));
  std::array<const std::byte*, patch_rows * panel_columns / lanes + most_upcoming> fetches;

  for (int64_t column = 0; column < form.columns; column += panel_columns) {
    const int64_t columns = std::min(panel_columns, form.columns - column);
    const auto& code = code_for(form.dtype, columns);
    patch.columns = ~uint64_t{0} >> (panel_columns - columns);
    patch.b = tile.b.address + column * patch.steps * word_bytes;
    for (int64_t group = 0; group < form.rows; group += group_rows) {
      const int64_t end = std::min(form.rows, group + group_rows);
      const std::byte* first = tile.a.first.address + group / lanes * strip_bytes(patch.steps);
      for (int64_t row = group, rows = 0; row < end; row += rows) {
        // The last rows are shared evenly, since a low patch waits for its own sums.
        const int64_t left = end - row;
        rows = left > 3 * patch_rows ? patch_rows : divide_up(left, divide_up(left, patch_rows));
        patch.a = first + (row - group) * patch.a_row_stride;
        patch.sums = form.accumulate ? sums.from(row, column).first.address : nullptr;
        patch.result = result.from(row, column).first.address;
        const std::byte** last = fetches.data();
        if (tile.result.first) {
          Lines own({patch.result, rows, columns * result_bytes, patch.result_stride});
          last = own.take(own.count(), last);
        }
        patch.fetches = {fetches.data(), upcoming.take(share, last)};
        code[rows - 1](patch);
      }
    }
  }
}

bool has_words_in_place(DType dtype, int64_t column_stride, int64_t depth) {
  return column_stride == 1 && (dtype == DType::f32 || depth % 2 == 0);
}

class Avx512 final : public Multiplier {
 public:
  // A panel of b stays in the second-level cache, and so does a packed block of a.
  Blocking blocking(const Tensor& a) const override {
    const bool packs = !has_words_in_place(a.dtype, a.strides.back(), a.shape.back());
    const int64_t steps = packs ? 512 : 1024;
    return {packs, 512, panel_columns, steps * word_bytes / size_of(a.dtype)};
  }

  Matrix pack_left(Matrix a, int64_t rows, int64_t depth, Pointer room) const override {
    if (has_words_in_place(room.dtype, a.column_stride, depth)) return a;
    pack(a.transposed(), depth, rows,
         {room.address, lanes, strip_bytes(steps_of(depth, room.dtype))});
    return {room, 0, 0};
  }

  Pointer pack_right(Matrix b, int64_t depth, int64_t columns, Pointer room) const override {
    const bool is_panel = b.column_stride == 1 && b.row_stride == panel_columns;
    if (room.dtype == DType::f32 && is_panel && columns == panel_columns) return b.first;
    pack(b, depth, columns,
         {room.address, panel_columns, steps_of(depth, room.dtype) * panel_step_bytes});
    return room;
  }

  Product prepare(const Form& form) const override {
    return [form](const Tile& tile) { multiply(form, tile); };
  }

  int64_t left_elements(int64_t rows, int64_t depth) const override {
    return round_up(rows, lanes) * (round_up(depth, 2) + 2);
  }

  int64_t right_elements(int64_t depth, int64_t columns) const override {
    return round_up(depth, 2) * round_up(columns, panel_columns);
  }

  int64_t scratch_floats(int64_t /*right_elements*/, DType /*dtype*/) const override { return 0; }
};

}  // namespace
}  // namespace avx512

const Multiplier& avx512_multiplier() {
  static constexpr avx512::Avx512 instance;
  return instance;
}

}  // namespace ppl::cpu
