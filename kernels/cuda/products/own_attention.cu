// FlashAttention-2 (Dao, 2023), with a gradient that needs no atomics: one pass owns queries and
// sums dq, and another owns keys and sums dk and dv. Each computes the weights again.

#include "kernels/cuda/products/own_attention.h"

#include <numbers>

#include "kernels/cuda/products/attention_walk.cuh"
#include "kernels/cuda/products/steps.h"

namespace ppl::cuda::products {
namespace {

constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;

__global__ void __launch_bounds__(block_size)
    find_documents(const int32_t* numbers, int64_t tokens, int seq, Indices* documents) {
  const int64_t token = thread_index();
  if (token >= tokens) return;
  documents[token] =
      document_around(numbers + token / seq * seq, seq, static_cast<int>(token % seq));
}

// A running softmax, in base 2: the sums are scaled down whenever a row's peak rises.
template <class Walk>
__global__ void __launch_bounds__(Walk::threads) attend(const __grid_constant__ PassOperands x) {
  const Walk walk(x);
  typename Walk::Sums y;
  const float sink = x.sinks ? x.sinks[walk.head()] * log2_e : -INFINITY;
  const float sink_weight = x.sinks && y.column(0) == 0 ? 1 : 0;
  float peaks[2] = {sink, sink};
  float totals[2] = {sink_weight, sink_weight};  // Of the lane's own columns.
  walk.run([&](const auto& stop, auto& dots, auto add) {
    auto& scores = dots[0];
    const float factor = walk.cap(scores) * log2_e;
    repeat<Walk::Scores::size>([&](int e) { scores[e] *= factor; });
    walk.hide(scores, stop);

    float tops[2] = {peaks[0], peaks[1]};
    repeat<Walk::Scores::size>([&](int e) { tops[y.half(e)] = fmaxf(tops[y.half(e)], scores[e]); });
    float shrinks[2];
    repeat<2>([&](int half) {
      const float peak = over_quad([](float a, float b) { return fmaxf(a, b); }, tops[half]);
      tops[half] = peak == -INFINITY ? 0 : peak;  // The row has yet to see a key.
      shrinks[half] = ptx::power_of_two(peaks[half] - tops[half]);
      peaks[half] = peak;
      totals[half] *= shrinks[half];
    });
    repeat<Walk::Sums::size>([&](int e) { y[e] *= shrinks[y.half(e)]; });
    repeat<Walk::Scores::size>([&](int e) {
      scores[e] = ptx::power_of_two(scores[e] - tops[y.half(e)]);
      totals[y.half(e)] += scores[e];
    });
    walk.drop(scores, walk.draw(stop));
    add(y, scores, 1);
  });

  const int seq = x.results[0].seq;
  repeat<2>([&](int half) {
    totals[half] = over_quad([](float a, float b) { return a + b; }, totals[half]);
    const int query = walk.position(y.row(2 * half));
    if (query >= seq || y.column(0) != 0 || !walk.has_first_columns()) return;
    x.logsumexp[walk.index(walk.head(), query, seq)] = fmaf(peaks[half], ln_2, logf(totals[half]));
  });
  walk.store(x.results[0], y, 1 / totals[0], 1 / totals[1]);
}

// A quad takes a query, or one of the positions that pad them to whole blocks.
__global__ void __launch_bounds__(block_size)
    measure_queries(Heads dy, Heads y, const float* logsumexp, int heads, int padded_seq,
                    QueryStatistics* statistics) {
  const int64_t index = thread_index() / 4;
  const int64_t line = index / padded_seq;
  const auto query = static_cast<int>(index % padded_seq);
  const auto sample = static_cast<int>(line / heads);
  const auto head = static_cast<int>(line % heads);
  const bool exists = query < y.seq;
  float sum = 0;
#pragma unroll 2
  for (int i = own_lane() % 4 * pack_size; exists && i < y.d; i += 4 * pack_size) {
    const int count = pack_count(i, y.d);
    sum = fold([](float sum, float a, float b) { return fmaf(a, b, sum); }, sum,
               dy.elements.load(dy.offset(sample, query, head) + i, count),
               y.elements.load(y.offset(sample, query, head) + i, count));
  }
  sum = over_quad([](float a, float b) { return a + b; }, sum);
  if (own_lane() % 4 != 0) return;
  statistics[index] = {exists ? logsumexp[line * y.seq + query] * log2_e : 0, sum};
}

// With p for the weights before dropout, dscore = scale * p * (dweight * kept - dy . y), times the
// slope of any soft cap.
// Then dq = dscores k, or else dk = dscores^T q and dv = (p * kept)^T dy.
template <class Walk>
__global__ void __launch_bounds__(Walk::threads)
    differentiate(const __grid_constant__ PassOperands x) {
  using Scores = typename Walk::Scores;
  const Walk walk(x);
  typename Walk::Sums gradients[Walk::owns_keys ? 2 : 1];
  walk.run([&](const auto& stop, auto& dots, auto add) {
    const int first = Walk::owns_keys ? stop.first : walk.position(0);
    const QueryStatistics* queries =
        x.statistics + walk.index(walk.stop_head(stop), first, x.padded_seq);
    const auto query = [&](int e) {
      return queries[Walk::owns_keys ? Scores::column(e) : Scores::row(e)];
    };
    Scores& weights = dots[0];
    Scores& slopes = dots[1];
    const uint32_t kept = walk.draw(stop);
    walk.drop(slopes, kept);
    const float factor = walk.cap(weights) * log2_e;
    repeat<Scores::size>([&](int e) {
      const QueryStatistics own = query(e);
      slopes[e] -= own.mean_slope;
      if (x.soft_cap > 0) slopes[e] *= fmaf(-weights[e], weights[e], 1);
      weights[e] = fmaf(weights[e], factor, -own.log2_total);
    });
    walk.hide(weights, stop);
    repeat<Scores::size>([&](int e) {
      weights[e] = ptx::power_of_two(weights[e]);
      slopes[e] *= weights[e];
    });
    add(gradients[0], slopes, 0);
    if constexpr (Walk::owns_keys) {
      walk.drop(weights, kept);
      add(gradients[1], weights, 1);
    }
  });
  walk.store(x.results[0], gradients[0], x.scale, x.scale);
  if constexpr (Walk::owns_keys) walk.store(x.results[1], gradients[1], 1, 1);
}

// `parts` neighbouring heads of `terms` add up to one of the `heads` of `sums`.
__global__ void __launch_bounds__(block_size)
    add_parts(Runs rows, int heads, int parts, Heads terms, Heads sums) {
  const int64_t row = rows.own_run();
  if (row >= rows.count) return;
  const auto head = static_cast<int>(row % heads);
  const auto position = static_cast<int>(row / heads % sums.seq);
  const auto sample = static_cast<int>(row / heads / sums.seq);
  const int64_t column = rows.own_column();
  const int count = pack_count(column, sums.d);
  Pack<> sum{};
  for (int part = head * parts; part < (head + 1) * parts; ++part) {
    sum = plus(sum, terms.elements.load(terms.offset(sample, position, part) + column, count));
  }
  sums.elements.store(sums.offset(sample, position, head) + column, sum, count);
}

// Heads, before a launch's addresses are known.
struct PlacedHeads {
  Heads in(const Launch& call) const {
    Heads located = heads;
    located.elements.address = address(place, call);
    return located;
  }

