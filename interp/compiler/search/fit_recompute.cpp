#include "interp/compiler/search/fit_recompute.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

namespace ppl {
namespace {

// The most mixes kept for a rank, so that listing them takes time in proportion to its layers.
constexpr size_t max_mixes = 400;
// The most plans that one fit assembles.
constexpr int max_probes = 10;

// Each stage's microbatches in flight (between F and the backward job) when its rank holds the most
// layers' activations, or if `stagewise`, when the stage itself does.
std::vector<int64_t> count_in_flight(const Pipeline& pipeline, const StageSizes& sizes,
                                     bool stagewise) {
  std::vector<int64_t> at_peak(sizes.size());
  for (const std::vector<Job>& jobs : pipeline.order) {
    std::map<int32_t, int64_t> now;
    int64_t held = 0;
    int64_t most = 0;
    for (const Job& job : jobs) {
      if (job.kind == JobKind::weight) continue;
      const int change = job.kind == JobKind::forward ? 1 : -1;
      now[job.stage] += change;
      if (stagewise) at_peak[job.stage] = std::max(at_peak[job.stage], now[job.stage]);
      held += change * (sizes[job.stage] > 0 ? sizes[job.stage] : sublayers_per_layer);
      if (stagewise || held <= most) continue;
      most = held;
      for (const auto& [stage, count] : now) at_peak[stage] = count;
    }
  }
  // A stage with none in flight at that moment still needs room for one.
  for (int64_t& count : at_peak) count = std::max<int64_t>(count, 1);
  return at_peak;
}

// Keeps an even sample of the Pareto front.
template <typename Item>
void thin_out(std::vector<Item>& items) {
  keep_pareto_front(items);
  const size_t step = items.size() / max_mixes + 1;
  std::vector<Item> fewer;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i % step == 0 || i + 1 == items.size()) fewer.push_back(std::move(items[i]));
  }
  items = std::move(fewer);
}

// The best ways to follow one of `heads` by one of `tails`.
template <typename Mix>
std::vector<Mix> join(const std::vector<Mix>& heads, const std::vector<Mix>& tails) {
  struct Pair {
    const Mix* head;
    const Mix* tail;
    int64_t held_bytes;
    double seconds;
  };
  std::vector<Pair> pairs;
  for (const Mix& head : heads) {
    for (const Mix& tail : tails)
      pairs.push_back(
          {&head, &tail, head.held_bytes + tail.held_bytes, head.seconds + tail.seconds});
  }
  thin_out(pairs);
  std::vector<Mix> mixes;
  for (const auto& [head, tail, held_bytes, seconds] : pairs) {
    Mix& mix = mixes.emplace_back(Mix{head->options, held_bytes, seconds});
    mix.options.insert(mix.options.end(), tail->options.begin(), tail->options.end());
  }
  return mixes;
}

// "layer in 0..4", "layer in [1, 5]", "layer in 0..4 or layer in [8, 9]"
std::string describe_layers(const std::vector<int>& layers) {
  constexpr int shortest_range = 3;
  std::vector<std::string> terms;
  std::vector<int> loose;
  for (auto first = layers.begin(); first != layers.end();) {
    auto end = first + 1;
    while (end != layers.end() && *end == end[-1] + 1) ++end;
    if (end - first >= shortest_range) {
      terms.push_back(fmt::format("layer in {}..{}", *first, end[-1] + 1));
    } else {
      loose.insert(loose.end(), first, end);
    }
    first = end;
  }
  if (loose.size() == 1) terms.push_back(fmt::format("layer == {}", loose[0]));
  if (loose.size() > 1) terms.push_back(fmt::format("layer in [{}]", fmt::join(loose, ", ")));
  return fmt::format("{}", fmt::join(terms, " or "));
}

// For layers, or for sublayers, which their stages tell apart. With no sites, it has no condition.
EachRule write_each(const std::string& target, const std::vector<const Site*>& sites) {
  std::vector<int> layers;
  std::vector<std::string> terms;
  std::set<std::pair<int, int>> layers_and_stages;
  for (const Site* site : sites) {
    if (site->kind == Site::Kind::layer) {
      layers.push_back(site->layer);
      continue;
    }
    terms.push_back(fmt::format("layer == {} and stage == {}", site->layer, site->stage));
    layers_and_stages.emplace(site->layer, site->stage);
  }
  if (!layers.empty()) terms.push_back(describe_layers(layers));
  const Span span = span_of_rule(
      fmt::format("each {}{}{}", target, sites.empty() ? "" : " where ", fmt::join(terms, " or ")));
  EachRule rule{span, {span, target}};
  if (sites.empty()) return rule;
  rule.condition = [layers, layers_and_stages](const RuleContext& op) {
    return op.layer && (std::ranges::binary_search(layers, *op.layer) ||
                        layers_and_stages.contains({*op.layer, op.stage}));
  };
  return rule;
}

}  // namespace

