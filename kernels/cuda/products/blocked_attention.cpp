#include "kernels/cuda/products/blocked_attention.h"

#include "kernels/cuda/products/attention_blocks.h"

namespace ppl::cuda::products {
namespace {

class BlockedAttention {
 public:
  BlockedAttention(Blas& blas, const AttentionProblem& problem, const Budget& budget)
      : blas_(blas), problem_(problem), sizes_(problem, budget) {
    const int64_t all = problem.batch * problem.kv_heads;
    for (int64_t first = 0; first < all; first += sizes_.units) {
      const Range units{first, std::min(sizes_.units, all - first)};
      if (problem.backward) {
        backward(units);
      } else {
        forward(units);
      }
    }
  }

  Steps take() { return std::move(steps_); }

 private:
  // The last queries come first. They see every key, and so start all of dk and dv.
  std::vector<Block> blocks(Range units) const {
    std::vector<Block> blocks;
    for (int64_t first = 0; first < problem_.seq; first += sizes_.queries) {
      const int64_t end = std::min(first + sizes_.queries, problem_.seq);
      const int64_t keys = problem_.by.causal ? round_up(end, vector_elements) : sizes_.seq;
      blocks.push_back({units, {first, end - first}, keys});
    }
    std::ranges::reverse(blocks);
    return blocks;
  }

  void forward(Range units) {
    const BlockedSizes& s = sizes_;
    for (const auto& [role, packed] : {std::pair{Role::q, s.q}, {Role::k, s.k}, {Role::v, s.v}}) {
      steps_.push_back(pack(problem_, s, units, role, packed));
    }
    for (const Block& block : blocks(units)) {
      dot_with_keys(block, s.q, s.k, s.scores);
      steps_.push_back(weigh_scores(problem_, s, block));
      sum_over_keys(block, s.weights, s.v, s.result);
    }
    steps_.push_back(unpack(problem_, s, units, Role::y, s.result));
  }

  void backward(Range units) {
    const BlockedSizes& s = sizes_;
    for (const auto& [role, packed] :
         {std::pair{Role::q, s.q}, {Role::k, s.k}, {Role::v, s.v}, {Role::dy, s.dy}}) {
      steps_.push_back(pack(problem_, s, units, role, packed));
    }
    for (const Block& block : blocks(units)) {
      dot_with_keys(block, s.q, s.k, s.scores);
      dot_with_keys(block, s.dy, s.v, s.dweights);
      steps_.push_back(differentiate_scores(problem_, s, block));
      sum_over_keys(block, s.dscores, s.k, s.result);
      sum_over_queries(block, s.dscores, s.q, s.dk);
      sum_over_queries(block, s.weights, s.dy, s.dv);
    }
    for (const auto& [role, packed] :
         {std::pair{Role::dq, s.result}, {Role::dk, s.dk}, {Role::dv, s.dv}}) {
      steps_.push_back(unpack(problem_, s, units, role, packed));
    }
  }

  // A group's heads are rows of one matrix, so they share each read of their keys.
  int64_t rows(const Block& block) const { return block.queries.size * problem_.group(); }

  Matrix rows_of(const Matrix& by_query, const Block& block) const {
    return by_query.from(block.queries.start * problem_.group(), 0);
  }

  // A block that sees fewer keys uses only the start of such a matrix, with no gaps.
  Matrix part_of(const Matrix& by_score, const Block& block) const {
    return {by_score.place, by_score.dtype, false, block.keys, rows(block) * block.keys};
  }

  void dot_with_keys(const Block& block, const Matrix& by_query, const Matrix& by_key,
                     const Matrix& dots) {
    multiply(block, {rows(block), block.keys, sizes_.d, rows_of(by_query, block),
                     by_key.transposed(), part_of(dots, block)});
  }

  void sum_over_keys(const Block& block, const Matrix& factors, const Matrix& by_key,
                     const Matrix& sums) {
    multiply(block, {rows(block), sizes_.d, block.keys, part_of(factors, block), by_key,
                     rows_of(sums, block)});
  }

  void sum_over_queries(const Block& block, const Matrix& factors, const Matrix& by_query,
                        const Matrix& sums) {
    Gemm gemm{block.keys,
              sizes_.d,
              rows(block),
              part_of(factors, block).transposed(),
              rows_of(by_query, block),
              sums};
    gemm.accumulate = block.queries.start + block.queries.size < problem_.seq;
    multiply(block, gemm);
  }

  void multiply(const Block& block, Gemm gemm) {
    gemm.batch = static_cast<int32_t>(block.units.size);
    steps_.push_back(blas_.prepare(gemm, sizes_.scratch, {}));
  }

  Blas& blas_;
  const AttentionProblem& problem_;
  BlockedSizes sizes_;
  Steps steps_;
};

}  // namespace

Routine prepare_blocked_attention(Blas& blas, const AttentionProblem& problem,
                                  const Budget& budget) {
  return in_order(BlockedAttention(blas, problem, budget).take());
}

}  // namespace ppl::cuda::products
