#include <fmt/format.h>

#include <cstdio>

#include "interp/tools/cli/commands.h"
#include "interp/tools/driver/read_program.h"
#include "interp/tools/driver/tune.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

// `beside` is a column after the time.
std::string describe(const Tuning& tuning, std::string_view beside = "") {
  return fmt::format("{:>9}{}  {:>9}  {}{}\n", format_seconds(tuning.outcome.seconds), beside,
                     format_bytes(tuning.outcome.peak_bytes), tuning.summary,
                     tuning.fits() ? "" : ": doesn't fit");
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
    const Tuning best = find_any_fit(session, target, options.ranks);
    if (best.fits()) return bytes;
    bytes = best.outcome.peak_bytes + best.outcome.peak_bytes / 100;
  }
}

Diagnostic nothing_fits(Session& session, const Target& target, const Tuning& leanest,
                        const TuneOptions& options) {
  const int ranks = options.ranks;
  const int64_t enough =
      find_enough_memory(session.script.file.source, options, target, leanest.outcome.peak_bytes);
  std::string help = fmt::format("a `cluster.memory` of {} bytes would do", enough);
  constexpr int most_growth = 8;
  for (int growth = 2; growth <= most_growth; growth *= 2) {
    tell(fmt::format("trying {} ranks\n", growth * ranks));
    try {
      if (!find_any_fit(session, target, growth * ranks).fits()) continue;
      help += fmt::format(", and so would {} ranks", growth * ranks);
    } catch (const Diagnostic&) {
      help += fmt::format("; {} ranks can't be planned with these settings", growth * ranks);
    }
    break;
  }
  const Settings settings(session.script.program, session.script.file);
  return Diagnostic(settings.span_of("cluster.memory", "model"),
                    "no plan fits on {}: the leanest is over by {}", counted(ranks, "rank"),
                    format_bytes(leanest.outcome.peak_bytes - leanest.memory_bytes))
      .note(fmt::format("it needs {} of {}, with {}", format_bytes(leanest.outcome.peak_bytes),
                        format_bytes(leanest.memory_bytes), leanest.summary))
      .help(help);
}

int print_best(const TuneOptions& options) {
  const Target target = target_for(find_machine(options.device()), options);
  Session session(target);
  session.script.load(read_program(options.file), options.overrides);
  const std::vector<Tuning> tunings =
      tune(session, target, options.ranks,
           [](const Tuning& tuning) { tell("tried " + describe(tuning)); });
  const Tuning& best = tunings[0];
  if (!best.fits()) throw nothing_fits(session, target, best, options);

  tell("\nthe best, and the runners-up:\n");
  for (const Tuning& tuning : tunings) {
    const double change = 100 * (tuning.outcome.seconds / best.outcome.seconds - 1);
    tell(describe(tuning, &tuning == &best ? "        " : fmt::format(" {:>+6.1f}%", change)));
  }
  if (tunings.size() > 1 && tunings[1].outcome.seconds < best.outcome.seconds) {
    tell(fmt::format("the fastest gains under {:g}%, which is too unsure to be worth its memory\n",
                     100 * least_gain_for_memory));
  }
  if (!best.advice.empty()) tell(best.advice + "\n");
  print_data(
      fmt::format("# For {}: a step of about {}, at an MFU of {:.1f}%, in up to {} on a rank.\n{}",
                  counted(options.ranks, "rank"), format_seconds(best.outcome.seconds),
                  100 * best.mfu, format_bytes(best.outcome.peak_bytes), best.blocks));
  return 0;
}

}  // namespace

Command tune_command() {
  const auto options = std::make_shared<TuneOptions>();
  return {"tune",
          "Prints the blocks of the best plan that fits",
          {options->file_flag(),
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           {.name = "--ranks",
            .into = &options->ranks,
            .help = "The ranks to use",
            .required = true,
            .range = {{1, most_tuned_ranks}}}},
          [options] { return print_best(*options); }};
}

}  // namespace ppl
