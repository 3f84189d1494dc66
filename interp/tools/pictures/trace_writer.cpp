#include "interp/tools/pictures/trace_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "interp/compiler/compiled.h"

namespace ppl {
namespace {

std::string link_of(const Mesh& mesh, MeshAxis group) {
  const bool is_factor = mesh.spans(group, &Mesh::tp) && group.size < mesh.tp;
  return mesh.name_of(group) +
         (is_factor ? fmt::format(", {} ranks {} apart", group.size, group.stride) : "");
}

// The collective that an Await is for, unless an earlier job started it.
const Start* awaited(const Body& body, int32_t action) {
  const int32_t event = std::get<Await>(body.actions[action]).event;
  while (--action >= 0) {
    const auto* call = std::get_if<Start>(&body.actions[action]);
    if (call && call->event == event) return call;
  }
  return nullptr;
}

// A job that runs in several parts gets one lap, from the first part's start to the last one's end.
void join_parts(const RankPlan& program, std::vector<Lap>& laps) {
  std::vector<Lap> joined;
  std::optional<size_t> open;  // The lap of the latest job.
  const auto run_of = [&](const Lap& lap) {
    return std::get_if<Run>(&program.step[lap.instruction]);
  };
  for (const Lap& lap : laps) {
    const Run* run = lap.action == Lap::whole ? run_of(lap) : nullptr;
    if (run && open && run_of(joined[*open])->job == run->job) {
      joined[*open].end = lap.end;
      continue;
    }
    if (run && !runs_beside(run->job.kind)) open = joined.size();
    joined.push_back(lap);
  }
  laps = std::move(joined);
}

}  // namespace

TraceWriter::TraceWriter(const std::string& path, std::string_view title, const Compiled& compiled,
                         std::vector<int> ranks)
    : plan_(compiled.assembly.plan),
      ranks_(std::move(ranks)),
      timeline_(predict_timeline(compiled)),
      file_(path, title),
      measured_(file_.add_group("measured")),
      predicted_(file_.add_group("predicted")),
      links_(file_.add_group("messages and collectives")) {
  file_.track(measured_, "steps");
  for (const int rank : ranks_) jobs_track(rank);
  file_.track(predicted_, "steps");
  for (int pp_rank = 0; pp_rank < plan_.mesh.pp; ++pp_rank) {
    const int rank = plan_.mesh.rank_at(pp_rank, 0);
    file_.track(predicted_, fmt::format("rank {}", rank));
    for (const TimedJob& timed : timeline_.ranks[pp_rank].jobs) {
      if (is_scheduled(timed.job.kind)) predictions_[key_of(rank, timed.job)] = &timed;
    }
  }
  file_.flush();
}

TraceWriter::Key TraceWriter::key_of(int rank, const Job& job) const {
  return {plan_.mesh.pipeline_axis().coordinate(rank), job.kind, job.stage, job.microbatch};
}

TraceWriter::Track TraceWriter::jobs_track(int rank) {
  const Mesh& mesh = plan_.mesh;
  std::string name = fmt::format("rank {}", rank);
  if (mesh.peers().size > 1) {
    name +=
        fmt::format(" (pp {}, dp {}, {}tp {})", mesh.pipeline_axis().coordinate(rank),
                    mesh.data_axis().coordinate(rank),
                    mesh.cp > 1 ? fmt::format("cp {}, ", mesh.context_axis().coordinate(rank)) : "",
                    mesh.tensor_axis().coordinate(rank));
  }
  return file_.track(measured_, name);
}

TraceWriter::Track TraceWriter::links_track(int rank, std::string_view link) {
  return file_.track(links_, fmt::format("rank {}: {}", rank, link));
}

void TraceWriter::add_step(int64_t step, std::vector<Laps> laps) {
  const auto start_of = [&](int rank) {
    return std::ranges::min(laps[rank], {}, &Lap::start).start;
  };
  const auto earliest = [&] { return start_of(std::ranges::min(ranks_, {}, start_of)); };
  if (!origin_) origin_ = earliest();

  double end = 0;
  for (const int rank : ranks_) {
    // Steps follow each other, even if a rank's clock is a little off.
    const double origin = std::min(*origin_, start_of(rank) - next_start_);
    join_parts(plan_.program_of(rank), laps[rank]);
    for (Lap& lap : laps[rank]) {
      lap.start -= origin;
      lap.end -= origin;
      end = std::max(end, lap.end);
      add_lap(step, rank, lap);
    }
  }
  next_start_ = end + 1e-6;  // Far above the rounding of a clock's large readings.
  const double start = earliest();
  file_.slice(file_.track(measured_, "steps"), fmt::format("step {}", step), "step", start, end,
              fmt::format(R"("predicted_us":{:.3f})", 1e6 * timeline_.seconds));
  add_arrows(laps);
  // A prediction that is longer than the real step would run into the next.
  if (start >= predicted_until_) add_prediction(step, start);
  file_.flush();
}

void TraceWriter::add_lap(int64_t step, int rank, const Lap& lap) {
  const RankPlan& program = plan_.program_of(rank);
  const Instruction& instruction = program.step[lap.instruction];
  std::string args = fmt::format(R"("step":{},"rank":{})", step, rank);

  if (const Transfer* transfer = transfer_of(instruction)) {
    const bool sends = transfer->direction == Transfer::Direction::send;
    const int peer = plan_.mesh.rank_at(transfer->peer, rank);
    file_.slice(
        links_track(rank, fmt::format("{} rank {}", sends ? "to" : "from", peer)),
        sends ? "send" : "receive", "message", lap.start, lap.end,
        fmt::format(R"({},"bytes":{})", args, std::get<Start>(instruction).tensors[0].bytes));
    return;
  }
  const Run& run = std::get<Run>(instruction);
  const Job& job = run.job;
  if (lap.action != Lap::whole) {
    args += fmt::format(R"(,"job":"{}")", name_of(job));
    return add_action(rank, program.bodies[run.body], lap, args);
  }
  if (const auto found = predictions_.find(key_of(rank, job)); found != predictions_.end()) {
    args += fmt::format(R"(,"stage":{},"microbatch":{},"predicted_us":{:.3f})", job.stage,
                        job.microbatch, 1e6 * (found->second->end - found->second->replay_end));
  }
  file_.slice(jobs_track(rank), name_of(job), "job", lap.start, lap.end, args);
}

void TraceWriter::add_action(int rank, const Body& body, const Lap& lap, std::string_view args) {
  if (const auto* call = std::get_if<Start>(&body.actions[lap.action])) {
    if (const HostCopy* copy = call->host_copy()) {
      return file_.slice(links_track(rank, name_of(*copy)), name_of(*copy), "copy", lap.start,
                         lap.end, fmt::format(R"({},"bytes":{})", args, call->tensors[0].bytes));
    }
    const Collective& collective = *call->collective();
    if (collective.is_all_to_all()) {
      return file_.slice(links_track(rank, link_of(plan_.mesh, collective.over)),
                         name_of(collective.kind), "collective", lap.start, lap.end,
                         fmt::format(R"({},"row_bytes":{})", args, call->tensors[0].bytes));
    }
    const int64_t parts =
        collective.kind == Collective::Kind::all_reduce ? 1 : collective.over.size;
    int64_t bytes = 0;
    for (const Buffers& tensor : call->tensors) bytes += parts * tensor.bytes;
    file_.slice(links_track(rank, link_of(plan_.mesh, collective.over)), name_of(collective.kind),
                "collective", lap.start, lap.end, fmt::format(R"({},"bytes":{})", args, bytes));
    return;
  }
  if (std::holds_alternative<Repeat>(body.actions[lap.action]))
    return file_.slice(jobs_track(rank), "overflow", "overflow", lap.start, lap.end, args);
  const Start* call = awaited(body, lap.action);
  file_.slice(jobs_track(rank),
              fmt::format("wait for {}", !call               ? "a collective"
                                         : call->host_copy() ? name_of(*call->host_copy())
                                                             : name_of(call->collective()->kind)),
              "wait", lap.start, lap.end, args);
}

// From each job to those on other ranks that read its result.
void TraceWriter::add_arrows(std::span<const Laps> laps) {
  std::map<std::pair<int, const TimedJob*>, const Lap*> runs;
  for (const int rank : ranks_) {
    for (const Lap& lap : laps[rank]) {
      const auto* run = std::get_if<Run>(&plan_.program_of(rank).step[lap.instruction]);
      if (!run || lap.action != Lap::whole || !is_scheduled(run->job.kind)) continue;
      runs[{rank, predictions_.at(key_of(rank, run->job))}] = &lap;
    }
  }
  for (const int reader : ranks_) {
    const auto transfers = std::ranges::equal_range(
        timeline_.transfers, plan_.mesh.pipeline_axis().coordinate(reader), {},
        [](const TimedTransfer& transfer) { return int64_t{transfer.to.rank}; });
    for (const TimedTransfer& transfer : transfers) {
      const int writer = plan_.mesh.rank_at(transfer.from.rank, reader);
      const Lap& from = *runs.at({writer, &timeline_[transfer.from]});
      const Lap& to = *runs.at({reader, &timeline_[transfer.to]});
      // Two ranks' clocks may differ a little, and no arrow may point back in time.
      if (from.start >= to.start) continue;
      file_.arrow(jobs_track(writer), from.start, jobs_track(reader), to.start);
    }
  }
}

void TraceWriter::add_prediction(int64_t step, double start) {
  predicted_until_ = start + timeline_.seconds;
  file_.slice(file_.track(predicted_, "steps"), fmt::format("step {}", step), "predicted", start,
              predicted_until_);
  for (int pp_rank = 0; pp_rank < plan_.mesh.pp; ++pp_rank) {
    const int rank = plan_.mesh.rank_at(pp_rank, 0);
    const std::string name = fmt::format("rank {}", rank);
    const std::string args = fmt::format(R"("step":{},"rank":{})", step, rank);
    const auto add = [&](const Job& job, double from, double to) {
      const Track track = file_.track(predicted_, runs_beside(job.kind) ? name + ": links" : name);
      file_.slice(track, name_of(job), "predicted", start + from, start + to, args);
    };
    for (const TimedJob& timed : timeline_.ranks[pp_rank].jobs) {
      const Job& job = timed.job;
      if (timed.replay_end > timed.start) {
        add({JobKind::replay, job.stage, job.microbatch}, timed.start, timed.replay_end);
      }
      add(job, timed.replay_end, timed.end);
    }
    for (const MemoryPoint& point : timeline_.ranks[pp_rank].memory) {
      file_.counter(predicted_, name + " memory", start + point.seconds, point.bytes);
    }
  }
}

}  // namespace ppl
