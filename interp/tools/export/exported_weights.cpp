#include "interp/tools/export/exported_weights.h"

#include <algorithm>

#include "interp/tools/driver/stored_weights.h"

namespace ppl {

ExportedWeights::ExportedWeights(const Naming& naming, const Checkpoint& checkpoint)
    : naming_(naming), checkpoint_(checkpoint) {
  try {
    stored_ = find_stored_weights(list_stored_models(naming));
  } catch (const Diagnostic& error) {
    missing_sources_ = error;
  }
}

const std::string& ExportedWeights::path_of(const Param& weight) const {
  return naming_.weights[naming_.index.at(&weight)].paths.front();
}

bool ExportedWeights::is_trained(const Param& weight) const {
  return checkpoint_.manifest().weights.at(path_of(weight)).updates > 0;
}

std::optional<bool> ExportedWeights::is_as_stored(const Param& weight) const {
  const auto stored = stored_.find(path_of(weight));
  if (stored == stored_.end()) return std::nullopt;
  if (!as_stored_.contains(&weight)) as_stored_[&weight] = has_values_of(stored->second, weight);
  return as_stored_[&weight];
}

bool ExportedWeights::has_values_of(const StoredTensor& stored, const Param& weight) const {
  constexpr int64_t block = int64_t{1} << 18;
  const int64_t elements = count_elements(weight.shape);
  const FloatReader read_stored = open_floats(stored);
  const FloatReader read_saved = checkpoint_.open(path_of(weight));
  std::vector<float> before;
  std::vector<float> now;
  for (int64_t first = 0; first < elements; first += block) {
    before.resize(std::min(block, elements - first));
    now.resize(before.size());
    read_stored(first, before);
    read_saved(first, now);
    const auto same = [](float a, float b) { return a == b || widen(narrow(a)) == b; };
    if (!std::ranges::equal(before, now, same)) return false;
  }
  return true;
}

FloatReader ExportedWeights::open(const Param& weight) const {
  const auto stored = stored_.find(path_of(weight));
  const bool has_more_digits = stored != stored_.end() && stored->second.dtype != "BF16";
  if (has_more_digits && !is_trained(weight) && is_as_stored(weight).value_or(false))
    return open_floats(stored->second);
  return checkpoint_.open(path_of(weight));
}

}  // namespace ppl
