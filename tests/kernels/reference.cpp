#include "tests/kernels/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>

#include "kernels/philox.h"

namespace ppl::testing {
namespace {

using namespace kernel;
using std::numbers::pi;
using Row = std::span<double>;

constexpr double infinity = std::numeric_limits<double>::infinity();

// A value and its derivative.
struct Tangent {
  double value;
  double slope;
};

Tangent evaluate(Function f, double x) {
  const double sigmoid = 1 / (1 + std::exp(-x));
  const double normal = std::erfc(-x / std::sqrt(2)) / 2;
  const double t = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
  const double t_slope = (1 - t * t) * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x);
  switch (f) {
    case Function::exp: return {std::exp(x), std::exp(x)};
    case Function::log: return {std::log(x), 1 / x};
    case Function::sqrt: return {std::sqrt(x), 0.5 / std::sqrt(x)};
    case Function::rsqrt: return {1 / std::sqrt(x), -0.5 / (x * std::sqrt(x))};
    case Function::tanh: return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
    case Function::sigmoid: return {sigmoid, sigmoid * (1 - sigmoid)};
    case Function::relu: return x > 0 ? Tangent{x, 1} : x <= 0 ? Tangent{0, 0} : Tangent{x, x};
    case Function::silu: return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid)};
    case Function::gelu: return {x * normal, normal + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
    case Function::gelu_tanh: break;
  }
  return {x * (1 + t) / 2, (1 + t) / 2 + x * t_slope / 2};
}

double calculate(Arithmetic operation, double a, double b) {
  switch (operation) {
    case Arithmetic::add: return a + b;
    case Arithmetic::subtract: return a - b;
    case Arithmetic::multiply: return a * b;
    case Arithmetic::divide: return a / b;
    case Arithmetic::multiply_no_nan: return b == 0 ? 0 : a * b;
    case Arithmetic::maximum: return std::isnan(b) ? b : std::max(a, b);
    case Arithmetic::minimum: return std::isnan(b) ? b : std::min(a, b);
    case Arithmetic::floor_divide: return b > 0 ? std::floor(a / b) : 0;
    case Arithmetic::modulo: break;
  }
  return b > 0 ? a - b * std::floor(a / b) : 0;
}

double wrapped(Arithmetic operation, double a, double b) {
  return static_cast<int32_t>(operation == Arithmetic::multiply
                                  ? std::llround(a) * std::llround(b)
                                  : std::llround(calculate(operation, a, b)));
}

bool holds(Comparison comparison, double a, double b) {
  switch (comparison) {
    case Comparison::less: return a < b;
    case Comparison::less_equal: return a <= b;
    case Comparison::equal: return a == b;
    case Comparison::not_equal: break;
  }
  return a != b;
}

double dot(Row a, Row b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }
double sum(Row x) { return std::accumulate(x.begin(), x.end(), 0.0); }

void add_scaled(Row to, double factor, Row x) {
  for (size_t i = 0; i < x.size(); ++i) to[i] += factor * x[i];
}

double log_sum_exp(Row x) {
  const double top = *std::ranges::max_element(x);
  const double shift = std::isfinite(top) ? top : 0;
  double total = 0;
  for (const double value : x) total += std::exp(value - shift);
  return shift + std::log(total);
}

// Normalizes the row in place, and returns what it was divided by.
double normalize(Normalization by, Row x) {
  const auto n = static_cast<double>(x.size());
  const double mean = by.centered ? sum(x) / n : 0;
  for (double& value : x) value -= mean;
  const double deviation = std::sqrt(dot(x, x) / n + by.eps);
  for (double& value : x) value /= deviation;
  return deviation;
}

struct Reference {
  const std::vector<Tensor>& tensors;
  LaunchContext context;
  std::vector<Values>& v;

  const Shape& shape(size_t operand) const { return tensors[operand].shape; }
  int64_t rows(size_t operand) const { return tensors[operand].elements() / shape(operand).back(); }

  Row row(size_t operand, int64_t index) const {
    return Row(v[operand]).subspan(index * shape(operand).back(), shape(operand).back());
  }

  Values copy_of_row(size_t operand, int64_t index) const {
    return {row(operand, index).begin(), row(operand, index).end()};
  }

