#include "interp/driver/data.h"

#include <cmath>

#include "runtime/data/source.h"
#include "runtime/error.h"

namespace ppl {
namespace {

std::unique_ptr<Samples> open_at(const Span& span, const DataSource& source,
                                 const Sampling& sampling) {
  try {
    return open_samples(source, sampling);
  } catch (const RunError& error) {
    throw Diagnostic(span, "{}", error.what());
  }
}

// The last step is filled up from the next epoch.
int64_t steps_of_epochs(const Settings& settings, const Samples& samples) {
  const Span& span = settings.span_of("train.epochs");
  const std::optional<int64_t> epoch = samples.epoch();
  if (!epoch) {
    throw Diagnostic(span, "`train.epochs` needs data that ends, and random tokens never do")
        .help("set `train.steps` instead");
  }
  const double taken = std::max(1.0, std::round(*settings.epochs * static_cast<double>(*epoch)));
  const double steps = std::ceil(taken / static_cast<double>(settings.global_batch.value()));
  if (steps > Settings::max_count) {
    throw Diagnostic(span, "{} epochs of {} samples take {} steps, and the limit is {}",
                     *settings.epochs, *epoch, steps, Settings::max_count);
  }
  return static_cast<int64_t>(steps);
}

}  // namespace

RunData open_data(const Settings& settings, int64_t vocabulary) {
  Sampling sampling{settings.seq_len.value(), vocabulary, settings.shuffle, settings.seed,
                    settings.isolated};
  RunData data{.steps = settings.steps};
  if (settings.source) {
    data.training = open_at(settings.span_of("data.source"), *settings.source, sampling);
    if (settings.epochs) data.steps = steps_of_epochs(settings, *data.training);
  }
  if (settings.validation) {
    sampling.shuffle = false;
    data.validation = open_at(settings.span_of("data.validation"), *settings.validation, sampling);
    const std::optional<int64_t> all = data.validation->epoch();
    const int64_t wanted = settings.eval_samples.value_or(all.value_or(*settings.global_batch));
    data.validation_samples = std::min(wanted, all.value_or(wanted));
  }
  return data;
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

}  // namespace ppl
