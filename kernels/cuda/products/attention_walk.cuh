#pragma once

// What the passes of ppl's own attention share. A block owns some rows of one head, 16 for each
// warp: queries, or in the pass over keys, keys. It walks over the positions that they meet, a tile
// at a time, and only it adds to their results.

#include <cmath>

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/products/attention_sizes.h"
#include "kernels/cuda/products/tiles.cuh"
#include "kernels/visibility.h"

namespace ppl::cuda::products {

// An operand [batch, seq, heads, d].
struct Heads {
  __device__ int64_t offset(int sample, int position, int head) const {
    return sample * strides[0] + position * strides[1] + head * strides[2];
  }

  Floats elements;
  int64_t strides[3];
  int seq, d;
  bool in_units;  // Whether it has the tiles' dtype, and each of its rows is whole aligned units.
};

// What the gradient needs of each query.
struct alignas(8) QueryStatistics {
  float log2_total;  // Of its exponentials.
  float mean_slope;  // dy . y
};

// The arguments of a pass.
struct PassOperands {
  // The scores are the dots of own[0] with other[0], and in the gradient, the slopes of their
  // weights are those of own[1] with other[1].
  Heads own[2], other[2];
  Heads results[2];
  float* logsumexp;
  QueryStatistics* statistics;  // [batch, heads, padded_seq]
  const float* sinks;           // Or null.
  const Indices* documents;     // [batch, keys]: the one that each position lies in; or null.
  Visibility visibility;
  DropoutFactors dropout;
  float scale, soft_cap;
  int heads, padded_seq;
  // Head h of the results has own head h / own_sharing, and meets `walked` of the other heads, from
  // h * walked / other_sharing on.
  int result_heads, own_sharing, other_sharing, walked;
  int row_blocks, slices;  // The blocks along a head's positions, and along its columns.
};

template <class T, int width, Pass pass>
class Walk {
 public:
  static constexpr Tiling tiling{std::is_same_v<T, float> ? DType::f32 : DType::bf16, width, pass};
  static constexpr int block_rows = tiling.block_rows;
  static constexpr int tile_rows = tiling.tile_rows;
  static constexpr int columns = tiling.columns;
  static constexpr int threads = block_rows / 16 * warp_size;
  static constexpr Pass kind = pass;
  static constexpr bool owns_keys = pass == Pass::keys;
  static constexpr int products = pass == Pass::forward ? 1 : 2;
  // The own rows, and two buffers, each with a tile of both other operands.
  static constexpr int shared_bytes = (products * block_rows + 4 * tile_rows) * width * sizeof(T);

  using Rows = Tile<T, width>;
  using Scores = Fragment<tile_rows>;
  using Sums = Fragment<columns>;

  // A tile of one of the other heads.
  struct Stop {
    int head, first;
  };

  // The blocks of a few heads run together, so that they find each other's tiles in the cache.
  // Among them those with the most to do under a causal mask start first, so that none ends late.
  __device__ explicit Walk(const PassOperands& x) : x_(x) {
    constexpr int together = 16;
    const int block = static_cast<int>(blockIdx.x);
    const int start = block / (together * x.row_blocks) * together;
    const int count = std::min(+together, static_cast<int>(gridDim.x) / x.row_blocks - start);
    const int line = start + (block - start * x.row_blocks) % count;
    const int turn = (block - start * x.row_blocks) / count;
    first_ = (owns_keys ? turn : x.row_blocks - 1 - turn) * block_rows;
    first_column_ = line % x.slices * columns;
    head_ = line / x.slices % x.result_heads;
    sample_ = line / x.slices / x.result_heads;
    upper_ = met_by(position(Scores::row(0)));
    lower_ = met_by(position(Scores::row(2)));
  }

  // The position of a row of the warp's fragments.
  __device__ int position(int row) const { return first_ + warp_row() + row; }

  // Where a query's numbers lie, in an array [batch, heads, length].
  __device__ int64_t index(int head, int query, int length) const {
    return (int64_t{sample_} * x_.heads + head) * length + query;
  }

  __device__ int head() const { return head_; }
  __device__ bool has_first_columns() const { return first_column_ == 0; }