  Heads heads;
  Place place;
};

class OwnAttention {
 public:
  OwnAttention(const AttentionProblem& problem, std::span<const int> alignments,
               const Budget& budget)
      : problem_(problem), alignments_(alignments), sizes_(problem, budget) {
    using enum Role;
    if (problem.by.isolated) add_find_documents();
    if (!problem.backward) {
      add_pass<Pass::forward>({of(q), of(q), of(k), of(v), of(y), of(y)});
      return;
    }
    add_measure_queries();
    add_pass<Pass::queries>({of(q), of(dy), of(k), of(v), of(dq), of(dq)});
    if (sizes_.parts == 1) {
      add_pass<Pass::keys>({of(k), of(v), of(q), of(dy), of(dk), of(dv)});
      return;
    }
    const PlacedHeads dk_parts = parts_of(dk, sizes_.dk_parts);
    const PlacedHeads dv_parts = parts_of(dv, sizes_.dv_parts);
    add_pass<Pass::keys>({of(k), of(v), of(q), of(dy), dk_parts, dv_parts});
    add_sum(dk_parts, of(dk));
    add_sum(dv_parts, of(dv));
  }

  Steps take() { return std::move(steps_); }

 private:
  using PassHeads = std::array<PlacedHeads, 6>;  // In the order of PassOperands.

  static PlacedHeads placed(const Tensor& tensor, Place place, bool in_units) {
    return {{{nullptr, tensor.dtype},
             {tensor.strides[0], tensor.strides[1], tensor.strides[2]},
             static_cast<int>(tensor.shape[1]),
             static_cast<int>(tensor.shape[3]),
             in_units},
            place};
  }

  PlacedHeads of(Role role) const {
    const Tensor& tensor = problem_.tensor(role);
    const int operand = problem_.operand(role);
    return placed(tensor, {operand},
                  tensor.dtype == problem_.dtype && has_whole_vectors(tensor) &&
                      alignments_[operand] >= vector_bytes);
  }

  PlacedHeads parts_of(Role role, Place place) const {
    Shape shape = problem_.tensor(role).shape;
    shape[2] *= sizes_.parts;
    return placed(Tensor::dense(DType::f32, shape), place, false);
  }

