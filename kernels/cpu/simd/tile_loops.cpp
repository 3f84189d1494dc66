#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/tile_loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ppl::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t line_bytes = 64;

// Tiles have short rows that lie far apart, which the processor does not fetch ahead by itself.
constexpr int64_t rows_ahead = 8;

HWY_INLINE void prefetch(Pointer row, int64_t elements) {
  for (int64_t byte = 0; byte < elements * size_of(row.dtype); byte += line_bytes) {
    hwy::Prefetch(row.address + byte);
  }
}

void copy_elements(Matrix from, Matrix to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to.first.set(row * to.row_stride + column, from.from(row, column).first.get(0));
    }
  }
}

#if HWY_TARGET == HWY_SCALAR

template <DType From, DType To>
void copy_transposed(Matrix from, Matrix to, int64_t rows, int64_t columns) {
  copy_elements(from, to, rows, columns);
}

#else

// Fills a vector with pieces of 16 bytes that lie `stride` bytes apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const std::byte* first, int64_t stride) {
  constexpr int64_t pieces = hn::MaxLanes(Tag()) / 4;
  if constexpr (pieces == 1) {
    return hn::LoadU(tag, reinterpret_cast<const uint32_t*>(first));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_pieces(half, first + pieces / 2 * stride, stride),
                       load_pieces(half, first, stride));
  }
}

// Reads four words from each of `lanes` lines, and returns one vector for each of the four.
// The loads do the part of the transposition that would have to cross a vector's pieces.
HWY_INLINE std::array<hn::Vec<Words>, 4> load_transposed(const std::byte* first, int64_t stride) {
  const auto a = load_pieces(Words(), first, 4 * stride);
  const auto b = load_pieces(Words(), first + stride, 4 * stride);
  const auto c = load_pieces(Words(), first + 2 * stride, 4 * stride);
  const auto d = load_pieces(Words(), first + 3 * stride, 4 * stride);
  const auto ac_low = hn::InterleaveLower(Words(), a, c);
  const auto ac_high = hn::InterleaveUpper(Words(), a, c);
  const auto bd_low = hn::InterleaveLower(Words(), b, d);
  const auto bd_high = hn::InterleaveUpper(Words(), b, d);
  return {hn::InterleaveLower(Words(), ac_low, bd_low),
          hn::InterleaveUpper(Words(), ac_low, bd_low),
          hn::InterleaveLower(Words(), ac_high, bd_high),
          hn::InterleaveUpper(Words(), ac_high, bd_high)};
}

// Stores one of those vectors: a row of fp32, or two rows of bf16 in the halves of its words.
template <DType From, DType To>
HWY_INLINE void store_rows(hn::Vec<Words> words, std::byte* row, int64_t stride) {
  if constexpr (From == DType::f32) {
    Whole{}.store({row, To}, from_bits(words));
  } else if constexpr (To == DType::f32) {
    Whole{}.store({row, To}, from_bits(hn::ShiftLeft<16>(words)));
    Whole{}.store({row + stride, To}, from_bits(hn::And(words, hn::Set(Words(), 0xffff0000))));
  } else {
    hn::StoreU(hn::TruncateTo(Halves(), words), Halves(), reinterpret_cast<uint16_t*>(row));
    hn::StoreU(hn::TruncateTo(Halves(), hn::ShiftRight<16>(words)), Halves(),
               reinterpret_cast<uint16_t*>(row + stride));
  }
}

template <DType From, DType To>
void copy_transposed(Matrix from, Matrix to, int64_t rows, int64_t columns) {
  constexpr int64_t word_rows = 4 / size_of(From);
  constexpr int64_t step_rows = 4 * word_rows;
  const int64_t from_stride = from.column_stride * size_of(From);
  const int64_t to_stride = to.row_stride * size_of(To);
  const int64_t whole_rows = rows - rows % step_rows;
  const int64_t whole_columns = columns - columns % lanes;
  for (int64_t column = 0; column < whole_columns; column += lanes) {
    const std::byte* source = from.first.address + column * from_stride;
    std::byte* target = to.first.address + column * size_of(To);
    for (int64_t row = 0; row < whole_rows; row += step_rows, source += 16) {
      for (const auto words : load_transposed(source, from_stride)) {
        store_rows<From, To>(words, target, to_stride);
        target += word_rows * to_stride;
      }
    }
  }
  copy_elements(from.from(0, whole_columns), to.from(0, whole_columns), whole_rows,
                columns - whole_columns);
  copy_elements(from.from(whole_rows, 0), to.from(whole_rows, 0), rows - whole_rows, columns);
}

