#pragma once

// How attention is computed, as far as its shapes and strides decide.

#include "kernels/cuda/products/places.h"
#include "kernels/cuda/products/workspace.h"

namespace ppl::cuda::products {

// The operands of attention. The forward pass has the first five, and may have the next two.
enum class Role : uint8_t { q, k, v, y, logsumexp, documents, sinks, dy, dq, dk, dv };

constexpr bool is_of_keys(Role role) {
  return role == Role::k || role == Role::v || role == Role::dk || role == Role::dv;
}

// An Attention or an AttentionGrad.
struct AttentionProblem {
  explicit AttentionProblem(const Kernel& kernel);

  std::vector<Role> roles() const;
  int operand(Role role) const;
  const Tensor& tensor(Role role) const { return operands[operand(role)]; }

  // How many query heads share a key-value head.
  int64_t group() const { return heads / kv_heads; }

  int64_t head_size(Role role) const { return tensor(role).shape.back(); }
  int64_t widest_head() const { return std::max(d, value_size); }

  std::vector<Tensor> operands;
  kernel::AttentionOptions by;
  bool backward = false;
  bool sinks = false;          // Only the forward pass takes them.
  bool deterministic = false;  // Only the backward pass has a choice.
  DType dtype;
  int64_t batch, seq, heads, kv_heads, d;  // `seq` counts the queries.
  int64_t keys, value_size;
};

// Whether each row of an operand is whole vectors of 16 bytes, and as far from the first.
bool has_whole_vectors(const Tensor& tensor);

// Compute capabilities are written as in sm_90. This one's cuDNN takes the most.
inline constexpr int hopper = 90;

// The bytes before a sample's key-value head, in an operand other than the documents and the sinks.
int64_t slice_offset(const Tensor& operand, int64_t kv_heads, int64_t sample, int64_t kv_head);

// cuDNN gets multiples of so many queries and keys. On Hopper, a last block of 64 keys can turn dq
// to NaN when the scores are very negative.
inline constexpr int64_t cudnn_block = 128;

// Whether cuDNN can compute its scores, on a GPU of this compute capability, if not all at once.
bool has_plain_scores(const AttentionProblem& problem, int capability);

// Whether one call of cuDNN for each slice can.
bool suits_cudnn(const AttentionProblem& problem, int capability, const Budget& budget);

// cuDNN's deterministic backward pass keeps the gradient of every score. To bound that, it is
// called on slices: several samples, or some key-value heads of one sample.
struct CudnnSizes {
  CudnnSizes(const AttentionProblem& problem, const Budget& budget);

  int64_t batch, kv_heads;  // Of a slice. They divide the problem's.
  Place row_dots;           // dy . y for each query, in fp32.
  Place dq_sum;             // In fp32, unless deterministic.
  Place scratch;            // cuDNN's own. A plan that asks for more is passed over.
  int64_t scratch_bytes = 0;
  int64_t bytes = 0;
};

// The passes of ppl's own kernels. They make y; dq; and dk and dv.
enum class Pass : uint8_t { forward, queries, keys };

// How a pass divides its work. It keeps to 96 KiB of shared memory, which every GPU has, and to 128
// sums in a thread's registers.
struct Tiling {
  static constexpr int most_block_rows = 128;

  constexpr Tiling(DType dtype, int width, Pass pass)
      : block_rows(std::min<int>(+most_block_rows, (32 << 10) / (width * size_of(dtype)))),
        tile_rows(std::min<int>(
            64, (pass == Pass::forward ? 16 << 10 : 8 << 10) / (width * size_of(dtype)))),
        columns(pass == Pass::keys ? std::min(width, 128) : width) {}

  int block_rows;  // The positions that a block owns.
  int tile_rows;   // Those that it meets at a time.
  int columns;     // Of the results that it owns.
};

struct OwnSizes {
  // The positions whose results a pass makes, and the columns of the widest of those.
  static int64_t rows_of(const AttentionProblem& problem, Pass pass) {
    return pass == Pass::keys ? problem.keys : problem.seq;
  }
  static int64_t columns_of(const AttentionProblem& problem, Pass pass) {
    return pass == Pass::forward   ? problem.value_size
           : pass == Pass::queries ? problem.d
                                   : problem.widest_head();
  }

  OwnSizes(const AttentionProblem& problem, const Budget& budget);

  int width;           // Of the tiles: the least that holds a head, or else the greatest.
  int64_t padded_seq;  // Whole blocks.
  // A block of keys sums over all their query heads, unless that leaves the GPU too few blocks.
  // Then each of so many parts of a group has its own dk and dv, which are added up afterwards.
  int64_t parts = 1;
  Place documents;           // Where that of each position starts and ends, if they are isolated.
  Place statistics;          // Two floats for each query, in the gradient.
  Place dk_parts, dv_parts;  // In fp32.
  int64_t bytes = 0;
};

}  // namespace ppl::cuda::products
