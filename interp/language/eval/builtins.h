#pragma once

// The functions that stdlib can't write for itself, a file for each under builtins/.

#include "interp/language/eval/callable.h"

namespace ppl {

Builtins core_builtins();    // Numbers, lists, records, errors and comparisons.
Builtins tensor_builtins();  // Weights and ops.
Builtins model_builtins();
Builtins module_builtins();     // Hugging Face folders and JSON.
Builtins schedule_builtins();   // Jobs, and schedules from CSV files.
Builtins training_builtins();   // Data.
Builtins optimizer_builtins();  // And further losses and metrics.

}  // namespace ppl
