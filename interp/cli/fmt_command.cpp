#include "interp/cli/commands.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {

Command fmt_command() {
  return {"fmt", "Formats programs", {}, []() -> int {
            throw Diagnostic({}, "this version of ppl lacks `fmt`");
          }};
}

}  // namespace ppl
