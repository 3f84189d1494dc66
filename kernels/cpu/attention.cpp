// Flash attention (Dao et al., 2022): a block of queries meets the keys a chunk at a time, and
// under a causal mask stops at its own last query. Under isolated documents it meets only the tiles
// of a chunk, each a block long, that hold some of its own documents.
//
// Scores are kept transposed, as [keys, queries]. A softmax then runs down the columns with one
// query to a lane, and any leading part of a chunk is a dense matrix, as products like.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/cpu/core.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/documents.h"

namespace ppl::cpu {
namespace {

constexpr int64_t block_queries = Scores::queries;
// Long enough to hide the cost of starting a product, with the scores still in the second-level
// cache.
constexpr int64_t chunk_keys = 512;

void clear(Pointer buffer, int64_t elements) {
  std::memset(buffer.address, 0, elements * size_of(buffer.dtype));
}

// The sizes and buffers of a launch: arithmetic on its shapes.
struct Tiling {
  Tiling(const kernel::AttentionOptions& by, const Tensor& q, const Tensor& k)
      : by(by),
        batches(q.shape[0]),
        seq(q.shape[1]),
        heads(q.shape[2]),
        kv_heads(k.shape[2]),
        d(q.shape[3]),
        most_keys(std::min(seq, chunk_keys)),
        dtype(product_dtype(q.dtype)),
        q_block(scratch.take(block_queries * d, dtype)),
        q_transposed(scratch.take(multiplier.right_elements(d, block_queries), dtype)),
        k_chunk(scratch.take(most_keys * d, dtype)),
        left(scratch.take(std::max({multiplier.left_elements(d, most_keys),
                                    multiplier.left_elements(most_keys, d),
                                    multiplier.left_elements(most_keys, block_queries)}),
                          dtype)),
        right(scratch.take(multiplier.right_elements(most_keys, block_queries), dtype)),
        scores(scratch.take(most_keys * block_queries)),
        factors(scratch.take(drops() ? most_keys * block_queries : 0)),
        bounds(scratch.take(by.isolated ? 2 * block_queries : 0)),
        sums_transposed(scratch.take(d * block_queries)),
        spare(scratch.take(multiplier.scratch_floats(std::max(most_keys, d) * block_queries,
                                                     std::max(most_keys, block_queries) * d,
                                                     dtype))) {}

  Tiling(const kernel::Attention& op, const Operands& operands)
      : Tiling(op.by, operands[0], operands[1]) {}

  Tiling(const kernel::AttentionGrad& op, const Operands& operands)
      : Tiling(op.by, operands[1], operands[2]) {
    dy_block = scratch.take(block_queries * d, dtype);
    dy_transposed = scratch.take(multiplier.right_elements(d, block_queries), dtype);
    q_packed = scratch.take(multiplier.right_elements(block_queries, d), dtype);
    dy_packed = scratch.take(multiplier.right_elements(block_queries, d), dtype);
    v_chunk = scratch.take(most_keys * d, dtype);
    score_grads = scratch.take(most_keys * block_queries);
    dk_sums = scratch.take(seq * d);
    dv_sums = scratch.take(seq * d);
  }

  bool drops() const { return by.mask.rate > 0; }
  int64_t blocks() const { return divide_up(seq, block_queries); }

