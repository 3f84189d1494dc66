#pragma once

#include "interp/tools/import/draft.h"

namespace ppl::paddle {

// The arguments of `lora` that follow the model, as in ", rank = 8, alpha = 16". Absent if `lora`
// is off. It adds the arguments that it has used to `sources`.
std::optional<std::string> read_lora(const Arguments& arguments, bool has_base, Draft& draft,
                                     Draft::Names& sources);

}  // namespace ppl::paddle
