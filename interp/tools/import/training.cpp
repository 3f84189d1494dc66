#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "interp/tools/import/blocks.h"
#include "support/files/glob.h"
#include "support/files/paths.h"

namespace ppl::paddle {
namespace {

namespace fs = std::filesystem;

// A relative path starts at the working directory for Paddle, and at the program for ppl.
std::string absolute_literal(std::string_view path) {
  return literal(fs::absolute(expand_home(path)).lexically_normal().string());
}

// Data that isn't here will be wherever the program is taken.
std::string path_literal(std::string_view given) {
  const std::string path = expand_home(given);
  std::error_code absent;
  const bool is_here = fs::exists(path, absent) || fs::exists(path + ".idx", absent);
  return is_here ? absolute_literal(path) : literal(path);
}

// A folder of data sets, which Paddle weighs equally, or weights and prefixes in turn.
std::string read_corpus(const Given& given) {
  const std::string& text = given.text();
  if (text.empty()) throw given.mismatch("a folder");
  const size_t weight = text.find_first_not_of("0123456789.eE+-", text.find_first_not_of(' '));
  if (weight == std::string::npos || text[weight] != ' ')
    return fmt::format("blend([\n[1, tokens(path)] for path in data_sets({})\n])",
                       path_literal(text));
  const std::vector<Given> words = given.items();
  if (words.size() % 2 != 0) throw given.mismatch("a folder, or weights and prefixes in turn");
  std::string parts;
  for (size_t i = 0; i < words.size(); i += 2) {
    parts += fmt::format("[{}, tokens({})],\n", literal(words[i].number()),
                         path_literal(words[i + 1].text()));
  }
  return fmt::format("blend([\n{}])", parts);
}

// Where the training data ends, and where the validation data does, as shares of the corpus.
std::array<double, 2> read_split(const Arguments& arguments) {
  std::array<double, 3> shares{949, 50, 1};
  if (const Given* given = arguments.find("split")) {
    Given split = *given;
    std::ranges::replace(split.value.text, '/', ',');
    const std::vector<Given> parts = split.items();
    if (parts.empty() || parts.size() > shares.size() || parts[0].number() == 0)
      throw given->mismatch("the shares for training, validation and tests, as in `949,50,1`");
    shares = {};
    for (size_t i = 0; i < parts.size(); ++i) shares[i] = parts[i].number();
  }
  const double all = shares[0] + shares[1] + shares[2];
  return {shares[0] / all, (shares[0] + shares[1]) / all};
}

std::string read_strategy(const Arguments& arguments, std::string_view name,
                          std::string_view otherwise) {
  const Given* given = arguments.find(name);
  if (!given) return std::string(otherwise);
  if (!given->is_on()) return "no";  // Which YAML may have turned into `false`.
  if (given->text() != "steps" && given->text() != "epoch")
    throw given->mismatch("`no`, `steps` or `epoch`");
  return given->text();
}

// Pairs of prompt and answer: in train.json and dev.json, or in the folders train and dev.
void write_pairs(const Arguments& arguments, const Given& dataset, bool evaluates, Draft& draft) {
  if (arguments.find("input_dir")) {
    throw Diagnostic(arguments.span("input_dir"),
                     "`input_dir` is for pre-training, and `dataset_name_or_path` for fine-tuning")
        .also(arguments.span("dataset_name_or_path"), "`dataset_name_or_path` is set here");
  }
  if (const Given* chats = arguments.find("chat_template"); chats && chats->is_on()) {
    throw Diagnostic(chats->value.span,
                     "`chat_template` asks for PaddleNLP's form of chats, which ppl lacks")
        .help("leave it out, and give the program's `jsonl` rows of `messages`");
  }
  const fs::path folder = expand_home(dataset.text());
  std::error_code absent;
  const bool in_folders =
      !fs::exists(folder / "train.json", absent) && fs::exists(folder / "train", absent);
  const auto source = [&](std::string_view setting, std::string_view part) {
    return fmt::format("{} = jsonl(pairs + \"/{}{}.json\", format = paddlenlp_pair)", setting, part,
                       in_folders ? "/*" : "");
  };

  draft.paragraph();
  draft.code("let pairs = " + path_literal(dataset.text()), {"dataset_name_or_path"});
  draft.open("data");
  draft.code(source("source", "train"));
  if (evaluates) draft.code(source("validation", "dev"), {"do_eval", "evaluation_strategy"});
  draft.code(fmt::format("seq_len = {}", arguments.count("max_length", 2048)), {"max_length"},
             by_default);
  if (arguments.find("src_length"))
    draft.warn("src_length", "ppl cuts a long pair at its end, and not its prompt at `src_length`");
  draft.code("too_long = truncate");
  if (arguments.flag("zero_padding") != true) {
    draft.warn(arguments.find("zero_padding") ? "zero_padding" : "dataset_name_or_path",
               "ppl fills each sample with pairs, as under `zero_padding`, so a step has more of "
               "them than in Paddle");
  }
  draft.close();
}

// Returns whether there is validation data.
bool write_data(const Arguments& arguments, Draft& draft) {
  const Given* input = arguments.find("input_dir");
  const auto [training_end, validation_end] = read_split(arguments);
  const bool evaluates =
      !is_benchmark(arguments) && (arguments.flag("do_eval") == true ||
                                   read_strategy(arguments, "evaluation_strategy", "no") != "no");
  if (const Given* dataset = arguments.find("dataset_name_or_path"); dataset && dataset->is_on()) {
    write_pairs(arguments, *dataset, evaluates, draft);
    return evaluates;
  }
  const bool validates = input != nullptr && evaluates && validation_end > training_end;

  draft.paragraph();
  if (input) draft.code("let corpus = " + read_corpus(*input), {"input_dir"});
  draft.open("data");
  if (!input) {
    draft.comment("A run needs a `source`, and there is no `input_dir`.");
  } else {
    draft.code(training_end == 1
                   ? "source = corpus"
                   : fmt::format("source = part(corpus, 0, {})", literal(training_end)),
               {"split"}, "PaddleNLP's default split");
  }
  if (validates) {
    draft.code(fmt::format("validation = part(corpus, {}, {})", literal(training_end),
                           literal(validation_end)),
               {"do_eval", "evaluation_strategy"});
  } else if (input && evaluates) {
    draft.warn("split", "`split` leaves no data to evaluate on");
  }
  const bool pairs_length = fine_tunes(arguments) && !arguments.find("max_seq_length");
  const std::string_view length = pairs_length ? "max_length" : "max_seq_length";
  draft.code(fmt::format("seq_len = {}", arguments.count(length, pairs_length ? 2048 : 1024)),
             {length}, by_default);
  draft.close();
  return validates;
}

std::optional<int64_t> write_length(const Arguments& arguments, Draft& draft) {
  if (is_benchmark(arguments)) {
    draft.code("steps = 5", {"autotuner_benchmark"});
    return 5;
  }
  const std::optional<int64_t> steps = arguments.positive("max_steps");
  if (steps) {
    draft.code(fmt::format("steps = {}", *steps), {"max_steps"});
  } else if (const Given* epochs = arguments.find("num_train_epochs")) {
    if (epochs->number() == 0) throw epochs->mismatch("a number above 0");
    draft.code("epochs = " + literal(epochs->number()), {"num_train_epochs"});
  } else {
    draft.comment("A run needs `steps` or `epochs`, and there is no `max_steps` above 0.");
  }
  return steps;
}

double read_warmup(const Arguments& arguments, std::optional<int64_t> steps,
                   Draft::Names& sources) {
  const double ratio = arguments.number("warmup_ratio", 0, 1);
  if (const auto warmup = arguments.positive("warmup_steps")) {
    sources.emplace_back("warmup_steps");
    return static_cast<double>(*warmup);
  }
  if (ratio == 0) return 0;
  if (!steps) {
    throw Diagnostic(arguments.span("warmup_ratio"),
                     "`warmup_ratio` is a share of `max_steps`, which is not set")
        .help("add `--max_steps N` or `--warmup_steps N`, after `--`");
  }
  sources.emplace_back("warmup_ratio");
  const double warmup = ratio * static_cast<double>(*steps);
  return warmup < 1 ? 0 : warmup;  // It would be over before the first step.
}

std::string read_rate(const Arguments& arguments, std::optional<int64_t> steps,
                      Draft::Names& sources) {
  const std::string kind = arguments.text("lr_scheduler_type", "linear");
  const std::vector<std::string> kinds{"linear", "cosine", "constant", "constant_with_warmup",
                                       "polynomial"};
  if (std::ranges::count(kinds, kind) == 0) {
    throw arguments.find("lr_scheduler_type")
        ->mismatch(fmt::format("one of `{}`", fmt::join(kinds, "`, `")))
        .suggest(kind, kinds);
  }
  sources = {"learning_rate", "lr_scheduler_type"};
  const double peak = arguments.number("learning_rate", 5e-5);
  if (kind == "constant") return literal(peak);
  const double warmup = read_warmup(arguments, steps, sources);
  std::string rest = warmup > 0 ? ", warmup = " + literal(warmup) : "";
  if (kind == "constant_with_warmup") return fmt::format("constant({}{})", literal(peak), rest);

  const bool polynomial = kind == "polynomial";
  const std::string_view floor_name = polynomial ? "lr_end" : "min_learning_rate";
  const double floor = arguments.number(floor_name, polynomial              ? 1e-7
                                                    : fine_tunes(arguments) ? 0
                                                                            : 1e-5);
  sources.push_back(floor_name);
  if (const auto last = arguments.positive("decay_steps")) {
    rest += fmt::format(", steps = {}", *last);
    sources.emplace_back("decay_steps");
  }
  if (polynomial) {
    rest += ", power = " + literal(arguments.number("power", 1));
    sources.emplace_back("power");
  }
  const std::string function = kind == "cosine" ? kind : kind + "_decay";
  if (floor <= peak) {
    return fmt::format("{}(peak = {}, floor = {}{})", function, literal(peak), literal(floor),
                       rest);
  }
  // Paddle's formula then rises, and ours only falls.
  return fmt::format("warming_up({}, {}, fn(step) = {} - {}({}{})(step))", literal(peak),
                     literal(warmup), literal(floor), function, literal(floor - peak), rest);
}

void write_optimizer(const Arguments& arguments, std::optional<int64_t> steps, Draft& draft) {
  if (const std::string name = arguments.text("optim", "adamw");
      name != "adamw" && name != "adamw_custom") {
    throw Diagnostic(arguments.span("optim"), "`optim` asks for {}, and only AdamW is imported",
                     name)
        .help("import without it, and set `train.optimizer` in the program");
  }
  const auto beta = [&](std::string_view name, double otherwise) {
    const double value = arguments.number(name, otherwise);
    if (value >= 1) throw arguments.find(name)->mismatch("a number below 1");
    return literal(value);
  };
  Draft::Names sources;
  const std::string rate = read_rate(arguments, steps, sources);
  draft.code("optimizer = adamw(", {"optim"});
  draft.code(fmt::format("lr = {},", rate), sources, by_default);
  draft.code(fmt::format("betas = [{}, {}],", beta("adam_beta1", 0.9), beta("adam_beta2", 0.999)),
             {"adam_beta1", "adam_beta2"}, by_default);
  const Given* eps = arguments.find("adam_epsilon");
  draft.code(fmt::format("eps = {},", literal(eps ? eps->number(1e-30) : 1e-8)), {"adam_epsilon"},
             by_default);
  draft.code(fmt::format("weight_decay = {},", literal(arguments.number("weight_decay", 0))),
             {"weight_decay"}, by_default);
  draft.code(")");

  // Paddle clips only to a norm above 0.
  const Given* norm = arguments.find("max_grad_norm");
  const double clip = norm ? norm->number(-1e30) : 1;
  draft.code("clip_norm = " + (clip > 0 ? literal(clip) : "none"), {"max_grad_norm"}, by_default);
}

void write_precision(const Arguments& arguments, Draft& draft) {
  const bool bf16 = arguments.flag("bf16") == true;
  const bool fp16 = arguments.flag("fp16") == true;
  if (bf16 && fp16) {
    throw Diagnostic(arguments.span("fp16"), "`fp16` and `bf16` are both on")
        .also(arguments.span("bf16"), "`bf16` is set here");
  }
  if (fp16)
    draft.warn("fp16", "ppl has no `fp16`, and uses bf16, which needs no scaling of the loss");
  draft.code(bf16 || fp16 ? "precision = bf16" : "precision = fp32", {"bf16", "fp16"}, by_default);
}

void write_skip(const Arguments& arguments, Draft& draft) {
  std::vector<std::string> ranges;
  const auto add = [&](const Given& interval, const std::vector<Given>& ends) {
    if (ends.size() != 2 || ends[0].integer(1) > ends[1].integer(1))
      throw interval.mismatch("pairs of a first and a last step");
    ranges.push_back(fmt::format("{}..{}", ends[0].integer(), ends[1].integer() + 1));
  };
  for (const Given& given : arguments.repeats("skip_data_intervals")) {
    const std::vector<Given> items = given.items();
    if (!items.empty() && items[0].value.kind == yaml::Value::Kind::scalar) {
      add(given, items);
    } else {
      for (const Given& interval : items) add(interval, interval.items());
    }
  }
  if (ranges.empty()) return;
  draft.code(ranges.size() == 1 ? "skip = " + ranges[0]
                                : fmt::format("skip = flatten([{}])", fmt::join(ranges, ", ")),
             {"skip_data_intervals"});
}

void write_evaluation(const Arguments& arguments, const Shape& shape, Draft& draft) {
  if (read_strategy(arguments, "evaluation_strategy", "no") == "epoch") {
    draft.warn("evaluation_strategy",
               "ppl evaluates by steps, so under this `evaluation_strategy` only after the last");
  } else {
    const std::string_view name = arguments.positive("eval_steps") ? "eval_steps" : "logging_steps";
    draft.code(fmt::format("eval_every = {}", arguments.positive(name).value_or(500)), {name},
               by_default);
  }
  if (fine_tunes(arguments)) return;  // It evaluates on all the data.
  // In a pipeline, Paddle evaluates on batches of the training's size.
  constexpr int64_t batches = 10;
  const int64_t batch = shape.pp > 1 ? shape.micro_batch * shape.microbatches
                                     : arguments.count("per_device_eval_batch_size", 8);
  draft.code(fmt::format("eval_samples = {}", batches * batch * shape.dp),
             {shape.pp > 1 ? "" : "per_device_eval_batch_size"}, "ten batches, as in PaddleNLP");
}

// Paddle would start from other weights than the program.
void refuse_other_starts(const Arguments& arguments, const fs::path& folder) {
  if (arguments.flag("overwrite_output_dir") == true) {
    throw Diagnostic(
        arguments.span("overwrite_output_dir"),
        "`overwrite_output_dir` starts afresh over earlier checkpoints, and ppl resumes from them")
        .help(
            "add `--overwrite_output_dir false` after `--`, and give each run its own "
            "`output_dir`");
  }
  if (const auto files = match_glob(folder, "checkpoint-[0-9]*/*"); !files.empty()) {
    throw Diagnostic(arguments.span("output_dir"),
                     "Paddle would resume from {}, which ppl can't read",
                     files.back().parent_path().string())
        .help("give another `output_dir`");
  }
}

void write_checkpoint(const Arguments& arguments, Draft& draft) {
  const std::string folder = arguments.text("output_dir");
  if (folder.empty() || is_benchmark(arguments)) return;
  refuse_other_starts(arguments, expand_home(folder));
  draft.open("checkpoint");
  draft.code("dir = " + absolute_literal(folder), {"output_dir"});
  const std::string strategy = read_strategy(arguments, "save_strategy", "steps");
  if (strategy == "epoch") {
    draft.warn("save_strategy",
               "ppl can't save by epochs, so under this `save_strategy` it saves as by default");
  } else if (strategy == "no") {
    draft.code("every = none", {"save_strategy"});
  } else if (!arguments.find("save_steps") || arguments.positive("save_steps")) {
    draft.code(fmt::format("every = {}", arguments.count("save_steps", 500)),
               {"save_steps", "save_strategy"}, by_default);
  }
  if (const auto limit = arguments.positive("save_total_limit"))
    draft.code(fmt::format("retain = {}", *limit), {"save_total_limit"});
  draft.close();
}

}  // namespace

bool is_benchmark(const Arguments& arguments) {
  return arguments.flag("autotuner_benchmark") == true;
}

bool fine_tunes(const Arguments& arguments) {
  const Given* dataset = arguments.find("dataset_name_or_path");
  return arguments.flag("lora") == true || (dataset != nullptr && dataset->is_on());
}

void write_training(const Arguments& arguments, const Shape& shape, Draft& draft) {
  const bool validates = write_data(arguments, draft);

  draft.open("train");
  const std::optional<int64_t> steps = write_length(arguments, draft);
  draft.code(fmt::format("micro_batch = {}", shape.micro_batch),
             {"per_device_train_batch_size", "n_microbatches"}, by_default);
  draft.code(fmt::format("global_batch = {}", shape.micro_batch * shape.microbatches * shape.dp),
             {"gradient_accumulation_steps"}, "one microbatch on each replica");
  write_precision(arguments, draft);
  const Given* seed = arguments.find("seed");
  draft.code(fmt::format("seed = {}", seed ? seed->integer(0, int64_t{1} << 53) : 42), {"seed"},
             by_default);
  write_skip(arguments, draft);
  draft.paragraph();
  write_optimizer(arguments, steps, draft);
  draft.paragraph();
  if (validates) write_evaluation(arguments, shape, draft);
  draft.close();

  write_checkpoint(arguments, draft);
}

}  // namespace ppl::paddle
