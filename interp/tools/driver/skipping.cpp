#include "interp/tools/driver/skipping.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace ppl {

bool skips(const Settings& settings, int64_t step) {
  return std::ranges::binary_search(settings.skip, step);
}

bool evaluates_after(const Settings& settings, int64_t step, std::optional<int64_t> last_step) {
  if (!settings.validation) return false;
  int64_t before = step - 1;
  while (skips(settings, before)) --before;
  int64_t next = step + 1;
  while (skips(settings, next)) ++next;
  const std::optional<int64_t>& every = settings.eval_every;
  return (last_step && next > *last_step) || (every && step / *every > before / *every);
}

std::string advice_to_skip(const Settings& settings, int64_t step) {
  std::set skip(settings.skip.begin(), settings.skip.end());
  skip.insert(step);
  return fmt::format(
      "to pass over this step's batch, run again with `train {{ skip = [{0}] }}`, or "
      "`--set 'train.skip=[{0}]'`",
      fmt::join(skip, ", "));
}

void refuse_late_skips(const Settings& settings, const Checkpoint& resumed) {
  const Progression& saved = resumed.manifest().progression;
  for (const int64_t step : settings.skip) {
    if (step > saved.step || std::ranges::binary_search(saved.skipped, step)) continue;
    throw Diagnostic(settings.span_of("train.skip"),
                     "step {} can't be skipped: `{}` has already been trained on it", step,
                     resumed.folder().string())
        .help(
            "take it out of `skip`; or, to undo it, name an earlier checkpoint in "
            "`checkpoint.from`, with another `checkpoint.dir`");
  }
}

std::optional<Diagnostic> warn_of_unreached_skips(const Settings& settings,
                                                  std::optional<int64_t> last_step) {
  if (!last_step || settings.skip.empty() || settings.skip.back() <= *last_step) return {};
  return Diagnostic(settings.span_of("train.skip"),
                    "`train.skip` has step {}, but the run ends at step {}", settings.skip.back(),
                    *last_step)
      .as_warning();
}

}  // namespace ppl
