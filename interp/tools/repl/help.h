#pragma once

#include "interp/tools/driver/questions.h"
#include "interp/tools/repl/repl.h"

namespace ppl {

// "[RANK] [by tensor|module|line]"
std::string usage_of(const Question& question);

// On a command, a block, or a name of the program or of stdlib; with no topic, on the REPL.
std::string help_on(const Span& topic, const std::vector<Repl::Command>& commands,
                    const Script& script, const Style& style);

}  // namespace ppl
