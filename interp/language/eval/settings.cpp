#include "interp/language/eval/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "interp/language/eval/model_tokenizer.h"

namespace ppl {
namespace {

using A = const Argument&;

constexpr int64_t max_count = Settings::max_count;

// Words such as `bf16` are strings that stdlib defines.
size_t choice(A a, std::initializer_list<std::string_view> words, std::string_view more = {}) {
  const auto* text = a.value.as<Text>();
  const auto* found = text ? std::ranges::find(words, text->text) : words.end();
  if (found == words.end())
    throw a.mismatch(fmt::format("`{}`{}", fmt::join(words.begin(), words.end(), "` or `"), more));
  return found - words.begin();
}

int count(A a, int64_t most) { return static_cast<int>(a.integer(1, most)); }

int64_t byte_count(A a) { return static_cast<int64_t>(std::min(a.number_at_least(1), 0x1p62)); }

// Here and below, `none` takes back what an earlier block set.
std::optional<int64_t> optional_count(A a) {
  return a.given() ? std::optional(a.integer(1, max_count)) : std::nullopt;
}

std::optional<std::filesystem::path> optional_path(A a) {
  return a.given() ? std::optional(a.path()) : std::nullopt;
}

void set_validation(Settings& s, A a) {
  if (a.given()) s.validation = a.unwrap<TokenSource>().source;
}

void set_epochs(Settings& s, A a) {
  if (!a.given()) return;
  if (a.number() <= 0) throw a.mismatch("a number above 0");
  s.epochs = a.number();
}

void set_skip(Settings& s, A a) {
  if (!a.given()) return;
  std::set<int64_t> steps;
  for (const Argument& step : a.one_or_more()) steps.insert(step.integer(1, max_count));
  s.skip.assign(steps.begin(), steps.end());
}

Object function(A a, std::string_view parameters) {
  if (!is_function(a.value)) throw a.mismatch(fmt::format("a function of ({})", parameters));
  return a.value;
}

void set_schedule(Settings& s, A a) {
  s.searches = a.value.as<Text>() && a.text() == "auto";
  if (!s.searches) s.schedule = function(a, "rank, ranks, chunks, microbatches");
}

void set_layers(Settings& s, A a) {
  if (!a.value.as<List>()) {
    const auto word = choice(a, {"balanced", "even"}, ", or a list of counts");
    s.layers = word == 1 ? LayerRule::even : LayerRule::balanced;
    return;
  }
  StageSizes sizes;
  for (const Argument& count : a.items()) {
    const double sublayers = count.number_at_least(0) * sublayers_per_layer;
    if (std::fmod(sublayers, 1) != 0 || sublayers > max_count)
      throw count.mismatch("counts of layers such as 2 or 2.5");
    sizes.push_back(static_cast<int>(sublayers));
  }
  s.layers = sizes;
}

void set_clip_norm(Settings& s, A a) {
  // As in Megatron and Paddle, 0 turns clipping off.
  const bool off = !a.given() || a.number_at_least(0) == 0;
  s.clip_norm = off ? std::numeric_limits<double>::infinity() : a.number();
}

void set_freeze(Settings& s, A a) {
  for (const Argument& glob : a.one_or_more()) s.freeze.push_back({*a.span, glob.text()});
}

struct Row {
  std::string_view key;
  void (*set)(Settings& s, A a);
};

const std::array rows{
    Row{"model", [](Settings& s, A a) { a.as<Instance>(), s.model = a.value; }},

    Row{"mesh.pp", [](Settings& s, A a) { s.mesh.pp = count(a, Settings::max_ranks); }},
    Row{"mesh.dp", [](Settings& s, A a) { s.mesh.dp = count(a, Settings::max_mesh_ranks); }},
    Row{"mesh.cp", [](Settings& s, A a) { s.mesh.cp = count(a, Settings::max_mesh_ranks); }},
    Row{"mesh.ep", [](Settings& s, A a) { s.mesh.ep = count(a, Settings::max_mesh_ranks); }},
    Row{"mesh.expert_capacity",
        [](Settings& s, A a) { s.mesh.expert_capacity = a.number_at_least(1); }},
    Row{"mesh.tp", [](Settings& s, A a) { s.mesh.tp = count(a, Settings::max_ranks); }},
    Row{"mesh.sequence_parallel", [](Settings& s, A a) { s.mesh.sequence_parallel = a.flag(); }},
    Row{"mesh.tp_blocks", [](Settings& s, A a) { s.mesh.tp_blocks = count(a, 16); }},
    Row{"mesh.zero", [](Settings& s, A a) { s.mesh.zero = static_cast<int>(a.integer(0, 3)); }},

    Row{"pipeline.schedule", set_schedule},
    Row{"pipeline.chunks", [](Settings& s, A a) { s.chunks = count(a, Settings::max_stages); }},
    Row{"pipeline.split_backward", [](Settings& s, A a) { s.split_backward = a.flag(); }},
    Row{"pipeline.layers", set_layers},

    Row{"data.source", [](Settings& s, A a) { s.source = a.unwrap<TokenSource>().source; }},
    Row{"data.seq_len", [](Settings& s, A a) { s.seq_len = a.integer(1, max_count); }},
    Row{"data.shuffle", [](Settings& s, A a) { s.shuffle = a.flag(); }},
    Row{"data.documents",
        [](Settings& s, A a) {
          s.isolates = choice(a, {"joined", "isolated"}) == 1;
        }},
    Row{"data.packing",
        [](Settings& s, A a) {
          s.whole_examples = choice(a, {"whole", "stream"}) == 0;
        }},
    Row{"data.too_long",
        [](Settings& s, A a) {
          s.too_long = static_cast<TooLong>(choice(a, {"refuse", "truncate", "drop"}));
        }},
    Row{"data.validation", set_validation},

    Row{"train.steps", [](Settings& s, A a) { s.steps = optional_count(a); }},
    Row{"train.global_batch", [](Settings& s, A a) { s.global_batch = a.integer(1, max_count); }},
    Row{"train.micro_batch", [](Settings& s, A a) { s.micro_batch = a.integer(1, max_count); }},
    Row{"train.optimizer", [](Settings& s, A a) { s.optimizer = a.unwrap<Optimizer>(); }},
    Row{"train.optimizer_state",
        [](Settings& s, A a) {
          s.optimizer_on_host = choice(a, {"device", "host"}) == 1;
        }},
    Row{"train.clip_norm", set_clip_norm},
    Row{"train.precision",
        [](Settings& s, A a) {
          choice(a, {"fp32", "bf16"});
          s.precision = dtype_named(a.text()).value();
        }},
    Row{"train.seed", [](Settings& s, A a) { s.seed = a.integer(0); }},
    Row{"train.freeze", set_freeze},
    Row{"train.loss", [](Settings& s, A a) { s.loss = function(a, "logits, targets"); }},
    Row{"train.whole_logits", [](Settings& s, A a) { s.whole_logits = a.flag(); }},
    Row{"train.deterministic", [](Settings& s, A a) { s.deterministic = a.flag(); }},
    Row{"train.epochs", set_epochs},
    Row{"train.eval_every", [](Settings& s, A a) { s.eval_every = optional_count(a); }},
    Row{"train.eval_samples", [](Settings& s, A a) { s.eval_samples = optional_count(a); }},
    Row{"train.skip", set_skip},

    Row{"checkpoint.dir", [](Settings& s, A a) { s.checkpoint.dir = optional_path(a); }},
    Row{"checkpoint.every", [](Settings& s, A a) { s.checkpoint.every = optional_count(a); }},
    Row{"checkpoint.every_minutes",
        [](Settings& s, A a) {
          if (a.given()) s.checkpoint.every_minutes = a.number_at_least(0);
        }},
    Row{"checkpoint.retain", [](Settings& s, A a) { s.checkpoint.retain = optional_count(a); }},
    Row{"checkpoint.retain_every",
        [](Settings& s, A a) { s.checkpoint.retain_every = optional_count(a); }},
    Row{"checkpoint.from", [](Settings& s, A a) { s.checkpoint.from = optional_path(a); }},

    Row{"cluster.memory", [](Settings& s, A a) { s.memory_bytes = byte_count(a); }},
    Row{"cluster.host_memory", [](Settings& s, A a) { s.host_memory_bytes = byte_count(a); }},
    Row{"cluster.device", [](Settings& s, A a) { s.device = read_device_sheet(a); }},
    Row{"cluster.per_node",
        [](Settings& s, A a) { s.per_node = count(a, Settings::max_mesh_ranks); }},
};

// Settings that mean nothing without another.
struct Dependent {
  std::string_view key, needs;
};

constexpr std::array dependents{Dependent{"train.eval_every", "data.validation"},
                                Dependent{"train.eval_samples", "data.validation"},
                                Dependent{"checkpoint.every", "checkpoint.dir"},
                                Dependent{"checkpoint.every_minutes", "checkpoint.dir"},
                                Dependent{"checkpoint.retain", "checkpoint.dir"},
                                Dependent{"checkpoint.retain_every", "checkpoint.dir"}};

// Of each setting in a block: its block, and its own name.
std::vector<std::pair<std::string, std::string>> split_keys() {
  std::vector<std::pair<std::string, std::string>> keys;
  for (const Row& row : rows) {
    const size_t dot = row.key.find('.');
    if (dot != std::string_view::npos)
      keys.emplace_back(row.key.substr(0, dot), row.key.substr(dot + 1));
  }
  return keys;
}

}  // namespace

Settings::Settings(const Program& program, Span file) : file_(std::move(file)) {
  for (const auto& [key, setting] : program.settings) {
    set({setting.value, &setting.span, key});
    spans_[key] = setting.span;
  }
  check_together(program);
  settle_data();
}

void Settings::settle_data() {
  for (std::shared_ptr<const DataSource>* data : {&source, &validation}) {
    if (!*data) continue;
    isolated |= std::ranges::any_of((*data)->ingredients, &Ingredient::has_rows);
    if (!model.is_none())
      *data = with_model_tokenizer(*data, *model.as<Instance>(), span_of("model"));
  }
  isolated = isolates.value_or(isolated);
}

void Settings::check_together(const Program& program) const {
  if (steps && epochs) {
    throw Diagnostic(span_of("train.epochs"), "`train.steps` and `train.epochs` are both set")
        .also(span_of("train.steps"), "`steps` is set here")
        .help("a run's length is one or the other: drop one, or set it to `none`");
  }
  if (!whole_examples && too_long != TooLong::refuse) {
    throw Diagnostic(span_of("data.too_long"), "`data.too_long` is only for whole examples")
        .also(span_of("data.packing"), "`stream` cuts them, so none is too long");
  }
  for (const auto& [key, needs] : dependents) {
    if (program.has(key) && !program.has(needs))
      throw Diagnostic(span_of(key), "`{}` needs `{}`, which is not set", key, needs);
  }
}

void Settings::set(const Argument& argument) {
  std::ranges::find(rows, argument.name, &Row::key)->set(*this, argument);
}

const Span& Settings::span_of(std::string_view key, std::string_view otherwise) const {
  for (const std::string_view wanted : {key, otherwise}) {
    if (const auto found = spans_.find(wanted); found != spans_.end()) return found->second;
  }
  return file_;
}

void check_block_name(const ast::Name& block) {
  std::vector<std::string> blocks{"recompute", "layout"};
  for (const auto& key : split_keys()) {
    if (key.first == block.text) return;
    blocks.push_back(key.first);
  }
  throw Diagnostic(block.span, "no block of settings is named `{}`", block.text)
      .label("unknown block")
      .suggest(block.text, blocks);
}

std::string check_setting_name(const ast::Name& block, const ast::Name& setting) {
  if (block.text == "recompute" || block.text == "layout") {
    throw Diagnostic(block.span, "`{}` holds rules, and has no settings", block.text)
        .help(fmt::format("write them in a program, as a `{} {{ ... }}` block", block.text));
  }
  check_block_name(block);
  std::string key = block.text + "." + setting.text;
  if (std::ranges::count(rows, key, &Row::key) > 0) return key;
  Diagnostic unknown =
      Diagnostic(setting.span, "`{}` has no setting named `{}`", block.text, setting.text)
          .label("unknown setting");
  if (constexpr std::string_view owner = "optimizer."; setting.text.starts_with(owner))
    throw std::move(unknown).help(advice_on_optimizer(setting.text.substr(owner.size())));
  std::vector<std::string> names;
  for (const auto& [owner, name] : split_keys()) {
    if (name == setting.text)
      throw std::move(unknown).help(fmt::format("it belongs in `{}`", owner));
    if (owner == block.text) names.push_back(name);
  }
  throw std::move(unknown)
      .note(fmt::format("it has {}", fmt::join(names, ", ")))
      .help(advice_on_optimizer(setting.text))
      .suggest(setting.text, names);
}

std::vector<std::string_view> displaced_by(std::string_view key) {
  if (key == "train.steps") return {"train.epochs"};
  if (key == "train.epochs") return {"train.steps"};
  return {};
}

std::vector<std::string_view> dependents_of(std::string_view key) {
  std::vector<std::string_view> keys;
  for (const Dependent& dependent : dependents) {
    if (dependent.needs == key) keys.push_back(dependent.key);
  }
  return keys;
}

std::string key_of_setting(std::string_view name) {
  for (const auto& [block, setting] : split_keys()) {
    if (setting == name) return fmt::format("{}.{}", block, setting);
  }
  return {};
}

std::string advice_on_optimizer(std::string_view name) {
  const auto advise = [](std::string_view argument) {
    return fmt::format("set `train.optimizer` to `adamw({} = ...)`", argument);
  };
  if (name == "lr" || name == "learning_rate") return advise("lr");
  if (name == "betas" || name == "eps" || name == "weight_decay") return advise(name);
  if (name == "warmup" || name == "warmup_steps")
    return "set `train.optimizer` to `adamw(lr = cosine(peak = ..., warmup = ...))`";
  return {};
}

std::vector<std::string> setting_keys() {
  std::vector<std::string> keys;
  for (const auto& [block, setting] : split_keys())
    keys.push_back(fmt::format("{}.{}", block, setting));
  return keys;
}

std::vector<std::string> words_of_setting(std::string_view key) {
  static const std::map<std::string_view, std::vector<std::string>> choices{
      {"pipeline.schedule",
       {"gpipe", "one_f_one_b", "vpp", "eager_1f1b", "looped_bfs", "zb_h1", "zb_v", "dualpipe_v",
        "auto"}},
      {"pipeline.layers", {"balanced", "even"}},
      {"data.documents", {"joined", "isolated"}},
      {"data.packing", {"whole", "stream"}},
      {"data.too_long", {"refuse", "truncate", "drop"}},
      {"train.optimizer_state", {"device", "host"}},
      {"train.precision", {"fp32", "bf16"}},
      {"cluster.device", {"a100", "h100", "h100_500w", "h200", "b200"}}};
  return choices.contains(key) ? choices.at(key) : std::vector<std::string>{};
}

Diagnostic with_choices(Diagnostic error, std::string_view key, const ast::Expr& value) {
  const std::vector<std::string> words = words_of_setting(key);
  const auto* literal = std::get_if<ast::Literal>(&value.node);
  const auto* quoted = literal ? std::get_if<std::string>(&literal->value) : nullptr;
  const auto* variable = std::get_if<ast::Variable>(&value.node);
  if (words.empty() || (!quoted && !variable)) return error;

  const std::string& word = quoted ? *quoted : variable->name;
  const auto fixed = [&](const char* help, const std::string& name) {
    return std::move(error).help(help).replace(value.span, name);
  };
  // Most words are strings, but these settings take the values that their words name.
  const bool takes_names = key == "pipeline.schedule" || key == "cluster.device";
  if (quoted && !takes_names) return error;  // Its headline has the words.
  if (quoted && std::ranges::count(words, word) > 0) return fixed("drop the quotes", word);
  if (key == "pipeline.schedule") {
    if (word == "1f1b" || word == "1F1B") return fixed("1F1B is `one_f_one_b`", "one_f_one_b");
    if (word == "interleaved") return fixed("interleaved 1F1B is `vpp`", "vpp");
  }
  if (variable) error.notes.clear();  // Quotes wouldn't help.
  return std::move(error)
      .note(fmt::format("the words for `{}` are `{}`", key, fmt::join(words, "`, `")))
      .suggest(word, words);
}

}  // namespace ppl
