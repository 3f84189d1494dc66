#pragma once

#include <functional>
#include <vector>

#include "interp/compiler/schedule/order.h"
#include "interp/compiler/search/layer_options.h"

namespace ppl {

// Chooses recompute rules for one cut: for each rank, the options of its sites that take least
// time and fit. An estimate of the held bytes proposes them, and the real plan's memory decides.
class RuleFitter {
 public:
  using Rules = std::vector<EachRule>;
  // Gives each rank's peak bytes under the rules.
  using Probe = std::function<std::vector<int64_t>(const Rules&)>;

  // What that estimate assumes. The first is mostly best.
  enum class Assumption : uint8_t {
    at_peak,     // Each stage has as many microbatches in flight as at its rank's peak.
    stagewise,   // Each stage has as many as at its own peak.
    last_layers  // As at_peak, but a stage's last layers recompute most: a bubble may hide that.
  };

  RuleFitter(std::vector<Site> sites, const StageSizes& sizes, const Pipeline& pipeline,
             Assumption assumption, Probe probe);

  // A rank's budget is the memory of its leanest rules, plus its share of the rest of
  // `memory_bytes`. If nothing fits, it gets the leanest. `near_misses` is how many more plans to
  // probe, with faster rules that are estimated not quite to fit.
  Rules fit(int64_t memory_bytes, const std::vector<double>& shares, int near_misses = 0);

 private:
  // An option for each of a rank's sites.
  struct Mix {
    std::vector<uint16_t> options;
    int64_t held_bytes = 0;  // At the rank's peak.
    double seconds = 0;
    bool uniform = false;   // Whether its layers all take the same option.
    int only_site = no_id;  // If it recomputes one call outside the layers, and nothing else.
    std::optional<int64_t> peak_bytes;  // Once it has been probed.
  };

  struct Rank {
    std::vector<int> sites;
    std::vector<Mix> mixes;  // From the slowest to the fastest.

    size_t best(int64_t limit) const;
    size_t next(int64_t limit, bool optimistic) const;
    size_t near_miss(int64_t limit) const;
    int64_t guess_peak_bytes(const Mix& mix) const;
  };

  std::vector<Mix> list_mixes(const std::vector<int>& sites,
                              const std::vector<int64_t>& in_flight) const;
  Rules write_rules(const std::vector<size_t>& choice) const;
  void measure(const std::vector<size_t>& choice);

  std::vector<Site> sites_;
  Assumption assumption_;
  std::vector<Rank> ranks_;
  Probe probe_;
};

// `offload TARGET where layer in ...`, for layers in ascending order.
EachRule write_offload(const std::string& target, const std::vector<int>& layers);

}  // namespace ppl
