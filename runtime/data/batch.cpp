#include "runtime/data/batch.h"

#include <algorithm>
#include <bit>

namespace ppl {

Batch::Batch(BatchShape shape) : shape_(shape), sample_(shape.seq_len + 1) {
  for (auto& field : fields_) field.resize(shape.tokens());
  for (int64_t i = 0; i < shape.tokens(); ++i) {
    words(BatchField::positions)[i] = static_cast<int32_t>(i % shape.seq_len);
  }
  const auto weight = static_cast<float>(1.0 / static_cast<double>(shape.tokens()));
  std::ranges::fill(words(BatchField::loss_weights), std::bit_cast<int32_t>(weight));
}

void Batch::load(const Samples& samples, int64_t step) {
  for (int64_t row = 0; row < shape_.samples(); ++row) {
    samples.read((step - 1) * shape_.samples() + row, sample_);
    const int64_t first = row * shape_.seq_len;
    std::copy(sample_.begin(), sample_.end() - 1, words(BatchField::tokens).begin() + first);
    std::copy(sample_.begin() + 1, sample_.end(), words(BatchField::targets).begin() + first);
  }
}

std::span<const std::byte> Batch::rows(BatchField field, int64_t microbatch) const {
  const int64_t count = shape_.micro_batch * shape_.seq_len;
  const std::span all(fields_[static_cast<size_t>(field)]);
  return std::as_bytes(all.subspan(microbatch * count, count));
}

}  // namespace ppl
