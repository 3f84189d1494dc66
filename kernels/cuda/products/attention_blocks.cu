#include "kernels/cuda/products/attention_blocks.h"

#include <cmath>

#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/documents.h"

namespace ppl::cuda::products {
namespace {

// One head at one position.
struct Token {
  int64_t sample;
  int64_t position;
  int64_t head;
};

// The rows of a matrix [units, positions * group, ...].
struct Tokens {
  Range units;
  Range positions;
  int64_t kv_heads;
  int64_t group;

  __host__ __device__ int64_t count() const { return units.size * positions.size * group; }

  __device__ Token operator[](int64_t row) const {
    const int64_t unit = units.start + row / group / positions.size;
    return {unit / kv_heads, positions.start + row / group % positions.size,
            unit % kv_heads * group + row % group};
  }
};

// An operand [batch, seq, heads, d].
struct Heads {
  explicit Heads(const Tensor& tensor)
      : seq(tensor.shape[1]),
        d(tensor.shape[3]),
        strides{tensor.strides[0], tensor.strides[1], tensor.strides[2]} {}

  __device__ int64_t offset(const Token& token) const {
    return token.sample * strides[0] + token.position * strides[1] + token.head * strides[2];
  }

  int64_t seq, d;
  int64_t strides[3];
};

enum class Direction : uint8_t { pack, unpack };

// A thread moves one pack of one row. Packing also writes the zeros that pad seq and d.
template <Direction direction>
__global__ void __launch_bounds__(block_size)
    move_heads(Tokens tokens, int64_t row_packs, Heads heads, Floats operand, Floats packed) {
  const int64_t index = thread_index();
  if (index >= tokens.count() * row_packs) return;
  const Token token = tokens[index / row_packs];
  const int64_t first = index % row_packs * pack_size;
  const int count = token.position < heads.seq ? pack_count(first, heads.d) : 0;
  if constexpr (direction == Direction::pack) {
    packed.store(index * pack_size, operand.load(heads.offset(token) + first, count));
  } else {
    operand.store(heads.offset(token) + first, packed.load(index * pack_size), count);
  }
}

template <Direction direction>
Routine move(const AttentionProblem& problem, const BlockedSizes& sizes, Range units, Role role,
             const Matrix& packed) {
  const Tensor& tensor = problem.tensor(role);
  const Tokens tokens{units, {0, sizes.seq}, problem.kv_heads, tensor.shape[2] / problem.kv_heads};
  return [tokens, packed, row_packs = sizes.d / pack_size, heads = Heads(tensor),
          operand = problem.operand(role), dtype = tensor.dtype](const Launch& call) {
    launch<move_heads<direction>>(grid_for(tokens.count() * row_packs), call.stream, tokens,
                                  row_packs, heads, Floats{call.operands[operand], dtype},
                                  Floats{address(packed.place, call), packed.dtype});
  };
}

// A block's scores. A team of threads takes the row of one query.
struct Scores {
  Scores(const AttentionProblem& problem, const Block& block)
      : queries{block.units, block.queries, problem.kv_heads, problem.group()},
        rows(Rows::whole(Tensor::dense(DType::f32, {queries.count(), block.keys}))),
        heads(problem.heads),
        seq(problem.seq),
        scale(problem.by.scale),
        causal(problem.by.causal),
        documents_operand(problem.by.isolated ? problem.operand(Role::documents) : -1) {}

  Scores in(const Launch& call) const {
    Scores scores = *this;
    if (documents_operand >= 0) scores.documents = operand<int32_t>(call, documents_operand);
    return scores;
  }

  Tokens queries;
  Rows rows;
  int64_t heads, seq;
  float scale;
  bool causal;
  int documents_operand;
  const int32_t* documents = nullptr;  // Of a launch, if they are isolated.
};

// Which of a pack's keys a query sees.
struct Seen {
  int first, end;

  __device__ bool has(int k) const { return k >= first && k < end; }
};

// One thread's part in a query's row. A spare team has no packs.
class Query {
 public:
  __device__ Query(const Scores& scores, const Team& team)
      : token(scores.queries[team.index()]),
        index((token.sample * scores.heads + token.head) * scores.seq + token.position),
        rank(static_cast<int>(threadIdx.x) & (scores.rows.team_size - 1)),
        step_(scores.rows.team_size * pack_size),
        begin_(team.index() * scores.rows.length),
        keys_(team.is_spare() ? 0 : scores.rows.length),
        visible_{0, scores.seq} {
    if (scores.documents != nullptr && !team.is_spare()) {
      visible_ =
          document_around(scores.documents + token.sample * scores.seq, scores.seq, token.position);
    }
    if (scores.causal) visible_.end = token.position + 1;
  }

  // Calls use(offset in the block, first key, the keys of the pack that the query sees).
  template <class Use>
  __device__ void walk(Use use) const {
#pragma unroll 1
    for (int64_t key = rank * pack_size; key < keys_; key += step_) {
      const auto before = [key](int64_t end) { return key < end ? pack_count(key, end) : 0; };
      use(begin_ + key, key, Seen{before(visible_.first), before(visible_.end)});
    }
  }

  Token token;
  int64_t index;  // In logsumexp.
  int rank;       // In the team.