  const Multiplier& multiplier = cpu::multiplier();
  kernel::AttentionOptions by;
  int64_t batches, seq, heads, kv_heads, d, most_keys;
  DType dtype;
  Scratch scratch;
  Scratch::Buffer q_block, q_transposed, k_chunk;
  Scratch::Buffer left, right;  // For operands that are packed for one product.
  Scratch::Buffer scores, factors, bounds, sums_transposed, spare;
  Scratch::Buffer dy_block, dy_transposed, q_packed, dy_packed, v_chunk;
  Scratch::Buffer score_grads, dk_sums, dv_sums;
};

// One Product for each number of keys that a block can meet in a chunk.
class Products {
 public:
  template <class FormFor>
  Products(const Tiling& tiling, const FormFor& form_for) {
    const auto prepare = [&](int64_t keys) {
      if (keys > 0) products_[index(keys)] = tiling.multiplier.prepare(form_for(keys));
    };
    const kernel::AttentionOptions& by = tiling.by;
    for (int64_t keys = by.causal || by.isolated ? block_queries : chunk_keys;
         keys <= tiling.most_keys; keys += block_queries) {
      prepare(keys);
    }
    // Only the end of the sequence can fall inside a tile.
    const int64_t last_chunk = tiling.seq % chunk_keys;
    if (!by.isolated) prepare(last_chunk);
    for (int64_t keys = last_chunk; by.isolated && keys > 0; keys -= block_queries) prepare(keys);
  }

  const Product& operator[](int64_t keys) const { return products_[index(keys)]; }

 private:
  static int64_t index(int64_t keys) {
    return keys / block_queries + divide_up(keys, block_queries);
  }

  std::array<Product, 2 * chunk_keys / block_queries + 1> products_;
};

// Some consecutive queries of one head.
struct Block {
  int64_t batch, head, first, queries;
  const int32_t* documents;  // Of its sample, if they are isolated.
};

// The steps that both directions take.
class Pass : protected Tiling {
 protected:
  // `documents` is where that operand stands, if there is one.
  Pass(const Tiling& tiling, Operands operands, size_t documents)
      : Tiling(tiling), operands_(std::move(operands)), documents_(documents) {}

  size_t output(size_t index) const { return documents_ + (by.isolated ? 1 : 0) + index; }

  Block block_of(const Launch& launch, int64_t batch, int64_t head, int64_t index) const {
    const int64_t first = index * block_queries;
    const auto* documents = reinterpret_cast<const int32_t*>(launch.operands[documents_]);
    return {batch, head, first, std::min(block_queries, seq - first),
            by.isolated ? documents + batch * seq : nullptr};
  }

  // All that the block sees, in whole tiles.
  Positions visible_keys(const Block& block) const {
    const int64_t last = block.first + block.queries - 1;
    Positions keys{0, by.causal ? last + 1 : seq};
    if (!by.isolated) return keys;
    const int64_t first = document_around(block.documents, seq, block.first).first;
    const int64_t end = document_around(block.documents, seq, last).end;
    return {first - first % block_queries, std::min(keys.end, round_up(end, block_queries))};
  }

  // Calls visit(chunk, key, keys) for each chunk that the block sees, with its first key and the
  // part that is seen. Chunks start at the same keys whatever the documents, so the tiles that are
  // left out would only have added zeros to the same sums.
  template <class Visit>
  void for_chunks(const Block& block, const Visit& visit) const {
    const auto [first, end] = visible_keys(block);
    for (int64_t chunk = first - first % chunk_keys; chunk < end; chunk += chunk_keys) {
      const int64_t key = std::max(chunk, first);
      visit(chunk, key, std::min(chunk + chunk_keys, end) - key);
    }
  }

  // The rows of a packed chunk, from a key on.
  Matrix from_key(std::byte* share, Scratch::Buffer chunk, int64_t key) const {
    return {chunk.in(share) + key % chunk_keys * d, d};
  }

  // Scores::bounds for the keys from `first_key` on. Padding repeats the last query.
  const float* bound_queries(std::byte* share, const Block& block, int64_t first_key) const {
    auto* limits = bounds.in(share).as<float>();
    const auto in_chunk = [&](int64_t key) {
      return static_cast<float>(std::clamp<int64_t>(key - first_key, 0, chunk_keys));
    };
    Positions document{0, 0};
    for (int64_t i = 0; i < block_queries; ++i) {
      const int64_t query = block.first + std::min(i, block.queries - 1);
      if (query >= document.end) document = document_around(block.documents, seq, query);
      limits[i] = in_chunk(document.first);
      limits[block_queries + i] = in_chunk(by.causal ? query + 1 : document.end);
    }
    return limits;
  }

