#pragma once

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// Recognises each file's format, and reads no more than its header. Throws RunError.
Shards open_token_files(const TokenFiles& source, Opening& opening);

}  // namespace ppl