  int64_t integer(size_t operand, int64_t index) const { return std::llround(v[operand][index]); }

  int64_t coordinate(MeshAxis axis) const { return context.rank / axis.stride % axis.size; }

  // Counted from the start of the rank's part, which has `count`; -1 if it is outside.
  int64_t id(size_t operand, int64_t index, Vocabulary part, int64_t count) const {
    const int64_t global = integer(operand, index);
    return global / count == coordinate(part.over) ? global % count : -1;
  }

  void clear(size_t operand) const { std::ranges::fill(v[operand], 0); }

  // Sets element i of the last operand to f(i).
  template <class F>
  void generate(const F& f) const {
    for (int64_t i = 0; i < std::ssize(v.back()); ++i) v.back()[i] = f(i);
  }

  double dropout(const Mask& mask, int64_t count, int64_t i) const {
    for (const auto& [over, run, whole] : {mask.slice, mask.outer}) {
      i = i / run * whole + coordinate(over) * run + i % run;
      count = count / run * whole;
    }
    const int64_t e = (mask.shared ? 0 : context.microbatch) * count + i;
    const double word = Philox{mask.key}(e / 4, context.step)[e % 4];
    return word < std::floor(mask.rate * 0x1p32) ? 0 : 1 / (1.0 - mask.rate);
  }

  void operator()(const Matmul& op) const {
    const int64_t m = shape(0).end()[-2];
    const int64_t k = shape(0).back();
    const size_t c = v.size() - 1;
    if (!op.accumulate) clear(c);
    for (int64_t i = 0; i < rows(c); ++i) {
      for (int64_t j = 0; j < k; ++j) add_scaled(row(c, i), v[0][i * k + j], row(1, i / m * k + j));
    }
    if (op.epilogue == Epilogue::bias)
      generate([&](int64_t i) { return v[c][i] + v[2][i % v[2].size()]; });
    if (op.epilogue == Epilogue::gelu_grad)
      generate([&](int64_t i) { return v[c][i] * evaluate(Function::gelu_tanh, v[2][i]).slope; });
  }

  // That of a row of the window, or `groups` for padding.
  int64_t group_of(int64_t index, int64_t groups) const {
    int64_t group = 0;
    while (group < groups && context.groups.ends[group] <= context.groups.first + index) ++group;
    return group;
  }

  void operator()(const GroupedMatmul& /*op*/) const {
    const int64_t k = shape(0)[1];
    clear(2);
    for (int64_t i = 0; i < rows(0); ++i) {
      const int64_t group = group_of(i, shape(1)[0]);
      for (int64_t j = 0; j < k && group < shape(1)[0]; ++j)
        add_scaled(row(2, i), v[0][i * k + j], row(1, group * k + j));
    }
  }

  void operator()(const GroupedMatmulGrad& op) const {
    const int64_t m = shape(0)[1];
    if (!op.accumulate) clear(2);
    for (int64_t i = 0; i < rows(0); ++i) {
      const int64_t group = group_of(i, shape(2)[0]);
      for (int64_t j = 0; j < m && group < shape(2)[0]; ++j)
        add_scaled(row(2, group * m + j), v[0][i * m + j], row(1, i));
    }
  }

  void operator()(const GroupRows& /*op*/) const {
    std::ranges::fill(v[1], -1);
    std::ranges::fill(v[2], -1);
    clear(3);
    for (int64_t expert = 0, next = 0; expert < std::ssize(v[3]); ++expert) {
      for (int64_t slot = 0; slot < std::ssize(v[0]); ++slot) {
        if (integer(0, slot) != expert) continue;
        v[1][slot] = static_cast<double>(next);
        v[2][next++] = static_cast<double>(slot);
        ++v[3][expert];
      }
    }
  }

  void operator()(const Dispatch& op) const {
    clear(v.size() - 1);
    for (int64_t i = 0; i < std::ssize(v[1]); ++i) {
      if (const int64_t slot = integer(1, i); slot >= 0)
        add_scaled(row(v.size() - 1, i), op.gated ? v[2][slot] : 1, row(0, slot / shape(1).back()));
    }
  }

