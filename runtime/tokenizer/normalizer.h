#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/tokenizer/field.h"
#include "runtime/tokenizer/masked_text.h"

namespace ppl::tokenizer {

// Rewrites a text before it is split.
class Normalizer {
 public:
  explicit Normalizer(const Field& stage);

  MaskedText operator()(MaskedText text) const;

 private:
  std::vector<std::function<MaskedText(const MaskedText&)>> steps_;
};

// Throws RunError if the steps have made of `before` bytes far more than any real tokenizer does.
void check_growth(size_t before, size_t after);

}  // namespace ppl::tokenizer
