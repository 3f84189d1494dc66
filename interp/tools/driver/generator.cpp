#include "interp/tools/driver/generator.h"

#include <algorithm>
#include <cmath>

#include "interp/tools/driver/blaming.h"
#include "interp/tools/report/units.h"
#include "support/fingerprint.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace ppl {
namespace {

// The text so far, in which only the last token counts, so that its logits are the plan's mean.
// Further replicas get the same tokens, of which none counts.
class OneText : public Samples {
 public:
  OneText(std::span<const int32_t> tokens, int32_t filler) : tokens_(tokens), filler_(filler) {}

  void read(int64_t index, Sample& sample) const override {
    std::fill(std::ranges::copy(tokens_, sample.tokens.begin()).out, sample.tokens.end(), filler_);
    std::ranges::fill(sample.targets, 0);
    std::ranges::fill(sample.documents, 0);
    std::ranges::fill(sample.counts, 0);
    sample.counts[tokens_.size() - 1] = index == 0 ? 1 : 0;
  }

  bool masks() const override { return true; }

 private:
  std::span<const int32_t> tokens_;
  int32_t filler_;
};

// One token can't be shared out, so replicas would only repeat each other. They stay where each is
// a process that waits for work, or holds a part of the weights. All then choose the same experts.
Mesh mesh_for_one_text(const Mesh& trained, const Processes& processes) {
  const bool needs_replicas = processes.launcher() || trained.zero == 3 || trained.ep > 1;
  return {.dp = needs_replicas ? trained.replicas().size : 1,
          .tp = trained.tp,
          .pp = trained.pp,
          .zero = trained.zero,
          .ep = trained.ep,
          .expert_capacity = static_cast<double>(trained.ep)};
}

}  // namespace

Generator::Generator(Session& session, const Program& program, const GenerationRequest& request,
                     Team& team)
    : session_(session), program_(program), team_(team), sampler_(request.sampler) {
  Script& script = session.script;
  const Scoped current(script.evaluator.program, &program);
  team.together("word that the settings are read", [&] {
    sampler_.check();
    settings_ = Settings(program, script.file);
    require_model_and_mesh(settings_, script.file);
    settings_.mesh = mesh_for_one_text(settings_.mesh, team.processes());
  });
  newest_ = find_newest_weights(script.evaluator, settings_, team);
  if (sampler_.temperature == 0 && (sampler_.top_p < 1 || sampler_.seed != 0)) {
    newest_.warnings.push_back(
        Diagnostic({},
                   "top-p and the seed do nothing at a temperature of 0, where no token is drawn")
            .as_warning());
  }
  team.together("word that the plan is compiled", [&] {
    prompt_.emplace(settings_, newest_, request.prompt, request.is_chat);
    choose_length(request.tokens);
    const int32_t largest = std::ranges::max(prompt_->tokens);
    if (largest < planned_->prepared.vocabulary) return;
    throw Diagnostic(settings_.span_of("model"),
                     "the prompt has the token {} of {}, but the model's vocabulary has {} tokens",
                     largest, prompt_->tokenizer.name(), planned_->prepared.vocabulary);
  });
  team.compare("prompts", [&] { return Fingerprint().add(prompt_->tokens).add(sampler_).value(); });
  ranks_ = load_ranks(planned_->prepared, newest_, team);
}

// The last token is never read, so a sample needs no room for it.
void Generator::choose_length(std::optional<int64_t> wanted) {
  const int64_t known = std::ssize(prompt_->tokens);
  const auto fit_into = [&](int64_t longest) {
    if (known > longest) {
      throw Diagnostic(settings_.span_of("model"),
                       "the prompt has {}, but the model takes at most {}", counted(known, "token"),
                       longest);
    }
    const int64_t room = longest - known + 1;
    if (wanted && (*wanted < 1 || *wanted > room)) {
      throw Diagnostic(settings_.span_of("model"),
                       "the model can add from 1 to {} to this prompt, but {} were asked for",
                       counted(room, "token"), *wanted)
          .note(fmt::format("it takes at most {}, and the prompt has {}", counted(longest, "token"),
                            known));
    }
    end_ = known + wanted.value_or(std::min(GenerationRequest::usual_tokens, room));
  };
  fit_into(std::min(longest_sample(settings_).value_or(Settings::max_count),
                    GenerationRequest::max_tokens));
  if (!settings_.seq_len) return plan(end_ - 1);
  if (try_plan(end_ - 1)) return;
  // The model may take only the length that it is trained at.
  plan(*settings_.seq_len);
  fit_into(*settings_.seq_len);
}