  void operator()(const Combine& op) const {
    clear(v.size() - 1);
    for (int64_t slot = 0; slot < std::ssize(v[1]); ++slot) {
      if (const int64_t place = integer(1, slot); place >= 0)
        add_scaled(row(v.size() - 1, slot / shape(1).back()), op.gated ? v[2][slot] : 1,
                   row(0, place));
    }
  }

  void operator()(const GateGrad& /*op*/) const {
    generate([&](int64_t slot) {
      const Row dy = row(0, slot / shape(2).back());
      const int64_t place = integer(2, slot);
      return place < 0 ? 0 : std::inner_product(dy.begin(), dy.end(), row(1, place).begin(), 0.0);
    });
  }

  // Of element i, given the earlier values. Only a narrow dtype rounds.
  double execute(const Map& op, const ScalarInstruction& instruction, const Values& earlier,
                 int64_t i) const {
    const auto& [opcode, dtype, arguments, word] = instruction;
    const double a = earlier[arguments[0]];
    const double b = earlier[arguments[1]];
    switch (opcode) {
      case Opcode::input: return v[word][i];
      case Opcode::constant:
        return is_float(dtype) ? double{std::bit_cast<float>(word)} : static_cast<int32_t>(word);
      case Opcode::row: return static_cast<int32_t>(i / word % word);
      case Opcode::column: return static_cast<int32_t>(i % word);
      case Opcode::dropout: return dropout(op.mask, std::ssize(v.back()), i);
      case Opcode::convert:
        if (is_float(dtype)) return static_cast<float>(a);
        return std::isnan(a) ? 0 : std::clamp(std::trunc(a), -0x1p31, 0x1p31 - 1);
      case Opcode::function: return evaluate(static_cast<Function>(word), a).value;
      case Opcode::slope: return evaluate(static_cast<Function>(word), a).slope;
      case Opcode::arithmetic:
        return is_float(dtype) ? calculate(static_cast<Arithmetic>(word), a, b)
                               : wrapped(static_cast<Arithmetic>(word), a, b);
      case Opcode::compare: return holds(static_cast<Comparison>(word), a, b) ? 1 : 0;
      case Opcode::select: break;
    }
    return a != 0 ? b : earlier[arguments[2]];
  }

  void operator()(const Map& op) const {
    const auto& [instructions, outputs] = *op.program;
    Values values(instructions.size());
    for (int64_t i = 0; i < std::ssize(v.back()); ++i) {
      for (size_t x = 0; x < values.size(); ++x) {
        values[x] = execute(op, instructions[x], values, i);
        if (instructions[x].dtype == DType::bf16)
          values[x] = widen(narrow(static_cast<float>(values[x])));
      }
      for (size_t k = 0; k < outputs.size(); ++k)
        v[v.size() - outputs.size() + k][i] = values[outputs[k]];
    }
  }

  void operator()(const Concat& op) const {
    const int64_t outer = count_elements({shape(0).begin(), shape(0).begin() + op.axis});
    auto next = v.back().begin();
    for (int64_t i = 0; i < outer; ++i) {
      for (size_t input = 0; input + 1 < v.size(); ++input) {
        const int64_t length = std::ssize(v[input]) / outer;
        next = std::copy_n(v[input].begin() + i * length, length, next);
      }
    }
  }

  void operator()(const Reslice& op) const {
    generate([&, n = shape(0)[1], m = shape(1)[1]](int64_t i) {
      const int64_t column = coordinate(op.to) * m + i % m;
      const bool held = column < op.whole && column / n == coordinate(op.from);
      return held ? row(0, i / m)[column % n] : op.keeps ? v[1][i] : double{op.fill};
    });
  }

  void operator()(const Sum& op) const {
    const int64_t n = shape(0)[1];
    const int64_t inner = shape(0)[2];
    if (!op.accumulate) clear(1);
    for (int64_t i = 0; i < std::ssize(v[0]); ++i) {
      v[1][i / (n * inner) * inner + i % inner] += v[0][i];
    }
  }

  void operator()(const Softmax& /*op*/) const {
    for (int64_t r = 0; r < rows(0); ++r) {
      const double total = log_sum_exp(row(0, r));
      std::ranges::transform(row(0, r), row(1, r).begin(),
                             [&](double x) { return std::exp(x - total); });
    }
  }

