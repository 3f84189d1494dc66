#include "runtime/data/batch.h"

#include <algorithm>
#include <bit>

namespace ppl {

int64_t Batch::bytes(BatchShape shape, std::optional<int64_t> replica) {
  constexpr int64_t fields = 5;
  return fields * shape.upload_bytes() * shape.microbatches * (replica ? 1 : shape.replicas);
}

Batch::Batch(BatchShape shape, std::optional<int64_t> replica, std::byte* memory)
    : shape_(shape),
      first_(replica.value_or(0)),
      stride_(replica ? shape.replicas : 1),
      tokens_(shape.tokens() / stride_),
      words_(reinterpret_cast<int32_t*>(memory)),
      sample_(shape.seq_len + 1) {
  for (int64_t i = 0; i < tokens_; ++i) {
    words(BatchField::positions)[i] = static_cast<int32_t>(i % shape.seq_len);
  }
  const auto weight = static_cast<float>(1.0 / static_cast<double>(shape.tokens()));
  std::fill_n(words(BatchField::loss_weights), tokens_, std::bit_cast<int32_t>(weight));
}

void Batch::load(const Samples& samples, int64_t step) {
  const int64_t size = shape_.micro_batch;
  for (int64_t row = 0; row < shape_.samples() / stride_; ++row) {
    const int64_t microbatch = first_ + row / size * stride_;
    samples.read((step - 1) * shape_.samples() + microbatch * size + row % size, sample_);
    const int64_t first = row * shape_.seq_len;
    std::copy(sample_.begin(), sample_.end() - 1, words(BatchField::tokens) + first);
    std::copy(sample_.begin() + 1, sample_.end(), words(BatchField::targets) + first);
  }
}

const std::byte* Batch::rows(BatchField field, int64_t microbatch) const {
  return reinterpret_cast<const std::byte*>(words(field)) +
         microbatch / stride_ * shape_.upload_bytes();
}

}  // namespace ppl
