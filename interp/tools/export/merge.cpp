#include "interp/tools/export/merge.h"

#include <algorithm>
#include <array>

#include "interp/compiler/graph/graph.h"

namespace ppl {
namespace {

LowRankUpdate read_update(const Object& given, const Naming& naming, const Span& span) {
  const auto field = [&](std::string_view name) {
    const Object* value = Argument{given, &span, "merged_update"}.as<Record>().find(name);
    return Argument{value ? *value : Object(), &span, name};
  };
  const auto matrix = [&](std::string_view name) {
    const auto* weight = field(name).value.as<Param>();
    if (weight && (weight->shape.size() == 2 || weight->shape.size() == 3) &&
        naming.index.contains(weight))
      return weight;
    throw Diagnostic(span, "the `{}` of `merged_update` must be one of the model's matrices", name);
  };
  const LowRankUpdate update{matrix("into"), matrix("left"), matrix("right"), field("scale").fp32(),
                             field("transposed").given() && field("transposed").flag()};
  const Shape &left = update.left->shape, &right = update.right->shape;
  Shape product = left;
  product.back() = right.back();
  if (update.transposed) std::swap(product.back(), product.end()[-2]);
  Shape fitting = left;
  fitting.end()[-2] = left.back();
  fitting.back() = right.back();
  if (right == fitting && product == update.into->shape) return update;
  throw Diagnostic(span, "`merged_update` can't add the product of {} and {} to a weight of {}",
                   describe(left), describe(right), describe(update.into->shape));
}

// Adds an update to a matrix, row by row. In a stack of experts, that is the one at `index`.
class RowUpdater {
 public:
  RowUpdater(const LowRankUpdate& update, const ExportedWeights& values, int64_t index)
      : scale_(update.scale), rank_(update.left->shape.back()), index_(index) {
    by_row_ = read(values, update.transposed ? *update.right : *update.left, !update.transposed);
    by_column_ = read(values, update.transposed ? *update.left : *update.right, update.transposed);
  }

  void add(int64_t row, std::span<float> out) const {
    const auto rows = static_cast<int64_t>(by_row_.size()) / rank_;
    const auto columns = static_cast<int64_t>(by_column_.size()) / rank_;
    for (int64_t first = 0; first < std::ssize(out); first += lanes) {
      std::array<float, lanes> sums{};
      for (int64_t k = 0; k < rank_; ++k) {
        const float factor = by_row_[k * rows + row];
        const float* line = &by_column_[k * columns + first];
        for (int64_t j = 0; j < lanes; ++j) sums[j] += factor * line[j];
      }
      for (int64_t j = 0; j < std::min(lanes, std::ssize(out) - first); ++j)
        out[first + j] += scale_ * sums[j];
    }
  }

 private:
  static constexpr int64_t lanes = 64;  // A loop of fixed length is vectorized.

  // As `rank` lines, each padded to whole lanes.
  std::vector<float> read(const ExportedWeights& values, const Param& factor,
                          bool transpose) const {
    std::vector<float> stored(factor.shape.end()[-2] * factor.shape.back());
    values.open(factor)(index_ * std::ssize(stored), stored);
    const int64_t length = std::ssize(stored) / rank_;
    const int64_t padded = (length + lanes - 1) / lanes * lanes;
    std::vector<float> lines(rank_ * padded);
    for (int64_t k = 0; k < rank_; ++k) {
      for (int64_t i = 0; i < length; ++i)
        lines[k * padded + i] = stored[transpose ? i * rank_ + k : k * length + i];
    }
    return lines;
  }

  float scale_;
  int64_t rank_;
  int64_t index_;
  std::vector<float> by_row_;
  std::vector<float> by_column_;
};

// An update, and the paths of its module, which has several if it is shared.
struct PlacedUpdate {
  LowRankUpdate update;
  std::vector<std::string> prefixes;
};

std::vector<PlacedUpdate> find_updates(Evaluator& evaluator, const Naming& naming,
                                       const Span& span) {
  std::vector<PlacedUpdate> found;
  for (const Naming::NamedModule& module : naming.modules) {
    const Object* hook = module.instance->members.find("merged_update");
    if (!hook) continue;
    const auto budget = evaluator.fresh_budget();
    PlacedUpdate placed{read_update(evaluator.call_with(*hook, {}, span), naming, span)};
    const Naming within(*module.instance, span);
    const auto left = within.index.find(placed.update.left);
    if (left == within.index.end() || !within.index.contains(placed.update.into)) {
      throw Diagnostic(span, "the `merged_update` of `{}` has weights from outside that module",
                       module.path);
    }
    const std::string& inner = within.weights[left->second].paths.front();
    for (const std::string& path : naming.weights[naming.index.at(placed.update.left)].paths) {
      if (path.ends_with(inner))
        placed.prefixes.push_back(path.substr(0, path.size() - inner.size()));
    }
    found.push_back(std::move(placed));
  }
  return found;
}

}  // namespace

FloatReader MergedWeight::open(const ExportedWeights& values) const {
  FloatReader base = values.open(*param);
  if (updates.empty()) return base;
  return [this, &values, base = std::move(base), updaters = std::vector<RowUpdater>(),
          matrix = int64_t{-1}, line = std::vector<float>(param->shape.back())](
             int64_t first, std::span<float> out) mutable {
    const int64_t rows = param->shape.end()[-2];
    const int64_t columns = std::ssize(line);
    while (!out.empty()) {
      const int64_t row = first / columns;
      if (std::exchange(matrix, row / rows) != row / rows) {
        updaters.clear();
        for (const LowRankUpdate& update : updates) updaters.emplace_back(update, values, matrix);
      }
      base(row * columns, line);
      for (const RowUpdater& updater : updaters) updater.add(row % rows, line);
      const int64_t count = std::min(std::ssize(out), columns - first % columns);
      std::copy_n(line.begin() + first % columns, count, out.begin());
      first += count;
      out = out.subspan(count);
    }
  };
}

std::vector<MergedWeight> merge_updates(Evaluator& evaluator, const Naming& naming,
                                        const Span& span) {
  const std::vector<PlacedUpdate> updates = find_updates(evaluator, naming, span);
  std::set<const Param*> factors;
  for (const PlacedUpdate& placed : updates)
    factors.insert({placed.update.left, placed.update.right});

  std::vector<MergedWeight> merged;
  for (const auto& [param, paths, within_expert] : naming.weights) {
    if (factors.contains(param)) continue;
    std::map<std::vector<const PlacedUpdate*>, size_t> by_updates;
    for (const std::string& path : paths) {
      std::vector<const PlacedUpdate*> own;
      for (const PlacedUpdate& placed : updates) {
        const auto leads_here = [&](const std::string& prefix) { return path.starts_with(prefix); };
        if (placed.update.into == param && std::ranges::any_of(placed.prefixes, leads_here))
          own.push_back(&placed);
      }
      const auto [entry, fresh] = by_updates.try_emplace(own, merged.size());
      if (fresh) {
        merged.push_back({param});
        for (const PlacedUpdate* placed : own) merged.back().updates.push_back(placed->update);
      }
      merged[entry->second].paths.push_back(path);
    }
  }
  return merged;
}

}  // namespace ppl
