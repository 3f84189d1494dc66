#pragma once

// Every argument of PaddleNLP's training scripts, by what becomes of it.

#include <span>
#include <string_view>
#include <vector>

#include "interp/import/arguments.h"

namespace ppl::paddle {

struct Group {
  enum class Fate : uint8_t {
    listed,             // As having no effect, unless the program has made use of it.
    refused,            // If it is on.
    refused_above_one,  // A degree.
  };

  Fate fate;
  std::string_view title;  // What its arguments are about, or ask for.
  std::string_view names;  // Between spaces. One that ends in `*` is the start of names.
};

// The first is of the arguments that a program can make use of.
std::span<const Group> groups();

// Null for a name that PaddleNLP doesn't have.
const Group* group_of(std::string_view name);

// An error for each feature that the arguments need and ppl lacks, and for each unknown name.
std::vector<Diagnostic> refusals(const Arguments& arguments);

}  // namespace ppl::paddle
