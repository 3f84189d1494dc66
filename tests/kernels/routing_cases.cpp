#include <array>

#include "tests/kernels/builder.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using enum DType;

// Two groups are empty, one has a single row, and one takes several tiles either way.
constexpr std::array<int32_t, 6> ends{0, 1, 38, 38, 870, 877};

}  // namespace

std::vector<Case> grouped_cases() {
  CaseBuilder cases;
  struct Window {
    int64_t first, rows, k, n;
  };
  for (const DType dtype : {f32, bf16}) {
    // With padding, cut at both ends, past all the rows, as narrow as a bias, and deep and wide.
    for (const auto [first, rows, k, n] :
         {Window{0, 900, 24, 70}, Window{20, 41, 17, 5}, Window{877, 9, 8, 8}, Window{0, 50, 1, 33},
          Window{860, 20, 1030, 16}, Window{860, 20, 6, 801}}) {
      const LaunchContext context{.groups = {ends.data(), first}};
      const Shape matrices{std::ssize(ends), k, n};
      const Operand a = cases.random(dense(dtype, {rows, k}));
      for (const Tensor& b : {dense(dtype, matrices), swapped(dense, dtype, matrices, 1)}) {
        cases.add("grouped product", GroupedMatmul{rows}, sum_of(k),
                  {a, cases.random(b), output(dtype, {rows, n})}, context);
      }
      const Operand dy = cases.random(dense(dtype, {rows, n}));
      cases.add("grouped gradient", GroupedMatmulGrad{rows}, sum_of(rows),
                {a, dy, output(dtype, matrices)}, context);
      cases.add("grouped gradient", GroupedMatmulGrad{rows, true}, sum_of(rows),
                {a, dy, cases.random(dense(f32, matrices))}, context);
    }
  }
  return cases.take();
}

std::vector<Case> routing_cases() {
  CaseBuilder cases;
  for (const auto& [shape, experts] :
       {std::pair<Shape, int64_t>{{1, 1}, 1}, {{3, 5, 2}, 40}, {{401, 3}, 6}}) {
    const Operand each = output(i32, shape);
    const Operand choices = cases.random(dense(i32, shape), -2, static_cast<double>(experts + 1));
    cases.add("group rows", GroupRows{}, exact, {choices, each, each, output(i32, {experts})});
  }
  for (const DType dtype : {f32, bf16}) {
    for (const int64_t d : {1, 32, 531}) {
      const Shape slots{2, 7, 3};
      const Operand indices = with(cases.random(dense(i32, slots), 0, 42), 4, -1);
      const Operand gates = cases.random(dense(f32, slots));
      const Operand tokens = cases.random(dense(dtype, {2, 7, d}));
      const Operand rows = cases.random(dense(dtype, {42, d}));
      const Operand new_rows = output(dtype, {42, d});
      const Operand new_tokens = output(dtype, {2, 7, d});
      cases.add("dispatch", Dispatch{}, exact, {tokens, indices, new_rows});
      cases.add("dispatch", Dispatch{true}, formula, {tokens, indices, gates, new_rows});
      cases.add("combine", Combine{}, sum_of(3), {rows, indices, new_tokens});
      cases.add("combine", Combine{true}, sum_of(3), {rows, indices, gates, new_tokens});
      cases.add("gates", GateGrad{}, sum_of(d), {tokens, rows, indices, output(f32, slots)});
    }
  }
  return cases.take();
}

}  // namespace ppl::testing
