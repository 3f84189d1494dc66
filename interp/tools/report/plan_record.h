#pragma once

#include "interp/compiler/compiled.h"
#include "interp/language/eval/object.h"

namespace ppl {

// What `plan()` returns, and `ppl plan --json` prints.
Record plan_record(const Compiled& compiled);

}  // namespace ppl
