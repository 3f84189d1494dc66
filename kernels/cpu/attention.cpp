// Flash attention (Dao et al., 2022): a block of queries meets the keys a chunk at a time. Of a
// chunk it meets only the tiles, each a block long, in which some of its queries see a key.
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
#include "kernels/cpu/one_row.h"
#include "kernels/cpu/products/multiplier.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/visibility.h"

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
  Tiling(const kernel::AttentionOptions& by, const Tensor& q, const Tensor& v)
      : by(by),
        batches(q.shape[0]),
        all_queries(q.shape[1]),
        all_keys(v.shape[1]),
        heads(q.shape[2]),
        kv_heads(v.shape[2]),
        d(q.shape[3]),
        e(v.shape[3]),
        widest(std::max(d, e)),
        most_keys(std::min(all_keys, chunk_keys)),
        dtype(product_dtype(q.dtype)),
        q_block(scratch.take(block_queries * d, dtype)),
        q_transposed(scratch.take(multiplier.right_elements(d, block_queries), dtype)),
        k_chunk(scratch.take(most_keys * d, dtype)),
        left(scratch.take(
            std::max(
                {multiplier.left_elements(d, most_keys), multiplier.left_elements(e, most_keys),
                 multiplier.left_elements(most_keys, d), multiplier.left_elements(most_keys, e),
                 multiplier.left_elements(most_keys, block_queries)}),
            dtype)),
        right(scratch.take(multiplier.right_elements(most_keys, block_queries), dtype)),
        scores(scratch.take(most_keys * block_queries)),
        factors(scratch.take(drops() ? most_keys * block_queries : 0)),
        sums_transposed(scratch.take(widest * block_queries)),
        spare(scratch.take(multiplier.scratch_floats(std::max(most_keys, widest) * block_queries,
                                                     std::max(most_keys, block_queries) * widest,
                                                     dtype))) {}

  Tiling(const kernel::Attention& op, const Operands& operands)
      : Tiling(op.by, operands[0], operands[2]) {}

  Tiling(const kernel::AttentionGrad& op, const Operands& operands)
      : Tiling(op.by, operands[1], operands[3]) {
    dy_block = scratch.take(block_queries * e, dtype);
    dy_transposed = scratch.take(multiplier.right_elements(e, block_queries), dtype);
    q_packed = scratch.take(multiplier.right_elements(block_queries, d), dtype);
    dy_packed = scratch.take(multiplier.right_elements(block_queries, e), dtype);
    v_chunk = scratch.take(most_keys * e, dtype);
    score_grads = scratch.take(most_keys * block_queries);
    dk_sums = scratch.take(all_keys * d);
    dv_sums = scratch.take(all_keys * e);
  }

  bool drops() const { return by.mask.rate > 0; }
  int64_t blocks() const { return divide_up(all_queries, block_queries); }

  const Multiplier& multiplier = cpu::multiplier();
  kernel::AttentionOptions by;
  int64_t batches, all_queries, all_keys, heads, kv_heads;
  int64_t d, e, widest;  // The sizes of a key and of a value.
  int64_t most_keys;
  DType dtype;
  Scratch scratch;
  Scratch::Buffer q_block, q_transposed, k_chunk;
  Scratch::Buffer left, right;  // For operands that are packed for one product.
  Scratch::Buffer scores, factors, sums_transposed, spare;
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
    const bool starts_late = by.isolated || by.window > 0;
    for (int64_t keys = by.causal || starts_late ? block_queries : chunk_keys;
         keys <= tiling.most_keys; keys += block_queries) {
      prepare(keys);
    }
    // Only the end of the sequence can fall inside a tile.
    const int64_t last_chunk = tiling.all_keys % chunk_keys;
    for (int64_t keys = last_chunk; keys > 0; keys -= starts_late ? block_queries : keys)
      prepare(keys);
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
  std::array<Indices, block_queries> sees;  // The keys of each. Padding repeats the last query.
};

using Bounds = std::array<float, 2 * block_queries>;  // For Scores.

// The steps that both directions take.
class Pass : protected Tiling {
 protected:
  // `documents` is where that operand stands, if there is one. The first output has a row for
  // each query, which is a sum over the keys.
  Pass(const Tiling& tiling, Operands operands, size_t documents, size_t outputs)
      : Tiling(tiling),
        operands_(std::move(operands)),
        documents_(documents),
        first_output_(operands_.size() - outputs),
        sum_size_(operands_[first_output_].shape[3]) {}

  size_t output(size_t index) const { return first_output_ + index; }