void Generator::plan(int64_t length) {
  Evaluator& evaluator = session_.script.evaluator;
  const Scoped current(evaluator.program, &program_);
  auto planned = std::make_unique<PreparedGeneration>(prepare_generation(
      evaluator, settings_, length, std::ssize(prompt_->tokens) - 1, session_.target()));
  ranks_.reset();
  planned_ = std::move(planned);
}

bool Generator::try_plan(int64_t length) {
  try {
    plan(length);
    return true;
  } catch (const Diagnostic&) {
    return false;
  }
}

std::span<const float> Generator::take_turn(int64_t turn, bool prefills, int32_t filler) {
  check_interrupt();
  const OneText text(prompt_->tokens, filler);
  StepResult result;
  team_.alike([&] {
    result = blaming(settings_.span_of("model"), [&] {
      return ranks_->step({.samples = &text, .turn = turn, .prefills = prefills});
    });
  });
  return result.means;
}

std::span<const float> Generator::next_logits() {
  const int64_t known = std::ssize(prompt_->tokens);
  const auto plan = [&]() -> const Plan& { return planned_->prepared.compiled.assembly.plan; };
  if (plan().takes_turns) {
    const int64_t stretch = std::max<int64_t>(planned_->prefill_tokens, 1);
    for (; cached_ < known - 1; cached_ += stretch) take_turn(cached_ / stretch, stretch > 1);
    cached_ = known;
    return take_turn(known - 1, false);
  }
  // Each step computes the whole sample. Once its padding has made a difference, it gets the least
  // that the model allows.
  if (!looks_ahead_) {
    const auto other = take_turn(0, false, static_cast<int32_t>(planned_->prepared.vocabulary) - 1);
    const std::vector<float> otherwise_padded(other.begin(), other.end());
    const std::span<const float> logits = take_turn(0, false);
    if (std::ranges::equal(otherwise_padded, logits)) return logits;
    looks_ahead_ = true;
  } else if (plan().batch.seq_len >= known) {
    return take_turn(0, false);
  }
  // This ends, since the model took the first plan's length.
  for (int64_t length = known; !try_plan(length); ++length) check_interrupt();
  ranks_ = load_ranks(planned_->prepared, newest_, team_);
  return take_turn(0, false);
}

std::optional<GeneratedToken> Generator::next() {
  std::vector<int32_t>& tokens = prompt_->tokens;
  if (std::ssize(tokens) >= end_) return std::nullopt;
  // A token is also an input, so it must be one that the model can read.
  const std::span<const float> logits = next_logits().first(planned_->prepared.vocabulary);
  team_.alike([&] {
    const auto is_nan = [](float logit) { return std::isnan(logit); };
    if (std::ranges::none_of(logits, is_nan) && std::isfinite(std::ranges::max(logits))) return;
    throw Diagnostic(settings_.span_of("model"), "the logits after {} are not finite",
                     counted(std::ssize(tokens), "token"));
  });
  const int32_t id = tokens.emplace_back(sampler_.choose(logits, std::ssize(tokens)));
  const std::string& stop_text = prompt_->stop_text;
  if (prompt_->stops.contains(id)) {
    end_ = 0;
  } else if (bytes_ += prompt_->tokenizer.decode(id);
             !stop_text.empty() && bytes_.ends_with(stop_text)) {
    bytes_.resize(bytes_.size() - stop_text.size());
    end_ = 0;
  }
  return GeneratedToken{id, take_text()};
}

// It holds back the start of a character, or of the text that stops, unless no token follows.
std::string Generator::take_text() {
  constexpr size_t longest_character = 4;
  const bool goes_on = std::ssize(prompt_->tokens) < end_;
  std::string taken;
  std::string_view rest = bytes_;
  while (!rest.empty() && !(goes_on && prompt_->stop_text.starts_with(rest))) {
    const text::Character first = text::decode(rest);
    if (!first.valid && goes_on && rest.size() < longest_character &&
        std::ranges::all_of(rest.substr(1), text::continues_character)) {
      break;
    }
    taken += first.valid ? rest.substr(0, first.bytes) : text::replacement_character;
    rest.remove_prefix(first.bytes);
  }
  bytes_ = std::string(rest);
  return taken;
}

}  // namespace ppl
