#include "interp/compiler/lower/lower_jobs.h"

#include <algorithm>
#include <deque>
#include <span>
#include <tuple>
#include <utility>

#include "interp/compiler/graph/op.h"
#include "interp/compiler/jobs/early_replays.h"
#include "interp/compiler/jobs/offload.h"
#include "interp/compiler/lower/host_visits.h"

namespace ppl {
namespace {

// First fit, in order of birth, which is the order of the list. Returns the end of the highest.
int64_t place_temporaries(Footprint& footprint, int64_t start) {
  std::map<int64_t, const Temporary*> live;
  int64_t end = start;
  for (Temporary& temporary : footprint.temporaries) {
    std::erase_if(live, [&](const auto& entry) {
      return entry.second->lifetime.last < temporary.lifetime.first;
    });
    temporary.address = start;
    for (const auto& [address, other] : live) {
      if (address - temporary.address >= temporary.bytes) break;
      temporary.address = address + other->bytes;
    }
    live[temporary.address] = &temporary;
    end = std::max(end, temporary.address + temporary.bytes);

    int64_t live_bytes = 0;
    for (const auto& [address, other] : live) live_bytes += other->bytes;
    if (live_bytes <= footprint.temporary_bytes) continue;
    footprint.temporary_bytes = live_bytes;
    footprint.fullest_action = temporary.lifetime.first;
  }
  return end;
}

Ref& operand_of(Action& action, size_t index) {
  if (auto* launch = std::get_if<Launch>(&action)) return launch->operands[index];
  if (auto* call = std::get_if<Start>(&action)) {
    Buffers& buffers = call->tensors[index / 2];
    return index % 2 == 0 ? buffers.from : buffers.to;
  }
  if (auto* read = std::get_if<ReadCounts>(&action)) return read->from;
  return std::get<Upload>(action).to;
}

bool is_inside(const JobType& type, const JobType& job) {
  return type.stage == job.stage && type.variant == job.variant && covers(job.kind, type.kind);
}

class Lowering {
 public:
  // `handoffs` may be null.
  Lowering(const Graph& graph, const Handoffs* handoffs, const RankState& state, JobType job,
           int32_t first_event)
      : graph_(graph), handoffs_(handoffs), state_(state), job_(job), events_(first_event) {}

  LoweredJob run(const std::vector<NodeId>& nodes) {
    if (!is_scheduled(job_.kind)) visits_ = find_host_visits(graph_, nodes);
    for (size_t i = 0; i < nodes.size(); ++i) {
      fetch_state(i);
      i += (graph_.nodes[nodes[i]].loop == no_id ? lower_next(std::span(nodes).subspan(i))
                                                 : lower_loop(std::span(nodes).subspan(i))) -
           1;
      return_state(i);
    }
    await_returns();
    while (!runs_beside(job_.kind) && !in_flight_.empty()) await(in_flight_.begin()->first);
    const int64_t end = place_temporaries(footprint_, state_.bytes);
    for (const Patch& patch : patches_) {
      operand_of(body_.actions[patch.action], patch.operand).offset +=
          footprint_.temporaries[patch.temporary].address;
    }
    list_touches();
    return {std::move(body_), std::move(footprint_), end, events_};
  }

 private:
  // A slot or a temporary.
  struct Home {
    bool is_slot;
    int32_t index;
  };

  // An operand that waits for its temporary's address.
  struct Patch {
    int32_t action;
    size_t operand;
    int32_t temporary;
  };

  int32_t next_action() const { return static_cast<int32_t>(body_.actions.size()); }

  void add(auto action, NodeId node = no_id) {
    body_.actions.emplace_back(std::move(action));
    footprint_.nodes.push_back(node);
  }

  // Both lower the first of these nodes, or the first few, and return how many.
  size_t lower_next(std::span<const NodeId> nodes) {
    const NodeId id = nodes[0];
    const Node& node = graph_.nodes[id];
    // The blocks of a product and of its sum take turns.
    const bool feeds_next =
        nodes.size() > 1 && !node.collective() && reads_by_blocks(graph_.nodes[nodes[1]], id, node);
    prepare(node);
    if (const Route* route = node.counted_route()) {
      add(ReadCounts{locate(node.inputs[0], 0), *route}, id);
      return 1;
    }
    for (int32_t block = 0; block < node.turns(); ++block) {
      node.is_asynchronous() ? start(id, block) : launch(id, block);
      if (feeds_next) start(nodes[1], block);
    }
    return feeds_next ? 2 : 1;
  }

