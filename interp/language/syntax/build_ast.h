#pragma once

#include <PplParser.h>

#include "interp/language/syntax/ast.h"
#include "interp/language/syntax/outline.h"

namespace ppl::syntax {

// Turn a parse tree into an AST. They throw a Diagnostic for what the grammar lets through and
// ast.h rules out, such as a repeated name.
ast::File build_file(const SourcePtr& source, PplParser::FileContext& file);
ast::ExprPtr build_expression(const SourcePtr& source, PplParser::ExprContext& expr);

Outline build_outline(const SourcePtr& source, PplParser::FileContext& file);

}  // namespace ppl::syntax
