#pragma once

#include "interp/eval/object.h"
#include "interp/passes/compile.h"

namespace ppl {

// What `plan()` returns, and `ppl plan --json` prints.
Record plan_record(const Compiled& compiled);

}  // namespace ppl