EachRule write_offload(const std::string& target, const std::vector<int>& layers) {
  const Span span =
      span_of_rule(fmt::format("offload {} where {}", target, describe_layers(layers)));
  const auto condition = [layers](const RuleContext& op) {
    return op.layer && std::ranges::binary_search(layers, *op.layer);
  };
  return {.span = span, .target = {span, target}, .condition = condition, .offloads = true};
}

RuleFitter::RuleFitter(std::vector<Site> sites, const StageSizes& sizes, const Pipeline& pipeline,
                       Assumption assumption, Probe probe)
    : sites_(std::move(sites)),
      assumption_(assumption),
      ranks_(pipeline.ranks()),
      probe_(std::move(probe)) {
  const std::vector<int> rank_of = ranks_of_stages(pipeline);
  const std::vector<int64_t> of_stage =
      count_in_flight(pipeline, sizes, assumption == Assumption::stagewise);
  std::vector<int64_t> in_flight;
  for (const Site& site : sites_) {
    ranks_[rank_of[site.stage]].sites.push_back(static_cast<int>(in_flight.size()));
    // What follows the layers is replayed first, while its microbatch still holds all else, so
    // dropping it saves one microbatch less.
    in_flight.push_back(of_stage[site.stage] - (site.kind == Site::Kind::after_layers ? 1 : 0));
  }
  for (Rank& rank : ranks_) rank.mixes = list_mixes(rank.sites, in_flight);
  measure(std::vector<size_t>(ranks_.size()));
  // With one microbatch in flight, one call's replay may save more than the layers' would.
  for (int site = 0; site < std::ssize(sites_); ++site) {
    if (!sites_[site].is_outside_layers()) continue;
    const int rank = rank_of[sites_[site].stage];
    const std::vector<Mix>& mixes = ranks_[rank].mixes;
    std::vector<size_t> choice(ranks_.size());
    choice[rank] = std::ranges::find(mixes, site, &Mix::only_site) - mixes.begin();
    measure(choice);
  }
}

std::vector<RuleFitter::Mix> RuleFitter::list_mixes(const std::vector<int>& sites,
                                                    const std::vector<int64_t>& in_flight) const {
  const auto extended = [&](Mix mix, int site, size_t index, int64_t count = 1) {
    index = std::min(index, sites_[site].options.size() - 1);
    mix.options.insert(mix.options.end(), count, static_cast<uint16_t>(index));
    mix.held_bytes += count * in_flight[site] * sites_[site].options[index].held_bytes;
    mix.seconds += static_cast<double>(count) * sites_[site].options[index].seconds;
    return mix;
  };
  // Two options serve a run of like layers as well as more would, and make rules that can be read.
  const auto mixes_of_run = [&](int site, int64_t count) {
    std::vector<Mix> mixes;
    for (size_t lean = 0; lean < sites_[site].options.size(); ++lean)
      mixes.push_back(extended({}, site, lean, count));
    for (size_t rich = 1; rich < sites_[site].options.size(); ++rich) {
      for (size_t lean = 0; lean < rich; ++lean) {
        for (int64_t first = 1; first < count; first += count / 128 + 1) {
          mixes.push_back(extended(extended({}, site, lean, first), site, rich, count - first));
          if (assumption_ == Assumption::last_layers) std::ranges::reverse(mixes.back().options);
        }
      }
      thin_out(mixes);
    }
    return mixes;
  };

  std::vector<Mix> mixes(1);
  size_t most_options = 0;
  for (auto run = sites.begin(); run != sites.end();) {
    const int site = *run;
    const auto end = std::find_if(run, sites.end(), [&](int other) {
      return in_flight[other] != in_flight[site] ||
             !std::ranges::equal(sites_[other].options, sites_[site].options, {},
                                 &LayerOption::held_bytes, &LayerOption::held_bytes);
    });
    most_options = std::max(most_options, sites_[site].options.size());
    mixes = join(mixes, mixes_of_run(site, end - run));
    run = end;
  }
  // Like layers share their slots and temporaries best, which the estimate doesn't see.
  const auto add_uniform = [&](size_t index, int odd_site = no_id, size_t odd_index = 0) {
    Mix mix{.uniform = true};
    for (const int site : sites)
      mix = extended(std::move(mix), site, site == odd_site ? odd_index : index);
    std::erase_if(mixes, [&](const Mix& other) { return other.options == mix.options; });
    mixes.push_back(std::move(mix));
  };
  for (size_t index = 0; index < most_options; ++index) add_uniform(index);
  // Nor does it see that a replay outside the layers may take more memory than it saves.
  for (const int site : sites) {
    if (sites_[site].is_outside_layers()) add_uniform(0, site, most_options);
  }
  for (const int site : sites) {
    if (!sites_[site].is_outside_layers()) continue;
    add_uniform(most_options, site, 0);
    mixes.back().only_site = site;
  }
  std::ranges::stable_sort(mixes, std::greater{}, &Mix::seconds);
  return mixes;
}