  // Calls visit(stop, dots, add) for each tile that the warp's rows meet. dots[i] are those of
  // own[i] with other[i], and add(sums, factors, i) adds the factors times the tile of other[i].
  // Meanwhile the next tile is on its way. A head that is wider than a tile goes by in pieces, of
  // which the last has the block's columns.
  template <class Visit>
  __device__ void run(Visit visit) const {
    const Indices span{met_by(first_).first / tile_rows * tile_rows,
                       met_by(first_ + block_rows - 1).end};
    const Indices warp_span{met_by(position(0)).first,
                            position(0) < x_.own[0].seq ? met_by(position(15)).end : 0};
    const int pieces = (std::max(x_.other[0].d, x_.other[1].d) + width - 1) / width;
    const int first_head = head_ * x_.walked / x_.other_sharing;
    const auto column_of = [&](int piece) {
      return pieces == 1 ? 0 : (first_column_ / width + 1 + piece) % pieces * width;
    };
    const auto fetch = [&](const Stop& stop, int piece, int buffer) {
      repeat<2>([&](int i) {
        load<tile_rows>(other_tile(buffer, i), x_.other[i], stop.head, stop.first,
                        column_of(piece));
      });
    };

    Stop next{first_head, span.first};
    int buffer = 0;
    fetch(next, 0, buffer);
    bool has_own_rows = false;
    while (next.head < first_head + x_.walked) {
      const Stop stop = next;
      const bool meets = stop.first < warp_span.end && stop.first + tile_rows > warp_span.first;
      Scores dots[products];
#pragma unroll 1
      for (int piece = 0; piece < pieces; ++piece) {
        const int column = column_of(piece);
        if (!has_own_rows) {
          __syncthreads();
          repeat<products>([&](int i) {
            load<block_rows>(own_tile(i), x_.own[i], head_ / x_.own_sharing, first_, column);
          });
          has_own_rows = pieces == 1;
        }
        ptx::wait_for_copies();
        __syncthreads();
        const bool is_last = piece + 1 == pieces;
        if (is_last) {
          next.first += tile_rows;
          if (next.first >= span.end) next = {next.head + 1, span.first};
        }
        if (next.head < first_head + x_.walked) fetch(next, is_last ? 0 : piece + 1, buffer ^ 1);
        if (meets) {
          repeat<products>([&](int i) {
            add_dots(dots[i], own_tile(i).from(warp_row()), other_tile(buffer, i),
                     x_.own[i].d - column);
          });
        }
        buffer ^= 1;
      }
      if (!meets) continue;
      visit(stop, dots, [&](Sums& sums, const Scores& factors, int i) {
        const Rows tile =
            other_tile(buffer ^ 1, i).from(0, columns < width ? first_column_ % width : 0);
        add_product(sums, factors, tile, x_.other[i].d - first_column_);
      });
    }
  }

  // Takes dots through the tanh of a soft cap, if there is one. Returns what they must then be
  // multiplied by, to be scores.
  __device__ float cap(Scores& dots) const {
    if (x_.soft_cap == 0) return x_.scale;
    repeat<Scores::size>([&](int e) { dots[e] = tanhf(dots[e] * (x_.scale / x_.soft_cap)); });
    return x_.soft_cap;
  }

  // Sets to -inf the scores that are not visible.
  __device__ void hide(Scores& scores, const Stop& stop) const {
    if (lower_.first <= stop.first && stop.first + tile_rows <= upper_.end) return;
    repeat<Scores::size>([&](int e) {
      const int other = stop.first + scores.column(e);
      if (!(scores.half(e) == 0 ? upper_.has(other) : lower_.has(other))) scores[e] = -INFINITY;
    });
  }

  // Bit e is set if dropout keeps the lane's score e. Of each square of 16 by 16 scores, a lane
  // draws for 8 keys of one query, and then gathers its own 8 from the others.
  __device__ uint32_t draw(const Stop& stop) const {
    if (!x_.dropout.drops()) return 0;
    const int lane = own_lane();
    const int64_t first_row = index(stop_head(stop), 0, x_.visibility.queries());
    uint32_t drawn = 0;
#pragma unroll 1
    for (int square = 0; square < tile_rows / 16; ++square) {
      const int other = stop.first + 16 * square;
      const int64_t query = (owns_keys ? other : position(0)) + lane / 2;
      const int key = (owns_keys ? position(0) : other) + lane % 2 * 8;
      const int64_t row = x_.dropout.offset_of((first_row + query) * x_.visibility.keys());
      drawn |= (x_.dropout.kept(row + key) & 0xff) << 8 * square;
    }
    uint32_t kept = 0;
    repeat<8>([&](int e) {
      const int query = owns_keys ? Scores::column(e) : Scores::row(e);
      const int key = owns_keys ? Scores::row(e) : Scores::column(e);
      kept |= (__shfl_sync(all_lanes, drawn, 2 * query + key / 8) >> key % 8 & 0x01010101) << e;
    });
    return kept;
  }