  // The block's place in [batch, heads, seq].
  int64_t row_of(const Block& block) const {
    return (block.batch * heads + block.head) * seq + block.first;
  }

  // One head of an operand, as [seq, d].
  Matrix head_of(const Launch& launch, size_t operand, int64_t batch, int64_t head) const {
    const Tensor& tensor = operands_[operand];
    const Pointer first{launch.operands[operand], tensor.dtype};
    return {first + (batch * tensor.strides[0] + head * tensor.strides[2]), tensor.strides[1]};
  }

  Matrix rows_of(const Launch& launch, size_t operand, const Block& block) const {
    return head_of(launch, operand, block.batch, block.head).from(block.first, 0);
  }

  // A short block is padded with zeros, which add nothing to any sum over queries.
  Matrix pad(Matrix rows, const Block& block, Pointer to) const {
    if (block.queries < block_queries) clear(to, block_queries * d);
    tiles_->copy(rows, {to, d}, block.queries, d);
    return {to, d};
  }

  Pointer pack_transposed(Matrix padded, Pointer room) const {
    return multiplier.pack_right(padded.transposed(), d, block_queries, room);
  }

  // Multiplies a [rows, depth] by b, which is packed.
  void multiply(std::byte* share, const Product& product, Matrix a, int64_t rows, int64_t depth,
                Pointer b, Pointer sums) const {
    product({multiplier.pack_left(a, rows, depth, left.in(share)), b, sums, spare.in(share)});
  }

  // Multiplies the chunk's keys by the packed queries, and draws their dropout.
  Scores score(const Launch& launch, std::byte* share, const Block& block, Pointer queries,
               int64_t first_key, int64_t keys) const {
    const Pointer values = scores.in(share);
    const Pointer kept = drops() ? factors.in(share) : Pointer();
    if (kept) {
      // Philox runs along the keys, so the draws pass through the scores' buffer to be transposed.
      const int64_t first = by.mask.global_index(launch.context, batches * heads * seq * seq,
                                                 row_of(block) * seq + first_key);
      for (int64_t query = 0; query < block_queries; ++query) {
        elements_->dropout_factors(by.mask, launch.context.step, first + query * seq,
                                   values.as<float>() + query * keys, keys);
      }
      tiles_->copy(Matrix{values, keys}.transposed(), {kept, block_queries}, keys, block_queries);
    }
    multiply(share, by_queries_[keys], from_key(share, k_chunk, first_key), keys, d, queries,
             values);
    return {.values = values.as<float>(),
            .factors = kept.as<float>(),
            .keys = keys,
            .diagonal = by.causal ? block.first - first_key : keys,
            .scale = by.scale,
            .dtype = dtype,
            .bounds = by.isolated ? bound_queries(share, block, first_key) : nullptr};
  }

  // sums_transposed [d, queries] += chunk^T [d, keys] times weights [keys, queries]
  void add_weighted(std::byte* share, Matrix chunk, Pointer weights, int64_t keys) const {
    const Matrix dense{{weights.address, dtype}, block_queries};
    multiply(share, over_keys_[keys], chunk.transposed(), d, keys,
             multiplier.pack_right(dense, keys, block_queries, right.in(share)),
             sums_transposed.in(share));
  }

  void store_sums(std::byte* share, const Block& block, Matrix rows) const {
    const Matrix sums{sums_transposed.in(share), block_queries};
    tiles_->copy(sums.transposed(), rows, block.queries, d);
  }

  // Runs the tasks on the workers, unless all of them together are tiny.
  template <class Task>
  void run(const Launch& launch, int64_t tasks, const Task& task) const {
    const int64_t scores_per_task = batches * heads * seq * seq / tasks;
    for_ranges(launch.workers, tasks, std::max<int64_t>(1, scores_per_task),
               [&](int64_t begin, int64_t end, int worker) {
                 for (int64_t i = begin; i < end; ++i) task(i, scratch.share(launch, worker));
               });
  }

