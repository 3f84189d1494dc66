#pragma once

#include <map>
#include <string>

#include "interp/language/eval/object.h"

namespace ppl {

using Metrics = std::map<std::string, double, std::less<>>;

// The fields of a line of the log that `add_loss` and `metric` gave it.
Metrics metrics_of(const Record& line);

// "  accuracy 0.8125  z_loss 3.1e-05"
std::string format_metrics(const Metrics& metrics);

}  // namespace ppl
