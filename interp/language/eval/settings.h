#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "interp/compiler/stage_sizes.h"
#include "interp/language/eval/device_sheet.h"
#include "interp/language/eval/optimizer.h"
#include "interp/language/eval/program.h"
#include "runtime/data/samples.h"
#include "runtime/plan/mesh.h"

namespace ppl {

struct TokenSource {
  static constexpr std::string_view name = "a source, such as `text(\"*.txt\")`";

  std::shared_ptr<const DataSource> source;
};

// The others are set only if `dir` is, but for `from`.
struct CheckpointSettings {
  std::optional<std::filesystem::path> dir;
  std::optional<int64_t> every;
  std::optional<double> every_minutes;
  std::optional<int64_t> retain;
  std::optional<int64_t> retain_every;
  std::optional<std::filesystem::path> from;
};

// A program's settings, typed, and with their defaults.
struct Settings {
  // Positions and sample counts are 32-bit in the kernels.
  static constexpr int64_t max_count = std::numeric_limits<int32_t>::max();
  // Of the pipeline, and of one process, in which each rank is several threads.
  static constexpr int64_t max_ranks = 1024;
  static constexpr int64_t max_mesh_ranks = int64_t{1} << 24;
  static constexpr int64_t max_stages = 4096;
  // Stages times microbatches. The plan lists up to three jobs for each.
  static constexpr int64_t max_forward_jobs = int64_t{1} << 18;

  Settings() = default;
  // `file` stands in for the place of a setting that the program leaves out.
  Settings(const Program& program, Span file);

  // The argument's name is the setting's. Throws a Diagnostic if the value doesn't suit it.
  void set(const Argument& argument);

  // Of the first of these that the program sets.
  const Span& span_of(std::string_view key, std::string_view otherwise = {}) const;

  bool splits() const { return split_backward.value_or(searches); }

  Object model;

  Mesh mesh;

  Object schedule;  // `none` for the default.
  int chunks = 1;
  bool searches = false;               // The schedule is `auto`.
  std::optional<bool> split_backward;  // By default, only under `auto`.
  std::variant<LayerRule, StageSizes> layers = LayerRule::balanced;

  std::shared_ptr<const DataSource> source;
  std::shared_ptr<const DataSource> validation;
  std::optional<int64_t> seq_len;
  bool shuffle = true;
  std::optional<bool> isolates;  // As `data.documents` says. By default, each source does.
  bool isolated = false;         // Some source's documents don't attend to each other.
  bool whole_examples = true;
  TooLong too_long = TooLong::refuse;

  std::optional<int64_t> steps;  // At most one of these two is set.
  std::optional<double> epochs;
  std::optional<int64_t> global_batch;
  int64_t micro_batch = 1;
  Optimizer optimizer;  // Empty for the default.
  double clip_norm = 1;
  DType precision = DType::f32;
  uint64_t seed = 0;
  std::vector<Label> freeze;
  Object loss;  // `none` for cross entropy.
  bool whole_logits = false;
  bool deterministic = true;
  bool optimizer_on_host = false;
  std::optional<int64_t> eval_every;  // These two are set only if `validation` is.
  std::optional<int64_t> eval_samples;
  std::vector<int64_t> skip;  // Steps, in order, each once.

  CheckpointSettings checkpoint;

  std::optional<DeviceSheet> device;
  std::optional<int> per_node;
  std::optional<int64_t> memory_bytes;
  std::optional<int64_t> host_memory_bytes;

  bool describes_cluster() const { return device || memory_bytes; }

 private:
  void check_together(const Program& program) const;
  void settle_data();

  std::map<std::string, Span, std::less<>> spans_;
  Span file_;
};

// Both throw a Diagnostic for a name that is unknown.
void check_block_name(const ast::Name& block);
std::string check_setting_name(const ast::Name& block,
                               const ast::Name& setting);  // "block.setting"

// The settings of earlier blocks that go when a later one gives `key` a value, and when it unsets
// it.
std::vector<std::string_view> displaced_by(std::string_view key);
std::vector<std::string_view> dependents_of(std::string_view key);

// "mesh.pp" for "pp". Both are empty for a name that they don't know.
std::string key_of_setting(std::string_view name);
// For a name such as `lr`, which other trainers have as a setting.
std::string advice_on_optimizer(std::string_view name);

std::vector<std::string> setting_keys();  // "mesh.pp", ...
// Empty unless it takes words.
std::vector<std::string> words_of_setting(std::string_view key);

// Adds the words that a setting takes, if it takes words, to an error at a name or a string.
Diagnostic with_choices(Diagnostic error, std::string_view key, const ast::Expr& value);

}  // namespace ppl
