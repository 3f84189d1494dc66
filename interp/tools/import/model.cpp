#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "interp/tools/import/adapter.h"
#include "interp/tools/import/blocks.h"
#include "support/error.h"
#include "support/files/json.h"

namespace ppl::paddle {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// The model's arguments, as they will be written.
using Overrides = std::vector<std::pair<std::string_view, std::string>>;

constexpr std::array<std::pair<std::string_view, std::string_view>, 5> sizes{{
    {"num_hidden_layers", "layers"},
    {"hidden_size", "dim"},
    {"num_attention_heads", "heads"},
    {"intermediate_size", "ffn"},
    {"vocab_size", "vocab"},
}};

Json read_config(const fs::path& folder) {
  try {
    return read_json_file(folder / "config.json");
  } catch (const RunError& error) {
    throw Diagnostic({}, "{}", error.what())
        .help("`--model` takes the folder that holds the model's config.json");
  }
}

// The first of the keys that holds an integer. What is wrong with a config, `from_config` says.
std::optional<int64_t> count_in(const Json& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config.contains(key) && config[key].is_number_integer()) return config[key].get<int64_t>();
  }
  return std::nullopt;
}

bool mentions(std::string_view text, std::string_view word) {
  return normalized(text).find(word) != std::string::npos;
}

// PaddleNLP's Llama derives from the sizes what config.json spells out for its own.
void override_llama(const Arguments& arguments, const Json& config, Overrides& overrides) {
  const std::optional<int64_t> heads = arguments.positive("num_attention_heads");
  const std::optional<int64_t> own = count_in(config, {"num_key_value_heads"});
  if (const auto kv_heads = arguments.positive("num_key_value_heads")) {
    overrides.emplace_back("kv_heads", std::to_string(*kv_heads));
  } else if (heads && own > 0 && own == count_in(config, {"num_attention_heads"}) &&
             *heads % *own != 0) {
    overrides.emplace_back("kv_heads", std::to_string(*heads));
  }
  if (count_in(config, {"head_dim"}) && (heads || arguments.find("hidden_size")))
    overrides.emplace_back("head_dim", "none");
  const std::optional<int64_t> vocab = arguments.positive("vocab_size");
  if (vocab && count_in(config, {"pad_token_id"}) >= *vocab)
    overrides.emplace_back("padding", "none");
}

// A model that is not at hand may have experts. `first_k_dense_replace` is also set where none has.
void override_experts(const Arguments& arguments, const Json& config, Model& model,
                      Overrides& overrides, Draft::Names& sources) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> names{{
      {"n_routed_experts", "experts"},
      {"num_experts", "experts"},
      {"num_local_experts", "experts"},
      {"num_experts_per_tok", "chosen"},
      {"n_shared_experts", "shared_experts"},
      {"moe_intermediate_size", "expert_ffn"},
      {"aux_loss_alpha", "balance"},
      {"first_k_dense_replace", "dense_layers"},
  }};
  model.experts = count_in(config, {"n_routed_experts", "num_experts", "num_local_experts"});
  for (const auto& [argument, parameter] : names) {
    const Given* given = arguments.find(argument);
    if (!given || (!model.experts && (parameter == "dense_layers" || !given->is_on()))) continue;
    if (model.at_hand && !model.experts)
      throw Diagnostic(given->value.span, "`{}` is for a mixture of experts, and the model is none",
                       argument);
    if (parameter == "experts") model.experts = arguments.count(argument, 0);
    std::erase_if(overrides, [own = parameter](const auto& entry) { return entry.first == own; });
    overrides.emplace_back(parameter, literal(arguments.number(argument, 0, Given::max_count)));
    sources.push_back(argument);
  }
}

bool has_type(const Json& config, const char* type) {
  return config.contains("model_type") && config["model_type"] == type;
}

// Whether the run starts from the weights in the model's folder.
bool continues(const Arguments& arguments) {
  return arguments.flag("continue_training").value_or(fine_tunes(arguments)) &&
         !is_benchmark(arguments);
}

