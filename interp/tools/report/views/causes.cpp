// Why a job starts when it does, where the ranks wait longest, and the critical path.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "interp/tools/report/units.h"
#include "interp/tools/report/views.h"

namespace ppl {
namespace {

std::string_view name_of(Cause cause) {
  constexpr std::array<std::string_view, 5> names{"start", "turn", "input", "weights", "gradients"};
  return names[static_cast<size_t>(cause)];
}

Object name_or_none(const StepTimeline& timeline, const std::optional<JobRef>& job) {
  return job ? Text(name_of(timeline[*job].job)) : Object();
}

// What the job's start follows, in a few words.
std::string describe_cause(const StepTimeline& timeline, JobRef job) {
  const TimedJob& timed = timeline[job];
  if (!timed.waits_for) return "the step's start";
  const std::string other = name_of(timeline[*timed.waits_for].job);
  std::string from = timed.waits_for->rank == job.rank
                         ? other
                         : fmt::format("{} on rank {}", other, timed.waits_for->rank);
  switch (timed.cause) {
    case Cause::input:
      return (timed.job.kind == JobKind::forward ? "the activation from " : "the gradient from ") +
             from;
    case Cause::weights: return "the weights from " + from;
    case Cause::gradients: return "the gradients from " + from;
    default: return from;
  }
}

// Jobs that follow each other on a rank share a row.
std::string chain_table(const StepTimeline& timeline, const std::vector<JobRef>& chain) {
  std::vector<Row> rows{{"rank", "jobs", "start", "end", "waits for"}};
  for (size_t first = 0, end = 1; first < chain.size(); first = end++) {
    while (end < chain.size() && timeline[chain[end]].cause == Cause::turn) ++end;
    std::vector<std::string> names;
    for (size_t i = first; i < end; ++i) names.push_back(name_of(timeline[chain[i]].job));
    if (names.size() > 4)
      names = {names[0], fmt::format("({} more)", names.size() - 2), names.back()};
    rows.push_back({std::to_string(chain[first].rank), fmt::format("{}", fmt::join(names, ", ")),
                    format_seconds(timeline[chain[first]].start),
                    format_seconds(timeline[chain[end - 1]].end),
                    describe_cause(timeline, chain[first])});
  }
  constexpr int64_t shown = 16;  // At each end.
  if (const int64_t hidden = std::ssize(rows) - 1 - 2 * shown; hidden > 1) {
    rows.erase(rows.begin() + 2 + shown, rows.end() - shown);
    rows[1 + shown] = {"", fmt::format("({} more rows)", hidden)};
  }
  return table(rows, "llrrl");
}

List job_records(const StepTimeline& timeline, const std::vector<JobRef>& jobs) {
  return list_of(jobs, [&](JobRef job) { return job_record(timeline, job); });
}

struct Why {
  StepTimeline timeline;
  JobRef job;
  std::vector<JobRef> chain;  // What runs while its rank idles, and leads to it.

  Record value() const {
    const TimedJob& timed = timeline[job];
    Record record = job_record(timeline, job);
    record.add("input", name_or_none(timeline, timed.input));
    record.add("input_at", timed.input ? timed.input_at : Object());
    record.add("reason", Text(explain_start(timeline, job)));
    record.add("chain", job_records(timeline, chain));
    return record;
  }

  std::string text(const Style& style) const {
    const TimedJob& timed = timeline[job];
    std::string words = fmt::format("{} runs on rank {} from {} to {}. {}", name_of(timed.job),
                                    job.rank, format_seconds(timed.start),
                                    format_seconds(timed.end), explain_start(timeline, job));
    if (timed.input && timed.input != timed.waits_for && timed.input_at < timed.start) {
      words += fmt::format(" Its input from {} has been ready for {}.",
                           name_of(timeline[*timed.input].job),
                           format_seconds(timed.start - timed.input_at));
    } else if (timed.cause == Cause::input && timed.input_at > timeline[*timed.input].end) {
      words += fmt::format(" The message takes {}.",
                           format_seconds(timed.input_at - timeline[*timed.input].end));
    }
    return wrapped(words, style.width) + (chain.empty() ? "" : "\n" + chain_table(timeline, chain));
  }
};

struct Waits {
  StepTimeline timeline;
  std::vector<JobRef> jobs;  // Longest wait first.