  // A loop may run any number of times. So what it needs from before is there when it starts and
  // lasts until it ends, and all that it starts ends within it.
  size_t lower_loop(std::span<const NodeId> nodes) {
    const Node& head = graph_.nodes[nodes[0]];
    const auto is_outside = [&](NodeId id) { return graph_.nodes[id].loop != head.loop; };
    nodes = {nodes.begin(), std::ranges::find_if(nodes, is_outside)};
    for (const NodeId id : nodes) prepare(graph_.nodes[id]);
    const int32_t first = next_action();
    const size_t first_variable = footprint_.variables.size();
    add(Repeat{head.origin.route});
    for (size_t i = 0; i < nodes.size();) i += lower_next(nodes.subspan(i));
    for (const NodeId id : nodes) await(id);
    const int32_t last = next_action() - 1;
    std::get<Repeat>(body_.actions[first]).end = last + 1;
    footprint_.loops.push_back({first, last});

    for (const NodeId id : nodes) {
      for (const Value& x : graph_.nodes[id].inputs) {
        const auto home = homes_.find({x.node, x.output});
        if (is_outside(x.node) && home != homes_.end()) lifetime_of(home->second).last = last;
      }
    }
    for (size_t i = first_variable, end = footprint_.variables.size(); i < end; ++i) {
      footprint_.variables[i].first = first;
      footprint_.variables.emplace_back(last, footprint_.variables[i].second);
    }
    return nodes.size();
  }

  // The node's result takes the place of its last input.
  void share_home(NodeId id) {
    const Value& last = graph_.nodes[id].inputs.back();
    homes_[{id, 0}] = home_of(last);
  }

  bool takes_blocks_as_they_come(const Node& node, const Value& input) const {
    return &input == node.inputs.data() && !node.collective() &&
           reads_by_blocks(node, input.node, graph_.nodes[input.node]);
  }

  // Sees to it that the node's inputs are there, and that its outputs are free.
  void prepare(const Node& node) {
    if (!has_gradient_ && reads_later_stage(graph_, node)) {
      has_gradient_ = true;
      if (has_replayed_) footprint_.replay_actions = next_action();
    }
    has_replayed_ |= node.replay && !node.transient;
    for (const Value& input : node.inputs) {
      if (!takes_blocks_as_they_come(node, input)) await(input.node);
      const auto* field = std::get_if<BatchField>(&graph_.nodes[input.node].attributes);
      if (field && !homes_.contains({input.node, 0})) {
        add(Upload{*field, locate(graph_.output(input.node), 0)});
      }
    }

    for (const VariableId variable : node.stored_in) await_readers(variable);
    for (auto next = in_flight_.begin(); node.host_copy() && next != in_flight_.end();) {
      if (const NodeId id = next++->first; must_end_before(graph_.nodes[id], node)) await(id);
    }
  }

  // Starts to copy a variable between the host and its temporary. Returns the event.
  int32_t copy_state(VariableId id, HostCopy direction) {
    const bool reloads = direction == HostCopy::reload;
    const Ref host = state_.find(graph_, id).value();
    const Ref device = locate_in({false, staged_.at(id)}, 0, reloads ? 1 : 0);
    const int32_t event = take_event();
    add(Start{direction,
              {{reloads ? host : device, reloads ? device : host, graph_.variable(id).bytes()}},
              event});
    return event;
  }

  void await_state(VariableId id, int32_t event) {
    footprint_.temporaries[staged_.at(id)].lifetime.last = next_action();
    idle_events_.push_back(event);
    add(Await{event});
  }

  // Before the job's node with this index: awaits the state on the host that it needs, once the
  // copies of the next state to be needed have started.
  void fetch_state(size_t index) {
    for (; fetched_ < visits_.size() && visits_[fetched_].fetched_at == index; ++fetched_) {
      const VariableId id = visits_[fetched_].variable;
      staged_[id] = static_cast<int32_t>(footprint_.temporaries.size());
      footprint_.temporaries.push_back(
          {0, aligned(graph_.variable(id).bytes()), {next_action(), next_action()}});
      arriving_.push_back(copy_state(id, HostCopy::reload));
    }
    for (; arrived_ < fetched_ && visits_[arrived_].first == index; ++arrived_)
      await_state(visits_[arrived_].variable, arriving_[arrived_]);
  }

  // After that node: sends back the state that it is the last to use, once the earlier has gone.
  void return_state(size_t index) {
    bool is_first = true;
    for (const HostVisit& visit : std::span(visits_).first(arrived_)) {
      if (visit.last != index || visit.writer == no_id) continue;
      if (std::exchange(is_first, false)) await_returns();
      await(visit.writer);
      returning_.emplace_back(visit.variable, copy_state(visit.variable, HostCopy::offload));
    }
  }

  void await_returns() {
    for (const auto& [id, event] : std::exchange(returning_, {})) await_state(id, event);
  }