  void add_find_documents() {
    steps_.emplace_back([numbers = problem_.operand(Role::documents), to = sizes_.documents,
                         tokens = problem_.batch * problem_.keys,
                         seq = static_cast<int>(problem_.keys)](const Launch& call) {
      launch<find_documents>(grid_for(tokens), call.stream, operand<const int32_t>(call, numbers),
                             tokens, seq, reinterpret_cast<Indices*>(address(to, call)));
    });
  }

  void add_measure_queries() {
    steps_.emplace_back([dy = of(Role::dy), y = of(Role::y), sizes = sizes_,
                         logsumexp = problem_.operand(Role::logsumexp), batch = problem_.batch,
                         heads = static_cast<int>(problem_.heads)](const Launch& call) {
      launch<measure_queries>(grid_for(4 * batch * heads * sizes.padded_seq), call.stream,
                              dy.in(call), y.in(call), operand<const float>(call, logsumexp), heads,
                              static_cast<int>(sizes.padded_seq),
                              reinterpret_cast<QueryStatistics*>(address(sizes.statistics, call)));
    });
  }

  void add_sum(const PlacedHeads& terms, const PlacedHeads& sums) {
    const Runs rows{problem_.batch * problem_.keys * problem_.kv_heads, sums.heads.d};
    steps_.emplace_back([=, heads = static_cast<int>(problem_.kv_heads),
                         parts = static_cast<int>(sizes_.parts)](const Launch& call) {
      launch<add_parts>(rows.grid(), call.stream, rows, heads, parts, terms.in(call),
                        sums.in(call));
    });
  }

  template <Pass pass>
  void add_pass(const PassHeads& heads) {
    if (problem_.dtype == DType::f32) return add_walk<Walk<float, 128, pass>>(heads);
    switch (sizes_.width) {
      case 64: return add_walk<Walk<Bf16, 64, pass>>(heads);
      case 128: return add_walk<Walk<Bf16, 128, pass>>(heads);
      default: return add_walk<Walk<Bf16, 256, pass>>(heads);
    }
  }

  template <class Walk>
  void add_walk(const PassHeads& heads) {
    if constexpr (Walk::products == 1) {
      add_launch<attend<Walk>, Walk>(heads);
    } else {
      add_launch<differentiate<Walk>, Walk>(heads);
    }
  }

  template <auto function, class Walk>
  void add_launch(const PassHeads& heads) {
    allow_shared_bytes<function>(Walk::shared_bytes);
    const auto group = static_cast<int>(problem_.group());
    const auto parts = static_cast<int>(sizes_.parts);
    const PassOperands shape{
        .dropout = {{}, 1, {}},
        .scale = problem_.by.scale,
        .soft_cap = problem_.by.soft_cap,
        .heads = static_cast<int>(problem_.heads),
        .padded_seq = static_cast<int>(sizes_.padded_seq),
        .result_heads =
            static_cast<int>(Walk::owns_keys ? problem_.kv_heads * parts : problem_.heads),
        .own_sharing = Walk::owns_keys ? parts : 1,
        .other_sharing = Walk::owns_keys ? 1 : group,
        .walked = Walk::owns_keys ? group / parts : 1,
        .row_blocks =
            static_cast<int>(divide_up(OwnSizes::rows_of(problem_, Walk::kind), Walk::block_rows)),
        .slices =
            static_cast<int>(divide_up(OwnSizes::columns_of(problem_, Walk::kind), Walk::columns))};
    const Grid grid{problem_.batch * shape.result_heads * shape.row_blocks * shape.slices,
                    Walk::threads, Walk::shared_bytes};
    steps_.emplace_back([=, by = problem_.by, sizes = sizes_, queries = problem_.seq,
                         keys = problem_.keys, lines = problem_.batch * problem_.heads,
                         sinks = problem_.sinks ? problem_.operand(Role::sinks) : -1,
                         logsumexp = problem_.operand(Role::logsumexp)](const Launch& call) {
      PassOperands x = shape;
      for (size_t i = 0; i < 2; ++i) {
        x.own[i] = heads[i].in(call);
        x.other[i] = heads[2 + i].in(call);
        x.results[i] = heads[4 + i].in(call);
      }
      x.logsumexp = operand<float>(call, logsumexp);
      x.statistics = reinterpret_cast<QueryStatistics*>(address(sizes.statistics, call));
      if (sinks >= 0) x.sinks = operand<const float>(call, sinks);
      if (by.isolated)
        x.documents = reinterpret_cast<const Indices*>(address(sizes.documents, call));
      x.visibility = Visibility(by, queries, keys, call.context.rank);
      x.dropout = DropoutFactors(by.mask, lines * queries * keys, call.context);
      launch<function>(grid, call.stream, x);
    });
  }

  const AttentionProblem& problem_;
  std::span<const int> alignments_;
  OwnSizes sizes_;
  Steps steps_;
};

}  // namespace

Routine prepare_own_attention(const AttentionProblem& problem, std::span<const int> alignments,
                              const Budget& budget) {
  return in_order(OwnAttention(problem, alignments, budget).take());
}

}  // namespace ppl::cuda::products