  Block block_of(const Launch& launch, int64_t batch, int64_t head, int64_t index) const {
    const int64_t first = index * block_queries;
    Block block{batch, head, first, std::min(block_queries, all_queries - first)};
    const Visibility visibility(by, all_queries, all_keys, launch.context.rank);
    const auto* documents = reinterpret_cast<const int32_t*>(launch.operands[documents_]);
    Indices document = by.isolated ? Indices{} : visibility.all();
    for (int64_t i = 0; i < block_queries; ++i) {
      const int32_t position =
          visibility.position_of(static_cast<int32_t>(first + std::min(i, block.queries - 1)));
      if (position >= document.end)
        document = document_around(documents + batch * all_keys, visibility.keys(), position);
      block.sees[i] = visibility.keys_seen_from(position, document);
    }
    return block;
  }

  // Calls visit(chunk, key, keys) for each chunk that the block sees, with its first key and the
  // whole tiles that are seen. Chunks start at the same keys whatever is seen, so the tiles that
  // are left out would only have added zeros to the same sums.
  template <class Visit>
  void for_chunks(const Block& block, const Visit& visit) const {
    const int64_t first = block.sees.front().first / block_queries * block_queries;
    const int64_t end = std::min(round_up(block.sees.back().end, block_queries), all_keys);
    for (int64_t chunk = first - first % chunk_keys; chunk < end; chunk += chunk_keys) {
      const int64_t key = std::max(chunk, first);
      visit(chunk, key, std::min(chunk + chunk_keys, end) - key);
    }
  }

  // The rows of a packed chunk, from a key on.
  static Matrix from_key(std::byte* share, Scratch::Buffer chunk, int64_t key, int64_t size) {
    return {chunk.in(share) + key % chunk_keys * size, size};
  }

  // The block's place in [batch, heads, queries].
  int64_t row_of(const Block& block) const {
    return (block.batch * heads + block.head) * all_queries + block.first;
  }

  // One head of an operand, with a row for each position.
  Matrix head_of(const Launch& launch, size_t operand, int64_t batch, int64_t head) const {
    const Tensor& tensor = operands_[operand];
    const Pointer first{launch.operands[operand], tensor.dtype};
    return {first + (batch * tensor.strides[0] + head * tensor.strides[2]), tensor.strides[1]};
  }

  Matrix rows_of(const Launch& launch, size_t operand, const Block& block) const {
    return head_of(launch, operand, block.batch, block.head).from(block.first, 0);
  }

  // A short block is padded with zeros, which add nothing to any sum over queries.
  Matrix pad(Matrix rows, const Block& block, int64_t size, Pointer to) const {
    if (block.queries < block_queries) clear(to, block_queries * size);
    tiles_->copy(rows, {to, size}, block.queries, size);
    return {to, size};
  }

  Pointer pack_transposed(Matrix padded, Pointer room) const {
    return multiplier.pack_right(padded.transposed(), padded.row_stride, block_queries, room);
  }

  // Multiplies a [rows, depth] by b, which is packed.
  void multiply(std::byte* share, const Product& product, Matrix a, int64_t rows, int64_t depth,
                Pointer b, Pointer sums) const {
    product({multiplier.pack_left(a, rows, depth, left.in(share)), b, sums, spare.in(share)});
  }

  // Philox runs along the keys, so the draws pass through the scores' buffer to be transposed.
  float* draw(const Launch& launch, std::byte* share, const Block& block, int64_t first_key,
              int64_t keys) const {
    const Pointer drawn = scores.in(share);
    for (int64_t query = 0; query < block_queries; ++query) {
      const int64_t row =
          by.mask.global_index(launch.context, batches * heads * all_queries * all_keys,
                               (row_of(block) + query) * all_keys);
      elements_->dropout_factors(by.mask, launch.context.step, row + first_key,
                                 drawn.as<float>() + query * keys, keys);
    }
    tiles_->copy(Matrix{drawn, keys}.transposed(), {factors.in(share), block_queries}, keys,
                 block_queries);
    return factors.in(share).as<float>();
  }

