// The page is the files of page/ and a JSON list of plans, which page/plan.js reads.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <sstream>
#include <tuple>
#include <unordered_map>

#include "interp/tools/driver/prepare.h"
#include "interp/tools/pictures/escape.h"
#include "interp/tools/pictures/page_files.h"
#include "interp/tools/pictures/palette.h"
#include "interp/tools/pictures/pictures.h"
#include "interp/tools/report/layer_range.h"
#include "interp/tools/report/plan_text.h"
#include "interp/tools/report/timeline.h"

namespace ppl {
namespace {

// Past this many jobs, their sentences would be most of a page that is already slow to load.
constexpr int32_t most_explained_jobs = 100'000;

using Items = std::vector<std::string>;

std::string json_list(const Items& items) { return fmt::format("[{}]", fmt::join(items, ",")); }

// Ten digits tell apart the jobs of the longest steps.
std::string json_time(double seconds) { return fmt::format("{:.10g}", seconds); }

std::string caption_of(const Pictured& plan) {
  const Prepared& prepared = *plan.prepared;
  return fmt::format(
      "{}", fmt::join(plan_caption(prepared.compiled, prepared.settings, prepared.cluster), "; "));
}

class PlanData {
 public:
  explicit PlanData(const Pictured& plan)
      : plan_(plan), compiled_(plan.prepared->compiled), timeline_(predict_timeline(compiled_)) {
    for (const RankTimeline& rank : timeline_.ranks) {
      first_ids_.push_back(first_ids_.back() + static_cast<int32_t>(rank.jobs.size()));
    }
  }

  std::string json() {
    const std::string all_jobs = jobs();  // It fills in the ops and the texts.
    return fmt::format(
        R"({{"title":{},"caption":{},"summary":{},"seconds":{},"bubble":{},"tokensPerSecond":{},)"
        R"("mfu":{},"memoryLimit":{},"kinds":{},"stages":{},"ranks":{},"jobs":{},"transfers":{},)"
        R"("criticalPath":{},"ops":{},"texts":{}}})",
        json_text(plan_.title), json_text(caption_of(plan_)), summary(),
        json_time(timeline_.seconds), timeline_.bubble, compiled_.tokens_per_s(), compiled_.mfu,
        timeline_.memory_limit, kinds(), stages(), ranks(), all_jobs, transfers(), path(),
        json_list(ops_), json_list(texts_));
  }

 private:
  int32_t id_of(std::optional<JobRef> job) const {
    return job ? first_ids_[job->rank] + job->index : -1;
  }

  size_t index_of(const std::string& text) {
    const auto [entry, added] = text_indices_.try_emplace(text, texts_.size());
    if (added) texts_.push_back(json_text(text));
    return entry->second;
  }

  size_t index_of_ops(const Job& job) {
    const int32_t variant = is_scheduled(job.kind) ? variant_of(compiled_, job) : 0;
    const auto [entry, added] =
        op_indices_.try_emplace({job.stage, job.kind, variant}, ops_.size());
    if (!added) return entry->second;
    Items ops;
    for (const JobOp& op : ops_of(compiled_, job)) {
      const size_t name = index_of(op.name);
      ops.push_back(
          fmt::format("[{},{},{:.4g},{:d}]", name, index_of(op.shapes), op.seconds, op.replay));
    }
    ops_.push_back(json_list(ops));
    return entry->second;
  }

  std::string summary() const {
    std::istringstream text(
        plan_summary(compiled_, plan_.prepared->settings, plan_.prepared->cluster));
    Items lines;
    for (std::string line; std::getline(text, line);) lines.push_back(json_text(line));
    return json_list(lines);
  }

  std::string kinds() const {
    const Palette palette(compiled_.assembly.pipeline);
    Items kinds;
    for (const Hue& hue : hues) {
      Items colors;
      for (int stage = 0; stage < compiled_.assembly.pipeline.stages(); ++stage) {
        colors.push_back(json_text(palette.color(hue.kind, stage)));
      }
      kinds.push_back(fmt::format(R"("{}":{{"meaning":"{}","beside":{},"colors":{}}})",
                                  static_cast<char>(hue.kind), hue.meaning, runs_beside(hue.kind),
                                  json_list(colors)));
    }
    return fmt::format("{{{}}}", fmt::join(kinds, ","));
  }

