#include "interp/tools/driver/checkpoints.h"

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/driver/run_identity.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/processes/agreement.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

// To start afresh because nothing is whole would throw a run away in silence.
void take(NewestCheckpoint found, const Span& span, std::string help, Resumption& resumption) {
  for (const auto& [step, path, cause] : found.damaged) {
    Diagnostic damage(span, "the checkpoint `{}` is damaged: {}", path.string(), cause);
    if (!found.whole) {
      const size_t others = found.damaged.size() - 1;
      if (others == 1) damage.notes.emplace_back("so is the one before it");
      if (others > 1) damage.notes.push_back(fmt::format("so are all {} before it", others));
      throw std::move(damage).help(std::move(help));
    }
    resumption.warnings.push_back(std::move(damage).as_warning().note(
        fmt::format("the newest whole one, `{}`, is used", found.whole->folder().string())));
    if (!resumption.branches) resumption.damaged_steps.push_back(step);
  }
  resumption.checkpoint = std::move(found.whole);
}

// The run would otherwise start afresh, inside the checkpoint that it was meant to resume.
void require_run_folder(const std::filesystem::path& dir, Processes& processes) {
  all_or_none(processes, "word that the checkpoints' folder can be read", [&] {
    if (processes.rank() != 0 || !looks_like_checkpoint(dir)) return;
    throw RunError(
        "`{}` is one checkpoint: `dir` takes the folder above it, and `from` a checkpoint to "
        "branch from",
        dir.string());
  });
}

}  // namespace

Resumption find_resumption(const Settings& settings, Processes& processes) {
  Resumption resumption;
  if (const auto& dir = settings.checkpoint.dir) {
    const Span& span = settings.span_of("checkpoint.dir");
    blaming(span, [&] { require_run_folder(*dir, processes); });
    take(blaming(span, [&] { return find_newest(*dir, processes); }), span,
         "no checkpoint there is whole; restore one, or start afresh in another `checkpoint.dir`",
         resumption);
  }
  if (const auto& from = settings.checkpoint.from; from && !resumption.checkpoint) {
    const Span& span = settings.span_of("checkpoint.from");
    resumption.branches = true;
    take(blaming(span, [&] { return find_named(*from, processes); }), span, "", resumption);
    if (!resumption.checkpoint) {
      throw Diagnostic(span, "there is no checkpoint in `{}`", from->string())
          .help(
              "`from` takes another run's `dir`, or one `step-...` folder in it; `pretrained` "
              "reads a Hugging Face folder");
    }
  }
  if (const Checkpoint* found = resumption.checkpoint.get()) {
    require_same_weights(
        settings, *found,
        settings.span_of(resumption.branches ? "checkpoint.from" : "checkpoint.dir"),
        resumption.branches ? "" : "give this model a `checkpoint.dir` of its own");
  }
  return resumption;
}

void refuse_from_inside_dir(const Settings& settings, const std::filesystem::path& newest) {
  const auto place = [](const std::filesystem::path& path) {
    return (resolved(path) / "").string();
  };
  const std::string from = place(settings.checkpoint.from.value());
  const std::string dir = place(settings.checkpoint.dir.value());
  if (!from.starts_with(dir) || from == dir || from == place(newest)) return;
  throw Diagnostic(
      settings.span_of("checkpoint.from"),
      "`{}` lies inside `checkpoint.dir`, where the run would resume from `{}` instead",
      settings.checkpoint.from->string(), newest.string())
      .help("to go back to it, branch into another `checkpoint.dir`");
}

Checkpoints::Checkpoints(const Prepared& prepared, Processes& processes) {
  const Settings& settings = prepared.settings;
  const CheckpointSettings& wanted = settings.checkpoint;
  const Plan& plan = prepared.compiled.assembly.plan;
  if (wanted.dir) {
    saver_ = blaming(settings.span_of("checkpoint.dir"), [&] {
      return std::make_unique<Saver>(*wanted.dir, Retention{wanted.retain, wanted.retain_every},
                                     plan, processes);
    });
  }
  resumption_ = find_resumption(settings, processes);
  for (const int64_t step : resumption_.damaged_steps) saver_->mark_damaged(step);
}

Checkpoints::~Checkpoints() = default;

}  // namespace ppl
