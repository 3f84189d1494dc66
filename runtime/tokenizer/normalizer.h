#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/tokenizer/field.h"

namespace ppl::tokenizer {

// Rewrites a text before it is split.
class Normalizer {
 public:
  explicit Normalizer(const Field& stage);

  std::string operator()(std::string text) const;

 private:
  std::vector<std::function<std::string(const std::string&)>> steps_;
};

// Throws RunError if the steps have made of `before` bytes far more than any real tokenizer does.
void check_growth(size_t before, size_t after);

}  // namespace ppl::tokenizer
