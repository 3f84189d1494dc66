#include "interp/tools/report/step_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "interp/language/eval/log_fields.h"
#include "support/text.h"

namespace ppl {

Metrics metrics_of(const Record& line) {
  Metrics metrics;
  for (const auto& [name, value] : line.fields) {
    if (name != "val_loss" && std::ranges::count(step_fields, name) == 0)
      metrics.emplace(name, value.number());
  }
  return metrics;
}

std::string format_metrics(const Metrics& metrics) {
  std::string trained;
  std::string evaluated;
  for (const auto& [name, value] : metrics) {
    const bool is_val = name.starts_with("val_");
    (is_val ? evaluated : trained) += fmt::format("  {} {:.4g}", text::printable(name), value);
  }
  return trained + evaluated;
}

}  // namespace ppl
