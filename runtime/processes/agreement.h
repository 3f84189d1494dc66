#pragma once

#include <algorithm>
#include <string>

#include "runtime/processes/processes.h"
#include "support/error.h"

namespace ppl {

// Every process gets the first of their messages that isn't empty, or else an empty one.
inline std::string first_message(Processes& processes, std::string_view what,
                                 const std::string& own) {
  const std::vector<std::string> messages = processes.gather(what, own);
  const auto first = std::ranges::find_if_not(messages, &std::string::empty);
  return processes.broadcast(what, first == messages.end() ? "" : *first);
}

// Whether it holds in any process.
inline bool any_process(Processes& processes, std::string_view what, bool holds) {
  return !first_message(processes, what, holds ? "yes" : "").empty();
}

// Every process takes the action. If any throws a RunError, all throw the first.
template <typename Action>
void all_or_none(Processes& processes, std::string_view what, Action action) {
  std::string failure;
  try {
    action();
  } catch (const RunError& error) {
    failure = error.what();
  }
  failure = first_message(processes, what, failure);
  if (!failure.empty()) throw RunError("{}", failure);
}

}  // namespace ppl