RuleFitter::Rules RuleFitter::write_rules(const std::vector<size_t>& choice) const {
  std::vector<const LayerOption*> chosen(sites_.size());
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const auto& [sites, mixes] = ranks_[rank];
    for (size_t i = 0; i < sites.size(); ++i)
      chosen[sites[i]] = &sites_[sites[i]].options[mixes[choice[rank]].options[i]];
  }
  // Sites of one kind and one choice share a rule. A layer's two sublayers never do, since they
  // would then be one segment, in which the `keep` rules might match other ops.
  Rules rules;
  for (size_t first = 0; first < chosen.size(); ++first) {
    const LayerOption* option = chosen[first];
    if (!option || option->target.empty()) continue;
    std::vector<const Site*> covered;
    for (size_t i = first; i < chosen.size() && !sites_[i].is_outside_layers(); ++i) {
      if (!chosen[i] || sites_[i].kind != sites_[first].kind ||
          chosen[i]->target != option->target || chosen[i]->keeps != option->keeps)
        continue;
      covered.push_back(&sites_[i]);
      chosen[i] = nullptr;
    }
    EachRule& rule = rules.emplace_back(write_each(option->target, covered));
    for (const KeepWords& words : option->keeps)
      rule.keeps.push_back(words.rule(span_of_rule(words.text())));
  }
  return rules;
}

void RuleFitter::measure(const std::vector<size_t>& choice) {
  const std::vector<int64_t> peaks = probe_(write_rules(choice));
  for (size_t rank = 0; rank < ranks_.size(); ++rank)
    ranks_[rank].mixes[choice[rank]].peak_bytes = peaks[rank];
}

// The fastest probed mix within the limit, or else the one that took least.
size_t RuleFitter::Rank::best(int64_t limit) const {
  size_t best = 0;
  for (size_t i = 0; i < mixes.size(); ++i) {
    const std::optional<int64_t>& peak = mixes[i].peak_bytes;
    if (peak && *peak <= std::max(limit, *mixes[best].peak_bytes)) best = i;
  }
  return best;
}

// Extrapolates from the probed mix that is nearest in held bytes.
int64_t RuleFitter::Rank::guess_peak_bytes(const Mix& mix) const {
  const Mix& near = *std::ranges::min_element(mixes, {}, [&](const Mix& other) {
    return std::pair(!other.peak_bytes, std::abs(other.held_bytes - mix.held_bytes));
  });
  return *near.peak_bytes + mix.held_bytes - near.held_bytes;
}

// Of the mixes that are faster than the best and not yet probed, the one that seems leanest.
size_t RuleFitter::Rank::near_miss(int64_t limit) const {
  const size_t known = best(limit);
  std::pair<int64_t, size_t> miss{std::numeric_limits<int64_t>::max(), known};
  for (size_t i = known + 1; i < mixes.size(); ++i) {
    if (!mixes[i].peak_bytes) miss = std::min(miss, {guess_peak_bytes(mixes[i]), i});
  }
  return miss.second;
}

// The fastest mix that seems to fit. If `optimistic`, a uniform one that seems a little too large
// goes first, since uniform ones take less than their estimate.
size_t RuleFitter::Rank::next(int64_t limit, bool optimistic) const {
  const int64_t leanest = *mixes[0].peak_bytes;
  const int64_t margin =
      optimistic ? std::max<int64_t>(limit - leanest, 0) / 4 + (leanest - mixes[0].held_bytes) / 8
                 : 0;
  size_t next = best(limit);
  for (size_t i = next + 1; i < mixes.size(); ++i) {
    if (mixes[i].peak_bytes) continue;
    const int64_t bytes = guess_peak_bytes(mixes[i]);
    if (bytes <= limit) next = i;
    if (bytes > limit && mixes[i].uniform && bytes <= limit + margin) return i;
  }
  return next;
}

// A rank's memory depends on its own layers alone, so one probe tries a mix on every rank.
RuleFitter::Rules RuleFitter::fit(int64_t memory_bytes, const std::vector<double>& shares,
                                  int near_misses) {
  const auto for_each_rank = [&](auto choose) {
    std::vector<size_t> choice;
    for (const Rank& rank : ranks_) {
      const double share = shares[choice.size()];
      const int64_t leanest = std::min(*rank.mixes[0].peak_bytes, memory_bytes);
      // A share is of the room that the fastest rules would use, if that is less than there is.
      const int64_t most =
          share < 1 ? std::clamp(rank.guess_peak_bytes(rank.mixes.back()), leanest, memory_bytes)
                    : memory_bytes;
      choice.push_back(choose(
          rank, most + static_cast<int64_t>((share - 1) * static_cast<double>(most - leanest))));
    }
    return choice;
  };
  const auto best = [&] { return for_each_rank(std::mem_fn(&Rank::best)); };
  for (int probes = 0; probes < max_probes; ++probes) {
    const bool optimistic = probes % 2 == 1;
    const std::vector<size_t> next = for_each_rank(
        [&](const Rank& rank, int64_t limit) { return rank.next(limit, optimistic); });
    if (next != best()) {
      measure(next);
    } else if (optimistic) {
      break;
    }
  }
  for (; near_misses > 0; --near_misses) {
    const std::vector<size_t> miss = for_each_rank(std::mem_fn(&Rank::near_miss));
    if (miss != best()) measure(miss);
  }
  return write_rules(best());
}

}  // namespace ppl