  __device__ void drop(Scores& scores, uint32_t kept) const {
    if (!x_.dropout.drops()) return;
    repeat<Scores::size>([&](int e) { scores[e] *= x_.dropout.factor(kept, e); });
  }

  // The head of the queries.
  __device__ int stop_head(const Stop& stop) const { return owns_keys ? stop.head : head_; }

  // Stores the sums, times a factor for each of the lane's two rows. They pass through shared
  // memory, so that a lane writes whole packs.
  __device__ void store(const Heads& result, const Sums& sums, float upper, float lower) const {
    const Tile<float, columns> tile{reinterpret_cast<float*>(ptx::shared_memory())};
    static_assert(block_rows * columns * sizeof(float) <= shared_bytes);
    const int count = std::min(+columns, result.d - first_column_);
    __syncthreads();
    if (position(0) < result.seq) {
      repeat<Sums::size / 2>([&](int pair) {
        const int e = 2 * pair;
        const float factor = sums.half(e) == 0 ? upper : lower;
        *reinterpret_cast<Pack<2>*>(tile.from(warp_row()).at(sums.row(e), sums.column(e))) = {
            sums[e] * factor, sums[e + 1] * factor};
      });
    }
    __syncthreads();
    constexpr int packs = columns / 4;
    const int column = static_cast<int>(threadIdx.x % packs) * 4;
    const int rows = column < count ? std::min(+block_rows, result.seq - first_) : 0;
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x / packs); row < rows; row += threads / packs) {
      result.elements.store(result.offset(sample_, first_ + row, head_) + first_column_ + column,
                            tile.template floats<4>(row, column), pack_count<4>(column, count));
    }
  }

 private:
  __device__ static int warp_row() { return static_cast<int>(threadIdx.x / warp_size) * 16; }

  __device__ static Rows own_tile(int i) {
    return Rows{reinterpret_cast<T*>(ptx::shared_memory())}.from(i * block_rows);
  }

  __device__ static Rows other_tile(int buffer, int i) {
    return own_tile(products).from((2 * buffer + i) * tile_rows);
  }

  // The others that one of the own rows meets. A row past the last counts as the last.
  __device__ Indices met_by(int row) const {
    const Visibility& visibility = x_.visibility;
    row = std::min(row, x_.own[0].seq - 1);
    const int position = owns_keys ? row : visibility.position_of(row);
    const Indices document = x_.documents
                                 ? x_.documents[int64_t{sample_} * visibility.keys() + position]
                                 : visibility.all();
    return owns_keys ? visibility.queries_that_see(position, document)
                     : visibility.keys_seen_from(position, document);
  }

  // Starts to fill a tile, with zeros for what lies past the operand's ends.
  template <int rows>
  __device__ void load(Rows tile, const Heads& from, int head, int first, int first_column) const {
    constexpr int units = width / Rows::unit;
    constexpr int step = threads / units;
    const int column = static_cast<int>(threadIdx.x % units) * Rows::unit;
    const int top = static_cast<int>(threadIdx.x / units);
    const int filled = from.d - first_column;
    if (column >= Rows::columns_read(filled)) return;
    const int count = column < filled ? from.seq - first - top : 0;
    const int64_t start = from.offset(sample_, first + top, head) + first_column + column;
    if (from.in_units) {
      const T* elements = reinterpret_cast<const T*>(from.elements.address);
      repeat<rows / step>([&](int i) {
        const bool inside = i * step < count;
        ptx::copy_async(tile.at(top + i * step, column),
                        elements + (inside ? start + i * step * from.strides[1] : 0), inside);
      });
      return;
    }
#pragma unroll 1
    for (int row = 0; row < rows; row += step) {
      const int wanted = row < count ? filled - column : 0;
      const auto get = [&](int k) {
        return k < wanted ? from.elements.get(start + row * from.strides[1] + k) : 0.F;
      };
      tile.set(top + row, column, pack_of<Rows::unit>(get));
    }
  }

  const PassOperands& x_;
  int sample_, head_, first_, first_column_;
  Indices upper_, lower_;  // What the lane's two rows meet.
};

}  // namespace ppl::cuda::products
