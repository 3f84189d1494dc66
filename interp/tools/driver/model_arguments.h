#pragma once

// A model's arguments as text, which a checkpoint keeps among its settings.

#include <string>

#include "interp/tools/driver/model_function.h"
#include "interp/tools/driver/saved_settings.h"

namespace ppl {

// Names an argument that has changed since `saved`, and with it what the model computes: "its
// `heads` is 2, and the program's is 4". Empty if there is none. To see whether a change matters,
// it builds the model again with the earlier value. One that can't be tried so is taken to matter.
std::string compare_arguments(Evaluator& evaluator, const Object& model, const SavedSettings& saved,
                              TracedBatch batch);

}  // namespace ppl
