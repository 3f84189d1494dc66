#pragma once

#include "runtime/data/token_array.h"

namespace ppl {

// Megatron's and PaddleNLP's PREFIX.bin and PREFIX.idx, with PREFIX.lsm if there is one.
// It checks a bounded number of the index's entries, and reads the others as they are needed.
std::unique_ptr<TokenArray> open_indexed_set(const std::string& prefix, Opening& opening);

// The documents of PaddleNLP's older PREFIX_idx.npz. It lists only lengths, so it is read whole.
DocumentIndex read_npz_index(const std::filesystem::path& path, int64_t tokens);

}  // namespace ppl
