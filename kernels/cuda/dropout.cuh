#pragma once

#include "kernels/cuda/access.cuh"
#include "kernels/philox.h"

namespace ppl::cuda {

// A kernel::Mask, as it falls in one launch on a slice of `elements`.
class DropoutFactors {
 public:
  DropoutFactors(const kernel::Mask& mask, int64_t elements, const LaunchContext& context)
      : philox_{mask.key},
        threshold_(static_cast<uint32_t>(mask.rate * 0x1p32)),
        factor_(static_cast<float>(1 / (1.0 - mask.rate))),
        step_(context.step),
        start_(mask.first_index(context, elements)),
        inner_(mask.slice, context.rank),
        outer_(mask.outer, context.rank) {}

  // Where the slice's element i lies in the whole tensor.
  __device__ int64_t offset_of(int64_t i) const { return outer_.position(inner_.position(i)); }

  // The factors of the pack that begins at the slice's element i, which may straddle several runs.
  __device__ Pack<> of_slice(int64_t i) const {
    if (inner_.has_pack_at(i) && outer_.has_pack_at(inner_.position(i)))
      return (*this)(offset_of(i));
    uint32_t kept = 0;
#pragma unroll 1
    for (int k = 0; k < pack_size; ++k) {
      const uint64_t e = start_ + offset_of(i + k);
      kept |= (draw(e / 4) >> e % 4 & 1) << k;
    }
    return factors(kept);
  }

  // What the pack of elements that begins at such an offset is multiplied by.
  __device__ Pack<> operator()(int64_t offset) const {
    return factors(drops() ? kept(offset) : ~0U);
  }

  __device__ bool drops() const { return threshold_ > 0; }

  // Bit k is set if element k of that pack stays.
  __device__ uint32_t kept(int64_t offset) const {
    const uint64_t first = start_ + offset;
    const uint32_t bits = draw(first / 4) | draw(first / 4 + 1) << 4;
    return first % 4 == 0 ? bits : (bits | draw(first / 4 + 2) << 8) >> first % 4;
  }

  __device__ float factor(uint32_t kept, int k) const { return kept >> k & 1 ? factor_ : 0.F; }

 private:
  // A Slice on one rank, which needs no division where it is whole.
  struct Part {
    Part(const Slice& slice, int64_t rank)
        : first(slice.position(rank, 0)), run(slice.run), gap(slice.whole - slice.run) {}

    __device__ int64_t position(int64_t i) const {
      return first + (gap == 0 ? i : i + i / run * gap);
    }
    __device__ bool has_pack_at(int64_t i) const { return gap == 0 || i % run + pack_size <= run; }

    int64_t first, run, gap;
  };

  __device__ Pack<> factors(uint32_t kept) const {
    return pack_of([&](int k) { return factor(kept, k); });
  }

  // A bit for each of four elements, set if it stays.
  __device__ uint32_t draw(uint64_t counter) const {
    const auto words = philox_(counter, step_);
    uint32_t kept = 0;
#pragma unroll
    for (int k = 0; k < 4; ++k) kept |= words[k] >= threshold_ ? 1 << k : 0;
    return kept;
  }

  Philox philox_;
  uint32_t threshold_;
  float factor_;
  uint64_t step_;
  uint64_t start_;  // The global index of the whole tensor's first element.
  Part inner_, outer_;
};

}  // namespace ppl::cuda