  std::string stages() const {
    Items stages;
    for (const LayerRange& range : layer_ranges(compiled_))
      stages.push_back(fmt::format(R"({{"layers":"{}"}})", range.text()));
    return json_list(stages);
  }

  std::string ranks() const {
    Items ranks;
    for (int32_t rank = 0; rank < std::ssize(timeline_.ranks); ++rank) {
      const RankTimeline& lane = timeline_.ranks[rank];
      const Memory& memory = compiled_.assembly.ranks[rank].memory;
      Items points;
      for (const MemoryPoint& point : lane.memory) {
        points.push_back(fmt::format("[{},{}]", json_time(point.seconds), point.bytes));
      }
      ranks.push_back(fmt::format(
          R"({{"idle":{},"resident":{},"peak":{},"peakJob":{},"memory":{},"parts":{{"weights":{},)"
          R"("gradients":{},"optimizer":{},"activations":{},"workspace":{}}}}})",
          json_time(lane.idle_seconds), lane.resident_bytes, lane.peak_bytes,
          id_of(JobRef{rank, lane.peak_job}), json_list(points), memory.weights, memory.gradients,
          memory.optimizer, memory.activations, memory.workspace));
    }
    return json_list(ranks);
  }

  // A job's id is its index in this list.
  std::string jobs() {
    const bool explains = first_ids_.back() <= most_explained_jobs;
    Items jobs;
    for (int32_t rank = 0; rank < std::ssize(timeline_.ranks); ++rank) {
      for (int32_t index = 0; index < std::ssize(timeline_.ranks[rank].jobs); ++index) {
        const TimedJob& timed = timeline_[{rank, index}];
        const Job& job = timed.job;
        jobs.push_back(fmt::format(
            R"(["{}","{}",{},{},{},{},{},{},{:.4g},{},{},{},{},{}])", name_of(job),
            static_cast<char>(job.kind), rank, job.stage, job.microbatch, json_time(timed.start),
            json_time(timed.end), json_time(timed.replay_end), timed.idle_seconds,
            id_of(timed.waits_for), id_of(timed.input), timed.peak_bytes, index_of_ops(job),
            json_text(explains ? explain_start(timeline_, {rank, index}) : "")));
      }
    }
    return json_list(jobs);
  }

  std::string transfers() const {
    Items transfers;
    for (const TimedTransfer& transfer : timeline_.transfers) {
      transfers.push_back(fmt::format("[{},{},{:.4g},{}]", id_of(transfer.from), id_of(transfer.to),
                                      transfer.end - transfer.start, transfer.bytes));
    }
    return json_list(transfers);
  }

  std::string path() const {
    Items ids;
    for (const JobRef job : critical_path(timeline_)) ids.push_back(std::to_string(id_of(job)));
    return json_list(ids);
  }

  const Pictured& plan_;
  const Compiled& compiled_;
  StepTimeline timeline_;
  std::vector<int32_t> first_ids_{0};  // Of each rank's jobs, and then their count.

  // What many jobs or ops share is written once.
  Items texts_;
  std::unordered_map<std::string, size_t> text_indices_;
  Items ops_;
  std::map<std::tuple<int32_t, JobKind, int32_t>, size_t> op_indices_;
};

}  // namespace

std::string draw_page(std::span<const Pictured> plans) {
  Items data;
  for (const Pictured& plan : plans) data.push_back(PlanData(plan).json());

  // What has been filled in is never searched again, so a title may look like a placeholder.
  std::string page;
  std::string_view rest = page_files::html;
  const auto fill = [&](std::string_view placeholder, std::string_view text) {
    const size_t at = rest.find(placeholder);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + placeholder.size());
  };
  fill("{{title}}", xml_text(plans.front().title));
  fill("{{style}}", page_files::style);
  fill("{{caption}}", xml_text(caption_of(plans.front())));
  fill("{{data}}", json_list(data));
  fill("{{script}}", page_files::script);
  return page.append(rest);
}

}  // namespace ppl
