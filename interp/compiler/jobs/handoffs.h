#pragma once

#include <compare>
#include <vector>

#include "interp/compiler/graph/graph.h"

namespace ppl {

// A stage's F, I or W job, for any microbatch of one variant.
struct JobType {
  int32_t stage = 0;
  JobKind kind = JobKind::forward;
  int32_t variant = 0;

  auto operator<=>(const JobType&) const = default;
};

// A tensor that one job makes and others read: a kept activation, a message, an input of W.
struct Handoff {
  int64_t bytes = 0;
  JobType writer;
  std::vector<JobType> readers;  // Sorted, distinct, and without the writer.
  NodeId node = no_id;
  int32_t output = 0;
  bool on_host = false;
};

struct Handoffs {
  explicit Handoffs(const Graph& graph);

  // Into `list`, or no_id if only its own job reads the output.
  int32_t index(NodeId node, int32_t output) const { return indices_[first_[node] + output]; }

  JobType type_of(const Job& job) const {
    return {job.stage, job.kind, variants_.empty() ? 0 : variants_[job.microbatch]};
  }

  std::vector<Handoff> list;

 private:
  std::vector<int32_t> variants_;
  std::vector<size_t> first_;  // Where each node's outputs start in `indices_`.
  std::vector<int32_t> indices_;
};

}  // namespace ppl
