#pragma once

#include <cstdint>

namespace ppl {

struct Prepared;

// Throws a Diagnostic unless `checkpoint.dir` has room for the checkpoints that a run would add,
// on its way from one step to the other. It leaves no file, and the folder need not exist.
void require_disk_space(const Prepared& prepared, int64_t steps_taken, int64_t last_step);

}  // namespace ppl