  void operator()(const SoftmaxGrad& /*op*/) const {
    for (int64_t r = 0; r < rows(0); ++r) {
      const double mean = dot(row(0, r), row(1, r));
      std::ranges::transform(row(0, r), row(1, r), row(2, r).begin(),
                             [&](double dy, double y) { return y * (dy - mean); });
    }
  }

  void operator()(const LogSumExp& /*op*/) const {
    generate([&](int64_t r) { return log_sum_exp(row(0, r)); });
  }

  void operator()(const TopK& op) const {
    for (int64_t r = 0; r < rows(0); ++r) {
      const Row x = row(0, r);
      const auto is_greater = [&](size_t a, size_t b) {
        return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
      };
      std::vector<size_t> order(x.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](size_t first, size_t second) {
        return is_greater(op.largest ? first : second, op.largest ? second : first);
      });
      std::copy_n(order.begin(), shape(1).back(), row(1, r).begin());
    }
  }

  // Calls use(i, j) for each index i that names an element j of the operand `whole`.
  void follow_indices(size_t whole, int axis, const auto& use) const {
    const int64_t n = shape(whole)[axis];
    const int64_t inner = dense_strides(shape(1))[axis];
    for (int64_t i = 0; i < std::ssize(v[1]); ++i) {
      const int64_t index = integer(1, i);
      if (index >= 0 && index < n)
        use(i, (i / inner / shape(1)[axis] * n + index) * inner + i % inner);
    }
  }

  void operator()(const Take& op) const {
    clear(2);
    follow_indices(0, op.axis, [&](int64_t i, int64_t j) { v[2][i] = v[0][j]; });
  }

  void operator()(const TakeGrad& op) const {
    clear(2);
    follow_indices(2, op.axis, [&](int64_t i, int64_t j) { v[2][j] += v[0][i]; });
  }

  void operator()(const Norm& op) const {
    const size_t d = v[1].size();
    const size_t y = v.size() - (op.adds ? 2 : 1);
    if (op.adds) {
      generate([&](int64_t i) {
        const auto sum = static_cast<float>(v[0][i] + v[y - 1][i]);
        return tensors.back().dtype == DType::bf16 ? widen(narrow(sum)) : sum;
      });
    }
    v[y] = op.adds ? v.back() : v[0];
    for (int64_t r = 0; r < rows(0); ++r) normalize(op.by, row(y, r));
    for (size_t i = 0; i < v[y].size(); ++i)
      v[y][i] = v[y][i] * v[1][i % d] + (op.by.centered ? v[2][i % d] : 0);
  }

  void operator()(const NormGrad& op) const {
    const auto d = static_cast<double>(shape(0).back());
    const size_t first_sum = v.size() - op.sums();
    for (size_t sum = first_sum; sum < v.size() && !op.accumulate; ++sum) clear(sum);
    for (int64_t r = 0; r < rows(0); ++r) {
      Values unit = copy_of_row(1, r);
      const double deviation = normalize(op.by, unit);
      Values g = copy_of_row(0, r);
      std::ranges::transform(g, v[2], g.begin(), std::multiplies{});
      const double offset = op.by.centered ? sum(g) / d : 0;
      const double along = dot(g, unit) / d;
      for (size_t i = 0; i < g.size(); ++i) {
        const double addend = op.adds ? row(3, r)[i] : 0;
        if (op.of_input)
          row(first_sum - 1, r)[i] = (g[i] - offset - unit[i] * along) / deviation + addend;
        if (op.of_weight) v[first_sum][i] += row(0, r)[i] * unit[i];
        if (op.of_bias) v.back()[i] += row(0, r)[i];
      }
    }
  }

  void operator()(const Embedding& op) const {
    clear(2);
    for (int64_t r = 0; r < rows(2); ++r) {
      if (const int64_t at = id(1, r, op.part, rows(0)); at >= 0) {
        std::ranges::copy(row(0, at), row(2, r).begin());
      }
    }
  }

  void operator()(const EmbeddingGrad& op) const {
    if (!op.accumulate) clear(2);
    for (int64_t r = 0; r < rows(0); ++r) {
      if (const int64_t at = id(1, r, op.part, rows(2));
          at >= 0 && integer(1, r) != op.padding_id) {
        add_scaled(row(2, at), 1, row(0, r));
      }
    }
  }

  void operator()(const RopeTable& op) const {
    const size_t half = op.frequencies.size();
    for (int64_t position = 0; position < rows(0); ++position) {
      for (size_t i = 0; i < half; ++i) {
        const double angle = static_cast<float>(position) * op.frequencies[i];
        row(0, position)[i] = std::cos(angle);
        row(0, position)[half + i] = std::sin(angle);
      }
    }
  }

  void operator()(const Rope& op) const {
    const int64_t half = shape(0)[3] / 2;
    for (int64_t r = 0; r < rows(0); ++r) {
      const Row x = row(0, r);
      if (r % shape(0)[2] >= shape(0)[2] - op.copied_heads) {
        std::ranges::copy(x, row(3, r).begin());
        continue;
      }
      const Row angles = row(2, integer(1, r / shape(0)[2]));
      for (int64_t i = 0; i < half; ++i) {
        const double sin = op.inverse ? -angles[half + i] : angles[half + i];
        row(3, r)[i] = x[i] * angles[i] - x[half + i] * sin;
        row(3, r)[half + i] = x[half + i] * angles[i] + x[i] * sin;
      }
    }
  }

  // One query, and for each key that it sees: its row in k and v, its score and its dropout.
  struct Query {
    int64_t row;    // In q.
    int64_t place;  // In logsumexp.
    std::vector<int64_t> keys;
    Values scores;
    Values kept;
  };

  Query query(const AttentionOptions& by, size_t q, size_t documents, int64_t index) const {
    const int64_t queries = shape(q)[1];
    const int64_t heads = shape(q)[2];
    const int64_t keys = shape(q + 1)[1];
    const int64_t kv_heads = shape(q + 1)[2];
    const int64_t batch = index / (queries * heads);
    const int64_t i = index / heads % queries;
    const int64_t head = index % heads;
    const auto [over, run, whole] = by.queries;
    const int64_t column = std::min(coordinate(over) * run + i % run, whole - 1);
    const int64_t position = std::min(by.first_query + i / run * whole + column, keys - 1);
    Query query{index, (batch * heads + head) * queries + i};
    for (int64_t key = 0; key < (by.causal ? position + 1 : keys); ++key) {
      if (by.isolated && v[documents][batch * keys + key] != v[documents][batch * keys + position])
        continue;
      if (by.window > 0 && std::abs(position - key) >= by.window) continue;
      query.keys.push_back((batch * keys + key) * kv_heads + head / (heads / kv_heads));
      const double score = by.scale * dot(row(q, index), row(q + 1, query.keys.back()));
      query.scores.push_back(by.soft_cap > 0 ? by.soft_cap * std::tanh(score / by.soft_cap)
                                             : score);
      query.kept.push_back(
          by.mask.rate == 0 ? 1 : dropout(by.mask, rows(q) * keys, query.place * keys + key));
    }
    return query;
  }

  void operator()(const Attention& op) const {
    const size_t y = v.size() - 2;
    clear(y);
    for (int64_t r = 0; r < rows(0); ++r) {
      Query q = query(op.by, 0, 3, r);
      if (op.sinks) q.scores.push_back(v[y - 1][r % shape(0)[2]]);
      const double total = v[y + 1][q.place] = log_sum_exp(q.scores);
      for (size_t i = 0; i < q.keys.size(); ++i) {
        add_scaled(row(y, r), std::exp(q.scores[i] - total) * q.kept[i], row(2, q.keys[i]));
      }
    }
  }

  void operator()(const AttentionGrad& op) const {
    enum : uint8_t { dy, q, k, values, y, logsumexp, documents };
    const size_t dq = v.size() - 3;
    const size_t dk = dq + 1;
    const size_t dv = dq + 2;
    for (const size_t output : {dq, dk, dv}) clear(output);
    for (int64_t r = 0; r < rows(q); ++r) {
      const Query one = query(op.by, q, documents, r);
      const double mean = dot(row(dy, r), row(y, r));
      for (size_t i = 0; i < one.keys.size(); ++i) {
        const int64_t key = one.keys[i];
        const double p = std::exp(one.scores[i] - v[logsumexp][one.place]);
        const double capped = op.by.soft_cap > 0 ? one.scores[i] / op.by.soft_cap : 0;
        const double ds =
            p * (dot(row(dy, r), row(values, key)) * one.kept[i] - mean) * (1 - capped * capped);
        add_scaled(row(dq, r), ds * op.by.scale, row(k, key));
        add_scaled(row(dk, key), ds * op.by.scale, row(q, r));
        add_scaled(row(dv, key), p * one.kept[i], row(dy, r));
      }
    }
  }

  void operator()(const CrossEntropy& op) const {
    for (int64_t r = 0; r < rows(0); ++r) {
      v[3][r] = log_sum_exp(row(0, r));
      const int64_t target = id(1, r, op.part, shape(0).back());
      const double picked = target >= 0 ? row(0, r)[target] : 0;
      v[2][r] = op.part.over.size > 1 ? picked : v[3][r] - picked;
    }
  }

  void operator()(const CrossEntropyGrad& op) const {
    generate([&, vocab = shape(1).back()](int64_t i) {
      const int64_t r = i / vocab;
      return v[0][r] *
             (std::exp(v[1][i] - v[3][r]) - (i % vocab == id(2, r, op.part, vocab) ? 1 : 0));
    });
  }

  void operator()(const RandomNormal& op) const {
    const Slice& slice = op.shard.slice;
    generate([&](int64_t j) {
      const int64_t sliced = coordinate(op.shard.shards) * std::ssize(v[0]) + j;
      const int64_t column = coordinate(slice.over) * slice.run + sliced % slice.run;
      if (sliced >= op.shard.slice_elements || column >= slice.whole) return 0.0;
      const int64_t i = sliced / slice.run * slice.whole + column;
      if (i >= op.zeros_first && i < op.zeros_end) return 0.0;
      const auto words = Philox{op.key}(i / 4, 0);
      const double radius = op.stddev * std::sqrt(-2 * std::log((words[i & 2] + 1.0) / 0x1p32));
      const double angle = 2 * pi * words[(i & 2) + 1] / 0x1p32;
      return op.mean + radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
    });
  }

  void operator()(const SumSquares& op) const {
    const size_t count = v.size() / 2;
    for (size_t i = 0; i < count; ++i) v[count + i][0] = op.factor * dot(v[i], v[i]);
  }

  void operator()(const GradientNorm& op) const {
    const double norm = v[2][0] = std::sqrt(sum(v[0]));
    v[3][0] = std::isfinite(norm + sum(v[1])) ? std::min(1.0, op.clip_norm / (norm + 1e-6))
                                              : std::nan("");
  }

  void operator()(const AdamW& op) const {
    const size_t first = 1 + op.weights;
    const size_t each = (v.size() - first) / op.weights;
    for (size_t i = 0; i + 1 < first; ++i) update(op, 1 + i, first + i * each, each == 5);
  }

  void update(const AdamW& op, size_t factors, size_t gradient, bool copies) const {
    constexpr size_t scale = 0;
    const size_t weight = gradient + 1;
    const size_t mean = gradient + 2;
    const size_t variance = gradient + 3;
    enum : uint8_t { decay, step_size, root_correction };
    const Values& by = v[factors];
    for (size_t i = 0; i < v[gradient].size() && !std::isnan(v[scale][0]); ++i) {
      const double g = v[gradient][i] * v[scale][0];
      v[mean][i] = op.beta1 * v[mean][i] + (1 - op.beta1) * g;
      v[variance][i] = op.beta2 * v[variance][i] + (1 - op.beta2) * g * g;
      const double deviation = std::sqrt(v[variance][i]) * by[root_correction] + op.eps;
      v[weight][i] = by[decay] * v[weight][i] - by[step_size] * v[mean][i] / deviation;
      if (copies) v[gradient + 4][i] = v[weight][i];
    }
    clear(gradient);
  }
};

}  // namespace

std::vector<Values> reference(const Kernel& kernel, const LaunchContext& context,
                              std::vector<Values> operands) {
  std::visit(Reference{kernel.operands, context, operands}, kernel.operation);
  return operands;
}

}  // namespace ppl::testing
