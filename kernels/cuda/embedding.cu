// The embedding and its gradient.
//
// The gradient sorts the tokens by id, so that one thread can add all that goes to a pack of the
// table, in the tokens' order and with no atomics.

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "kernels/cuda/ids.cuh"
#include "kernels/map.h"

namespace ppl::cuda {
namespace {

__global__ void __launch_bounds__(block_size)
    gather_rows(Runs tokens, Floats table, Ids ids, Floats y) {
  const int64_t token = tokens.own_run();
  const int64_t column = tokens.own_column();
  if (token >= tokens.count) return;
  const int count = pack_count(column, tokens.length);
  const int64_t id = ids[token];
  y.store(token * tokens.length + column,
          id == Ids::outside ? Pack<>{} : table.load(id * tokens.length + column, count), count);
}

// Ids::outside has every bit set, so its tokens sort last.
__device__ int64_t id_of(TokenKey key) { return static_cast<int32_t>(key >> 32); }
__device__ int64_t token_of(TokenKey key) { return static_cast<int64_t>(key & 0xffffffff); }

__global__ void make_keys(Ids ids, int64_t tokens, TokenKey* keys) {
  const int64_t token = thread_index();
  if (token < tokens) keys[token] = static_cast<TokenKey>(ids[token]) << 32 | token;
}

// The index of the first key in [begin, end) that is not below `key`.
__device__ int64_t lower_bound(const TokenKey* keys, int64_t begin, int64_t end, TokenKey key) {
  while (begin < end) {
    const int64_t middle = (begin + end) / 2;
    if (keys[middle] < key) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

constexpr int merged_runs = 4;

// Merges sorted runs of `run` keys. No two are equal, so a key's new place is the number of
// smaller ones in its runs.
__global__ void merge_runs(const TokenKey* from, int64_t tokens, int64_t run, TokenKey* to) {
  const int64_t index = thread_index();
  if (index >= tokens) return;
  const TokenKey key = from[index];
  const int64_t first = index & -(run * merged_runs);
  const int64_t last = std::min(first + run * merged_runs, tokens);
  int64_t place = first;
  for (int64_t begin = first; begin < last; begin += run) {
    const int64_t end = std::min(begin + run, last);
    place += (begin <= index && index < end ? index : lower_bound(from, begin, end, key)) - begin;
  }
  to[place] = key;
}

// The threads of each id's first token add all its tokens. Only the additions wait for one another:
// a common id has thousands, so many are loaded at once.
template <class P>
__global__ void __launch_bounds__(block_size)
    add_rows(Runs tokens, P dy, const TokenKey* keys, Floats table) {
  const int64_t first = tokens.own_run();
  const int64_t column = tokens.own_column();
  if (first >= tokens.count) return;
  const int64_t id = id_of(keys[first]);
  if (id == Ids::outside || (first > 0 && id_of(keys[first - 1]) == id)) return;

  constexpr int batch = 2 * P::loads_in_flight;
  const int count = pack_count(column, tokens.length);
  Pack<> sums = table.load(id * tokens.length + column, count);
  bool found[batch];
  int64_t next = first;
  do {
    TokenKey ahead[batch];
#pragma unroll
    for (int j = 0; j < batch; ++j)
      ahead[j] = next + j < tokens.count ? keys[next + j] : ~TokenKey{0};
    decltype(dy.load(0)) rows[batch]{};
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      found[j] = id_of(ahead[j]) == id;
      if (found[j]) rows[j] = dy.load(token_of(ahead[j]) * tokens.length + column, count);
    }
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      if (found[j]) sums = plus(sums, rows[j]);
    }
    next += batch;
  } while (found[batch - 1]);
  table.store(id * tokens.length + column, sums, count);
}

// The workspace has room for the keys twice.
const TokenKey* sort_tokens(Ids ids, int64_t tokens, const Launch& call) {
  TokenKey* keys = reinterpret_cast<TokenKey*>(call.workspace);
  TokenKey* spare = keys + tokens;
  launch<make_keys>(grid_for(tokens), call.stream, ids, tokens, keys);
  for (int64_t run = 1; run < tokens; run *= merged_runs) {
    launch<merge_runs>(grid_for(tokens), call.stream, keys, tokens, run, spare);
    std::swap(keys, spare);
  }
  return keys;
}

}  // namespace

Routine routine(const kernel::Embedding& op, const Operands& operands, Alignments alignments) {
  const Runs tokens{operands[1].elements(), operands[0].shape[1]};
  return [op, tokens, rows = operands[0].shape[0],
          at = Pointers(operands, alignments)](const Launch& call) {
    launch<gather_rows>(tokens.grid(), call.stream, tokens, at(call, 0),
                        Ids(call, 1, op.part, rows), at(call, 2));
  };
}

Routine routine(const kernel::EmbeddingGrad& op, const Operands& operands, Alignments alignments) {
  const Runs tokens{operands[1].elements(), operands[2].shape[1]};
  if (tokens.count > int64_t{1} << 32) {
    throw std::length_error("on a GPU, an embedding's gradient takes at most 2^32 tokens at once");
  }
  const Routine clear = routine(kernel::fill(0), {operands[2]}, alignments.last(1));
  return [op, tokens, clear, rows = operands[2].shape[0],
          at = Pointers(operands, alignments)](const Launch& call) {
    if (!op.accumulate) clear({call.operands.last(1), nullptr, call.stream});
    const TokenKey* keys =
        sort_tokens(Ids(call, 1, op.part, rows, op.padding_id), tokens.count, call);
    launch_either<add_rows<PackedBf16>, add_rows<Floats>>(
        at.packed(0) && tokens.length % pack_size == 0, tokens.grid(), call.stream, tokens,
        at(call, 0), keys, at(call, 2));
  };
}

}  // namespace ppl::cuda
