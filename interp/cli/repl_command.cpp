#include "interp/cli/commands.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {

Command repl_command() {
  return {"repl", "Inspects and changes plans", {}, []() -> int {
            throw Diagnostic({}, "this version of ppl lacks `repl`");
          }};
}

}  // namespace ppl
