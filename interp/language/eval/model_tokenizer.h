#pragma once

#include <memory>

#include "interp/language/eval/callable.h"
#include "runtime/data/source.h"

namespace ppl {

// The tokenizer of the folder that the model, or a module within it, is built from. Absent if there
// is no such folder, or it has no tokenizer of any kind. Throws a Diagnostic at `span` if there are
// several.
std::optional<TokenizerFiles> tokenizer_of_model(const Instance& model, const Span& span);

// Gives that tokenizer to each source of text that names none.
std::shared_ptr<const DataSource> with_model_tokenizer(std::shared_ptr<const DataSource> source,
                                                       const Instance& model, const Span& span);

}  // namespace ppl
