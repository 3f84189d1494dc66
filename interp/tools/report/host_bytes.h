#pragma once

#include "runtime/data/batch.h"
#include "runtime/execute/trainer.h"

namespace ppl {

// What the host holds for one replica: this step's batch and the next. The replica's ranks share it
// if they are in one process.
inline int64_t host_bytes(const BatchShape& batch) {
  return Trainer::batches * Batch::bytes(batch, 0);
}

}  // namespace ppl