void override_gpt(const Arguments& arguments, const Json& config, Overrides& overrides) {
  // As PaddleNLP does, a fresh table of positions grows to hold a sample.
  const int64_t own = count_in(config, {"max_position_embeddings", "n_positions"})
                          .value_or(has_type(config, "gpt") ? 512 : 1024);
  const int64_t positions = std::max(arguments.count("max_position_embeddings", own),
                                     arguments.count("max_seq_length", 1024));
  if (positions != own && !continues(arguments))
    overrides.emplace_back("positions", std::to_string(positions));

  if (!arguments.find("hidden_dropout_prob") && !arguments.find("attention_probs_dropout_prob"))
    return;
  const std::string hidden = literal(arguments.number("hidden_dropout_prob", 0.1, 1));
  const std::string attention = literal(arguments.number("attention_probs_dropout_prob", 0.1, 1));
  overrides.emplace_back(
      "dropout",
      hidden == attention
          ? hidden
          : fmt::format("{{embedding: {0}, attention: {1}, residual: {0}}}", hidden, attention));
}

std::string call(std::string_view function, const std::optional<std::string>& folder,
                 const Overrides& overrides) {
  std::vector<std::string> parts;
  if (folder) parts = {literal(*folder), "architecture = paddlenlp_architecture"};
  for (const auto& [name, value] : overrides) parts.push_back(fmt::format("{} = {}", name, value));
  std::string line = fmt::format("{}({})", function, fmt::join(parts, ", "));
  if (line.size() <= 94) return line;
  return fmt::format("{}(\n{})", function, fmt::join(parts, ",\n"));
}

std::vector<std::string> stand_ins(const Model& model, bool biased) {
  const std::string start = model.gpt ? "gpt2(positions = 16, dropout = 0.1"
                                      : fmt::format("llama(ffn = 16, qkv_bias = {}", biased);
  std::vector<std::string> samples;
  for (const bool flash : {true, false}) {
    if (model.flash == !flash) continue;
    samples.push_back(
        fmt::format("{}, layers = 2, dim = 16, heads = 2, vocab = 16, attention = {}_attention)",
                    start, flash ? "flash" : "plain"));
  }
  return samples;
}

void refuse_unreadable_weights(const Arguments& arguments, bool has_path) {
  if (const Given* resume = arguments.find("resume_from_checkpoint"); resume && resume->is_on()) {
    throw Diagnostic(
        resume->value.span,
        "`resume_from_checkpoint` asks for a checkpoint of Paddle's, which ppl can't read")
        .help(
            "leave it out; to start from its weights, save them as a Hugging Face folder, and give "
            "that to `--model`, with `continue_training`");
  }
  if (continues(arguments) && !has_path) {
    const char* const cause = arguments.find("continue_training") ? "continue_training"
                              : arguments.flag("lora") == true    ? "lora"
                                                                  : "dataset_name_or_path";
    throw Diagnostic(arguments.span(cause),
                     "`{}` starts from a model's weights, and no model is named", cause)
        .help("import with `--model DIR`, a Hugging Face folder");
  }
}

void mention_dropout(const Arguments& arguments, const Model& model, Draft& draft) {
  for (const std::string_view rate : {"hidden_dropout_prob", "attention_probs_dropout_prob"}) {
    if (!model.gpt && arguments.number(rate, 0, 1) > 0)
      draft.warn(rate, fmt::format("Paddle ignores `{}` in this model, as does ppl", rate));
  }
}

void warn_of_other_family(const Arguments& arguments, const Model& model, Draft& draft) {
  const char* const key = arguments.find("model_type") ? "model_type" : "model_name_or_path";
  const std::string name = fs::path(arguments.text(key)).filename();
  const bool says_gpt = mentions(name, "gpt");
  if (says_gpt == mentions(name, "llama") || says_gpt == model.gpt) return;
  draft.warn(key, fmt::format("`{}` names a {}, and the config.json is of another family; the "
                              "program follows the config.json",
                              key, says_gpt ? "GPT" : "Llama"));
}

}  // namespace

