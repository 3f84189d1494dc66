#pragma once

#include <optional>

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/naming.h"
#include "runtime/checkpoint/checkpoint.h"

namespace ppl {

// The values of a model's weights, for an export. The arguments must outlive it.
class ExportedWeights {
 public:
  ExportedWeights(const Naming& naming, const Checkpoint& checkpoint);

  // The checkpoint's values. A frozen weight that the run only rounded is read from its source,
  // which has the digits that were lost.
  FloatReader open(const Param& weight) const;

  bool is_trained(const Param& weight) const;
  // Whether it still has its source's values, as far as the run's precision holds them. Absent if
  // it has no source, or the files are gone.
  std::optional<bool> is_as_stored(const Param& weight) const;

  // Why the sources can't be read, if there are any and they can't.
  const std::optional<Diagnostic>& missing_sources() const { return missing_sources_; }

 private:
  const std::string& path_of(const Param& weight) const;
  bool has_values_of(const StoredTensor& stored, const Param& weight) const;

  const Naming& naming_;
  const Checkpoint& checkpoint_;
  StoredTensors stored_;
  mutable std::map<const Param*, bool> as_stored_;  // Each expert of a stack asks again.
  std::optional<Diagnostic> missing_sources_;
};

}  // namespace ppl
