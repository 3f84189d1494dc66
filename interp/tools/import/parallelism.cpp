#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "interp/language/syntax/literals.h"
#include "interp/tools/import/blocks.h"
#include "interp/tools/report/units.h"

namespace ppl::paddle {
namespace {

constexpr std::string_view config_name = "pipeline_parallel_config";
constexpr std::string_view mode_name = "pipeline_schedule_mode";
// Paddle's two ways to share out a sample's tokens compute the same.
constexpr std::array<std::string_view, 2> cp_names{"context_parallel_degree",
                                                   "sep_parallel_degree"};

Shape read_shape(const Arguments& arguments, int ranks) {
  Shape shape{.tp = arguments.positive("tensor_parallel_degree").value_or(1),
              .pp = arguments.positive("pipeline_parallel_degree").value_or(1),
              .micro_batch = arguments.count("per_device_train_batch_size", 8),
              .microbatches = arguments.count("gradient_accumulation_steps", 1)};
  for (const std::string_view name : cp_names) {
    const int64_t degree = arguments.positive(name).value_or(1);
    if (degree > 1 && shape.cp > 1)
      throw Diagnostic(arguments.span(name), "Paddle takes `{}`, but not both",
                       fmt::join(cp_names, "` or `"));
    shape.cp *= degree;
  }
  const int64_t replica = std::min<int64_t>(shape.tp * shape.pp, Given::max_count) * shape.cp;
  if (ranks % replica != 0) {
    throw Diagnostic(
        arguments.span(shape.pp > 1 ? "pipeline_parallel_degree" : "tensor_parallel_degree"),
        "`--ranks` is {}, but a replica takes {}", ranks, counted(replica, "rank"))
        .note(fmt::format("`tensor_parallel_degree` is {}, and `pipeline_parallel_degree` is {}{}",
                          shape.tp, shape.pp,
                          shape.cp > 1 ? fmt::format("; {} share each sample", shape.cp) : ""))
        .help(fmt::format("give a multiple of {}", replica));
  }
  shape.dp = ranks / replica;

  const int64_t parts = arguments.count("n_microbatches", 1);
  if (shape.micro_batch % parts != 0) {
    throw arguments.find("n_microbatches")
        ->mismatch(
            fmt::format("a divisor of `per_device_train_batch_size`, {}", shape.micro_batch));
  }
  shape.micro_batch /= parts;
  shape.microbatches *= parts;
  if (shape.microbatches > Given::max_count / (shape.micro_batch * shape.dp)) {
    throw Diagnostic(arguments.span("gradient_accumulation_steps"),
                     "a step would have more than {} samples", Given::max_count);
  }
  return shape;
}

struct Sharding {
  int stage = 0;
  bool offload = false;
};

Sharding read_sharding(const Arguments& arguments) {
  Sharding sharding;
  const Given* given = arguments.find("sharding");
  if (!given || !given->is_on()) return sharding;
  for (const Given& word : given->items()) {
    const std::string& text = word.text();
    if (text == "offload") {
      sharding.offload = true;
    } else if (sharding.stage == 0 && (text == "stage1" || text == "stage2" || text == "stage3")) {
      sharding.stage = text.back() - '0';
    } else if (sharding.stage == 0 && (text == "true" || text == "True" || text == "1")) {
      sharding.stage = 1;
    } else {
      throw word.mismatch("one of `stage1`, `stage2` and `stage3`");
    }
  }
  return sharding;
}

void write_zero(const Arguments& arguments, const Shape& shape, Draft& draft) {
  const Sharding sharding = read_sharding(arguments);
  const std::string_view degree_name =
      arguments.positive("sharding_degree") > arguments.positive("sharding_parallel_degree")
          ? "sharding_degree"
          : "sharding_parallel_degree";
  const std::optional<int64_t> given = arguments.positive(degree_name);
  const int64_t degree = given.value_or(sharding.stage > 0 ? shape.dp : 1);
  if (shape.dp % degree != 0) {
    throw Diagnostic(arguments.span(degree_name), "`{}` is {}, but these ranks hold {}",
                     degree_name, degree, counted(shape.dp, "replica"))
        .help(fmt::format("give `--ranks` a multiple of {}",
                          degree * shape.cp * shape.tp * shape.pp));
  }
  if (const auto plain = arguments.positive("data_parallel_degree");
      plain && *plain != shape.dp && *plain * degree != shape.dp) {
    throw Diagnostic(arguments.span("data_parallel_degree"),
                     "`data_parallel_degree` is {}, but these ranks hold {}", *plain,
                     counted(shape.dp, "replica"));
  }

  if (sharding.offload)
    draft.warn("sharding",
               "the `offload` of `sharding` is left out; `train.optimizer_state = host` does that");
  if (sharding.stage == 0) {
    if (degree > 1)
      draft.warn(degree_name, fmt::format("Paddle ignores `{}` without `sharding`", degree_name));
  } else if (degree == 1) {
    draft.warn("sharding", given ? fmt::format("Paddle ignores `sharding` when `{}` is 1, so "
                                               "nothing is sharded",
                                               degree_name)
                                 : "Paddle ignores `sharding` when there is one replica");
  } else {
    if (degree < shape.dp) {
      draft.warn(degree_name,
                 fmt::format("`{}` shards over groups of {} replicas, and ppl over all "
                             "{}, which takes less memory and computes the same",
                             degree_name, degree, shape.dp));
    }
    if (sharding.stage > 1 && shape.pp > 1 && arguments.flag("enable_auto_parallel") != true) {
      draft.warn("sharding",
                 "Paddle refuses a `sharding` above stage1 in a pipeline without "
                 "`enable_auto_parallel`; here it applies");
    }
    draft.code(fmt::format("zero = {}", sharding.stage), {"sharding", degree_name});
  }
}

// Without a degree, Paddle shares the experts out over the group that `moe_group` names.
void write_experts(const Arguments& arguments, const Model& model, const Shape& shape,
                   Draft& draft) {
  constexpr std::string_view degree_name = "expert_parallel_degree";
  const std::string group = arguments.text("moe_group", "none");
  const std::vector<std::string> groups{"dp",     "data",  "mp",   "tp",  "model",
                                        "expert", "dummy", "none", "None"};
  if (std::ranges::count(groups, group) == 0)
    throw arguments.find("moe_group")
        ->mismatch(fmt::format("one of `{}`", fmt::join(groups, "`, `")));
  const int64_t replicas = shape.dp * shape.cp;
  const bool over_replicas =
      group == "dp" || group == "data" || arguments.flag("use_expert_parallel") == true;
  const int64_t degree = arguments.positive(degree_name).value_or(1);
  const int64_t asked = degree > 1 ? degree : over_replicas ? replicas : 1;
  if (asked == 1) return;
  const std::string_view cause = degree > 1                    ? degree_name
                                 : arguments.find("moe_group") ? "moe_group"
                                                               : "use_expert_parallel";
  if (model.at_hand && !model.experts)
    throw Diagnostic(arguments.span(cause), "`{}` shares out experts, but the model has none",
                     cause);
  const int64_t ep = std::gcd(std::gcd(asked, replicas), model.experts.value_or(asked));
  if (ep != asked) {
    draft.warn(cause,
               fmt::format("`{}` shares the experts out over {} ranks, and ppl over {}, since "
                           "`ep` divides the experts and `dp * cp`; that computes the same",
                           cause, asked, ep));
  }
  if (arguments.positive("expert_tensor_parallel_degree").value_or(shape.tp) != shape.tp) {
    draft.warn("expert_tensor_parallel_degree",
               "`expert_tensor_parallel_degree` is left out: `tp` splits each expert, which "
               "computes the same");
  }
  draft.code(fmt::format("ep = {}", ep), {cause});
}

void write_mesh(const Arguments& arguments, const Model& model, const Shape& shape, Draft& draft) {
  draft.open("mesh");
  draft.code(
      fmt::format("dp = {}", shape.dp), {"data_parallel_degree"},
      shape.cp > 1 ? "the ranks, divided by cp, tp and pp" : "the ranks, divided by tp and pp");
  if (shape.cp > 1) draft.code(fmt::format("cp = {}", shape.cp), {cp_names[0], cp_names[1]});
  draft.code(fmt::format("tp = {}", shape.tp), {"tensor_parallel_degree"});
  draft.code(fmt::format("pp = {}", shape.pp), {"pipeline_parallel_degree"});
  if (arguments.flag("sequence_parallel") == true) {
    if (shape.tp > 1) {
      draft.code("sequence_parallel = true", {"sequence_parallel"});
    } else {
      draft.warn("sequence_parallel", "`sequence_parallel` is ignored, since `tp` is 1");
    }
  }
  write_experts(arguments, model, shape, draft);
  write_zero(arguments, shape, draft);
  draft.close();
}

// The argument that asks for split backward, and the word that does.
struct Split {
  std::string_view argument;
  std::string_view word;
  Span span;
};

struct Config {
  std::optional<Split> split;
  std::optional<std::string_view> dualpipe;  // The argument that asks for it.
  std::vector<std::string> others;
};

Config read_config(const Arguments& arguments) {
  static const std::vector<std::string> known{"enable_split_backward",
                                              "auto_parallel_sync_shared_params",
                                              "best_unbalanced_scheduler",
                                              "disable_batch_p2p_comm",
                                              "disable_p2p_cache_shape",
                                              "disable_partial_send_recv",
                                              "enable_clear_every_step_cache",
                                              "enable_delay_scale_loss",
                                              "enable_dp_comm_overlap",
                                              "enable_dynamic_shape",
                                              "enable_offload_queue",
                                              "enable_overlap_p2p_comm",
                                              "enable_release_grads",
                                              "enable_send_recv_overlap",
                                              "enable_sharding_comm_overlap",
                                              "enable_timer",
                                              "forward_backward_overlap_scheduler"};
  Config config;
  if (constexpr std::string_view name = "split_backward"; arguments.flag(name) == true)
    config.split = {name, name, arguments.span(name)};
  if (arguments.flag("use_dualpipev") == true) config.dualpipe = "use_dualpipev";
  const Given* given = arguments.find(config_name);
  if (!given) return config;
  for (const Given& word : given->items()) {
    const std::string& text = word.text();
    if (text == "use_dualpipev") {
      config.dualpipe = config_name;
      continue;
    }
    if (std::ranges::count(known, text) == 0) {
      throw Diagnostic(word.value.span, "`{}` has no option {}", config_name, syntax::quote(text))
          .suggest(text, known);
    }
    if (text == known[0]) {
      config.split = {config_name, known[0], word.value.span};
    } else {
      config.others.push_back(text);
    }
  }
  return config;
}

// Ours, by Paddle's name. PaddleNLP's help has the second spelling of Eager1F1B.
const std::map<std::string, std::string_view> schedules{
    {"FThenB", "gpipe"}, {"1F1B", "one_f_one_b"}, {"Eager1F1B", "eager_1f1b"},
    {"VPP", "vpp"},      {"ZBH1", "zb_h1"},       {"Eager-1F1B", "eager_1f1b"},
    {"ZBVPP", "zb_v"}};

std::string read_mode(const Arguments& arguments) {
  std::string mode = arguments.text(mode_name, "1F1B");
  if (schedules.contains(mode)) return mode;
  const std::vector<std::string> names{"FThenB", "1F1B", "Eager1F1B", "VPP", "ZBH1", "ZBVPP"};
  throw arguments.find(mode_name)
      ->mismatch(fmt::format("one of `{}`", fmt::join(names, "`, `")))
      .suggest(mode, names);
}

// The mode in which Paddle runs the pipeline, with a warning for each argument that it passes over.
std::string settle_mode(const Arguments& arguments, Shape& shape, Draft& draft) {
  const std::string asked = read_mode(arguments);
  const int64_t chunks = arguments.positive("virtual_pp_degree").value_or(1);
  const bool interleaves = asked == "VPP" || asked == "ZBVPP";
  // Only auto parallelism has modes, so one that fits the other arguments implies it.
  const bool automatic = arguments.flag("enable_auto_parallel")
                             .value_or(arguments.find(mode_name) && (chunks == 1 || interleaves));
  const std::string_view idle = shape.pp == 1 ? "without a pipeline"
                                : automatic && shape.microbatches == 1
                                    ? "when `gradient_accumulation_steps` is 1"
                                    : "";
  std::string mode = !idle.empty() ? "1F1B" : automatic ? asked : chunks > 1 ? "VPP" : "1F1B";
  if (arguments.find(mode_name) && mode != asked) {
    draft.warn(mode_name, fmt::format("Paddle ignores `{}` {}", mode_name,
                                      idle.empty() ? "without `enable_auto_parallel`" : idle));
  }
  if (mode == "VPP" || mode == "ZBVPP") {
    shape.chunks = chunks;
  } else if (chunks > 1) {
    draft.warn("virtual_pp_degree",
               fmt::format("Paddle ignores `virtual_pp_degree` {}, so a rank has one chunk",
                           idle.empty() ? "unless `pipeline_schedule_mode` is VPP" : idle));
  }
  const int64_t least = schedules.at(mode) == "eager_1f1b" ? 2 * shape.pp - 1 : shape.pp;
  if (idle.empty() && (automatic || mode == "VPP") && mode != "FThenB" &&
      shape.microbatches < least) {
    draft.warn(
        "gradient_accumulation_steps",
        fmt::format(
            "Paddle's {} refuses a `gradient_accumulation_steps` below {} on {}, which ppl allows",
            mode, least, counted(shape.pp, "pipeline rank")));
  }
  return mode;
}

void write_layers(const Model& model, const Shape& shape, Draft& draft) {
  const int64_t stages = shape.pp * shape.chunks;
  if (!model.layers || *model.layers % stages == 0) {
    draft.code("layers = even", {}, "as Paddle cuts; `balanced` goes by cost");
    return;
  }
  const std::string_view degree =
      shape.chunks > 1 ? "virtual_pp_degree" : "pipeline_parallel_degree";
  draft.warn(degree, fmt::format("`{}` makes {} stages, which don't divide {}: {}", degree, stages,
                                 counted(*model.layers, "layer"),
                                 *model.layers < stages
                                     ? "Paddle refuses that, and here some stages have no layer"
                                     : "Paddle may refuse that, or cut elsewhere"));
  draft.code("layers = even", {}, "`balanced` goes by cost");
}

// It changes no result, so it is on as asked, whatever Paddle would do.
void write_split(const Arguments& arguments, const Split& split, const std::string& mode,
                 const Shape& shape, Draft& draft) {
  const std::string condition =
      shape.pp == 1   ? "without a pipeline"
      : mode != "VPP" ? "unless `pipeline_schedule_mode` is VPP"
      : shape.microbatches != shape.pp
          ? "unless `gradient_accumulation_steps` equals `pipeline_parallel_degree`"
          : lack_of_compiling(arguments);
  if (!condition.empty()) {
    draft.warn(split.argument, split.span,
               fmt::format("Paddle ignores `{}` {}; here it applies", split.word, condition));
  }
  draft.code("split_backward = true", {split.argument});
}

void write_schedule(const std::string& mode, const Shape& shape, bool splits, Draft& draft) {
  const bool lacks_v = mode == "ZBVPP" && shape.chunks != 2;
  if (lacks_v) {
    draft.warn(mode_name,
               "ppl's counterpart of the `pipeline_schedule_mode` ZBVPP, `zb_v`, needs two chunks; "
               "`vpp` with split backward computes the same");
  }
  if (mode == "VPP" && shape.chunks > 1 && shape.microbatches == shape.pp)
    draft.comment("With as many microbatches as ranks, Paddle runs every forward job first.");
  draft.code(fmt::format("schedule = {}", lacks_v ? "vpp" : schedules.at(mode)), {mode_name},
             "Paddle's choice");
  if (shape.chunks > 1) draft.code(fmt::format("chunks = {}", shape.chunks), {"virtual_pp_degree"});
  if (lacks_v && !splits) draft.code("split_backward = true", {mode_name});
}

void write_pipeline(const Arguments& arguments, const Model& model, Shape& shape, Draft& draft) {
  const Config config = read_config(arguments);
  const bool has_block = shape.pp > 1 || config.split;
  if (has_block) draft.open("pipeline");
  const std::string mode = settle_mode(arguments, shape, draft);
  if (!config.others.empty()) {
    draft.comment(fmt::format("Of `{}`, these have no effect here: {}.", config_name,
                              fmt::join(config.others, ", ")));
  }
  if (config.dualpipe && shape.pp == 1) {
    draft.warn(*config.dualpipe, "`use_dualpipev` is ignored without a pipeline");
  } else if (config.dualpipe) {
    shape.chunks = 2;
    draft.code("schedule = dualpipe_v", {*config.dualpipe});
    draft.code("chunks = 2", {"virtual_pp_degree"}, "as the schedule needs");
  } else if (shape.pp > 1) {
    write_schedule(mode, shape, config.split.has_value(), draft);
  }
  if (config.split) write_split(arguments, *config.split, mode, shape, draft);
  if (shape.pp > 1) write_layers(model, shape, draft);
  if (has_block) draft.close();
}

}  // namespace

Shape write_parallelism(const Arguments& arguments, const Model& model, int ranks, Draft& draft) {
  Shape shape = read_shape(arguments, ranks);
  write_mesh(arguments, model, shape, draft);
  write_pipeline(arguments, model, shape, draft);
  return shape;
}

}  // namespace ppl::paddle
