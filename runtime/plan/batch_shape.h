#pragma once

// What a plan knows of the data: the fields of a batch, and their sizes.

#include <cstdint>
#include <limits>

namespace ppl {

// Each is [samples, seq_len], in int32 but for `loss_weights`, which is fp32: the same for
// each target that counts, 0 for the others, and 1 in all. A row's documents count from 0, and its
// positions restart with each.
enum class BatchField : uint8_t { tokens, positions, documents, targets, loss_weights };

struct BatchShape {
  int64_t microbatches = 1;  // Of each replica.
  int64_t micro_batch = 1;
  int64_t seq_len = 1;
  int64_t replicas = 1;  // They take the global batch's microbatches in turn.
  int64_t documents = std::numeric_limits<int64_t>::max();  // The most that a sample may have.

  int64_t samples() const { return replicas * microbatches * micro_batch; }
  int64_t tokens() const { return samples() * seq_len; }

  // Of one microbatch's rows of a field.
  int64_t upload_bytes() const { return micro_batch * seq_len * 4; }
};

}  // namespace ppl
