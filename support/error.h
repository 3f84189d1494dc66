#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace ppl {

// A run can't go on, through no fault of ppl's: a damaged file, too little memory.
// The message names the file or the rank, and the cause.
struct RunError : std::runtime_error {
  template <typename... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace ppl