  Operands operands_;
  size_t documents_;
  const TileLoops* tiles_ = &tile_loops();
  const ElementLoops* elements_ = &element_loops();
  Products by_queries_{*this, [this](int64_t keys) {
                         return Form{keys, block_queries, d, dtype, false};
                       }};
  Products over_keys_{*this, [this](int64_t keys) {
                        return Form{d, block_queries, keys, dtype, true};
                      }};
};

class Forward : Pass {
 public:
  Forward(const kernel::Attention& op, const Operands& operands)
      : Pass(Tiling(op, operands), operands, documents) {}

  // Blocks are independent, so they may be dealt to as many tasks as the threads need. Dealing
  // them in turn evens out the causal triangle.
  void operator()(const Launch& launch) const {
    const int64_t hands = std::min(blocks(), divide_up(launch.workers.threads(), batches * heads));
    run(launch, batches * heads * hands, [&](int64_t task, std::byte* share) {
      const int64_t head = task / hands;
      int64_t packed_key = -1;
      for (int64_t index = task % hands; index < blocks(); index += hands) {
        attend(launch, share, block_of(launch, head / heads, head % heads, index), packed_key);
      }
    });
  }

 private:
  enum Operand : uint8_t { q, k, v, documents };
  enum Output : uint8_t { y, logsumexp };

  void attend(const Launch& launch, std::byte* share, const Block& block,
              int64_t& packed_key) const {
    const int64_t kv_head = block.head / (heads / kv_heads);
    const Matrix all_keys = head_of(launch, k, block.batch, kv_head);
    const Matrix all_values = head_of(launch, v, block.batch, kv_head);
    const Pointer queries = pack_transposed(
        pad(rows_of(launch, q, block), block, q_block.in(share)), q_transposed.in(share));
    RunningSoftmax softmax{.sums = sums_transposed.in(share).as<float>(), .d = d};
    // Finite, since a query may see nothing of the first chunk.
    softmax.maxima.fill(std::numeric_limits<float>::lowest());
    clear(softmax.sums, d * block_queries);

    for_chunks(block, [&](int64_t chunk, int64_t key, int64_t keys) {
      if (std::exchange(packed_key, chunk) != chunk) {
        tiles_->copy(all_keys.from(chunk, 0), {k_chunk.in(share), d},
                     std::min(chunk_keys, seq - chunk), d);
      }
      const Scores tile = score(launch, share, block, queries, key, keys);
      tiles_->weigh(tile, softmax);
      add_weighted(share, all_values.from(key, 0), tile.values, keys);
    });

    tiles_->normalize(softmax);
    store_sums(share, block, rows_of(launch, output(y), block));
    float* logs = reinterpret_cast<float*>(launch.operands[output(logsumexp)]) + row_of(block);
    for (int64_t i = 0; i < block.queries; ++i) {
      logs[i] = softmax.maxima[i] + std::log(softmax.totals[i]);
    }
  }
};

// One task owns a key-value head and all the query heads that use it, so the sums into dk and dv
// have one order.
class Backward : Pass {
 public:
  Backward(const kernel::AttentionGrad& op, const Operands& operands)
      : Pass(Tiling(op, operands), operands, documents) {}

  void operator()(const Launch& launch) const {
    run(launch, batches * kv_heads, [&](int64_t task, std::byte* share) {
      const int64_t batch = task / kv_heads;
      const int64_t kv_head = task % kv_heads;
      const int64_t group = heads / kv_heads;
      clear(dk_sums.in(share), seq * d);
      clear(dv_sums.in(share), seq * d);
      int64_t packed_key = -1;
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        for (int64_t index = 0; index < blocks(); ++index) {
          differentiate(launch, share, block_of(launch, batch, head, index), packed_key);
        }
      }
      tiles_->copy({dk_sums.in(share), d}, head_of(launch, output(dk), batch, kv_head), seq, d);
      tiles_->copy({dv_sums.in(share), d}, head_of(launch, output(dv), batch, kv_head), seq, d);
    });
  }

