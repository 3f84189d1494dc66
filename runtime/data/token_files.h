#pragma once

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// Recognises each file's format, and reads no more than its header. Throws RunError.
Shards open_token_files(const TokenFiles& source, Opening& opening);

// With those that may lie beside each, such as its index.
std::vector<std::filesystem::path> list_token_files(const TokenFiles& source);

}  // namespace ppl
