#include "interp/tools/driver/data.h"

#include <algorithm>
#include <cmath>

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/tokenizers.h"
#include "interp/tools/report/units.h"
#include "runtime/data/source.h"
#include "support/error.h"
#include "support/fingerprint.h"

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

// Opens a source, and notes what becomes of the examples that aren't trained on whole.
std::unique_ptr<Blend> open_source(const DataSource& source, const Sampling& sampling,
                                   RunData& data) {
  std::unique_ptr<Blend> blend = open_blend(source, sampling);
  for (size_t i = 0; sampling.whole_examples && i < source.ingredients.size(); ++i) {
    if (!blend->source(i).masks()) continue;
    const Census census = blend->source(i).census();
    const auto note = [&](int64_t count, std::string_view fate) {
      if (count == 0) return;
      data.notes.push_back(fmt::format("{}: {} {}", name_of(source.ingredients[i]),
                                       counted(count, "example"), fate));
    };
    note(census.too_long, sampling.too_long == TooLong::drop ? "dropped, as longer than `seq_len`"
                                                             : "truncated to `seq_len`");
    note(census.without_target, "left out, as having no token that counts");
  }
  return blend;
}

}  // namespace

RunData open_data(const Settings& settings, int64_t vocabulary) {
  Sampling sampling{.seq_len = settings.seq_len.value(),
                    .vocabulary = vocabulary,
                    .shuffle = settings.shuffle,
                    .seed = settings.seed,
                    .isolated = settings.isolates,
                    .whole_examples = settings.whole_examples,
                    .too_long = settings.too_long};
  require_one_vocabulary(settings);
  RunData data{.steps = settings.steps};
  blaming(settings.span_of("data.source"), [&] {
    if (settings.source) data.training = open_source(*settings.source, sampling, data);
  });
  if (settings.source && settings.epochs) data.steps = steps_of_epochs(settings, *data.training);
  if (settings.validation) {
    sampling.shuffle = false;
    sampling.seed = ~sampling.seed;  // Or its random tokens would be those of the first steps.
    const Span& span = settings.span_of("data.validation");
    data.validation =
        blaming(span, [&] { return open_source(*settings.validation, sampling, data); });
    const std::optional<int64_t> all = data.validation->epoch();
    const int64_t wanted = settings.eval_samples.value_or(all.value_or(*settings.global_batch));
    data.validation_samples = std::min(wanted, all.value_or(wanted));
    blaming(span, [&] {
      if (has_a_target(*data.validation, data.validation_samples, sampling.seq_len)) return;
      throw RunError("no token of the {} validation samples counts in the loss",
                     data.validation_samples);
    });
  }
  data.tokenizer = blaming(settings.span_of("data.source"), [&] {
    return TrainedTokenizer::describe(settings, data.training.get(), data.validation.get());
  });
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
  if (data.steps && program.has("train.epochs"))
    program.settings["train.steps"] = {*data.steps, program.settings["train.epochs"].span};
  return program;
}

}  // namespace ppl