#endif

template <DType From, DType To>
void copy_rows(Matrix from, Matrix to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Pointer x = Pointer(from.first.address, From) + row * from.row_stride;
    const Pointer y = Pointer(to.first.address, To) + row * to.row_stride;
    if (row + rows_ahead < rows) {
      prefetch(x + rows_ahead * from.row_stride, columns);
      prefetch(y + rows_ahead * to.row_stride, columns);
    }
    if constexpr (From == DType::bf16 && To == DType::bf16) {
      // Rows are too short to pay for a call of memcpy.
      const int64_t whole = columns - columns % (2 * lanes);
      for (int64_t i = 0; i < whole; i += 2 * lanes) {
        std::memcpy((y + i).address, (x + i).address, sizeof(Vector));
      }
      std::copy_n((x + whole).as<Bf16>(), columns - whole, (y + whole).as<Bf16>());
    } else {
      for_vectors(columns, [=](auto at) { at.store(y, at.load(x)); });
    }
  }
}

template <DType From, DType To>
void copy_as(Matrix from, Matrix to, int64_t rows, int64_t columns) {
  if (from.column_stride == 1 || columns == 1) {
    copy_rows<From, To>(from, to, rows, columns);
  } else {
    copy_transposed<From, To>(from, to, rows, columns);
  }
}

// The vectors that make up one key's scores.
constexpr int64_t groups = Scores::queries / lanes;

// x, with -inf where a query of the group may not look at the key.
HWY_INLINE Vector masked(const Scores& scores, int64_t key, int64_t group, Vector x) {
  const Vector here = all(static_cast<float>(key));
  const float* bounds = scores.bounds + group * lanes;
  const auto seen = hn::And(here >= hn::LoadU(Floats(), bounds),
                            here < hn::LoadU(Floats(), bounds + Scores::queries));
  return hn::IfThenElse(seen, x, all(-infinity));
}

// Calls body(at, group, x) with the scaled and masked scores, in the order of memory.
template <class Body>
HWY_INLINE void for_scores(const Scores& scores, const Body& body) {
  const Vector scale = all(scores.soft_cap > 0 ? scores.soft_cap : scores.scale);
  const auto visit = [&](int64_t key, auto masks) HWY_ATTR {
#pragma GCC unroll 4
    for (int64_t group = 0; group < groups; ++group) {
      const Whole at{key * Scores::queries + group * lanes};
      const Vector x = at.load(scores.values) * scale;
      body(at, group, masks ? masked(scores, key, group, x) : x);
    }
  };
  int64_t key = 0;
  for (; key < scores.seen_by_all.first; ++key) visit(key, std::true_type());
  for (; key < scores.seen_by_all.end; ++key) visit(key, std::false_type());
  for (; key < scores.keys; ++key) visit(key, std::true_type());
}

class Loops final : public TileLoops {
 public:
  void copy(Matrix from, Matrix to, int64_t rows, int64_t columns) const override {
    using enum DType;
    if (from.first.dtype == f32) {
      (to.first.dtype == f32 ? copy_as<f32, f32> : copy_as<f32, bf16>)(from, to, rows, columns);
    } else {
      (to.first.dtype == f32 ? copy_as<bf16, f32> : copy_as<bf16, bf16>)(from, to, rows, columns);
    }
  }

