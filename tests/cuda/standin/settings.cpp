#include "tests/cuda/standin/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

uint64_t number(const char* variable, uint64_t value) {
  const char* found = std::getenv(variable);
  if (!found) return value;
  const std::string_view text = found;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) {
    violation(fmt::format("{} is `{}`, which is not a number", variable, text));
  }
  return value;
}

// The first is the default.
template <typename Choice>
Choice choice(const char* variable, std::initializer_list<std::string_view> names) {
  const char* found = std::getenv(variable);
  const auto* name = found ? std::ranges::find(names, std::string_view(found)) : names.begin();
  if (name == names.end()) violation(fmt::format("{} can't be `{}`", variable, found));
  return static_cast<Choice>(name - names.begin());
}

}  // namespace

std::string text_of(const char* variable) {
  const char* found = std::getenv(variable);
  return found ? found : "";
}

const Settings& settings() {
  static const Settings settings{
      static_cast<int>(number("PPL_STANDIN_GPUS", 4)),
      number("PPL_STANDIN_SEED", 0),
      choice<Policy>("PPL_STANDIN_POLICY", {"mixed", "eager", "random", "late", "starve"}),
      choice<Fault>("PPL_STANDIN_FAULT", {"none", "driver", "library", "old_gpu", "start", "memory",
                                          "warm_up", "kernel", "stall", "network"}),
      choice<bool>("PPL_STANDIN_ABORT", {"returns", "blocks"}),
      text_of("PPL_STANDIN_FOLDER"),
  };
  return settings;
}

}  // namespace ppl::standin
