#pragma once

// The parts of an imported program, in its order.

#include <filesystem>
#include <optional>

#include "interp/tools/import/draft.h"

namespace ppl::paddle {

constexpr std::string_view by_default = "PaddleNLP's default";

// What is known of the model.
struct Model {
  bool at_hand = false;  // Its config.json is.
  bool gpt = false;
  std::optional<int64_t> layers;
  std::optional<int64_t> experts;
  std::optional<bool> flash;  // Unknown if the program has no model and the arguments don't say.
  // Expressions for a model of two layers with the same ops, or for each that it may be.
  std::vector<std::string> samples;
};

// How a step is spread.
struct Shape {
  int64_t dp = 1;
  int64_t cp = 1;
  int64_t tp = 1;
  int64_t pp = 1;
  int64_t chunks = 1;
  int64_t micro_batch = 1;
  int64_t microbatches = 1;
};

Model write_model(const Arguments& arguments, std::optional<std::filesystem::path> folder,
                  Draft& draft);

// `mesh` and `pipeline`.
Shape write_parallelism(const Arguments& arguments, const Model& model, int ranks, Draft& draft);

void write_recompute(const Arguments& arguments, const Model& model, const Shape& shape,
                     Draft& draft);

// `data`, `train` and `checkpoint`.
void write_training(const Arguments& arguments, const Shape& shape, Draft& draft);

// The arguments are those of PaddleNLP's script for fine-tuning, some of whose defaults differ.
bool fine_tunes(const Arguments& arguments);

// It runs five steps from fresh weights, and neither evaluates nor saves.
bool is_benchmark(const Arguments& arguments);

// Split backward and patterns exist only in Paddle's compiled mode. Outside it, this says what the
// arguments lack: "without `to_static`". In it, this is empty.
std::string lack_of_compiling(const Arguments& arguments);

}  // namespace ppl::paddle
