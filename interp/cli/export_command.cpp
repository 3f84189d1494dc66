#include "interp/cli/commands.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {

Command export_command() {
  return {"export", "Writes the newest checkpoint as a Hugging Face folder", {}, []() -> int {
            throw Diagnostic({}, "this version of ppl lacks `export`");
          }};
}

}  // namespace ppl