  List value() const { return job_records(timeline, jobs); }

  std::string text(const Style& /*style*/) const {
    if (jobs.empty()) return "No rank ever waits.\n";
    std::vector<Row> totals{
        {"rank", "idle", "for weights", "activations", "gradients", "the update"}};
    for (const RankTimeline& rank : timeline.ranks) {
      std::array<double, 4> seconds{};
      for (const TimedJob& timed : rank.jobs) {
        seconds[timed.cause == Cause::weights        ? 0
                : timed.job.kind == JobKind::forward ? 1
                : timed.job.kind != JobKind::update  ? 2
                                                     : 3] += timed.idle_seconds;
      }
      seconds[3] += timeline.seconds - rank.jobs.back().end;
      Row& row = totals.emplace_back(
          Row{std::to_string(totals.size() - 1), format_seconds(rank.idle_seconds)});
      for (const double part : seconds) row.push_back(format_seconds(part));
    }
    constexpr size_t shown = 10;
    std::vector<Row> rows{{"job", "rank", "start", "idle", "waits for"}};
    for (size_t i = 0; i < std::min(shown, jobs.size()); ++i) {
      const TimedJob& timed = timeline[jobs[i]];
      rows.push_back({name_of(timed.job), std::to_string(jobs[i].rank), format_seconds(timed.start),
                      format_seconds(timed.idle_seconds), describe_cause(timeline, jobs[i])});
    }
    return table(totals, "lr") + "\n" + table(rows, "llrrl") +
           (jobs.size() > shown ? fmt::format("({} more)\n", jobs.size() - shown) : "");
  }
};

struct CriticalPath {
  StepTimeline timeline;
  std::vector<JobRef> jobs;
  std::vector<std::pair<std::string, double>> parts{{"forward", 0},    {"backward", 0},
                                                    {"messages", 0},   {"gathers", 0},
                                                    {"reductions", 0}, {"update", 0}};

  double& part(std::string_view name) {
    return std::ranges::find(parts, name, &std::pair<std::string, double>::first)->second;
  }

  Record value() const {
    Record seconds;
    for (const auto& [name, time] : parts) seconds.add(name, time);
    return {
        {"seconds", timeline.seconds}, {"parts", seconds}, {"jobs", job_records(timeline, jobs)}};
  }

