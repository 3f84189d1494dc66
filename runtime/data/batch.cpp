#include "runtime/data/batch.h"

#include <algorithm>
#include <bit>

namespace ppl {

Batch::Batch(BatchShape shape, std::byte* memory)
    : shape_(shape), words_(reinterpret_cast<int32_t*>(memory)), sample_(shape.seq_len + 1) {
  for (int64_t i = 0; i < shape.tokens(); ++i) {
    words(BatchField::positions)[i] = static_cast<int32_t>(i % shape.seq_len);
  }
  const auto weight = static_cast<float>(1.0 / static_cast<double>(shape.tokens()));
  std::fill_n(words(BatchField::loss_weights), shape.tokens(), std::bit_cast<int32_t>(weight));
}

void Batch::load(const Samples& samples, int64_t step) {
  for (int64_t row = 0; row < shape_.samples(); ++row) {
    samples.read((step - 1) * shape_.samples() + row, sample_);
    const int64_t first = row * shape_.seq_len;
    std::copy(sample_.begin(), sample_.end() - 1, words(BatchField::tokens) + first);
    std::copy(sample_.begin() + 1, sample_.end(), words(BatchField::targets) + first);
  }
}

const std::byte* Batch::rows(BatchField field, int64_t microbatch) const {
  return reinterpret_cast<const std::byte*>(words(field)) + microbatch * shape_.upload_bytes();
}

}  // namespace ppl