  void launch(NodeId id, int32_t block) {
    const Node& node = graph_.nodes[id];
    if (node.in_turn && in_flight_.contains(node.inputs[0].node)) await_block(node.inputs[0].node);
    Launch launch{.kernel = {.operation = std::get<kernel::Operation>(node.attributes)}};
    if (node.is_grouped()) launch.route = node.origin.route;
    launch.kernel.operands.reserve(node.inputs.size() + node.outputs.size());
    launch.operands.reserve(node.inputs.size() + node.outputs.size());
    const auto add_operand = [&](const Value& value, bool has_blocks) {
      Ref ref = locate(value, launch.operands.size());
      Tensor& tensor = launch.kernel.operands.emplace_back(value.tensor);
      if (has_blocks && node.in_turn) {
        tensor.shape[0] /= node.blocks;
        ref.offset += block * tensor.shape[0] * tensor.strides[0] * size_of(tensor.dtype);
      }
      launch.operands.push_back(ref);
    };
    std::span inputs(node.inputs);
    if (node.adds_to_input) {
      share_home(id);
      inputs = inputs.first(inputs.size() - 1);
    }
    // All of a product's matrices have its rows, but for the second.
    for (size_t i = 0; i < inputs.size(); ++i)
      add_operand(inputs[i], i != 1 && inputs[i].axes() == 2);
    for (const Value& result : graph_.results_of(id)) add_operand(result, true);
    add(std::move(launch), id);
  }

  void start(NodeId id, int32_t turn) {
    const Node& node = graph_.nodes[id];
    Start call{.event = take_event(), .dtype = node.outputs[0].dtype};
    if (node.collective()) call.what = *node.collective();
    if (node.host_copy()) call.what = *node.host_copy();
    const std::vector<Value> results = graph_.results_of(id);
    if (node.adds_to_input) share_home(id);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value& from = node.inputs[i];
      const Value& to = results[i];
      const int64_t from_bytes = from.tensor.bytes() / node.blocks;
      const int64_t to_bytes = to.tensor.bytes() / node.blocks;
      for (int32_t block = turn; block < turn + node.blocks / node.turns(); ++block) {
        const size_t operand = 2 * call.tensors.size();
        Buffers& buffers = call.tensors.emplace_back(Buffers{
            locate(from, operand), locate(to, operand + 1), std::min(from_bytes, to_bytes)});
        buffers.from.offset += block * from_bytes;
        buffers.to.offset += block * to_bytes;
      }
    }
    if (node.is_all_to_all()) {
      call.route = node.origin.route;
      call.tensors[0].bytes = results[0].tensor.bytes() / results[0].shape()[0];
    }
    in_flight_[id].push_back(call.event);
    if (node.collective() && node.loop == no_id) footprint_.calls.push_back(next_action());
    add(std::move(call), id);
  }

  int32_t take_event() {
    if (idle_events_.empty()) return events_++;
    const int32_t event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }

  // A collective reads its input until it ends, so that can't be assigned before.
  void await_readers(VariableId assigned) {
    const auto memory_of = [&](VariableId id) {
      return id == no_id || graph_.variable(id).within == no_id ? id : graph_.variable(id).within;
    };
    for (auto next = in_flight_.begin(); assigned != no_id && next != in_flight_.end();) {
      const NodeId id = next++->first;
      const auto reads = [&](const Value& x) {
        return memory_of(graph_.nodes[x.node].variable_of(x.output)) == memory_of(assigned);
      };
      if (std::ranges::any_of(graph_.nodes[id].inputs, reads)) await(id);
    }
  }

  void await(NodeId id) {
    while (in_flight_.contains(id)) await_block(id);
  }

  // All of a collective's tensors live until then.
  void await_block(NodeId id) {
    const auto hold = [&](NodeId node, int32_t output) {
      if (const auto home = homes_.find({node, output}); home != homes_.end())
        lifetime_of(home->second).last = next_action();
      if (const auto own = staged_.find(graph_.nodes[node].variable_of(output));
          own != staged_.end())
        lifetime_of({false, own->second}).last = next_action();
    };
    for (const Value& input : graph_.nodes[id].inputs) hold(input.node, input.output);
    for (int32_t i = 0; i < std::ssize(graph_.nodes[id].outputs); ++i) hold(id, i);
    std::deque<int32_t>& events = in_flight_.at(id);
    idle_events_.push_back(events.front());
    events.pop_front();
    if (events.empty()) in_flight_.erase(id);
    add(Await{idle_events_.back()});
  }

  Lifetime& lifetime_of(Home home) {
    return home.is_slot ? footprint_.slots[home.index].lifetime
                        : footprint_.temporaries[home.index].lifetime;
  }

  // The place of an operand of the next action.
  Ref locate(const Value& value, size_t operand) {
    const Node& source = graph_.nodes[value.node];
    const int64_t offset = value.offset * size_of(value.dtype());
    if (const VariableId variable = source.variable_of(value.output); variable != no_id) {
      if (graph_.variable(variable).on_host)
        return locate_in({false, staged_.at(variable)}, offset, operand);
      Ref ref = state_.find(graph_, variable).value();
      ref.offset += offset;
      footprint_.variables.emplace_back(next_action(), variable);
      return ref;
    }

    return locate_in(home_of(value), offset, operand);
  }

