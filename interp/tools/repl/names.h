#pragma once

// The names that an entry may use, and the completion of one that is being typed.

#include "interp/tools/repl/editor.h"
#include "interp/tools/repl/repl.h"

namespace ppl {

// Whether a statement may begin with it: a word such as `let`, or a block's name.
bool is_keyword(std::string_view word);

// Null if the program doesn't define it, nor, if they count, the builtins and stdlib.
const Object* find_name(const Script& script, std::string_view name, bool with_stdlib);

// `entry` has the entry's earlier lines, and `line` ends at the cursor.
Completions complete(const Repl& repl, Workspace& workspace, Entry entry, const std::string& line);

}  // namespace ppl
