#pragma once

// The ops that PaddleNLP exempts from recompute, as `keep` rules.

#include <optional>
#include <string>
#include <vector>

#include "interp/tools/import/blocks.h"

namespace ppl::paddle {

struct Keep {
  std::string_view argument;
  Span span;
  std::string title;  // For a warning: "pattern 2 of `refined_ops_patterns`".
  std::string rule;
  std::string problem;  // Why it can match nothing, if that is known without the model.
  std::vector<std::string> remarks;  // How Paddle would match it otherwise.
  // Of `refined_recompute`: the first layers, or in a pipeline the last chunks, that it is for.
  std::optional<int64_t> reach;
};

// Both throw a Diagnostic at a malformed part.
std::vector<Keep> read_patterns(const Arguments& arguments, const Model& model, const Shape& shape);
std::vector<Keep> read_refined_recompute(const Arguments& arguments, const Model& model,
                                         const Shape& shape);

}  // namespace ppl::paddle