  Home home_of(const Value& value) {
    const auto [entry, fresh] = homes_.try_emplace({value.node, value.output});
    if (fresh) entry->second = make_home(value);
    return entry->second;
  }

  Ref locate_in(Home home, int64_t offset, size_t operand) {
    const auto [is_slot, index] = home;
    lifetime_of(home).last = next_action();
    if (is_slot) return {index, offset};
    patches_.push_back({next_action(), operand, index});
    return {.offset = offset};
  }

  Home make_home(const Value& value) {
    const Lifetime lifetime{next_action(), next_action()};
    const int32_t index = handoffs_ ? handoffs_->index(value.node, value.output) : no_id;
    if (index != no_id) {
      const Handoff& handoff = handoffs_->list[index];
      const bool written = is_inside(handoff.writer, job_);
      const auto readers = std::ranges::count_if(
          handoff.readers, [&](const JobType& type) { return is_inside(type, job_); });
      if (!written || readers < std::ssize(handoff.readers)) {
        footprint_.slots.push_back({index, written, lifetime, static_cast<int32_t>(readers)});
        return {true, static_cast<int32_t>(footprint_.slots.size() - 1)};
      }
    }
    const int64_t bytes = aligned(graph_.nodes[value.node].outputs[value.output].bytes());
    footprint_.temporaries.push_back({0, bytes, lifetime, value.node, value.output});
    return {false, static_cast<int32_t>(footprint_.temporaries.size() - 1)};
  }

  // An action's outputs are taken before its inputs are given up.
  void list_touches() {
    for (int32_t slot = 0; slot < std::ssize(footprint_.slots); ++slot) {
      footprint_.touches.insert(footprint_.touches.end(), {{slot, false}, {slot, true}});
    }
    std::ranges::sort(footprint_.touches, {}, [&](const Footprint::Touch& touch) {
      const Lifetime& lifetime = footprint_.slots[touch.slot].lifetime;
      return std::tuple(touch.last ? lifetime.last : lifetime.first, touch.last, touch.slot);
    });
  }

  const Graph& graph_;
  const Handoffs* handoffs_;
  const RankState& state_;
  JobType job_;
  Body body_;
  Footprint footprint_;
  std::map<std::pair<NodeId, int32_t>, Home> homes_;
  std::vector<Patch> patches_;
  std::map<NodeId, std::deque<int32_t>> in_flight_;  // Collectives, with their blocks' events.
  std::vector<int32_t> idle_events_;
  int32_t events_;
  bool has_replayed_ = false;
  bool has_gradient_ = false;

  std::vector<HostVisit> visits_;
  size_t fetched_ = 0;  // So many of those have started, and so many have been awaited.
  size_t arrived_ = 0;
  std::map<VariableId, int32_t> staged_;  // The temporary of each.
  std::vector<int32_t> arriving_;         // The event of each.
  std::vector<std::pair<VariableId, int32_t>> returning_;
};

}  // namespace

LoweredJob lower_job(const Graph& graph, JobKind kind, const std::vector<NodeId>& nodes,
                     const RankState& state, int32_t first_event) {
  return Lowering(graph, nullptr, state, {.kind = kind}, first_event).run(nodes);
}

std::vector<std::vector<NodeId>> nodes_by_stage(const Graph& graph, int stages) {
  std::vector<std::vector<NodeId>> nodes(stages);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.nodes[id].op->role == Role::compute) nodes[graph.nodes[id].stage].push_back(id);
  }
  return nodes;
}

Bodies lower_jobs(const Graph& graph, const std::vector<std::vector<NodeId>>& stages,
                  const Handoffs& handoffs, const RankState& state, const std::vector<Job>& jobs) {
  Bodies bodies{.end = state.bytes};
  for (const Job& job : jobs) {
    const JobType type = handoffs.type_of(job);
    if (!bodies.index.try_emplace(type, static_cast<int32_t>(bodies.list.size())).second) continue;
    std::vector<NodeId> nodes = stages[job.stage];
    std::erase_if(nodes, [&](NodeId id) {
      const Node& node = graph.nodes[id];
      return !is_inside({node.stage, node.job, node.variant}, type);
    });
    LoweredJob lowered = Lowering(graph, &handoffs, state, type, 0).run(nodes);
    bodies.list.push_back(std::move(lowered.body));
    bodies.footprints.push_back(std::move(lowered.footprint));
    bodies.end = std::max(bodies.end, lowered.end);
    bodies.events = std::max(bodies.events, lowered.events_end);
  }
  return bodies;
}

}  // namespace ppl
