#pragma once

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// The tokens of a source's files, which are tokenized unless the cache has them as they are now.
// Any number of processes may ask at once, and may be killed at any moment.
//
// Throws RunError, also if any token is outside the vocabulary.
std::unique_ptr<Shard> open_cached_tokens(const TextSource& source,
                                          const std::vector<std::filesystem::path>& files,
                                          int64_t vocabulary);

}  // namespace ppl
