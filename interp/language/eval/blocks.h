#pragma once

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/program.h"

namespace ppl {

// Evaluates a `model`, `recompute`, `layout` or settings block into the program.
void apply_block(Evaluator& evaluator, const ast::Statement& block, const Env& env,
                 Program& program);

// `block.setting = value`. Throws a Diagnostic unless the setting exists and takes the value.
// Returns its key, such as "mesh.pp".
std::string apply_setting(Evaluator& evaluator, const ast::Name& block, const ast::Name& setting,
                          const ast::Expr& value, const Env& env, Program& program);

// Whether they are sure to give the same plan. Equal values that were made apart may not count.
bool same_blocks(const Program& a, const Program& b);

// A plain value itself, and any other in the program's words.
std::string describe(const Program::Setting& setting);
std::string describe(const SplitRule& rule);

bool is_block(const ast::Statement& statement);

void apply_model(Evaluator& evaluator, const ast::Expr& value, const Env& env, Program& program);

void read_layout(Evaluator& evaluator, const ast::Layout& layout, const Env& env,
                 std::vector<SplitRule>& rules);

}  // namespace ppl
