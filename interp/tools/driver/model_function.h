#pragma once

#include <optional>
#include <string>

#include "interp/language/eval/settings.h"
#include "interp/language/eval/tracer.h"

namespace ppl {

// The shape of the tokens that a model is traced with.
struct TracedBatch {
  int64_t micro_batch = 1;
  int64_t seq_len = 1;
};

// A hash of what a model computes from its weights and its tokens: of its ops and their constants,
// wherever those are written. Dropout, precision, layouts, the loss, the keeping apart of
// documents and the choice of `plain_attention` have no part in it.
// Absent if the model can't take such a batch.
std::optional<std::string> hash_function(Evaluator& evaluator, const Object& model,
                                         TracedBatch batch);

// Another ppl may trace one model into other ops, so hashes compare only where this is equal.
// The build derives it from the sources.
extern const char* const tracer_version;

// Has a trace call `flash_attention` for `plain_attention`, which is the same function.
Tracer::StandIns fused_attention(const Evaluator& evaluator);

}  // namespace ppl