  // Multiplies the chunk's keys by the packed queries, and draws their dropout.
  Scores score(const Launch& launch, std::byte* share, const Block& block, Pointer queries,
               int64_t first_key, int64_t keys, Bounds& bounds) const {
    const auto in_tile = [&](int32_t key) {
      return static_cast<int32_t>(std::clamp<int64_t>(key - first_key, 0, keys));
    };
    for (int64_t i = 0; i < block_queries; ++i) {
      bounds[i] = static_cast<float>(in_tile(block.sees[i].first));
      bounds[block_queries + i] = static_cast<float>(in_tile(block.sees[i].end));
    }
    const Scores tile{
        .values = scores.in(share).as<float>(),
        .factors = drops() ? draw(launch, share, block, first_key, keys) : nullptr,
        .keys = keys,
        .scale = by.scale,
        .soft_cap = by.soft_cap,
        .dtype = dtype,
        .bounds = bounds.data(),
        .seen_by_all = {in_tile(block.sees.back().first), in_tile(block.sees.front().end)}};
    multiply(share, by_queries_[keys], from_key(share, k_chunk, first_key, d), keys, d, queries,
             tile.values);
    if (by.soft_cap > 0) tiles_->cap(tile.values, by.scale / by.soft_cap, keys * block_queries);
    return tile;
  }

  // sums_transposed [size, queries] += chunk^T [size, keys] times weights [keys, queries]
  void add_weighted(std::byte* share, Matrix chunk, Pointer weights, int64_t keys) const {
    const Matrix dense{{weights.address, dtype}, block_queries};
    multiply(share, over_keys_[keys], chunk.transposed(), sum_size_, keys,
             multiplier.pack_right(dense, keys, block_queries, right.in(share)),
             sums_transposed.in(share));
  }

  void store_sums(std::byte* share, const Block& block, Matrix rows) const {
    const Matrix sums{sums_transposed.in(share), block_queries};
    tiles_->copy(sums.transposed(), rows, block.queries, sum_size_);
  }

  // Runs the tasks on the workers, unless all of them together are tiny.
  template <class Task>
  void run(const Launch& launch, int64_t tasks, const Task& task) const {
    const int64_t scores_per_task = batches * heads * all_queries * all_keys / tasks;
    for_ranges(launch.workers, tasks, std::max<int64_t>(1, scores_per_task),
               [&](int64_t begin, int64_t end, int worker) {
                 for (int64_t i = begin; i < end; ++i) task(i, scratch.share(launch, worker));
               });
  }

  // Of a chunk's rows with a block's columns, both of this size.
  Products by_columns(int64_t size) const {
    return {*this, [&](int64_t keys) { return Form{keys, block_queries, size, dtype, false}; }};
  }

  Operands operands_;
  size_t documents_, first_output_;
  int64_t sum_size_;
  const TileLoops* tiles_ = &tile_loops();
  const ElementLoops* elements_ = &element_loops();
  Products by_queries_ = by_columns(d);
  Products over_keys_{*this, [this](int64_t keys) {
                        return Form{sum_size_, block_queries, keys, dtype, true};
                      }};
};

class Forward : Pass {
 public:
  Forward(const kernel::Attention& op, const Operands& operands)
      : Pass(Tiling(op, operands), operands, documents, 2), has_sinks_(op.sinks) {}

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
    const Matrix key_rows = head_of(launch, k, block.batch, kv_head);
    const Matrix value_rows = head_of(launch, v, block.batch, kv_head);
    const Pointer queries = pack_transposed(
        pad(rows_of(launch, q, block), block, d, q_block.in(share)), q_transposed.in(share));
    RunningSoftmax softmax{.sums = sums_transposed.in(share).as<float>(), .d = e};
    // Finite, since a query may see nothing of the first chunk.
    const float lowest = std::numeric_limits<float>::lowest();
    const auto* sinks = reinterpret_cast<const float*>(launch.operands[output(y) - 1]);
    softmax.maxima.fill(has_sinks_ ? std::max(sinks[block.head], lowest) : lowest);
    softmax.totals.fill(has_sinks_ ? 1 : 0);
    clear(softmax.sums, e * block_queries);

    Bounds bounds;
    for_chunks(block, [&](int64_t chunk, int64_t key, int64_t keys) {
      if (std::exchange(packed_key, chunk) != chunk) {
        tiles_->copy(key_rows.from(chunk, 0), {k_chunk.in(share), d},
                     std::min(chunk_keys, all_keys - chunk), d);
      }
      const Scores tile = score(launch, share, block, queries, key, keys, bounds);
      tiles_->weigh(tile, softmax);
      add_weighted(share, value_rows.from(key, 0), tile.values, keys);
    });

    tiles_->normalize(softmax);
    store_sums(share, block, rows_of(launch, output(y), block));
    float* logs = reinterpret_cast<float*>(launch.operands[output(logsumexp)]) + row_of(block);
    for (int64_t i = 0; i < block.queries; ++i) {
      logs[i] = softmax.maxima[i] + std::log(softmax.totals[i]);
    }
  }

  bool has_sinks_;
};

// One task owns a key-value head and all the query heads that use it, so the sums into dk and dv
// have one order.
class Backward : Pass {
 public:
  Backward(const kernel::AttentionGrad& op, const Operands& operands)
      : Pass(Tiling(op, operands), operands, documents, 3) {}

