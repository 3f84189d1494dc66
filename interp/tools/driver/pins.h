#pragma once

#include <set>
#include <string>

#include "interp/language/eval/script.h"
#include "interp/language/eval/settings.h"

namespace ppl {

// The settings that `tune` would choose, but that the command line has set: "mesh.tp", ...
using Pins = std::set<std::string, std::less<>>;

// A `--set` names the setting, or a `let` that is the setting's whole value.
Pins find_pins(const Script& script);

// Throws a Diagnostic if no mesh of that many ranks has the pinned sizes.
void check_pinned_mesh(const Pins& pins, const Settings& settings, int ranks);

}  // namespace ppl
