#pragma once

// Every argument of PaddleNLP's training scripts, by what becomes of it.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ppl::paddle {

struct Group {
  enum class Fate : uint8_t {
    listed,   // As having no effect, unless the program has made use of it.
    refused,  // If it is on.
  };

  Fate fate;
  std::string_view title;  // What its arguments are about, or ask for.
  std::string_view names;  // Between spaces. One that ends in `*` is the start of names.
};

// The first is of the arguments that a program can make use of.
std::span<const Group> groups();

// Null for a name that neither PaddleNLP nor PaddleFormers has.
const Group* group_of(std::string_view name);

// PaddleNLP's name for an argument that PaddleFormers has renamed, and any other name as it is.
std::string_view older_name(std::string_view name);

std::vector<std::string> known_names();

}  // namespace ppl::paddle
