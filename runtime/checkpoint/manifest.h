#pragma once

// What a checkpoint holds, and where. docs/checkpoints.md defines the format. It mentions no mesh,
// and every later version of ppl must read what this one writes.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/tensor.h"
#include "support/error.h"

namespace ppl {

inline constexpr std::string_view manifest_name = "manifest.json";

// How far a run has come in a source that it has, or once had.
struct SavedSource {
  std::string name;
  std::string fingerprint;  // Of its tokens.
  int64_t samples = 0;
};

// How far a run has come.
struct Progression {
  int64_t step = 0;
  std::vector<int64_t> skipped;      // Those of the steps that made no update, in order.
  int64_t samples = 0;               // That the steps took from the data.
  int64_t seq_len = 1;               // Of each of those.
  std::vector<SavedSource> sources;  // Each one's place here picks its shuffle.
  std::optional<double> loss;        // Of the last update. A run knows its own log by it.

  int64_t updates() const { return step - std::ssize(skipped); }
};

// Each rank writes up to one file of each kind. Checkpoints share those of frozen weights.
enum class TensorFile : uint8_t { weights, frozen, optimizer };

// How a tensor is split into shards. Seen as rows of `row` elements, it is split into slices of
// `run` columns. Each slice is flattened, and split into shards of `shard` elements. What passes
// the end of a row or of a slice is padding.
struct Tiling {
  int64_t row = 1;
  int64_t run = 1;
  int64_t shard = 1;
  int64_t blocks = 1;  // A stack of experts is first cut into so many, each of which is tiled so.

  bool operator==(const Tiling&) const = default;

  int64_t slices() const { return (row - 1) / run + 1; }
  int64_t shards_of_slice(int64_t elements) const {
    return (elements / blocks / row * run - 1) / shard + 1;
  }
};

struct SavedTensor {
  Shape shape;
  DType dtype = DType::f32;
  TensorFile file = TensorFile::weights;
  int64_t updates = 0;  // Of a weight, those that its optimizer's state has seen.
  Tiling tiling;
  std::vector<int64_t> ranks;  // Who wrote each shard, by block and slice.

  bool operator==(const SavedTensor&) const = default;

  // A tensor in one shard keeps its shape, and other shards are flat.
  Shape shard_shape() const { return ranks.size() == 1 ? shape : Shape{tiling.shard}; }
};

struct SavedFile {
  int64_t bytes = 0;
  std::string checksum;
};

struct Manifest {
  static constexpr int64_t format = 2;
  using Tensors = std::map<std::string, SavedTensor>;

  Progression progression;
  bool milestone = false;                       // No run deletes it.
  bool interim = false;                         // The clock asked for it.
  std::map<std::string, std::string> settings;  // To say what has changed.
  std::map<std::string, std::string> identity;  // Of its model and its run. It may be empty.
  // If the step's evaluation was cut short: its line of the log, for a later run to complete.
  std::vector<std::pair<std::string, double>> unevaluated;
  std::map<std::string, SavedFile> files;
  Tensors weights;
  Tensors state;  // The optimizers', as "PATH:NAME".
};

// State that has its weight's shape is split and written as that is.
SavedTensor state_like(SavedTensor weight);

std::string file_name(int64_t rank, TensorFile file);

// Whether file_name() makes such a name.
bool is_part_name(std::string_view name);

// The checkpoint may be whole, but only a later ppl can tell.
struct NewerFormat : RunError {
  using RunError::RunError;
};

// Throws a RunError that names `origin`, unless the text is all that print_manifest() wrote.
Manifest parse_manifest(const std::string& text, const std::string& origin);
std::string print_manifest(const Manifest& manifest);

}  // namespace ppl
