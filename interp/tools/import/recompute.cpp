#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "interp/compiler/jobs/cut_stages.h"
#include "interp/tools/driver/session.h"
#include "interp/tools/import/patterns.h"
#include "interp/tools/report/units.h"

namespace ppl::paddle {
namespace {

constexpr std::string_view granularity_name = "recompute_granularity";
constexpr std::string_view interval_name = "pp_recompute_interval";
constexpr std::string_view spared_name = "no_recompute_layers";

std::string read_segment(const Arguments& arguments, const Model& model) {
  const std::string granularity = arguments.text(granularity_name, "full");
  if (granularity == "full") return "decoder_layer";
  if (granularity == "full_attn") return model.gpt ? "attn" : "self_attn";
  if (granularity == "core_attn")
    return !model.flash ? "attend" : *model.flash ? "flash_attention" : "plain_attention";
  throw arguments.find(granularity_name)
      ->mismatch("`full`, `full_attn` or `core_attn`")
      .suggest(granularity, {"full", "full_attn", "core_attn"});
}

std::set<int64_t> read_spared(const Arguments& arguments) {
  std::set<int64_t> layers;
  if (const Given* given = arguments.find(spared_name)) {
    for (const Given& layer : given->items()) layers.insert(layer.integer(0));
  }
  return layers;
}

// Tries each rule, below those before it that matched, and records why one matches nothing.
void try_rules(const Model& model, const std::string& segment, std::vector<Keep>& keeps) {
  if (keeps.empty()) return;
  const Target target{.machine = test_machine(DeviceKind::cpu),
                      .thoroughness = Thoroughness::guess};
  Session session(target);
  const auto plan = [&](const std::string& sample, const std::string& rules) {
    session.prepare(
        session.script.with(fmt::format("model {}\ndata {{ seq_len = 1 }}\n"
                                        "train {{ global_batch = 1 }}\nrecompute {{\n{}}}",
                                        sample, rules)),
        target);
  };

  std::vector<bool> matched(keeps.size());
  std::vector<std::string> problems(keeps.size());
  for (const std::string& sample : model.samples) {
    std::string rules = fmt::format("each {}\n", segment);
    try {
      plan(sample, rules);
    } catch (const Diagnostic&) {
      return;  // The model is at fault, as the whole program's check will say.
    }
    for (size_t i = 0; i < keeps.size(); ++i) {
      if (!keeps[i].problem.empty()) continue;
      try {
        plan(sample, rules + keeps[i].rule + "\n");
        rules += keeps[i].rule + "\n";
        matched[i] = true;
      } catch (const Diagnostic& error) {
        const bool is_chain = error.primary.span.text() == keeps[i].rule && !error.notes.empty();
        problems[i] = is_chain ? error.notes[0] : error.headline;
      }
    }
  }
  for (size_t i = 0; i < keeps.size(); ++i) {
    if (matched[i] || !keeps[i].problem.empty()) continue;
    keeps[i].problem = problems[i];
    const auto names = [&](const char* op) { return keeps[i].rule.find(op) != std::string::npos; };
    if (model.flash && names(*model.flash ? "softmax" : "flash_attn"))
      keeps[i].problem += *model.flash ? ", since `use_flash_attention` is on"
                                       : ", since `use_flash_attention` is off";
  }
}

// The layers that keep the same ops: those within a reach, and within no shorter one.
struct Tier {
  std::optional<int64_t> reach;
  std::vector<std::string> conditions;
};

std::vector<Tier> find_tiers(const std::vector<Keep>& keeps, const std::set<int64_t>& spared,
                             const Model& model, const Shape& shape) {
  std::set<int64_t> reaches;
  for (const Keep& keep : keeps) {
    if (keep.reach && keep.problem.empty()) reaches.insert(*keep.reach);
  }
  std::vector<Tier> tiers;
  for (const int64_t reach : reaches) {
    tiers.push_back(
        {reach,
         {shape.pp == 1 ? fmt::format("layer < {}", reach)
                        : fmt::format("stage >= {}", (shape.chunks - reach) * shape.pp)}});
  }
  tiers.emplace_back();
  for (Tier& tier : tiers) {
    if (!spared.empty())
      tier.conditions.push_back(fmt::format("not (layer in [{}])", fmt::join(spared, ", ")));
  }

  // A rule for no layer would be an error. Past these sizes, so is the program.
  const int64_t stages = shape.pp * shape.chunks;
  constexpr int64_t max_layers = 500'000;
  if (!model.layers || *model.layers < 1 || *model.layers > max_layers ||
      stages > Settings::max_stages)
    return tiers;
  const std::vector<int> counts =
      share_evenly(static_cast<int>(*model.layers), static_cast<int>(stages));
  std::set<std::optional<int64_t>> used;
  for (int64_t stage = 0, layer = 0; stage < stages; ++stage) {
    for (const int64_t end = layer + counts[stage]; layer < end; ++layer) {
      if (spared.contains(layer)) continue;
      const auto first =
          reaches.lower_bound(shape.pp == 1 ? layer + 1 : shape.chunks - stage / shape.pp);
      used.insert(first == reaches.end() ? std::nullopt : std::optional(*first));
    }
  }
  std::erase_if(tiers, [&](const Tier& tier) { return !used.contains(tier.reach); });
  return tiers;
}

void write_keeps(const std::vector<Keep>& keeps, const Tier& tier, bool warns, Draft& draft) {
  for (const Keep& keep : keeps) {
    if (keep.problem.empty()) {
      if (keep.reach && (!tier.reach || *keep.reach < *tier.reach)) continue;
      for (size_t i = 0; warns && i < keep.remarks.size(); ++i)
        draft.warn(keep.argument, keep.span, keep.title + " " + keep.remarks[i]);
      draft.code(keep.rule, {keep.argument});
    } else if (warns) {
      const bool repeats = &keep != keeps.data() && (&keep - 1)->title == keep.title &&
                           !(&keep - 1)->problem.empty();
      if (!repeats) {
        draft.warn(keep.argument, keep.span,
                   fmt::format("{} matches nothing: {}", keep.title, keep.problem));
      }
      draft.comment(keep.rule);
    }
  }
}

// With a warning, if there are any.
void ignore(std::vector<Keep>& keeps, std::string_view condition, Draft& draft) {
  if (keeps.empty()) return;
  const std::string_view argument = keeps[0].argument;
  draft.warn(argument, fmt::format("Paddle ignores `{}` {}", argument, condition));
  for (const Keep& keep : std::exchange(keeps, {})) draft.comment(keep.rule);
}

// Whether `pp_recompute_interval` leaves anything to recompute.
bool heed_interval(const Arguments& arguments, const Shape& shape, bool whole_layers,
                   Draft& draft) {
  const Given* given = arguments.find(interval_name);
  const int64_t interval = given ? given->integer(0) : 1;
  if (interval == 1) return true;
  if (shape.pp == 1 || !whole_layers || arguments.flag("enable_auto_parallel") == true) {
    draft.warn(interval_name,
               "Paddle ignores `pp_recompute_interval`, but for whole layers in a pipeline without "
               "`enable_auto_parallel`");
    return true;
  }
  draft.warn(interval_name, interval == 0
                                ? "a `pp_recompute_interval` of 0 turns `recompute` off"
                                : "`pp_recompute_interval` joins layers into one segment, and ppl "
                                  "recomputes each from its own input, which computes the same");
  return interval != 0;
}

}  // namespace

void write_recompute(const Arguments& arguments, const Model& model, const Shape& shape,
                     Draft& draft) {
  const std::string segment = read_segment(arguments, model);
  const std::set<int64_t> spared = read_spared(arguments);
  std::vector<Keep> keeps = read_patterns(arguments, model, shape);
  std::vector<Keep> refined = read_refined_recompute(arguments, model, shape);

  draft.paragraph();
  if (arguments.flag("recompute") != true ||
      !heed_interval(arguments, shape, segment == "decoder_layer", draft)) {
    for (std::vector<Keep>* rules : {&keeps, &refined})
      ignore(*rules, "without `recompute`", draft);
    return;
  }
  if (arguments.positive("sr")) draft.warn("sr", "Paddle's recompute ignores `sr`");
  if (arguments.flag("enable_auto_parallel") == true)
    ignore(refined, "under `enable_auto_parallel`", draft);
  if (const std::string lack = lack_of_compiling(arguments); !keeps.empty() && !lack.empty()) {
    draft.warn(keeps[0].argument,
               fmt::format("Paddle ignores `{}` {}; here it applies", keeps[0].argument, lack));
  }
  if (!keeps.empty() && !refined.empty()) {
    draft.warn(refined[0].argument,
               "Paddle heeds `refined_ops_patterns` under `enable_auto_parallel`, and otherwise "
               "`refined_recompute`; here both apply");
  }
  keeps.insert(keeps.end(), refined.begin(), refined.end());
  try_rules(model, segment, keeps);

  const std::vector<Tier> tiers = find_tiers(keeps, spared, model, shape);
  if (tiers.empty()) {
    draft.warn(spared_name, "`no_recompute_layers` lists every layer, so nothing is recomputed");
    return;
  }
  if (!spared.empty() && model.layers && *spared.rbegin() >= *model.layers) {
    draft.warn(
        spared_name,
        fmt::format(
            "`no_recompute_layers` lists layer {}, but it counts from 0, and the model has {}",
            *spared.rbegin(), counted(*model.layers, "layer")));
  }
  if (!spared.empty() && shape.pp > 1 && segment == "decoder_layer" &&
      arguments.flag("enable_auto_parallel") != true) {
    draft.warn(spared_name,
               "Paddle refuses `no_recompute_layers` for whole layers in a pipeline without "
               "`enable_auto_parallel`; here it applies");
  }
  draft.open("recompute");
  for (const Tier& tier : tiers) {
    draft.code(fmt::format("each {}{}{}", segment, tier.conditions.empty() ? "" : " where ",
                           fmt::join(tier.conditions, " and ")),
               {"recompute", granularity_name, spared_name});
    write_keeps(keeps, tier, &tier == tiers.data(), draft);
  }
  draft.close();
}

}  // namespace ppl::paddle
