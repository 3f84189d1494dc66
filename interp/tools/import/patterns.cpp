#include "interp/tools/import/patterns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "interp/language/syntax/literals.h"

namespace ppl::paddle {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view patterns_name = "refined_ops_patterns";
constexpr std::string_view refined_name = "refined_recompute";

// Each is tried on the model.
constexpr size_t max_patterns = 100;

// Ours, by the name in Paddle's PIR or in its older programs.
const std::map<std::string, std::string> ops = [] {
  std::map<std::string, std::string> names{
      {"matmul_v2", "matmul"},         {"elementwise_add", "add"},
      {"elementwise_mul", "multiply"}, {"reshape2", "reshape"},
      {"transpose2", "transpose"},     {"fused_rotary_position_embedding", "rope"},
      {"fused_rms_norm", "rms_norm"}};
  for (const char* same : {"matmul", "add", "multiply", "scale", "flash_attn", "softmax", "swiglu",
                           "silu", "gelu", "dropout", "layer_norm", "reshape", "transpose", "split",
                           "concat", "cast", "pow", "mean", "rsqrt"})
    names[same] = same;
  return names;
}();

struct Pattern {
  std::vector<Given> before;  // Paddle's `pre_ops`.
  std::vector<Given> main;
  std::vector<Given> after;
  int64_t count = 0;
};

Pattern read_pattern(const Given& given, const std::string& title) {
  const Words keys{"main_ops", "num", "pre_ops", "suf_ops"};
  const yaml::Value& map = given.value;
  if (map.kind != yaml::Value::Kind::map)
    throw Diagnostic(map.span, "{} is not a map of `{}`", title, fmt::join(keys, "`, `"));
  std::map<std::string, Given> fields;
  for (size_t i = 0; i < map.keys.size(); ++i) {
    const yaml::Value& key = map.keys[i];
    if (std::ranges::count(keys, key.text) == 0) {
      throw Diagnostic(key.span, "{} has the unknown key {}", title, syntax::quote(key.text))
          .note(fmt::format("its keys are `{}`", fmt::join(keys, "`, `")))
          .suggest(key.text, keys);
    }
    if (!fields.try_emplace(key.text, Given{key.text, map.items[i]}).second)
      throw Diagnostic(key.span, "{} has `{}` twice", title, key.text);
  }
  for (const std::string& key : keys) {
    if (fields.contains(key)) continue;
    throw Diagnostic(map.span, "{} has no `{}`", title, key)
        .help(key == "num" ? "Paddle needs all four keys; a `num` of -1 keeps every match"
                           : "Paddle needs all four keys; `pre_ops` and `suf_ops` may be `[]`");
  }

  const auto names = [&](const std::string& key) {
    const Given& field = fields.at(key);
    if (field.value.kind != yaml::Value::Kind::list) throw field.mismatch("a list of ops' names");
    std::vector<Given> items = field.items();
    for (const Given& item : items) {
      const std::string& name = item.value.text;
      if (item.value.kind != yaml::Value::Kind::scalar || name.empty() ||
          std::isalpha(static_cast<unsigned char>(name[0])) == 0)
        throw item.mismatch("names of ops");
    }
    return items;
  };
  try {
    Pattern pattern{names("pre_ops"), names("main_ops"), names("suf_ops"),
                    fields.at("num").integer()};
    if (pattern.main.empty())
      throw Diagnostic(fields.at("main_ops").value.span, "`main_ops` names no op");
    return pattern;
  } catch (Diagnostic& error) {
    error.headline = fmt::format("in {}, {}", title, error.headline);
    throw;
  }
}

// In our names. Sets the problem of `keep` if Paddle has no such op.
Words translate(const std::vector<Given>& chain, bool whole_norm, Keep& keep) {
  Words words;
  for (const Given& op : chain) {
    std::string name = op.text();
    if (name.ends_with('_')) name.pop_back();  // It works in place.
    const auto known = ops.find(name);
    if (known == ops.end()) {
      words.push_back(name);
      if (!keep.problem.empty()) continue;
      Words names;
      for (const auto& entry : ops) names.push_back(entry.first);
      const std::string advice = name.starts_with("pd_op.") ? "drop the `pd_op.`"
                                 : name == "rms_norm"
                                     ? "did you mean `fused_rms_norm`?"
                                     : Diagnostic({}, "").suggest(name, names).advice;
      keep.span = op.value.span;
      keep.problem = fmt::format("a layer in Paddle has no op {}{}", syntax::quote(name),
                                 advice.empty() ? "" : " (" + advice + ")");
      continue;
    }
    // Paddle spells out a norm that it doesn't fuse, where ppl has one op.
    const std::string& ours = known->second;
    if (!whole_norm && (ours == "pow" || ours == "mean" || ours == "rsqrt" || ours == "multiply")) {
      if (words.empty() || words.back() != "rms_norm") words.emplace_back("rms_norm");
    } else {
      words.push_back(ours);
    }
  }
  return words;
}

// Paddle's casts are not ours, and a chain here looks through them.
Words without_casts(Words words) {
  std::erase(words, "cast");
  return words;
}

void write_rule(const Arguments& arguments, const Model& model, const Shape& shape,
                const Pattern& pattern, Keep& keep) {
  const bool whole_norm = model.gpt || arguments.flag("use_fused_rms_norm") == true;
  Words before = translate(pattern.before, whole_norm, keep);
  const Words main = translate(pattern.main, whole_norm, keep);
  Words after = translate(pattern.after, whole_norm, keep);
  // A norm's steps are one op here, even where only some of them are to be kept.
  if (!whole_norm && main.front() == "rms_norm" && !before.empty() && before.back() == "rms_norm")
    before.pop_back();
  if (!whole_norm && main.back() == "rms_norm" && !after.empty() && after.front() == "rms_norm")
    after.erase(after.begin());

  keep.rule = pattern.count < 0 ? "keep" : fmt::format("keep {}", pattern.count);
  const auto add = [&](std::string_view word, const Words& chain) {
    if (!chain.empty()) keep.rule += fmt::format("{} {}", word, fmt::join(chain, " -> "));
  };
  add("", without_casts(main).empty() ? main : without_casts(main));
  add(" after", without_casts(before));
  add(" before", without_casts(after));

  Words chain = before;
  for (const Words* more : {&main, &std::as_const(after)})
    chain.insert(chain.end(), more->begin(), more->end());
  const auto on = [&](std::string_view name) { return arguments.flag(name) == true; };
  if (pattern.count > 0 && std::ranges::count(chain, "matmul") > 0 &&
      (on("fuse_attention_qkv") || on("fuse_attention_ffn"))) {
    keep.remarks.emplace_back(
        "may count other ops than in Paddle, where the products that `fuse_attention_qkv` and "
        "`fuse_attention_ffn` merge count as one");
  }
  const auto has = [&](const Words& part) { return !std::ranges::search(chain, part).empty(); };
  if ((on("bf16") || on("fp16")) && has({"softmax", "matmul"})) {
    keep.remarks.emplace_back(
        "may match nothing in Paddle, which in 16 bits casts after the softmax; ppl looks through "
        "casts, and keeps what it matches");
  }
  if (on("sequence_parallel") && shape.tp > 1 && has({"matmul", "add"})) {
    keep.remarks.emplace_back(
        "may match nothing in Paddle, where `sequence_parallel` puts a reshard between a product "
        "and the residual's add; ppl looks through that, and keeps what it matches");
  }
  const auto only_casts = [](const Words& part) {
    return !part.empty() && without_casts(part).empty();
  };
  if (only_casts(before) || only_casts(after)) {
    keep.remarks.emplace_back(
        "may keep more than in Paddle: ppl has other casts, so its rule leaves out the `cast` that "
        "narrows the pattern");
  }
}

}  // namespace

