#include "tests/cuda/standin/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "tests/cuda/standin/memory.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

// The first is the default.
template <typename Choice>
Choice choice(const char* variable, std::initializer_list<std::string_view> names) {
  const char* found = std::getenv(variable);
  const auto* name = found ? std::ranges::find(names, std::string_view(found)) : names.begin();
  if (name == names.end()) violation(fmt::format("{} can't be `{}`", variable, found));
  return static_cast<Choice>(name - names.begin());
}

}  // namespace

uint64_t number(const char* variable, uint64_t otherwise) {
  const std::string text = text_of(variable);
  if (text.empty()) return otherwise;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || *end != 0) {
    violation(fmt::format("{} is `{}`, which is not a number", variable, text));
  }
  return value;
}

std::string text_of(const char* variable) {
  const char* found = std::getenv(variable);
  return found ? found : "";
}

Settings& settings() {
  static Settings settings{
      static_cast<int>(number("PPL_STANDIN_GPUS", 4)),
      number("PPL_STANDIN_SEED", 0),
      choice<Policy>("PPL_STANDIN_POLICY", {"mixed", "eager", "random", "late", "starve"}),
      choice<Fault>("PPL_STANDIN_FAULT", {"none", "driver", "old_driver", "library", "old_gpu",
                                          "old_nccl", "serial_nccl", "capture", "multicast",
                                          "start", "warm_up", "kernel", "stall", "network"}),
      choice<bool>("PPL_STANDIN_ABORT", {"returns", "blocks"}),
      text_of("PPL_STANDIN_FOLDER"),
      static_cast<int64_t>(number("PPL_STANDIN_FREE_MIB", Memory::bytes_per_place >> 20) << 20),
      number("PPL_STANDIN_MOST_QUEUED", UINT64_MAX),
      number("PPL_STANDIN_MOST_LAUNCHES", UINT64_MAX),
  };
  return settings;
}

}  // namespace ppl::standin
