#include "interp/driver/data.h"

#include <algorithm>
#include <cmath>

#include "interp/driver/blaming.h"
#include "runtime/checkpoint/checksum.h"
#include "runtime/data/source.h"
#include "runtime/error.h"
#include "runtime/files/json.h"

namespace ppl {
namespace {

// The last step is filled up from the next epoch.
int64_t steps_of_epochs(const Settings& settings, const Samples& samples,
                        const Progression& so_far = {}) {
  const Span& span = settings.span_of("train.epochs");
  const std::optional<int64_t> epoch = samples.epoch();
  if (!epoch) {
    throw Diagnostic(span, "`train.epochs` needs data that ends, and random tokens never do")
        .help("set `train.steps` instead");
  }
  const double taken = std::max(1.0, std::round(*settings.epochs * static_cast<double>(*epoch)));
  const double left = std::max(0.0, taken - static_cast<double>(so_far.samples));
  const double steps = static_cast<double>(so_far.step) +
                       std::ceil(left / static_cast<double>(settings.global_batch.value()));
  if (steps > Settings::max_count) {
    throw Diagnostic(span, "{} epochs of {} samples take {} steps, and the limit is {}",
                     *settings.epochs, *epoch, steps, Settings::max_count);
  }
  return static_cast<int64_t>(steps);
}

void require_a_target(const Samples& samples, int64_t count, int64_t seq_len) {
  if (!samples.masks()) return;
  Sample sample(seq_len);
  for (int64_t index = 0; index < count; ++index) {
    samples.read(index, sample);
    if (std::ranges::count(sample.counts, 1) > 0) return;
  }
  throw RunError("no token of the {} validation samples counts in the loss", count);
}

// Each source takes the count that was saved under its name. One with a new name takes that of the
// source that it replaces in the list, and one that is added starts at 0.
std::vector<int64_t> match_counts(const DataSource& source, const std::vector<SavedSource>& saved) {
  std::multimap<std::string, size_t> unclaimed;
  for (size_t i = 0; i < saved.size(); ++i) unclaimed.emplace(saved[i].name, i);
  std::vector<int64_t> counts(source.ingredients.size());
  std::vector<bool> named(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto [same, end] = unclaimed.equal_range(name_of(source.ingredients[i]));
    if (same == end) continue;
    named[i] = true;
    counts[i] = saved[same->second].samples;
    unclaimed.erase(same);
  }
  for (const auto& [name, i] : unclaimed) {
    if (i < counts.size() && !named[i]) counts[i] = saved[i].samples;
  }
  return counts;
}

}  // namespace

RunData open_data(const Settings& settings, int64_t vocabulary) {
  Sampling sampling{settings.seq_len.value(), vocabulary, settings.shuffle, settings.seed,
                    settings.isolated};
  RunData data{.steps = settings.steps};
  if (settings.source) {
    data.training = blaming(settings.span_of("data.source"),
                            [&] { return open_blend(*settings.source, sampling); });
    if (settings.epochs) data.steps = steps_of_epochs(settings, *data.training);
  }
  if (settings.validation) {
    sampling.shuffle = false;
    sampling.seed = ~sampling.seed;  // Or its random tokens would be those of the first steps.
    const Span& span = settings.span_of("data.validation");
    data.validation = blaming(span, [&] { return open_samples(*settings.validation, sampling); });
    const std::optional<int64_t> all = data.validation->epoch();
    const int64_t wanted = settings.eval_samples.value_or(all.value_or(*settings.global_batch));
    data.validation_samples = std::min(wanted, all.value_or(wanted));
    blaming(span,
            [&] { require_a_target(*data.validation, data.validation_samples, sampling.seq_len); });
  }
  return data;
}

Progression resume_data(const Settings& settings, Progression saved, RunData& data) {
  // With samples of another length, the data goes on from the same token.
  const int64_t seq_len = settings.seq_len.value();
  const auto convert = [&](int64_t& samples) {
    samples = (samples * saved.seq_len + seq_len - 1) / seq_len;
  };
  convert(saved.samples);
  for (SavedSource& source : saved.sources) convert(source.samples);
  saved.seq_len = seq_len;
  if (data.training) {
    data.training->resume(saved.samples, match_counts(*settings.source, saved.sources));
    if (settings.epochs) data.steps = steps_of_epochs(settings, *data.training, saved);
  }
  return saved;
}

std::vector<SavedSource> count_sources(const Settings& settings, const Blend& blend,
                                       int64_t samples) {
  std::vector<SavedSource> sources;
  for (const int64_t count : blend.counts_at(samples)) {
    sources.push_back({name_of(settings.source->ingredients[sources.size()]), count});
  }
  return sources;
}

std::string name_of(const Ingredient& source) {
  const auto* text = std::get_if<TextSource>(&source.kind);
  const auto* tokens = std::get_if<TokenFiles>(&source.kind);
  if (!text && !tokens) return "random tokens";
  std::string name = tokens ? "tokens" : text->jsonl ? "jsonl" : "text";
  for (const Glob& glob : text ? text->globs : tokens->globs) name += " " + glob.pattern;
  if (source.from == 0 && source.to == 1) return name;
  return fmt::format("{}, from {} to {}", name, source.from, source.to);
}

Program with_steps(Program program, const RunData& data) {
  const auto epochs = program.settings.find("train.epochs");
  if (data.steps && epochs != program.settings.end() && !epochs->second.value.is_none())
    program.settings["train.steps"] = {*data.steps, epochs->second.span};
  return program;
}

std::optional<TokenizerFiles> tokenizer_files(const Settings& settings) {
  for (const auto& source : {settings.source, settings.validation}) {
    if (!source) continue;
    for (const Ingredient& ingredient : source->ingredients) {
      const auto* text = std::get_if<TextSource>(&ingredient.kind);
      if (text && text->tokenizer) return text->tokenizer;
    }
  }
  return std::nullopt;
}

bool reads_text(const Settings& settings) {
  return settings.source &&
         std::ranges::any_of(settings.source->ingredients, [](const Ingredient& part) {
           return std::holds_alternative<TextSource>(part.kind);
         });
}

std::optional<std::string> identify_tokenizer(const Settings& settings) {
  const std::optional<TokenizerFiles> files = tokenizer_files(settings);
  if (!files) return reads_text(settings) ? std::optional<std::string>("bytes") : std::nullopt;
  const std::string text = read_json_text(files->json());
  return fmt::format("the tokenizer.json {}{}",
                     Checksum().add(std::as_bytes(std::span(text))).text(),
                     files->end ? ", ending with " + *files->end : "");
}

}  // namespace ppl