 private:
  int step_;
  int64_t begin_, keys_;
  Positions visible_;
};

// f(k) for the keys that are seen. The others get an exact zero, whatever their scores.
template <class F>
__device__ Pack<> if_seen(Seen seen, F f) {
  return pack_of([&](int k) { return seen.has(k) ? f(k) : 0.F; });
}

__global__ void __launch_bounds__(block_size)
    weigh(Scores block, DropoutFactors dropout, Floats scores, Floats weights, float* logsumexp) {
  const Team team(block.rows);
  const Query query(block, team);

  float top = -INFINITY;
  query.walk([&](int64_t i, int64_t /*key*/, Seen seen) {
    const Pack<> xs = scores.load(i);
#pragma unroll
    for (int k = 0; k < pack_size; ++k) {
      if (seen.has(k)) top = fmaxf(top, xs[k] * block.scale);
    }
  });
  top = team.max(top);

  const auto exponentials = [&](int64_t i, Seen seen) {
    const Pack<> xs = scores.load(i);
    return if_seen(seen, [&](int k) { return expf(xs[k] * block.scale - top); });
  };
  float total = 0;
  query.walk(
      [&](int64_t i, int64_t /*key*/, Seen seen) { total += sum_of(exponentials(i, seen)); });
  total = team.sum(total);
  if (team.is_leader()) logsumexp[query.index] = top + logf(total);

  const float share = 1 / total;
  const int64_t first_draw = dropout.offset_of(query.index * block.seq);
  query.walk([&](int64_t i, int64_t key, Seen seen) {
    const Pack<> terms = exponentials(i, seen);
    const Pack<> kept = dropout(first_draw + key);
    weights.store(i, if_seen(seen, [&](int k) { return terms[k] * share * kept[k]; }));
  });
}

struct GradientOperands {
  Floats scores, dweights, weights, dscores;
  Floats dy;  // Packed, and from the block's first position on.
  int64_t dy_unit_stride, dy_row_stride;
  Floats y;
  Heads y_heads;
  const float* logsumexp;
};

// dscore = scale * p * (dweight * kept - dy . y), where p is the weight before dropout.
__global__ void __launch_bounds__(block_size)
    differentiate(Scores block, DropoutFactors dropout, GradientOperands x) {
  const Team team(block.rows);
  const Query query(block, team);

  float mean = 0;
  if (!team.is_spare()) {
    const int64_t unit_rows = block.queries.positions.size * block.queries.group;
    const int64_t dy_row =
        team.index() / unit_rows * x.dy_unit_stride + team.index() % unit_rows * x.dy_row_stride;
    const int64_t y_row = x.y_heads.offset(query.token);
#pragma unroll 1
    for (int64_t i = query.rank; i < x.y_heads.d; i += block.rows.team_size) {
      mean = fmaf(x.dy.get(dy_row + i), x.y.get(y_row + i), mean);
    }
  }
  mean = team.sum(mean);

  const int64_t first_draw = dropout.offset_of(query.index * block.seq);
  query.walk([&](int64_t i, int64_t key, Seen seen) {
    const float total = x.logsumexp[query.index];
    const Pack<> xs = x.scores.load(i);
    const Pack<> slopes = x.dweights.load(i);
    const Pack<> kept = dropout(first_draw + key);
    const Pack<> ps = if_seen(seen, [&](int k) { return expf(xs[k] * block.scale - total); });
    x.weights.store(i, each([](float p, float factor) { return p * factor; }, ps, kept));
    x.dscores.store(i, if_seen(seen, [&](int k) {
                      return ps[k] * (slopes[k] * kept[k] - mean) * block.scale;
                    }));
  });
}

Floats floats(const Matrix& matrix, const Launch& call) {
  return {address(matrix.place, call), matrix.dtype};
}

// All the probabilities, which the mask is laid over.
int64_t count_scores(const AttentionProblem& problem) {
  return problem.batch * problem.heads * problem.seq * problem.seq;
}

}  // namespace

Routine pack(const AttentionProblem& problem, const BlockedSizes& sizes, Range units, Role role,
             const Matrix& packed) {
  return move<Direction::pack>(problem, sizes, units, role, packed);
}

Routine unpack(const AttentionProblem& problem, const BlockedSizes& sizes, Range units, Role role,
               const Matrix& packed) {
  return move<Direction::unpack>(problem, sizes, units, role, packed);
}

Routine weigh_scores(const AttentionProblem& problem, const BlockedSizes& sizes,
                     const Block& block) {
  return [sizes, scores = Scores(problem, block), mask = problem.by.mask,
          count = count_scores(problem),
          logsumexp = problem.operand(Role::logsumexp)](const Launch& call) {
    launch<weigh>(grid_for(scores.rows), call.stream, scores.in(call),
                  DropoutFactors(mask, count, call.context), floats(sizes.scores, call),
                  floats(sizes.weights, call), operand<float>(call, logsumexp));
  };
}

Routine differentiate_scores(const AttentionProblem& problem, const BlockedSizes& sizes,
                             const Block& block) {
  return
      [sizes, scores = Scores(problem, block), mask = problem.by.mask,
       count = count_scores(problem), dy = sizes.dy.from(block.queries.start * problem.group(), 0),
       y = problem.operand(Role::y), y_heads = Heads(problem.tensor(Role::y)),
       logsumexp = problem.operand(Role::logsumexp)](const Launch& call) {
        const GradientOperands operands{.scores = floats(sizes.scores, call),
                                        .dweights = floats(sizes.dweights, call),
                                        .weights = floats(sizes.weights, call),
                                        .dscores = floats(sizes.dscores, call),
                                        .dy = floats(dy, call),
                                        .dy_unit_stride = dy.batch_stride,
                                        .dy_row_stride = dy.line_stride,
                                        .y = {call.operands[y], dy.dtype},
                                        .y_heads = y_heads,
                                        .logsumexp = operand<float>(call, logsumexp)};
        launch<differentiate>(grid_for(scores.rows), call.stream, scores.in(call),
                              DropoutFactors(mask, count, call.context), operands);
      };
}

}  // namespace ppl::cuda::products
