#pragma once

// What a plan knows of the data: the fields of a batch, and their sizes.

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace ppl {

// Each is [samples, seq_len]. A row's documents count from 0, and its positions restart with each.
enum class BatchField : uint8_t {
  tokens,  // These four are int32, and the others fp32.
  positions,
  documents,
  targets,
  counted,         // 1 where the target counts, and otherwise 0.
  loss_weights,    // That, over the number of targets that count.
  sample_weights,  // 1 over the number of samples, and 0 in a row that only fills the batch.
};

inline constexpr std::array<std::string_view, 7> batch_field_names{
    "tokens", "positions", "documents", "targets", "counted", "loss_weights", "sample_weights"};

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