  std::string text(const Style& style) const {
    std::vector<Row> rows;
    for (const auto& [name, time] : parts) {
      if (time > 0)
        rows.push_back({name, format_seconds(time), format_share(time / timeline.seconds)});
    }
    return wrapped(fmt::format("The step's {} are a chain of {}.", format_seconds(timeline.seconds),
                               counted(std::ssize(jobs), "job")),
                   style.width) +
           "\n" + table(rows, "lr") + "\n" + chain_table(timeline, jobs);
  }
};

std::string_view part_of(JobKind kind) {
  switch (kind) {
    case JobKind::forward: return "forward";
    case JobKind::gather_weights: return "gathers";
    case JobKind::reduce_gradients: return "reductions";
    case JobKind::update: return "update";
    default: return "backward";
  }
}

}  // namespace

JobRef find_job(const StepTimeline& timeline, const Argument& job) {
  if (!job.value.as<Job>() && !job.value.as<Text>()) throw job.mismatch("a job, such as 0F1");
  const std::string given = job.value.as<Job>() ? name_of(*job.value.as<Job>()) : job.text();
  std::string name = given;
  const size_t letter = name.find_first_not_of("0123456789");
  const bool numbered = letter > 0 && letter < name.size();
  if (numbered) name[letter] = static_cast<char>(std::toupper(static_cast<uint8_t>(name[letter])));

  std::vector<std::string> siblings;  // Of the same stage and microbatch.
  Job last;
  for (int32_t rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
    for (int32_t index = 0; index < std::ssize(timeline.ranks[rank].jobs); ++index) {
      const TimedJob& timed = timeline[{rank, index}];
      std::string own = name_of(timed.job);
      if (own == name) return {rank, index};
      if (!is_scheduled(timed.job.kind)) continue;
      last.stage = std::max(last.stage, timed.job.stage);
      last.microbatch = std::max(last.microbatch, timed.job.microbatch);
      if (!numbered || name_of({static_cast<JobKind>(name[letter]), timed.job.stage,
                                timed.job.microbatch}) != name) {
        continue;
      }
      if (name[letter] == 'R' && timed.replay_end > timed.start) return {rank, index};
      siblings.push_back(std::move(own));
    }
  }
  throw Diagnostic(*job.span, "the plan has no job named `{}`", given.substr(0, 60))
      .note(
          siblings.empty()
              ? fmt::format("a name is a stage from 0 to {}, a letter, and a microbatch from 0 to "
                            "{}, as in 0F0",
                            last.stage, last.microbatch)
              : fmt::format("for that stage and microbatch it has {}", fmt::join(siblings, ", ")));
}

Record job_record(const StepTimeline& timeline, JobRef job) {
  const TimedJob& timed = timeline[job];
  return {{"job", Text(name_of(timed.job))},
          {"rank", job.rank},
          {"start", timed.start},
          {"end", timed.end},
          {"replay_seconds", timed.replay_end - timed.start},
          {"idle_seconds", timed.idle_seconds},
          {"cause", Text(std::string(name_of(timed.cause)))},
          {"waits_for", name_or_none(timeline, timed.waits_for)},
          {"peak_bytes", timed.peak_bytes}};
}

View why_view(const Compiled& compiled, const Argument& job) {
  Why why{predict_timeline(compiled)};
  why.job = find_job(why.timeline, job);
  if (const TimedJob& timed = why.timeline[why.job]; timed.idle_seconds > 0) {
    why.chain = chain_of_causes(why.timeline, why.job);
    why.chain.pop_back();
    const JobRef cause = why.chain.back();
    std::erase_if(why.chain, [&](JobRef other) {
      // Its own rank was busy until then, up to rounding.
      const double idle_from = (timed.start - timed.idle_seconds) * (1 + 1e-12);
      return other != cause && why.timeline[other].end <= idle_from;
    });
  }
  return View::of(std::move(why));
}

View waits_view(const Compiled& compiled) {
  Waits waits{predict_timeline(compiled)};
  for (int32_t rank = 0; rank < std::ssize(waits.timeline.ranks); ++rank) {
    for (int32_t index = 0; index < std::ssize(waits.timeline.ranks[rank].jobs); ++index) {
      if (waits.timeline[{rank, index}].idle_seconds > 0) waits.jobs.push_back({rank, index});
    }
  }
  std::ranges::stable_sort(waits.jobs, std::greater{},
                           [&](JobRef job) { return waits.timeline[job].idle_seconds; });
  return View::of(std::move(waits));
}

View critical_path_view(const Compiled& compiled) {
  CriticalPath path{predict_timeline(compiled)};
  path.jobs = critical_path(path.timeline);
  double now = 0;
  for (const JobRef job : path.jobs) {
    const TimedJob& timed = path.timeline[job];
    // A replay that runs before the gradient is here holds nothing up.
    const double from = timed.cause == Cause::input ? timed.input_at : now;
    path.part("messages") += from - now;
    path.part(part_of(timed.job.kind)) += timed.end - from;
    now = timed.end;
  }
  return View::of(std::move(path));
}

}  // namespace ppl