  void add(Matrix from, Matrix to, int64_t rows, int64_t columns) const override {
    for (int64_t row = 0; row < rows; ++row) {
      float* x = from.first.as<float>() + row * from.row_stride;
      float* y = to.first.as<float>() + row * to.row_stride;
      if (row + rows_ahead < rows) prefetch(y + rows_ahead * to.row_stride, columns);
      for_vectors(columns, [=](auto at) { at.store(y, at.load(y) + at.load(x)); });
    }
  }

  void cap(float* x, float factor, int64_t n) const override {
    for_vectors(n, [=](auto at) { at.store(x, tanh(at.load(x) * all(factor))); });
  }

  // Weights in bf16 overwrite only scores that have been read, since both go in memory order.
  HWY_FLATTEN void weigh(const Scores& tile, RunningSoftmax& softmax) const override {
    const Scores scores = tile;
    std::array<Vector, groups> maxima;
    std::array<Vector, groups> totals;
    for (int64_t group = 0; group < groups; ++group) {
      maxima[group] = Whole{group * lanes}.load(softmax.maxima.data());
    }
    for_scores(scores,
               [&](Whole, int64_t group, Vector x) { maxima[group] = hn::Max(maxima[group], x); });
    for (int64_t group = 0; group < groups; ++group) {
      const Whole at{group * lanes};
      const Vector correction = exp(at.load(softmax.maxima.data()) - maxima[group]);
      at.store(softmax.maxima.data(), maxima[group]);
      totals[group] = at.load(softmax.totals.data()) * correction;
      scale_sums(softmax, group, correction);
    }
    const Pointer weights{reinterpret_cast<std::byte*>(scores.values), scores.dtype};
    for_scores(scores, [&](Whole at, int64_t group, Vector x) {
      const Vector weight = quick_exp(x - maxima[group]);
      totals[group] += weight;
      at.store(weights, scores.factors != nullptr ? weight * at.load(scores.factors) : weight);
    });
    for (int64_t group = 0; group < groups; ++group) {
      Whole{group * lanes}.store(softmax.totals.data(), totals[group]);
    }
  }

  void normalize(const RunningSoftmax& softmax) const override {
    for (int64_t group = 0; group < groups; ++group) {
      scale_sums(softmax, group, all(1) / hn::LoadU(Floats(), &softmax.totals[group * lanes]));
    }
  }

  HWY_FLATTEN void weigh_grads(const Scores& tile, const FinishedSoftmax& softmax,
                               float* grads) const override {
    const Scores scores = tile;
    const Pointer weights{reinterpret_cast<std::byte*>(scores.values), scores.dtype};
    const Pointer score_grads{reinterpret_cast<std::byte*>(grads), scores.dtype};
    for_scores(scores, [&](Whole at, int64_t group, Vector x) {
      const Vector logsumexp = hn::LoadU(Floats(), &softmax.logsumexp[group * lanes]);
      const Vector mean = hn::LoadU(Floats(), &softmax.mean_grads[group * lanes]);
      const Vector factor = scores.factors != nullptr ? at.load(scores.factors) : all(1);
      const Vector probability = quick_exp(x - logsumexp);
      const Vector excess = hn::MulSub(at.load(grads), factor, mean);
      Vector slope = all(scores.scale);
      if (HWY_UNLIKELY(scores.soft_cap > 0)) {
        const Vector capped = at.load(scores.values);
        slope *= hn::NegMulAdd(capped, capped, all(1));
      }
      at.store(weights, probability * factor);
      at.store(score_grads, probability * excess * slope);
    });
  }

 private:
  HWY_INLINE static void scale_sums(const RunningSoftmax& softmax, int64_t group, Vector factor) {
    float* sums = softmax.sums;
    for (int64_t row = 0, d = softmax.d; row < d; ++row) {
      const Whole at{row * Scores::queries + group * lanes};
      at.store(sums, at.load(sums) * factor);
    }
  }
};

const TileLoops* loops() {
  static constexpr Loops instance;
  return &instance;
}

}  // namespace
}  // namespace ppl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ppl::cpu {

const TileLoops& tile_loops() {
  static const TileLoops* const chosen = PPL_FOR_THIS_PROCESSOR(loops)();
  return *chosen;
}

}  // namespace ppl::cpu
#endif
