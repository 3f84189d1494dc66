// LayerNorm and RMSNorm.

#include <cmath>

#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/rows.cuh"

namespace ppl::cuda {
namespace {

using kernel::Normalization;

template <class X>
__device__ auto shifted(const X& xs, float mean) {
  return each([&](float x) { return x - mean; }, xs);
}

template <class X>
__device__ auto normalized(const X& xs, RowStatistics row) {
  return each([&](float x) { return (x - row.mean) * row.scale; }, xs);
}

template <class X, class Y>
__device__ auto times(const X& xs, const Y& ys) {
  return each([](float x, float y) { return x * y; }, xs, ys);
}

__device__ float mean_over(const Team& team, const Rows& rows, float own_sum) {
  return team.sum(own_sum) / static_cast<float>(rows.length);
}

// The variance takes a pass of its own: the mean square less the squared mean would cancel.
template <class P>
__device__ RowStatistics measure(const Team& team, const Rows& rows, Normalization by, P x) {
  float mean = 0;
  if (by.centered) {
    team.walk([&](int64_t /*i*/, const auto& xs) { mean += sum_of(xs); }, x);
    mean = mean_over(team, rows, mean);
  }
  float squares = 0;
  team.walk(
      [&](int64_t /*i*/, const auto& xs) {
        const auto deviations = shifted(xs, mean);
        squares += dot(deviations, deviations);
      },
      x);
  return {mean, rsqrtf(mean_over(team, rows, squares) + by.eps)};
}

template <class P>
__global__ void __launch_bounds__(block_size)
    normalize(Rows rows, Normalization by, P x, P weight, P bias, P y) {
  const Team team(rows);
  const RowStatistics row = measure(team, rows, by, x);
  team.walk(
      [&](int64_t i, const auto& xs) {
        const auto units = normalized(xs, row);
        const auto weights = load_like(xs, weight, i - team.begin());
        y.store(i, by.centered ? each([](float u, float w, float b) { return fmaf(u, w, b); },
                                      units, weights, load_like(xs, bias, i - team.begin()))
                               : times(units, weights));
      },
      x);
}

// With u the normalized x, and g = dy * weight: dx = (g - mean(g) - u * mean(g * u)) * scale.
// RMSNorm has no mean(g). Asking for only two blocks on an SM keeps ptxas from spilling to fit
// more.
template <class P>
__global__ void __launch_bounds__(block_size, 2)
    norm_input_grad(Rows rows, Normalization by, P dy, P x, P weight, bool adds, P addend, P dx) {
  const Team team(rows);
  const auto weighted = [&](int64_t i, const auto& dys) {
    return times(dys, load_like(dys, weight, i - team.begin()));
  };

  float mean = 0;
  float mean_g = 0;
  if (by.centered) {
    team.walk(
        [&](int64_t i, const auto& dys, const auto& xs) {
          mean += sum_of(xs);
          mean_g += sum_of(weighted(i, dys));
        },
        dy, x);
    mean = mean_over(team, rows, mean);
    mean_g = mean_over(team, rows, mean_g);
  }

  float squares = 0;
  float along = 0;
  team.walk(
      [&](int64_t i, const auto& dys, const auto& xs) {
        const auto deviations = shifted(xs, mean);
        squares += dot(deviations, deviations);
        along += dot(weighted(i, dys), deviations);
      },
      dy, x);
  const RowStatistics row{mean, rsqrtf(mean_over(team, rows, squares) + by.eps)};
  along = mean_over(team, rows, along) * row.scale;

  team.walk(
      [&](int64_t i, const auto& dys, const auto& xs, const auto& addends) {
        const auto gradient = [&](float g, float u, float other) {
          const float own = fmaf(-u, along, g - mean_g) * row.scale;
          return adds ? dx.round(own) + other : own;
        };
        dx.store(i, each(gradient, weighted(i, dys), normalized(xs, row), addends));
      },
      dy, x, addend);
}

template <class P>
__global__ void __launch_bounds__(block_size)
    measure_rows(Rows rows, Normalization by, P x, RowStatistics* statistics) {
  const Team team(rows);
  const RowStatistics row = measure(team, rows, by, x);
  if (team.is_leader()) statistics[team.index()] = row;
}

// dy times the normalized x.
template <class P>
struct WeightTerms {
  P dy, x;
  const RowStatistics* statistics;

  struct Loaded {
    decltype(std::declval<P>().load(0)) dys, xs;
    RowStatistics row;
  };

  __device__ Loaded load(int64_t row, int64_t offset, int count) const {
    return {dy.load(offset, count), x.load(offset, count), statistics[row]};
  }

  __device__ Pack<> add(const Pack<>& sums, const Loaded& terms) const {
    return each([](float sum, float slope, float u) { return fmaf(slope, u, sum); }, sums,
                terms.dys, normalized(terms.xs, terms.row));
  }
};

// A weight's packs are aligned only if every row begins with a whole one.
bool is_packed(const Rows& rows, const Pointers& at) {
  return at.all_packed() && rows.length % pack_size == 0;
}

}  // namespace

Routine routine(const kernel::Norm& op, const Operands& operands, Alignments alignments) {
  const Rows rows = Rows::whole(operands[0]);
  return [op, rows, at = Pointers(operands, alignments)](const Launch& call) {
    launch_either<normalize<PackedBf16>, normalize<Floats>>(
        is_packed(rows, at), grid_for(rows), call.stream, rows, op.by, at(call, 0), at(call, 1),
        op.by.centered ? at(call, 2) : Floats{}, at(call, call.operands.size() - 1));
  };
}

Routine routine(const kernel::NormInputGrad& op, const Operands& operands, Alignments alignments) {
  const Rows rows = Rows::whole(operands[0]);
  const bool adds = operands.size() == 5;
  return [op, rows, adds, at = Pointers(operands, alignments)](const Launch& call) {
    // With no addend, dy is loaded in its place, from the cache, and ignored.
    launch_either<norm_input_grad<PackedBf16>, norm_input_grad<Floats>>(
        is_packed(rows, at), grid_for(rows), call.stream, rows, op.by, at(call, 0), at(call, 1),
        at(call, 2), adds, at(call, adds ? 3 : 0), at(call, adds ? 4 : 3));
  };
}

// The workspace holds the groups' sums, and then the rows' statistics.
Routine routine(const kernel::NormWeightGrad& op, const Operands& operands, Alignments alignments) {
  const Rows rows = Rows::whole(operands[0]);
  const Columns columns = Columns::grouped(1, rows.count, rows.length);
  return [op, rows, columns, at = Pointers(operands, alignments)](const Launch& call) {
    auto* statistics =
        reinterpret_cast<RowStatistics*>(call.workspace + columns.group_sums_bytes());
    launch_either<measure_rows<PackedBf16>, measure_rows<Floats>>(
        at.packed(1), grid_for(rows), call.stream, rows, op.by, at(call, 1), statistics);
    launch_column_sums<WeightTerms>(columns, at.packed(0) && at.packed(1), at(call, 2),
                                    op.accumulate, call.workspace, call.stream, at(call, 0),
                                    at(call, 1), statistics);
  };
}

}  // namespace ppl::cuda