std::vector<Keep> read_patterns(const Arguments& arguments, const Model& model,
                                const Shape& shape) {
  const Given* given = arguments.find(patterns_name);
  if (!given) return {};
  const std::vector<Given> items = given->items();
  if (items.size() > max_patterns)
    throw Diagnostic(given->value.span, "there are more than {} patterns", max_patterns);
  std::vector<Keep> keeps;
  for (const Given& item : items) {
    Keep keep{patterns_name, item.value.span,
              fmt::format("pattern {} of `{}`", keeps.size() + 1, patterns_name)};
    write_rule(arguments, model, shape, read_pattern(item, keep.title), keep);
    keeps.push_back(std::move(keep));
  }
  return keeps;
}

std::vector<Keep> read_refined_recompute(const Arguments& arguments, const Model& model,
                                         const Shape& shape) {
  // The rules for Llama, and for GPT-2.
  static const std::map<std::string, std::pair<Words, Words>> targets{
      {"flash_attn", {{"flash_attn"}, {"flash_attn"}}},
      {"attention_column_ln", {{"q_proj", "k_proj", "v_proj"}, {"c_attn"}}},
      {"attention_row_ln", {{"o_proj"}, {"1 c_proj"}}},
      {"mlp_column_ln", {{"gate_proj", "up_proj"}, {"c_fc"}}},
      {"mlp_row_ln", {{"down_proj"}, {"c_proj after gelu"}}}};
  const Given* given = arguments.find(refined_name);
  if (!given) return {};

  std::vector<Keep> keeps;
  for (const Given& item : given->items()) {
    const size_t colon = item.text().find(':');
    if (colon == std::string::npos) throw item.mismatch("entries such as `flash_attn:-1`");
    const std::string name = item.text().substr(0, colon);
    const auto target = targets.find(name);
    if (target == targets.end()) {
      Words names;
      for (const auto& entry : targets) names.push_back(entry.first);
      throw Diagnostic(item.value.span, "`{}` has no op {}", refined_name, syntax::quote(name))
          .note(fmt::format("it has `{}`", fmt::join(names, "`, `")))
          .suggest(name, names);
    }
    Given count = item;
    count.value.text.erase(0, colon + 1);
    const int64_t reach = count.integer();

    const std::string title = fmt::format("`{}` of `{}`", name, refined_name);
    std::erase_if(keeps, [&](const Keep& earlier) { return earlier.title == title; });
    if (reach == 0) continue;
    const std::optional<int64_t> all = shape.pp > 1 ? shape.chunks : model.layers;
    for (const std::string& rule : model.gpt ? target->second.second : target->second.first) {
      Keep& keep = keeps.emplace_back(Keep{refined_name, item.value.span, title, "keep " + rule});
      if (reach > 0 && (!all || reach < *all)) keep.reach = reach;
      if (shape.tp == 1 && name != "flash_attn")
        keep.problem = "Paddle ignores it without tensor parallelism";
    }
  }
  return keeps;
}

}  // namespace ppl::paddle