Model write_model(const Arguments& arguments, std::optional<fs::path> folder, Draft& draft) {
  const std::string weights = arguments.text("model_name_or_path");
  const std::string name = arguments.text("config_name", weights);
  if (continues(arguments) && !folder && name != weights) {
    throw Diagnostic(
        arguments.span("config_name"),
        "under `continue_training`, ppl reads the config and the weights from one folder")
        .help("put both in one, and give that to `--model`");
  }
  std::error_code absent;
  if (!folder && !name.empty() && fs::exists(fs::path(name) / "config.json", absent)) folder = name;
  const Json config = folder ? read_config(*folder) : Json::object();

  Model model{.at_hand = folder.has_value(),
              .gpt = folder ? has_type(config, "gpt2") || has_type(config, "gpt")
                            : mentions(arguments.text("model_type", name), "gpt"),
              .layers = count_in(config, {"num_hidden_layers", "n_layer"}),
              .flash = arguments.flag("use_flash_attention")};
  if (folder) warn_of_other_family(arguments, model, draft);
  Overrides overrides;
  Draft::Names sources{"model_name_or_path", "config_name"};
  for (const auto& [argument, parameter] : sizes) {
    if (!arguments.find(argument)) continue;
    overrides.emplace_back(parameter, std::to_string(arguments.count(argument, 0)));
    sources.push_back(argument);
  }
  if (arguments.find("num_hidden_layers")) model.layers = arguments.count("num_hidden_layers", 0);
  const bool complete = folder || !name.empty() || (overrides.size() == sizes.size() && !model.gpt);
  if (model.gpt) {
    override_gpt(arguments, config, overrides);
    sources.insert(sources.end(), {"max_position_embeddings", "hidden_dropout_prob",
                                   "attention_probs_dropout_prob"});
  } else if (!config.contains("kv_lora_rank")) {
    override_llama(arguments, config, overrides);
    sources.emplace_back("num_key_value_heads");
  }
  override_experts(arguments, config, model, overrides, sources);
  if (complete && !model.flash) model.flash = false;
  if (model.flash == false) overrides.emplace_back("attention", "plain_attention");
  sources.emplace_back("use_flash_attention");

  // The program may be saved anywhere.
  std::optional<std::string> path;
  if (folder) path = fs::weakly_canonical(fs::absolute(*folder)).string();
  if (!folder && !name.empty()) path = name;

  refuse_unreadable_weights(arguments, path.has_value());
  if (continues(arguments)) sources.emplace_back("continue_training");
  const char* const function = continues(arguments) ? "pretrained" : path ? "from_config" : "llama";

  draft.paragraph();
  mention_dropout(arguments, model, draft);
  if (complete && !arguments.find("use_flash_attention"))
    draft.comment("PaddleNLP's attention is the plain one, unless `use_flash_attention` is set.");
  if (path && !folder) {
    draft.warn("model_name_or_path",
               "`model_name_or_path` is no folder with a config.json, which has the model's shape; "
               "import with `--model DIR`, or put such a folder in the program");
  }
  Draft::Names lora_sources;
  const std::optional<std::string> lora =
      read_lora(arguments, continues(arguments), draft, lora_sources);
  const std::string start = lora ? "let base = " : "model ";
  if (complete) {
    draft.code(start + call(function, path, overrides), sources);
  } else {
    draft.warn("model_name_or_path",
               "without `model_name_or_path` the program has no model; import with `--model DIR`, "
               "the folder of its config.json, or add one");
    std::string line = "# " + start + call("from_config", "DIR", overrides);
    std::ranges::replace(line, '\n', ' ');
    draft.code(line, sources);
  }

  if (lora)
    draft.code(fmt::format("{}model lora(base{})", complete ? "" : "# ", *lora), lora_sources);

  std::erase_if(overrides, [](const auto& entry) { return entry.first == "layers"; });
  overrides.emplace_back("layers", "2");
  model.samples = folder ? std::vector{call("from_config", path, overrides)}
                         : stand_ins(model, mentions(name, "qwen"));
  if (lora) {
    for (std::string& sample : model.samples) sample = fmt::format("lora({})", sample);
  }
  return model;
}

}  // namespace ppl::paddle
