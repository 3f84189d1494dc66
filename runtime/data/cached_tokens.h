#pragma once

// One entry of the cache of tokens, as a file.

#include "runtime/data/shard.h"
#include "runtime/data/source.h"

namespace ppl {

// Tokenizes the files into a new file that only its owner can read. `inputs` is a hash of all that
// the tokens depend on. Throws RunError, or what the format throws.
void write_cached_tokens(const std::filesystem::path& path, const TextSource& source,
                         const std::vector<std::filesystem::path>& files, uint64_t inputs);

// Null unless the file is whole, and made from these inputs. Throws RunError if any token is
// outside the vocabulary.
std::unique_ptr<Shard> read_cached_tokens(const std::filesystem::path& path,
                                          const std::vector<std::filesystem::path>& files,
                                          uint64_t inputs, int64_t vocabulary);

// Does something to the cache's folder, and says in any RunError how to move that.
void in_token_cache(const std::function<void()>& action);

}  // namespace ppl
