#include "interp/eval/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace ppl {
namespace {

using A = const Argument&;

// Positions and sample counts are 32-bit in the kernels.
constexpr int64_t max_count = std::numeric_limits<int32_t>::max();

constexpr std::string_view no_checkpoints = "it neither saves nor resumes checkpoints";
constexpr std::string_view no_evaluation = "it does not evaluate";

// For a setting whose default is all that this version does.
void only(A a, bool is_default, std::string_view reason) {
  if (!is_default)
    throw unavailable(*a.span, fmt::format("`{} = {}`", a.name, a.span->text().substr(0, 40)),
                      reason);
}

// Words such as `bf16` are strings that stdlib defines.
size_t choice(A a, std::initializer_list<std::string_view> words, std::string_view more = {}) {
  const auto* text = a.value.as<Text>();
  const auto* found = text ? std::ranges::find(words, text->text) : words.end();
  if (found == words.end())
    throw a.mismatch(fmt::format("`{}`{}", fmt::join(words, "` or `"), more));
  return found - words.begin();
}

int count(A a, int64_t most) { return static_cast<int>(a.integer(1, most)); }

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
    s.layers = static_cast<LayerRule>(choice(a, {"balanced", "even"}, ", or a list of counts"));
    return;
  }
  LayerCounts counts;
  for (const Argument& count : a.items())
    counts.push_back(static_cast<int>(count.integer(0, max_count)));
  s.layers = counts;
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
  std::string_view refusal = {};  // If there is no `set`.
};

const std::array rows{
    Row{"model", [](Settings& s, A a) { a.as<Instance>(), s.model = a.value; }},

    Row{"mesh.pp", [](Settings& s, A a) { s.mesh.pp = count(a, Settings::max_ranks); }},
    Row{"mesh.dp", [](Settings& s, A a) { s.mesh.dp = count(a, Settings::max_mesh_ranks); }},
    Row{"mesh.tp", [](Settings& s, A a) { s.mesh.tp = count(a, Settings::max_ranks); }},
    Row{"mesh.sequence_parallel", [](Settings& s, A a) { s.mesh.sequence_parallel = a.flag(); }},
    Row{"mesh.zero", [](Settings& s, A a) { s.mesh.zero = static_cast<int>(a.integer(0, 3)); }},

    Row{"pipeline.schedule", set_schedule},
    Row{"pipeline.chunks", [](Settings& s, A a) { s.chunks = count(a, Settings::max_stages); }},
    Row{"pipeline.split_backward", [](Settings& s, A a) { s.split_backward = a.flag(); }},
    Row{"pipeline.layers", set_layers},

    Row{"data.source", [](Settings& s, A a) { s.source = a.unwrap<TokenSource>().source; }},
    Row{"data.seq_len", [](Settings& s, A a) { s.seq_len = a.integer(1, max_count); }},
    Row{"data.shuffle", [](Settings& s, A a) { s.shuffle = a.flag(); }},
    Row{"data.documents",
        [](Settings&, A a) {
          only(a, choice(a, {"joined", "isolated"}) == 0, "attention spans a whole sample");
        }},
    Row{"data.validation", nullptr, no_evaluation},

    Row{"train.steps", [](Settings& s, A a) { s.steps = a.integer(1, max_count); }},
    Row{"train.global_batch", [](Settings& s, A a) { s.global_batch = a.integer(1, max_count); }},
    Row{"train.micro_batch", [](Settings& s, A a) { s.micro_batch = a.integer(1, max_count); }},
    Row{"train.optimizer", [](Settings& s, A a) { s.optimizer = a.unwrap<Optimizer>(); }},
    Row{"train.clip_norm", set_clip_norm},
    Row{"train.precision",
        [](Settings& s, A a) {
          s.precision = static_cast<DType>(choice(a, {"fp32", "bf16"}));
        }},
    Row{"train.seed", [](Settings& s, A a) { s.seed = a.integer(0); }},
    Row{"train.freeze", set_freeze},
    Row{"train.loss", [](Settings& s, A a) { s.loss = function(a, "logits, targets"); }},
    Row{"train.deterministic", [](Settings& s, A a) { s.deterministic = a.flag(); }},
    Row{"train.epochs", nullptr, "a run's length is given in `steps`"},
    Row{"train.eval_every", nullptr, no_evaluation},
    Row{"train.skip", nullptr, "it trains on every batch"},

    Row{"checkpoint.dir", nullptr, no_checkpoints},
    Row{"checkpoint.every", nullptr, no_checkpoints},
    Row{"checkpoint.retain", nullptr, no_checkpoints},
    Row{"checkpoint.retain_every", nullptr, no_checkpoints},
    Row{"checkpoint.from", nullptr, no_checkpoints},

    Row{"cluster.memory",
        [](Settings& s, A a) {
          s.memory_bytes = static_cast<int64_t>(std::min(a.number_at_least(1), 0x1p62));
        }},
    Row{"cluster.device", [](Settings& s, A a) { s.device = read_device_sheet(a); }},
    Row{"cluster.per_node",
        [](Settings& s, A a) { s.per_node = count(a, Settings::max_mesh_ranks); }},
};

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
  check_block_name(block);
  std::string key = block.text + "." + setting.text;
  if (const auto* row = std::ranges::find(rows, key, &Row::key); row != rows.end()) {
    if (!row->set) throw unavailable(setting.span, fmt::format("`{}`", key), row->refusal);
    return key;
  }
  Diagnostic unknown =
      Diagnostic(setting.span, "`{}` has no setting named `{}`", block.text, setting.text)
          .label("unknown setting");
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

Diagnostic with_choices(Diagnostic error, std::string_view key, const ast::Expr& value) {
  static const std::map<std::string_view, std::vector<std::string>> choices{
      {"pipeline.schedule",
       {"gpipe", "one_f_one_b", "vpp", "eager_1f1b", "looped_bfs", "zb_h1", "zb_v", "auto"}},
      {"pipeline.layers", {"balanced", "even"}},
      {"data.documents", {"joined", "isolated"}},
      {"train.precision", {"fp32", "bf16"}}};
  const auto* literal = std::get_if<ast::Literal>(&value.node);
  const auto* quoted = literal ? std::get_if<std::string>(&literal->value) : nullptr;
  const auto* variable = std::get_if<ast::Variable>(&value.node);
  if (!choices.contains(key) || (!quoted && !variable)) return error;

  const std::vector<std::string>& words = choices.at(key);
  const std::string& word = quoted ? *quoted : variable->name;
  if (key == "pipeline.schedule") {
    const auto fixed = [&](const char* help, const std::string& name) {
      return std::move(error).help(help).replace(value.span, name);
    };
    if (quoted && std::ranges::count(words, word) > 0) return fixed("drop the quotes", word);
    if (word == "1f1b" || word == "1F1B") return fixed("1F1B is `one_f_one_b`", "one_f_one_b");
    if (word == "interleaved") return fixed("interleaved 1F1B is `vpp`", "vpp");
  } else if (quoted) {
    return error;  // Its headline has the words.
  }
  return std::move(error)
      .note(fmt::format("the words for `{}` are `{}`", key, fmt::join(words, "`, `")))
      .suggest(word, words);
}

std::string_view refusal_of_name(std::string_view name) {
  if (name == "jsonl" || name == "tokens" || name == "blend" || name == "tokenizer") {
    return "its sources are `text` and `random_tokens`, and its tokens are bytes";
  }
  return {};
}

Diagnostic unavailable(const Span& span, std::string_view what, std::string_view reason) {
  return Diagnostic(span, "this version of ppl refuses {}: {}", what, reason);
}

}  // namespace ppl
