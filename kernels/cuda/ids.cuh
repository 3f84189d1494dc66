#pragma once

#include "kernels/cuda/access.cuh"

namespace ppl::cuda {

// An operand of ids, as a rank sees it that holds `count` of the vocabulary. The id `ignored`
// lies outside every part.
class Ids {
 public:
  static constexpr int64_t outside = -1;

  Ids() = default;
  Ids(const Launch& call, size_t i, kernel::Vocabulary part, int64_t count,
      int64_t ignored = outside)
      : ids_(operand<int32_t>(call, i)),
        first_(part.first_id(call.context, count)),
        count_(count),
        ignored_(ignored) {}

  // Counted from the start of the part.
  __device__ int64_t operator[](int64_t token) const {
    const int64_t id = ids_[token] - first_;
    return id >= 0 && id < count_ && ids_[token] != ignored_ ? id : outside;
  }

 private:
  const int32_t* ids_ = nullptr;
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t ignored_ = outside;
};

}  // namespace ppl::cuda
