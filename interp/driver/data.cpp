#include "interp/driver/data.h"

#include <algorithm>
#include <cmath>

#include "interp/driver/blaming.h"
#include "runtime/data/source.h"
#include "runtime/error.h"
#include "runtime/files/checksum.h"
#include "runtime/files/json.h"
#include "runtime/processes/fingerprint.h"

namespace ppl {
namespace {

// The last step is filled up from the next epoch.
int64_t steps_of_epochs(const Settings& settings, const Samples& samples, int64_t steps_taken = 0,
                        int64_t samples_taken = 0) {
  const Span& span = settings.span_of("train.epochs");
  const std::optional<int64_t> epoch = samples.epoch();
  if (!epoch) {
    throw Diagnostic(span, "`train.epochs` needs data that ends, and random tokens never do")
        .help("set `train.steps` instead");
  }
  const double taken = std::max(1.0, std::round(*settings.epochs * static_cast<double>(*epoch)));
  const double left = std::max(0.0, taken - static_cast<double>(samples_taken));
  const double steps = static_cast<double>(steps_taken) +
                       std::ceil(left / static_cast<double>(settings.global_batch.value()));
  if (steps > Settings::max_count) {
    throw Diagnostic(span, "{} epochs of {} samples take {} steps, and the limit is {}",
                     *settings.epochs, *epoch, steps, Settings::max_count);
  }
  return static_cast<int64_t>(steps);
}

bool has_a_target(const Samples& samples, int64_t count, int64_t seq_len) {
  if (!samples.masks()) return true;
  Sample sample(seq_len);
  for (int64_t index = 0; index < count; ++index) {
    samples.read(index, sample);
    if (std::ranges::count(sample.counts, 1) > 0) return true;
  }
  return false;
}

void warn(Diagnostic warning, RunData& data) {
  data.warnings.push_back(std::move(warning).as_warning());
}

void warn_of_silent_sources(const Settings& settings, RunData& data) {
  constexpr int64_t most_tokens = 1 << 20;
  const int64_t seq_len = *settings.seq_len;
  const std::vector<Ingredient>& all = settings.source->ingredients;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!std::holds_alternative<TextSource>(all[i].kind)) continue;
    const Samples& samples = data.training->source(i);
    const int64_t count = std::min(samples.epoch().value(), 1 + most_tokens / seq_len);
    if (has_a_target(samples, count, seq_len)) continue;
    warn(Diagnostic(settings.span_of("data.source"),
                    "no token of the first {} samples of {} counts in the loss", count,
                    name_of(all[i]))
             .note("a `prompt` doesn't count, nor with `chatml` any role but `assistant`"),
         data);
  }
}

std::string checksum_of(const TokenizerFiles& files) {
  const std::string text = read_json_text(files.json());
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

bool tokenize_alike(const TextSource& a, const TextSource& b) {
  if (!a.tokenizer || !b.tokenizer) return !a.tokenizer && !b.tokenizer;
  return a.tokenizer->path == b.tokenizer->path ||
         checksum_of(*a.tokenizer) == checksum_of(*b.tokenizer);
}

void warn_of_mixed_tokenizers(const Settings& settings, RunData& data) {
  const Ingredient* first = nullptr;
  for (const auto& [key, source] : {std::pair{"data.source", settings.source},
                                    std::pair{"data.validation", settings.validation}}) {
    if (!source) continue;
    for (const Ingredient& one : source->ingredients) {
      const auto* text = std::get_if<TextSource>(&one.kind);
      if (!text) continue;
      if (!first) first = &one;
      if (tokenize_alike(*text, std::get<TextSource>(first->kind))) continue;
      return warn(
          Diagnostic(settings.span_of(key), "{} has another tokenizer than {}", name_of(one),
                     name_of(*first))
              .help("give each source the same `tokenizer`; without one it is read as bytes"),
          data);
    }
  }
}

}  // namespace

RunData open_data(const Settings& settings, int64_t vocabulary) {
  Sampling sampling{settings.seq_len.value(), vocabulary, settings.shuffle, settings.seed,
                    settings.isolated};
  RunData data{.steps = settings.steps};
  if (settings.source) {
    blaming(settings.span_of("data.source"), [&] {
      data.training = open_blend(*settings.source, sampling);
      warn_of_silent_sources(settings, data);
    });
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
    blaming(span, [&] {
      if (has_a_target(*data.validation, data.validation_samples, sampling.seq_len)) return;
      throw RunError("no token of the {} validation samples counts in the loss",
                     data.validation_samples);
    });
  }
  warn_of_mixed_tokenizers(settings, data);
  return data;
}

void start_ledger(const Settings& settings, std::vector<SavedSource> saved, RunData& data) {
  if (!data.training) return;
  data.ledger = blaming(settings.span_of("data.source"),
                        [&] { return Ledger(*settings.source, *data.training, std::move(saved)); });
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
  start_ledger(settings, saved.sources, data);
  if (data.training) {
    data.ledger.resume(*data.training, saved.samples);
    if (settings.epochs) {
      data.steps =
          steps_of_epochs(settings, *data.training, saved.step, data.ledger.samples_taken());
    }
  }
  return saved;
}

uint64_t fingerprint_of(const Samples& samples, int64_t seq_len,
                        const std::vector<int64_t>& indices) {
  Fingerprint fingerprint;
  Sample sample(seq_len);
  for (const int64_t index : indices) {
    try {
      samples.read(index, sample);
      fingerprint.add(sample.tokens).add(sample.targets).add(sample.documents).add(sample.counts);
    } catch (const RunError&) {
      fingerprint.add(index);  // The step that takes it reports that, unless it is skipped.
    }
  }
  return fingerprint.value();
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
  return fmt::format("the tokenizer.json {}{}", checksum_of(*files),
                     files->end ? ", ending with " + *files->end : "");
}

}  // namespace ppl
