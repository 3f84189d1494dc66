#include "interp/tools/driver/saving.h"

#include "interp/tools/driver/blaming.h"
#include "interp/tools/report/units.h"
#include "runtime/checkpoint/saver.h"
#include "support/text.h"

namespace ppl {

std::optional<double> interim_seconds(const CheckpointSettings& settings) {
  const double minutes = settings.every_minutes.value_or(settings.every ? 0 : 15);
  return settings.dir && minutes > 0 ? std::optional(60 * minutes) : std::nullopt;
}

std::string describe_saving(const CheckpointSettings& settings) {
  if (!settings.dir)
    return "the weights will not be saved: `checkpoint { dir = \"saved\" }` would keep them";
  std::string often;
  for (const std::optional<int64_t>& every : {settings.every, settings.retain_every}) {
    if (every) often += fmt::format("every {}, ", counted(*every, "step"));
  }
  if (const std::optional<double> seconds = interim_seconds(settings))
    often += fmt::format("about every {:g} min, ", *seconds / 60);
  return fmt::format("{}{}at the end, in {}", often, often.empty() ? "" : "and ",
                     text::printable(settings.dir->string()));
}

Saving::Saving(const Settings& settings, const Checkpoints* checkpoints, int64_t backlog_bytes)
    : settings_(settings),
      saver_(checkpoints ? checkpoints->saver() : nullptr),
      backlog_bytes_(backlog_bytes) {
  if (!checkpoints || !checkpoints->resumption().checkpoint) return;
  const Checkpoint& resumed = *checkpoints->resumption().checkpoint;
  saved_ = resumed.manifest().progression.step;
  newest_ = resumed.folder();
}

bool Saving::is_due(int64_t step) const {
  const auto divides = [&](std::optional<int64_t> every) { return every && step % *every == 0; };
  return divides(settings_.checkpoint.every) || divides(settings_.checkpoint.retain_every);
}

bool Saving::interim_is_due_in(double seconds) const {
  const std::optional<double> interval = interim_seconds(settings_.checkpoint);
  const std::chrono::duration<double> passed = Clock::now() - latest_;
  return saver_ && interval && passed.count() + seconds >= *interval;
}

void Saving::start(Trainer& trainer, Manifest manifest) {
  wait();
  const int64_t step = manifest.progression.step;
  blaming(settings_.span_of("checkpoint.dir"),
          [&] { saver_->start(trainer, std::move(manifest), newest_, backlog_bytes_); });
  started_ = step;
  latest_ = Clock::now();
}

void Saving::wait() {
  if (!saver_) return;
  const std::optional<int64_t> step = std::exchange(started_, std::nullopt);
  try {
    saver_->wait();
  } catch (const RunError& error) {
    throw Diagnostic(settings_.span_of("checkpoint.dir"), "{}", error.what())
        .note(newest_ ? fmt::format("earlier checkpoints are whole, and the newest is `{}`",
                                    newest_->string())
                      : "the run has no earlier checkpoint");
  }
  if (!step) return;
  saved_ = *step;
  newest_ = checkpoint_path(settings_.checkpoint.dir.value(), *step);
}

bool Saving::failed() const { return started_ && saver_->failed(); }

void Saving::prune() {
  if (saver_) saver_->prune();
}

}  // namespace ppl
