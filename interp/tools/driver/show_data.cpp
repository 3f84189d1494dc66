#include "interp/tools/driver/show_data.h"

#include <fmt/ranges.h>

#include "interp/language/eval/model_tokenizer.h"
#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/data.h"
#include "interp/tools/driver/tokenizers.h"
#include "interp/tools/report/table.h"
#include "interp/tools/report/units.h"
#include "runtime/tokenizer/tokenizer.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace ppl {
namespace {

constexpr int samples_shown = 2;
constexpr int32_t ignored_target = -100;  // PyTorch's.

std::string sample_as_json(const Sample& sample) {
  std::vector<int32_t> targets = sample.targets;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (sample.counts[i] == 0) targets[i] = ignored_target;
  }
  return fmt::format(R"({{"tokens":[{}],"targets":[{}],"documents":[{}]}})"
                     "\n",
                     fmt::join(sample.tokens, ","), fmt::join(targets, ","),
                     fmt::join(sample.documents, ","));
}

std::string tabulate_sources(const DataSource& source, const Blend& blend) {
  std::vector<Row> rows{{"source", "documents", "tokens", "counted", "padding", "samples"}};
  for (size_t i = 0; i < source.ingredients.size(); ++i) {
    const std::string name = name_of(source.ingredients[i]);
    if (!blend.source(i).epoch()) {
      rows.push_back({name, "", "endless"});
      continue;
    }
    const Census census = blend.source(i).census();
    const auto share =
        static_cast<double>(census.padding) / static_cast<double>(census.tokens + census.padding);
    rows.push_back({name, census.documents ? std::to_string(*census.documents) : "joined",
                    std::to_string(census.tokens), std::to_string(census.counted),
                    fmt::format("{} ({})", census.padding, format_share(share)),
                    std::to_string(census.samples)});
  }
  return table(rows, "lr");
}

// Token files name no tokenizer, so they are read with the model's, or else shown as ids.
std::optional<Tokenizer> tokenizer_to_show(const Settings& settings) {
  if (const auto files = tokenizer_files(settings); files || reads_text(settings))
    return Tokenizer(files);
  try {
    const auto files =
        tokenizer_of_model(*settings.model.as<Instance>(), settings.span_of("model"));
    return files ? std::optional(Tokenizer(files)) : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

// A line for each stretch of tokens that count alike. The mark stands in the margin, where no text
// can imitate it.
class SampleText {
 public:
  SampleText(const Sample& sample, const std::optional<Tokenizer>& tokenizer)
      : tokenizer_(tokenizer) {
    const int64_t size = std::ssize(sample.tokens) - sample.padding;
    for (int64_t i = 0; i < size; ++i) {
      const bool counts = i > 0 && sample.counts[i - 1] != 0;
      if (i > 0 && sample.documents[i] != sample.documents[i - 1]) {
        end_line();
        lines_ += "  ---\n";
      }
      add(sample.tokens[i], counts);
      // A target that is no input: the token after the sample, or after a stretch of a long text.
      const bool follows = i + 1 < size && sample.tokens[i + 1] == sample.targets[i];
      if (sample.counts[i] != 0 && !follows) add(sample.targets[i], true);
    }
    end_line();
  }

  const std::string& lines() const { return lines_; }

 private:
  void add(int32_t id, bool counts) {
    if (counts != counts_) end_line();
    counts_ = counts;
    const std::string bytes = tokenizer_ ? tokenizer_->decode(id) : "";
    line_ += bytes.empty() ? fmt::format("<{}>", id) : bytes;
  }

  void end_line() {
    if (line_.empty()) return;
    std::string escaped;
    for (const char byte : std::exchange(line_, {})) {
      escaped += byte == '\n' ? "\\n" : byte == '\\' ? "\\\\" : std::string(1, byte);
    }
    lines_ += fmt::format("  {} {}\n", counts_ ? '+' : ' ', text::printable(escaped));
  }

  const std::optional<Tokenizer>& tokenizer_;
  std::string lines_;
  std::string line_;
  bool counts_ = false;
};

}  // namespace

void show_data(Evaluator& evaluator, const Program& program, const Prepared& prepared,
               const DataQuestion& question, const std::function<void(std::string_view)>& print) {
  const Scoped current(evaluator.program, &program);
  const Settings& settings = prepared.settings;
  const char* key = question.validation ? "data.validation" : "data.source";
  const auto& source = question.validation ? settings.validation : settings.source;
  if (!source) throw unset(settings, key, "text(\"*.txt\")");
  const RunData data = open_data(settings, prepared.vocabulary);
  const Blend& samples = question.validation ? *data.validation : *data.training;
  const int64_t epoch = question.validation ? data.validation_samples
                                            : samples.epoch().value_or(*settings.global_batch);
  const int64_t wanted = question.samples ? *question.samples
                         : question.json  ? epoch
                                          : samples_shown;

  blaming(settings.span_of(key), [&] {
    std::optional<Tokenizer> tokenizer;
    if (!question.json) {
      tokenizer = tokenizer_to_show(settings);
      print(tabulate_sources(*source, samples));
      for (const std::string& note : data.notes) print(one_line(note) + "\n");
      if (wanted > 0) print("\n`+` marks what counts in the loss, and `---` starts a document.\n");
    }
    Sample sample(*settings.seq_len);
    for (int64_t index = 0; index < std::min(wanted, epoch); ++index) {
      check_interrupt();
      samples.read(index, sample);
      print(question.json ? sample_as_json(sample)
                          : fmt::format("\nsample {}: {} counted, {} of padding\n{}", index + 1,
                                        counted(std::ranges::count(sample.counts, 1), "token"),
                                        sample.padding, SampleText(sample, tokenizer).lines()));
    }
  });
}

}  // namespace ppl
