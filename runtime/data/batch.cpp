#include "runtime/data/batch.h"

#include <algorithm>
#include <bit>
#include <span>

#include "support/error.h"

namespace ppl {
namespace {

int32_t reciprocal_bits(int64_t count) {
  const auto divisor = static_cast<double>(std::max<int64_t>(count, 1));
  return std::bit_cast<int32_t>(static_cast<float>(1 / divisor));
}

}  // namespace

int64_t Batch::bytes(BatchShape shape, std::optional<int64_t> replica) {
  return std::ssize(batch_field_names) * shape.upload_bytes() * shape.microbatches *
         (replica ? 1 : shape.replicas);
}

Batch::Batch(BatchShape shape, std::optional<int64_t> replica, std::byte* memory)
    : shape_(shape),
      first_(replica.value_or(0)),
      stride_(replica ? shape.replicas : 1),
      tokens_(shape.tokens() / stride_),
      words_(reinterpret_cast<int32_t*>(memory)),
      sample_(shape.seq_len) {}

void Batch::load(const Samples& samples, SampleRange range) {
  counted_ = 0;
  samples_ = std::clamp<int64_t>(range.end - range.first, 0, shape_.samples());
  for (int64_t i = 0; i < shape_.samples(); ++i) {
    const int64_t microbatch = i / shape_.micro_batch;
    const bool own = microbatch % stride_ == first_;
    const bool padding = i >= samples_;
    if (padding) {
      for (auto* field : {&sample_.tokens, &sample_.targets, &sample_.documents})
        std::ranges::fill(*field, 0);
      std::ranges::fill(sample_.counts, 0);
    } else if (own || samples.masks()) {
      samples.read(range.first + i, sample_);
      counted_ += std::ranges::count(sample_.counts, 1);
    } else {
      counted_ += shape_.seq_len;
    }
    if (!own) continue;
    const int64_t row = microbatch / stride_ * shape_.micro_batch + i % shape_.micro_batch;
    store(row);
    std::fill_n(words(BatchField::sample_weights) + row * shape_.seq_len, shape_.seq_len,
                padding ? 0 : reciprocal_bits(samples_));
  }

  const int32_t weight = reciprocal_bits(counted_);
  for (int32_t& word : std::span(words(BatchField::loss_weights), tokens_)) word *= weight;
}

// Leaves 0 or 1 for each loss weight.
void Batch::store(int64_t row) {
  const int64_t first = row * shape_.seq_len;
  std::ranges::copy(sample_.tokens, words(BatchField::tokens) + first);
  std::ranges::copy(sample_.targets, words(BatchField::targets) + first);
  std::ranges::copy(sample_.counts, words(BatchField::loss_weights) + first);
  std::ranges::transform(sample_.counts, words(BatchField::counted) + first,
                         [](int32_t counts) { return counts * reciprocal_bits(1); });
  int32_t document = 0;
  int32_t position = 0;
  for (int64_t i = 0; i < shape_.seq_len; ++i) {
    if (i > 0 && sample_.documents[i] != sample_.documents[i - 1]) {
      ++document;
      position = 0;
    }
    words(BatchField::documents)[first + i] = document;
    words(BatchField::positions)[first + i] = position++;
  }
  if (document >= shape_.documents) {
    throw RunError(
        "a sample has {} documents, but the model gives `batch.documents` to an `embedding` or a "
        "`cross_entropy` that has room for only {}",
        document + 1, shape_.documents);
  }
}

const std::byte* Batch::rows(BatchField field, int64_t microbatch) const {
  return reinterpret_cast<const std::byte*>(words(field)) +
         microbatch / stride_ * shape_.upload_bytes();
}

}  // namespace ppl
