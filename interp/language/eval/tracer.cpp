#include "interp/language/eval/tracer.h"

#include <algorithm>

#include "interp/compiler/graph/ops.h"
#include "interp/compiler/graph/optimizer_rule.h"
#include "interp/language/eval/log_fields.h"
#include "kernels/philox.h"

namespace ppl {
namespace {

kernel::RandomNormal initializer_of(const Naming::NamedWeight& weight, uint64_t seed) {
  const auto& [random, value, zero_row] = weight.param->initializer;
  // A constant is a draw with no deviation, which leaves the padding zero.
  if (!random) return kernel::RandomNormal{.stddev = 0, .mean = value};
  kernel::RandomNormal draw{value, random_stream(seed, weight.paths.front()).key};
  if (zero_row) {
    const int64_t row_elements = dense_strides(weight.param->shape).front();
    draw.zeros_first = *zero_row * row_elements;
    draw.zeros_end = draw.zeros_first + row_elements;
  }
  return draw;
}

void freeze(std::vector<Weight>& weights, const Label& glob) {
  require_match(weights, glob, "train.freeze");
  for (Weight& weight : weights) weight.frozen |= matches(glob.text, weight.paths);
}

// An optional third parameter is the function's own, unless its name says otherwise.
bool takes_batch(const Object& loss) {
  const auto* closure = loss.as<Closure>();
  if (!closure || closure->function->parameters.size() < 3) return false;
  const auto& [name, fallback] = closure->function->parameters[2];
  return !fallback || name.text == "batch";
}

}  // namespace

void require_match(const std::vector<Weight>& weights, const Label& glob, std::string_view owner) {
  const auto matches_any = [&](const std::string& text) {
    return std::ranges::any_of(weights,
                               [&](const Weight& weight) { return matches(text, weight.paths); });
  };
  if (matches_any(glob.text)) return;
  Diagnostic error =
      Diagnostic(glob.span, "`{}` has \"{}\", which matches no weight", owner, glob.text)
          .note(weights.empty()
                    ? "the model has none"
                    : fmt::format("the first weight's path is `{}`", weights[0].path()));
  if (matches_any("*." + glob.text))
    throw std::move(error).help(
        fmt::format("a glob matches a whole path: write \"*.{}\"", glob.text));
  std::vector<std::string> paths(weights.size());
  std::ranges::transform(weights, paths.begin(), &Weight::path);
  throw std::move(error).suggest(glob.text, paths);
}

bool is_tensor(const Object& object) {
  return object.as<Traced>() || object.as<Param>() || object.as<StepNumber>();
}

Shape shape_of(const Object& tensor) {
  if (tensor.as<StepNumber>()) return {};
  return tensor.as<Traced>() ? tensor.as<Traced>()->tensor.shape() : tensor.as<Param>()->shape;
}

List shape_field(const Object& tensor) {
  if (!tensor.as<Traced>()) return list_of(shape_of(tensor));
  return list_of(tensor.as<Traced>()->tensor.extents(), [](const Extent& extent) {
    Object number = extent.size;
    number.sample_run = extent.run;
    return number;
  });
}

Extents extents_of(const Argument& shape) {
  Extents extents;
  for (const Argument& item : shape.items())
    extents.push_back({item.integer(), item.value.sample_run});
  return extents;
}

Tracer::Tracer(const Settings& settings, const Naming& naming)
    : settings(settings), naming_(&naming), weight_nodes_(naming.weights.size(), no_id) {
  graph_.mesh = settings.mesh;
  graph_.precision = settings.precision;
  graph_.deterministic = settings.deterministic;
  graph_.optimizer_on_host = settings.optimizer_on_host;
  graph_.micro_batch = settings.micro_batch;
  graph_.vocabulary = std::numeric_limits<int32_t>::max();
  for (const Naming::NamedWeight& weight : naming.weights) {
    graph_.weights.push_back({.paths = weight.paths,
                              .shape = weight.param->shape,
                              .initializer = initializer_of(weight, settings.seed),
                              .frozen = weight.param->frozen,
                              .is_buffer = weight.param->is_buffer});
  }
  for (const Label& glob : settings.freeze) freeze(graph_.weights, glob);
}

Graph Tracer::trace(Evaluator& evaluator, const Settings& settings, const Naming& naming,
                    StandIns stand_ins, Goal goal) {
  Tracer tracer(settings, naming);
  tracer.stand_ins = std::move(stand_ins);
  tracer.goal_ = goal;
  const Scoped tracing(evaluator.tracer, &tracer);
  const auto budget = evaluator.fresh_budget();
  goal == Goal::loss ? tracer.trace_loss(evaluator) : tracer.trace_logits(evaluator);
  Graph& graph = tracer.graph_;
  for (NodeId id = tracer.after_layers_; id < graph.size(); ++id)
    graph.nodes[id].origin.sublayer = graph.sublayers() - 1;
  return std::move(graph);
}

void Tracer::trace_logits(Evaluator& evaluator) {
  const Object logits = call_model(evaluator).second;
  Builder& b = at(settings.span_of("model"));
  const Value values = ops::cast(b, batched::plain(b, logits.as<Traced>()->tensor), DType::f32);
  graph_.means = {{.name = "logits",
                   .values = values,
                   .weights = ops::batch_field(b, BatchField::loss_weights, rows()),
                   .width = values.shape().back()}};
  for (Weight& weight : graph_.weights) weight.frozen = true;
}

Record Tracer::batch(const Span& span) {
  if (!naming_) throw Diagnostic(span, "only a model's `forward` and its loss have a batch");
  const auto field = [&](BatchField which) {
    return Traced(batched::field(at(span), which, rows()));
  };
  return {{"tokens", field(BatchField::tokens)},
          {"positions", field(BatchField::positions)},
          {"documents", field(BatchField::documents)},
          {"counted", field(BatchField::counted)}};
}

std::pair<Record, Object> Tracer::call_model(Evaluator& evaluator) {
  const Span& span = settings.span_of("model");
  const Shape rows = this->rows();
  const Record batch = this->batch(span);
  if (settings.isolated) isolated_documents = batch.find("documents")->as<Traced>()->tensor.value;
  const Object logits = evaluator.call_with(settings.model, {batch}, span);
  const Shape shape = logits.as<Traced>() ? shape_of(logits) : Shape{};
  if (shape.size() != 3 || !std::equal(rows.begin(), rows.end(), shape.begin())) {
    throw Diagnostic(span, "the model returns {}, but logits have shape [{}, {}, vocabulary]",
                     is_tensor(logits) ? "a tensor of shape " + describe(shape_of(logits))
                                       : std::string(logits.kind()),
                     rows[0], rows[1]);
  }
  graph_.vocabulary = std::min(graph_.vocabulary, shape.back());
  return {batch, logits};
}

void Tracer::trace_loss(Evaluator& evaluator) {
  const Span& span = settings.span_of("model");
  const Shape rows = this->rows();
  const auto field = [&](BatchField which) { return batched::field(at(span), which, rows); };
  const auto [batch, logits] = call_model(evaluator);

  const bool own_loss = !settings.loss.is_none();
  const Span& loss_span = own_loss ? settings.span_of("train.loss") : span;
  const Object& loss = own_loss ? settings.loss : evaluator.globals.at("cross_entropy");
  const Object targets = Traced(field(BatchField::targets));
  const Object losses = takes_batch(loss)
                            ? evaluator.call_with(loss, {logits, targets, batch}, loss_span)
                            : evaluator.call_with(loss, {logits, targets}, loss_span);
  if (!losses.as<Traced>() || shape_of(losses) != rows) {
    throw Diagnostic(loss_span, "`train.loss` must return each token's loss, a tensor of shape {}",
                     describe(rows))
        .note("ppl takes the mean, over the whole global batch");
  }
  Builder& b = at(loss_span);
  const Value values = ops::cast(b, batched::plain(b, losses.as<Traced>()->tensor), DType::f32);
  std::vector<Mean>& means = graph_.means;
  means.insert(means.begin(), {"loss", false, 1, values, field(BatchField::loss_weights).value});
  const auto is_of_routes = [](const Mean& mean) {
    return !mean.counts_rows && std::ranges::count(route_fields, mean.name) > 0;
  };
  if (const auto own = std::ranges::find_if(means, is_of_routes);
      own != means.end() && graph_.routes > 0)
    throw Diagnostic(span, "the model logs `{}`, as ppl itself does for one with experts",
                     own->name);
  std::ranges::stable_partition(means,
                                [](const Mean& mean) { return mean.loss_weight.has_value(); });
}

void Tracer::add_mean(const Argument& name, const Argument& x, std::optional<double> loss_weight) {
  if (!naming_)
    throw Diagnostic(*name.span, "only a model's `forward` and its loss can log a mean");
  if (name.text().empty() || name.text() == "weights" || name.text().starts_with("val_") ||
      std::ranges::count(step_fields, name.text()) > 0)
    throw name.mismatch("a name that the log doesn't use, and that doesn't start with `val_`");

  Builder& b = at(*x.span);
  Value values = batched::plain(b, tensor(x));
  Shape shape = values.shape();
  while (shape.size() > 1 && shape.back() == 1 && shape != rows()) shape.pop_back();
  const bool per_sample = shape == Shape{settings.micro_batch};
  if (!per_sample && shape != rows()) {
    throw Diagnostic(*x.span, "`{}` has shape {}, but needs a value for each token or each sample",
                     name.text(), describe(values.shape()))
        .note(fmt::format("those shapes are {} and [{}]", describe(rows()), settings.micro_batch))
        .help("ppl takes the mean, over the whole global batch");
  }
  values = ops::reshape(b, ops::cast(b, values, DType::f32), shape);
  Value weights = ops::batch_field(
      b, per_sample ? BatchField::sample_weights : BatchField::loss_weights, rows());
  if (per_sample) weights.tensor = {DType::f32, shape, {rows()[1]}};
  graph_.means.push_back({name.text(), per_sample, loss_weight, values, weights});
}

void Tracer::tally(const Argument& buffer, const Argument& x) {
  const auto* param = buffer.value.as<Param>();
  if (!param || !param->is_buffer) throw buffer.mismatch("a `buffer`");
  if (param->optimizer.is_none())
    throw Diagnostic(*buffer.span, "this buffer has no `optimizer` to take the tally");
  const WeightId id = graph_.nodes[weight(*param, *buffer.span).value.node].weight_use()->weight;
  Builder& b = at(*x.span);
  const Value values = batched::plain(b, tensor(x));
  Shape wanted = rows();
  wanted.insert(wanted.end(), param->shape.begin(), param->shape.end());
  if (values.shape() != wanted) {
    throw Diagnostic(*x.span, "`tally` was given a tensor of shape {}, but needs one of {}",
                     describe(values.shape()), describe(wanted))
        .note("that is one like the buffer for each token");
  }
  if (goal_ == Goal::loss && !graph_.weights[id].frozen) ops::tally(b, id, values);
}

Tracer& Tracer::of(Evaluator& evaluator, const Span& span) {
  if (evaluator.tracer) return *evaluator.tracer;
  throw Diagnostic(
      span, "tensors can be computed only in a model's `forward`, in its loss, or in an optimizer");
}

Builder& Tracer::at(const Span& span) {
  builder_.origin.span = span;
  return builder_;
}

Batched Tracer::tensor(const Argument& argument) {
  if (const auto* traced = argument.value.as<Traced>()) return traced->tensor;
  if (argument.value.as<StepNumber>()) {
    Value scalar = ops::read(builder_, TracedFunction::scalars, DType::f32, {});
    scalar.offset = std::ssize(scalars);
    scalars.push_back(argument.value);
    return {scalar};
  }
  const auto* param = argument.value.as<Param>();
  if (!param) {
    const auto* record = argument.value.as<Record>();
    throw argument.mismatch("a tensor")
        .help(record && record->find("tokens") ? "take the batch's `.tokens`" : "");
  }
  return weight(*param, *argument.span);
}

Batched Tracer::weight(const Param& param, const Span& span) {
  if (!naming_) throw Diagnostic(span, "an optimizer sees only the weight that it is given");
  const auto named = naming_->index.find(&param);
  if (named == naming_->index.end()) {
    throw Diagnostic(span, "this weight has no path: no chain of `let`s leads to it from the model")
        .help("bind the weight, and each module that holds it, with `let` in a module's body");
  }
  Weight& used = graph_.weights[named->second];
  used.in_layer |= in_layer_;
  if (route && used.shape.size() > 1 && used.shape[0] == route->route.experts) {
    const auto chosen = static_cast<double>(route->places.shape().back());
    used.active_share = std::min(chosen / static_cast<double>(used.shape[0]), 1.0);
  }
  NodeId& node = weight_nodes_[named->second];
  if (node == no_id) node = ops::weight(builder_, {static_cast<WeightId>(named->second)}).node;
  return {graph_.output(node)};
}

Tracer::Frame::Frame(Tracer& tracer, std::string_view type, const Instance* instance,
                     const Span& call)
    : tracer_(tracer),
      scope_(static_cast<ScopeId>(tracer.graph_.scopes.size())),
      first_node_(tracer.graph_.size()),
      is_layer_(!tracer.in_layer_ && tracer.naming_ && tracer.naming_->layers.contains(instance)) {
  Graph& graph = tracer.graph_;
  Origin& origin = tracer.builder_.origin;
  Scope scope{.parent = origin.scope, .type = std::string(type), .call = call};
  if (tracer.naming_ && tracer.naming_->index.contains(instance)) {
    const Naming::NamedModule& module = tracer.naming_->modules[tracer.naming_->index.at(instance)];
    scope.name = module.name;
    scope.path = module.path;
  } else if (scope.parent != no_id) {
    scope.path = graph.scopes[scope.parent].path;
  }
  graph.scopes.push_back(std::move(scope));
  origin.scope = scope_;
  if (!is_layer_) return;
  tracer.in_layer_ = true;
  // The other modules of the opener's element continue its layer.
  if (tracer.opener_ && instance != tracer.opener_ &&
      tracer.naming_->layers.at(tracer.opener_)->modules.contains(instance)) {
    return;
  }
  tracer.opener_ = instance;
  origin.sublayer = Origin::first_sublayer(graph.layers++);
}

Tracer::Frame::~Frame() {
  Graph& graph = tracer_.graph_;
  tracer_.builder_.origin.scope = graph.scopes[scope_].parent;
  if (graph.size() == first_node_) graph.scopes.resize(scope_);  // Most calls only count.
  if (is_layer_) {
    tracer_.in_layer_ = false;
    tracer_.after_layers_ = graph.size();
  }
}

}  // namespace ppl