 private:
  enum Operand : uint8_t { dy, q, k, v, y, logsumexp, documents };
  enum Output : uint8_t { dq, dk, dv };

  FinishedSoftmax recall_softmax(const Launch& launch, const Block& block) const {
    const float* logs = reinterpret_cast<float*>(launch.operands[logsumexp]) + row_of(block);
    const Matrix grads = rows_of(launch, dy, block);
    const Matrix outputs = rows_of(launch, y, block);
    FinishedSoftmax softmax;
    for (int64_t i = 0; i < block.queries; ++i) {
      softmax.logsumexp[i] = logs[i];
      softmax.mean_grads[i] = rows_->dot(grads.from(i, 0).first, outputs.from(i, 0).first, d);
    }
    return softmax;
  }

  void differentiate(const Launch& launch, std::byte* share, const Block& block,
                     int64_t& packed_key) const {
    const int64_t kv_head = block.head / (heads / kv_heads);
    const Pointer grads = score_grads.in(share);
    const Matrix q_rows = pad(rows_of(launch, q, block), block, q_block.in(share));
    const Matrix dy_rows = pad(rows_of(launch, dy, block), block, dy_block.in(share));
    const Pointer queries = pack_transposed(q_rows, q_transposed.in(share));
    const Pointer output_grads = pack_transposed(dy_rows, dy_transposed.in(share));
    const Pointer for_dk = multiplier.pack_right(q_rows, block_queries, d, q_packed.in(share));
    const Pointer for_dv = multiplier.pack_right(dy_rows, block_queries, d, dy_packed.in(share));
    const FinishedSoftmax softmax = recall_softmax(launch, block);
    clear(sums_transposed.in(share), d * block_queries);

    for_chunks(block, [&](int64_t chunk, int64_t key, int64_t keys) {
      if (std::exchange(packed_key, chunk) != chunk) {
        const int64_t all = std::min(chunk_keys, seq - chunk);
        for (const auto& [operand, room] : {std::pair{k, k_chunk}, std::pair{v, v_chunk}}) {
          tiles_->copy(head_of(launch, operand, block.batch, kv_head).from(chunk, 0),
                       {room.in(share), d}, all, d);
        }
      }
      const Scores tile = score(launch, share, block, queries, key, keys);
      const auto add_over_queries = [&](Pointer weights, Pointer rows, Scratch::Buffer sums) {
        multiply(share, over_queries_[keys], {{weights.address, dtype}, block_queries}, keys,
                 block_queries, rows, sums.in(share) + key * d);
      };
      multiply(share, by_queries_[keys], from_key(share, v_chunk, key), keys, d, output_grads,
               grads);
      tiles_->weigh_grads(tile, softmax, grads.as<float>());
      add_over_queries(tile.values, for_dv, dv_sums);
      add_over_queries(grads, for_dk, dk_sums);
      add_weighted(share, from_key(share, k_chunk, key), grads, keys);
    });
    store_sums(share, block, rows_of(launch, output(dq), block));
  }

  const RowLoops* rows_ = &row_loops();
  Products over_queries_{*this, [this](int64_t keys) {
                           return Form{keys, d, block_queries, dtype, true};
                         }};
};

}  // namespace

Routine routine(const kernel::Attention& op, const Operands& operands) {
  return Forward(op, operands);
}

Routine routine(const kernel::AttentionGrad& op, const Operands& operands) {
  return Backward(op, operands);
}

int64_t workspace(const kernel::Attention& op, const Operands& operands, int threads) {
  return Tiling(op, operands).scratch.bytes(threads);
}

int64_t workspace(const kernel::AttentionGrad& op, const Operands& operands, int threads) {
  return Tiling(op, operands).scratch.bytes(threads);
}

}  // namespace ppl::cpu
