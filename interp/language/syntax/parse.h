#pragma once

#include "interp/language/syntax/ast.h"

namespace ppl {

// Both throw a Diagnostic at the first mistake.
ast::File parse_file(const SourcePtr& source);

// Parses the source from byte `begin` to its end as one expression.
ast::ExprPtr parse_expression(const SourcePtr& source, uint32_t begin = 0);

}  // namespace ppl