  void operator()(const Launch& launch) const {
    run(launch, batches * kv_heads, [&](int64_t task, std::byte* share) {
      const int64_t batch = task / kv_heads;
      const int64_t kv_head = task % kv_heads;
      const int64_t group = heads / kv_heads;
      clear(dk_sums.in(share), all_keys * d);
      clear(dv_sums.in(share), all_keys * e);
      int64_t packed_key = -1;
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        for (int64_t index = 0; index < blocks(); ++index) {
          differentiate(launch, share, block_of(launch, batch, head, index), packed_key);
        }
      }
      tiles_->copy({dk_sums.in(share), d}, head_of(launch, output(dk), batch, kv_head), all_keys,
                   d);
      tiles_->copy({dv_sums.in(share), e}, head_of(launch, output(dv), batch, kv_head), all_keys,
                   e);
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
      softmax.mean_grads[i] = rows_->dot(grads.from(i, 0).first, outputs.from(i, 0).first, e);
    }
    return softmax;
  }

  void differentiate(const Launch& launch, std::byte* share, const Block& block,
                     int64_t& packed_key) const {
    const int64_t kv_head = block.head / (heads / kv_heads);
    const Pointer grads = score_grads.in(share);
    const Matrix q_rows = pad(rows_of(launch, q, block), block, d, q_block.in(share));
    const Matrix dy_rows = pad(rows_of(launch, dy, block), block, e, dy_block.in(share));
    const Pointer queries = pack_transposed(q_rows, q_transposed.in(share));
    const Pointer output_grads = pack_transposed(dy_rows, dy_transposed.in(share));
    const Pointer for_dk = multiplier.pack_right(q_rows, block_queries, d, q_packed.in(share));
    const Pointer for_dv = multiplier.pack_right(dy_rows, block_queries, e, dy_packed.in(share));
    const FinishedSoftmax softmax = recall_softmax(launch, block);
    clear(sums_transposed.in(share), d * block_queries);

    Bounds bounds;
    for_chunks(block, [&](int64_t chunk, int64_t key, int64_t keys) {
      if (std::exchange(packed_key, chunk) != chunk) {
        const auto pack = [&](Operand operand, Scratch::Buffer room, int64_t size) {
          tiles_->copy(head_of(launch, operand, block.batch, kv_head).from(chunk, 0),
                       {room.in(share), size}, std::min(chunk_keys, all_keys - chunk), size);
        };
        pack(k, k_chunk, d);
        pack(v, v_chunk, e);
      }
      const Scores tile = score(launch, share, block, queries, key, keys, bounds);
      const auto add_over_queries = [&](const Products& products, Pointer weights, Pointer rows,
                                        Pointer sums) {
        multiply(share, products[keys], {{weights.address, dtype}, block_queries}, keys,
                 block_queries, rows, sums);
      };
      multiply(share, by_grads_[keys], from_key(share, v_chunk, key, e), keys, e, output_grads,
               grads);
      tiles_->weigh_grads(tile, softmax, grads.as<float>());
      add_over_queries(into_dv_, tile.values, for_dv, dv_sums.in(share) + key * e);
      add_over_queries(into_dk_, grads, for_dk, dk_sums.in(share) + key * d);
      add_weighted(share, from_key(share, k_chunk, key, d), grads, keys);
    });
    store_sums(share, block, rows_of(launch, output(dq), block));
  }

  Products over_queries(int64_t size) const {
    return {*this, [&](int64_t keys) { return Form{keys, size, block_queries, dtype, true}; }};
  }

  const RowLoops* rows_ = &row_loops();
  Products by_grads_ = d == e ? by_queries_ : by_columns(e);
  Products into_dk_ = over_queries(d);
  Products into_dv_ = d == e ? into_dk_ : over_queries(e);
};

}  // namespace

Routine routine(const kernel::Attention& op, const Operands& operands) {
  if (has_one_query(op, operands)) return one_query_routine(op, operands);
  return Forward(op, operands);
}

Routine routine(const kernel::AttentionGrad& op, const Operands& operands) {
  return Backward(op, operands);
}

int64_t workspace(const kernel::Attention& op, const Operands& operands, int threads) {
  if (has_one_query(op, operands)) return one_query_workspace(operands, threads);
  return Tiling(op, operands).scratch.bytes(threads);
}

int64_t workspace(const kernel::AttentionGrad& op, const Operands& operands, int threads) {
  return Tiling(op, operands).scratch.bytes(threads);
}

}  // namespace ppl::cpu
