#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/data/samples.h"

namespace ppl {

// Each is [samples, seq_len], in int32 but for `loss_weights`, which is fp32 and sums to 1.
enum class BatchField : uint8_t { tokens, positions, documents, targets, loss_weights };

struct BatchShape {
  int64_t microbatches = 1;
  int64_t micro_batch = 1;
  int64_t seq_len = 1;

  int64_t samples() const { return microbatches * micro_batch; }
  int64_t tokens() const { return samples() * seq_len; }

  // Of one microbatch's rows of a field.
  int64_t upload_bytes() const { return micro_batch * seq_len * 4; }
};

// One step's global batch, on the host.
class Batch {
 public:
  static constexpr int fields = 5;
  static constexpr int bytes_per_token = 4 * fields;

  // `memory` is zeroed, has `bytes_per_token` for each token, and outlives the batch.
  Batch(BatchShape shape, std::byte* memory);

  // Takes the samples of a step, counted from 1.
  void load(const Samples& samples, int64_t step);

  const std::byte* rows(BatchField field, int64_t microbatch) const;

 private:
  int32_t* words(BatchField field) const {
    return words_ + static_cast<int64_t>(field) * shape_.tokens();
  }

  BatchShape shape_;
  int32_t* words_;
  std::vector<int32_t> sample_;
};

}  // namespace ppl
