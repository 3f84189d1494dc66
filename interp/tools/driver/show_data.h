#pragma once

// What `ppl data` prints: the samples that a run would train on.

#include <functional>
#include <optional>
#include <string>

#include "interp/tools/driver/prepare.h"

namespace ppl {

struct DataQuestion {
  std::optional<int> samples;  // By default a few, or as JSON an epoch's.
  bool json = false;
  bool validation = false;  // Of `data.validation`, and not of `data.source`.
};

// Opens the data as a run does, and hands `print` whole lines. Every failure is a Diagnostic.
void show_data(Evaluator& evaluator, const Program& program, const Prepared& prepared,
               const DataQuestion& question, const std::function<void(std::string_view)>& print);

}  // namespace ppl
