#pragma once

#include <atomic>

namespace ppl {

// Set by any signal that warns of an end, once those are caught.
extern std::atomic<bool> told_to_stop;

// From now on they only ask the run to stop. A second Ctrl-C ends the process at once.
void catch_stop_signals();

}  // namespace ppl
