#include "interp/tools/driver/run_state.h"

#include <algorithm>
#include <set>

#include "interp/tools/driver/skipping.h"
#include "interp/tools/driver/tokenizers.h"
#include "interp/tools/report/units.h"

namespace ppl {
namespace {

bool is_of_evaluation(std::string_view key) {
  return key.starts_with("data.validation") || key.starts_with("train.eval_");
}

}  // namespace

RunState::RunState(Evaluator& evaluator, const Program& program, const Prepared& prepared,
                   const Resumption* resumption, SavedSettings more_settings)
    : program(program),
      progression{.seq_len = prepared.settings.seq_len.value()},
      evaluator_(evaluator),
      prepared_(prepared),
      settings_(prepared.settings),
      more_settings_(std::move(more_settings)) {
  const Scoped current(evaluator.program, &this->program);
  const Checkpoint* checkpoint = resumption ? resumption->checkpoint.get() : nullptr;
  const bool branches = checkpoint && resumption->branches;
  const bool saves = resumption && settings_.checkpoint.dir;
  if (checkpoint && !branches) {
    require_same_model(evaluator, settings_, *checkpoint, settings_.span_of("checkpoint.dir"),
                       "give this model a `checkpoint.dir` of its own; `checkpoint.from` can start "
                       "it from these weights");
  }
  if (checkpoint) refuse_late_skips(settings_, *checkpoint);

  data = open_data(settings_, prepared.vocabulary);
  if (checkpoint && !branches)
    TrainedTokenizer(checkpoint->manifest().settings).require_same_kind(settings_);
  notes = data.notes;
  this->program = with_steps(program, data);
  more_settings_.insert(data.tokenizer.begin(), data.tokenizer.end());
  if (checkpoint) {
    resume(*resumption);
  } else if (saves) {
    start_ledger(settings_, {}, data);
  }
  if (const auto warning = warn_of_unreached_skips(settings_, data.steps))
    warnings.push_back(*warning);
  if (!saves) return;
  identity_ = identify(evaluator, settings_, describe_settings_at(progression.step + 1),
                       checkpoint ? &checkpoint->manifest() : nullptr, branches);
}

void RunState::resume(const Resumption& resumption) {
  const Checkpoint& checkpoint = *resumption.checkpoint;
  const Manifest& manifest = checkpoint.manifest();
  const int64_t step = manifest.progression.step;
  const std::string path = checkpoint.folder().string();
  refuse_late_skips(settings_, checkpoint);
  progression = resume_data(settings_, manifest.progression, data);
  program = with_steps(program, data);
  const bool finished = data.steps && step >= *data.steps;
  if (finished && resumption.branches) {
    throw Diagnostic(settings_.span_of("train.steps", "train.epochs"),
                     "the run ends at step {}, and `{}`, which it branches from, is of step {}",
                     *data.steps, path, step)
        .help(
            "a branch goes on counting; to start a new run from its weights, use `ppl export` and "
            "`pretrained`");
  }
  if (!manifest.unevaluated.empty() && data.validation && !resumption.branches &&
      step <= data.steps.value_or(step)) {
    unevaluated = Record{{"step", step}};
    for (const auto& [name, number] : manifest.unevaluated) unevaluated->add(name, number);
  }

  std::vector<Change> changes = find_changes(manifest.settings, describe_settings_at(step));
  // These follow from the sources, whose own changes say more.
  std::erase_if(changes, [&](const Change& change) {
    return !change.before && data.tokenizer.contains(change.key);
  });
  std::ranges::copy(data.ledger.changes(), std::back_inserter(changes));
  const auto passes_over_from = [&](const Change& change) {
    return change.key == "checkpoint.from" && change.now && !resumption.branches;
  };
  if (std::ranges::any_of(changes, passes_over_from))
    refuse_from_inside_dir(settings_, checkpoint.folder());
  if (finished) refuse_changes_to_finished(checkpoint, changes);
  if (finished && !unevaluated) {
    notes.push_back(fmt::format("nothing to do: {} is of step {}, and the run ends at step {}",
                                path, step, *data.steps));
    return;
  }
  notes.push_back(fmt::format("{} after step {}, from {}{}",
                              resumption.branches ? "branching" : "resuming", step, path,
                              unevaluated ? ", with that step's evaluation" : ""));
  for (const Change& change : changes) {
    notes.push_back(fmt::format(
        "  changed {}{}", change.text(),
        passes_over_from(change) ? " (not read, since `checkpoint.dir` has a checkpoint)" : ""));
  }
  const auto is_rounded = [&](const SavedVariable& weight) {
    return weight.dtype != DType::f32 && manifest.weights.at(weight.name).updates > 0;
  };
  if (const auto count =
          std::ranges::count_if(prepared_.compiled.assembly.plan.weights(), is_rounded)) {
    notes.push_back(
        fmt::format("  frozen, and from now on saved in bf16: {} that had been trained in fp32",
                    counted(count, "weight")));
  }
}

// To end with status 0 would pass off the old run as the one that was asked for.
void RunState::refuse_changes_to_finished(const Checkpoint& checkpoint,
                                          std::vector<Change> changes) const {
  const bool other_length = std::ranges::count(changes, "train.steps", &Change::key) > 0;
  const std::vector<std::string> all_settings = setting_keys();
  std::erase_if(changes, [&](const Change& change) {
    const std::string& key = change.key;
    const bool is_new_default = !change.before && !program.settings.contains(key) &&
                                std::ranges::count(all_settings, key) > 0;
    const bool follows_length = other_length && key == "train.optimizer.lr" &&
                                !settings_.optimizer.learning_rate.is_number();
    const bool still_acts = unevaluated && is_of_evaluation(key);
    return !bears_on_results(key) || is_new_default || follows_length || still_acts;
  });
  if (changes.empty()) return;
  Diagnostic refusal(settings_.span_of("checkpoint.dir"),
                     "the run has ended, in `{}`, and it had other settings or data",
                     checkpoint.folder().string());
  for (const Change& change : changes) refusal.notes.push_back("changed " + change.text());
  throw std::move(refusal).help(
      "for a new run, name another `checkpoint.dir`; to train this one further, raise "
      "`train.steps` or `train.epochs`");
}

// A source or a rate may change while its text doesn't, so this adds what they give.
SavedSettings RunState::describe_settings_at(int64_t step) const {
  SavedSettings saved = describe_settings(program, settings_);
  saved.insert(more_settings_.begin(), more_settings_.end());
  saved["device"] = prepared_.machine.device() == DeviceKind::cuda ? "cuda" : "cpu";
  if (data.training) {
    const std::optional<int64_t> epoch = data.training->epoch();
    saved["data"] =
        fmt::format("{} samples that start as {:08x}", epoch ? std::to_string(*epoch) : "endless",
                    fingerprint_of(*data.training, progression.seq_len, {0}) >> 32);
  }
  if (!settings_.optimizer.learning_rate.is_number()) {
    std::string& rates = saved["train.optimizer.lr"];
    for (const int64_t at : std::set{step, data.steps.value_or(step)}) {
      try {
        rates += fmt::format("{}{:.6g} at step {}", rates.empty() ? "" : " and ",
                             learning_rate(evaluator_, settings_, at), at);
      } catch (const Diagnostic&) {  // NOLINT(bugprone-empty-catch)
        // That step reports it, and the steps before it must still be saved.
      }
    }
  }
  return saved;
}

Manifest RunState::describe() const {
  Manifest manifest{.progression = progression,
                    .settings = describe_settings_at(progression.step),
                    .identity = identity_};
  if (data.training)
    manifest.progression.sources = data.ledger.at(*data.training, progression.samples);
  if (!unevaluated) return manifest;
  for (const auto& [name, value] : unevaluated->fields) {
    if (name != "step") manifest.unevaluated.emplace_back(name, value.number());
  }
  return manifest;
}

Manifest RunState::as_evaluated(Manifest resumed) const {
  resumed.unevaluated.clear();
  std::erase_if(resumed.settings, [](const auto& entry) { return is_of_evaluation(entry.first); });
  for (const auto& [key, value] : describe_settings(program, settings_)) {
    if (is_of_evaluation(key)) resumed.settings[key] = value;
  }
  return resumed;
}

}  // namespace ppl
