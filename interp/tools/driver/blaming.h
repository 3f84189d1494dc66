#pragma once

#include <system_error>

#include "support/diagnostic.h"

namespace ppl {

// Gives a failure of the runtime a place in the program.
template <typename Action>
auto blaming(const Span& span, Action action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    throw Diagnostic(span, "can't start the ranks' threads: {}", error.what());
  } catch (const std::runtime_error& error) {
    throw Diagnostic(span, "{}", error.what());
  }
}

}  // namespace ppl
