#pragma once

#include "interp/tools/driver/session.h"
#include "interp/tools/driver/team.h"

namespace ppl {

struct Evaluated {
  int64_t step = 0;  // Of the checkpoint, or 0.
  Record means;      // By their names in the log.
  std::vector<Diagnostic> warnings;

  Record line() const;
};

// What a run would log of `data.validation` at its newest checkpoint, to the bit. All processes
// call it at once.
Evaluated evaluate(Session& session, const Program& program, Team& team);

}  // namespace ppl
