#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "runtime/data/samples.h"
#include "runtime/plan/batch_shape.h"

namespace ppl {

// Places in the data, counted in samples from 0.
struct SampleRange {
  int64_t first = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

// One step's samples, on the host: those of one replica, or with none given, of all.
class Batch {
 public:
  static int64_t bytes(BatchShape shape, std::optional<int64_t> replica);

  // `memory` has that many bytes, and outlives the batch.
  Batch(BatchShape shape, std::optional<int64_t> replica, std::byte* memory);

  // Takes a global batch from the start of the range. Past its end the rows are padding, of which
  // no target counts.
  void load(const Samples& samples, SampleRange range);

  // The targets that count in the whole global batch: the loss is the mean over them, or 0.
  int64_t counted() const { return counted_; }
  // Its rows that are no padding.
  int64_t samples() const { return samples_; }

  // `microbatch` counts over all the replicas.
  const std::byte* rows(BatchField field, int64_t microbatch) const;

 private:
  void store(int64_t row);
  int32_t* words(BatchField field) const { return words_ + static_cast<int64_t>(field) * tokens_; }

  BatchShape shape_;
  int64_t first_;  // It holds this microbatch, and every `stride_`th after it.
  int64_t stride_;
  int64_t tokens_;
  int32_t* words_;
  int64_t counted_ = 0;
  int64_t samples_ = 0;
  Sample sample_;
};

}  // namespace ppl
