#include <fmt/format.h>

#include <cstdio>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/tune.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

std::string describe(const Tuning& tuning) {
  return fmt::format("{:>9}  {:>9}  {}{}\n", format_seconds(tuning.step_seconds),
                     format_bytes(tuning.peak_bytes), tuning.summary,
                     tuning.fits ? "" : ": doesn't fit");
}

struct TuneOptions : Options {
  int ranks = 1;
};

// The memory steers the search, so one that is given a plan's peak may not find that plan again.
int64_t find_enough_memory(const SourcePtr& source, const TuneOptions& options,
                           const Target& target, int64_t bytes) {
  for (;;) {
    tell(fmt::format("trying {}\n", format_bytes(bytes)));
    auto overrides = options.overrides;
    overrides.push_back(fmt::format("cluster.memory={}", bytes));
    Session session(target);
    session.script.load(source, overrides);
    const Tuning best = tune(session, target, options.ranks, [](const Tuning&) {})[0];
    if (best.fits) return bytes;
    bytes = best.peak_bytes + best.peak_bytes / 100;
  }
}

Diagnostic nothing_fits(Session& session, const Target& target, const Tuning& leanest,
                        const TuneOptions& options) {
  const int ranks = options.ranks;
  const int64_t enough =
      find_enough_memory(session.script.file.source, options, target, leanest.peak_bytes);
  std::string help = fmt::format("a `cluster.memory` of {} bytes would do", enough);
  constexpr int most_growth = 8;
  for (int growth = 2; growth <= most_growth; growth *= 2) {
    tell(fmt::format("trying {} ranks\n", growth * ranks));
    try {
      if (!tune(session, target, growth * ranks, [](const Tuning&) {})[0].fits) continue;
      help += fmt::format(", and so would {} ranks", growth * ranks);
    } catch (const Diagnostic&) {
      help += fmt::format("; {} ranks can't be planned at this `global_batch`", growth * ranks);
    }
    break;
  }
  const Settings settings(session.script.program, session.script.file);
  return Diagnostic(settings.span_of("cluster.memory", "model"),
                    "no plan fits on {}: the leanest is over by {}", counted(ranks, "rank"),
                    format_bytes(leanest.peak_bytes - leanest.memory_bytes))
      .note(fmt::format("it needs {} of {}, with {}", format_bytes(leanest.peak_bytes),
                        format_bytes(leanest.memory_bytes), leanest.summary))
      .help(help);
}

int print_best(const TuneOptions& options) {
  const Target target = target_for(find_machine(options.device()), options);
  Session session(target);
  session.script.load(read_source(options.file), options.overrides);
  const std::vector<Tuning> tunings =
      tune(session, target, options.ranks,
           [](const Tuning& tuning) { tell("tried " + describe(tuning)); });
  const Tuning& best = tunings[0];
  if (!best.fits) throw nothing_fits(session, target, best, options);

  constexpr size_t shown = 5;
  tell("\nthe best, and the runners-up:\n");
  for (size_t i = 0; i < std::min(shown, tunings.size()) && tunings[i].fits; ++i)
    tell("      " + describe(tunings[i]));
  print_data(
      fmt::format("# For {}: a step of about {}, at an MFU of {:.1f}%, in up to {} on a rank.\n{}",
                  counted(options.ranks, "rank"), format_seconds(best.step_seconds), 100 * best.mfu,
                  format_bytes(best.peak_bytes), best.blocks));
  return 0;
}

}  // namespace

Command tune_command() {
  const auto options = std::make_shared<TuneOptions>();
  return {"tune",
          "Prints the blocks of the fastest plan that fits",
          {options->file_flag(),
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           {.name = "--ranks",
            .into = &options->ranks,
            .help = "The ranks to use",
            .required = true,
            .range = {{1, 1 << 20}}}},
          [options] { return print_best(*options); }};
}

}  // namespace ppl
