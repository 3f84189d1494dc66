// Softmax, log-sum-exp and cross entropy.

#include <cfloat>
#include <cmath>

#include "kernels/cuda/ids.cuh"
#include "kernels/cuda/rows.cuh"

namespace ppl::cuda {
namespace {

// The sum of a row's exponentials is total * exp(top).
struct Exponentials {
  float top;
  float total;

  __device__ float logarithm() const { return top + logf(total); }
};

// In one pass: a thread rescales its total whenever its top rises. The top stays finite, so that an
// infinite element is never subtracted from itself.
template <class P>
__device__ Exponentials exponentials(const Team& team, P x) {
  float top = -FLT_MAX;
  float total = 0;
  team.walk(
      [&](int64_t /*i*/, const auto& xs) {
        const float next =
            fminf(fold([](float a, float b) { return fmaxf(a, b); }, top, xs), FLT_MAX);
        const float added = sum_of(each([&](float value) { return expf(value - next); }, xs));
        total = fmaf(total, expf(top - next), added);
        top = next;
      },
      x);
  const float row_top = team.max(top);
  return {row_top, team.sum(total * expf(top - row_top))};
}

template <class P>
__global__ void __launch_bounds__(block_size) softmax(Rows rows, P x, P y) {
  const Team team(rows);
  const Exponentials row = exponentials(team, x);
  const float share = 1 / row.total;
  team.walk(
      [&](int64_t i, const auto& xs) {
        y.store(i, each([&](float value) { return expf(value - row.top) * share; }, xs));
      },
      x);
}

template <class P>
__global__ void __launch_bounds__(block_size) softmax_grad(Rows rows, P dy, P y, P dx) {
  const Team team(rows);
  float mean = 0;
  team.walk([&](int64_t /*i*/, const auto& dys, const auto& ys) { mean += dot(dys, ys); }, dy, y);
  mean = team.sum(mean);
  team.walk(
      [&](int64_t i, const auto& dys, const auto& ys) {
        dx.store(i, each([&](float slope, float p) { return p * (slope - mean); }, dys, ys));
      },
      dy, y);
}

// Also the cross entropy, if there are losses to write.
template <class P>
__global__ void __launch_bounds__(block_size)
    log_sum_exp(Rows rows, P x, float* logs, Ids targets, float* losses, bool split) {
  const Team team(rows);
  const float result = exponentials(team, x).logarithm();
  if (!team.is_leader()) return;
  logs[team.index()] = result;
  if (!losses) return;
  const int64_t target = targets[team.index()];
  const float picked = target == Ids::outside ? 0.F : x.get(team.begin() + target);
  losses[team.index()] = split ? picked : result - picked;
}

template <class P>
__global__ void __launch_bounds__(block_size)
    cross_entropy_grad(Rows rows, const float* dlosses, P logits, Ids targets, const float* logs,
                       P dlogits) {
  const Team team(rows);
  if (team.is_spare()) return;
  const float dloss = dlosses[team.index()];
  const float log_total = logs[team.index()];
  // One that is outside the part falls before the row, where no pack hits it.
  const int64_t target = team.begin() + targets[team.index()];
  team.walk(
      [&]<class X>(int64_t i, const X& xs) {
        const int hit = target >= i && target < i + X::size ? static_cast<int>(target - i) : -1;
        dlogits.store(i, pack_of<X::size>([&](int k) {
                        return dloss * (expf(xs[k] - log_total) - (k == hit ? 1.F : 0.F));
                      }));
      },
      logits);
}

}  // namespace

Routine routine(const kernel::Softmax& /*op*/, const Operands& operands, Alignments alignments) {
  return
      [rows = Rows::whole(operands[0]), at = Pointers(operands, alignments)](const Launch& call) {
        launch_either<softmax<PackedBf16>, softmax<Floats>>(
            at.all_packed(), grid_for(rows), call.stream, rows, at(call, 0), at(call, 1));
      };
}

Routine routine(const kernel::SoftmaxGrad& /*op*/, const Operands& operands,
                Alignments alignments) {
  return [rows = Rows::whole(operands[0]),
          at = Pointers(operands, alignments)](const Launch& call) {
    launch_either<softmax_grad<PackedBf16>, softmax_grad<Floats>>(
        at.all_packed(), grid_for(rows), call.stream, rows, at(call, 0), at(call, 1), at(call, 2));
  };
}

Routine routine(const kernel::LogSumExp& /*op*/, const Operands& operands, Alignments alignments) {
  return
      [rows = Rows::whole(operands[0]), at = Pointers(operands, alignments)](const Launch& call) {
        launch_either<log_sum_exp<PackedBf16>, log_sum_exp<Floats>>(
            at.packed(0), grid_for(rows), call.stream, rows, at(call, 0), operand<float>(call, 1),
            Ids(), nullptr, false);
      };
}

Routine routine(const kernel::CrossEntropy& op, const Operands& operands, Alignments alignments) {
  return [op, rows = Rows::whole(operands[0]),
          at = Pointers(operands, alignments)](const Launch& call) {
    launch_either<log_sum_exp<PackedBf16>, log_sum_exp<Floats>>(
        at.packed(0), grid_for(rows), call.stream, rows, at(call, 0), operand<float>(call, 3),
        Ids(call, 1, op.part, rows.length), operand<float>(call, 2), op.part.over.size > 1);
  };
}

Routine routine(const kernel::CrossEntropyGrad& op, const Operands& operands,
                Alignments alignments) {
  return [op, rows = Rows::whole(operands[1]),
          at = Pointers(operands, alignments)](const Launch& call) {
    launch_either<cross_entropy_grad<PackedBf16>, cross_entropy_grad<Floats>>(
        at.packed(1) && at.packed(4), grid_for(rows), call.stream, rows, operand<float>(call, 0),
        at(call, 1), Ids(call, 2, op.part, rows.length), operand<float>(call, 3), at(call, 4));
  };
}

}  // namespace ppl::cuda
