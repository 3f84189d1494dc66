#include "interp/cli/commands.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {

Command import_command() {
  return {"import", "Prints the program for PaddleNLP arguments", {}, []() -> int {
            throw Diagnostic({}, "this version of ppl lacks `import`");
          }};
}

}  // namespace ppl
