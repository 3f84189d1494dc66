#include "interp/tools/pictures/trace_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>

#include "interp/tools/pictures/escape.h"
#include "interp/tools/report/outputs.h"
#include "support/diagnostic.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

// Both ends of a slice are rounded before its length is taken, so slices that touch still do.
double microseconds(double seconds) { return std::round(seconds * 1e9) / 1e3; }

Diagnostic unwritable(const std::string& path, int error) {
  return Diagnostic({}, "can't write the trace {}: {}", path, std::strerror(error));
}

}  // namespace

TraceFile::TraceFile(std::string path, std::string_view title)
    : path_(std::move(path)),
      ending_(fmt::format("\n],\"displayTimeUnit\":\"ms\",\"otherData\":{{\"program\":{}}}}}\n",
                          json_text(title))),
      seekable_(!is_stream(path_)) {
  guard_output(path_, OutputKind::trace);
  descriptor_ =
      open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (seekable_ ? O_TRUNC : O_APPEND), 0666);
  if (descriptor_ < 0) throw unwritable(path_, errno);
}

TraceFile::~TraceFile() {
  if (!seekable_) write_all(descriptor_, ending_);
  close(descriptor_);
}

void TraceFile::add(std::string_view event) {
  pending_.append(events_++ == 0 ? "\n" : ",\n").append(event);
}

// The format calls a group a process, and a track a thread. Perfetto wants no two to share an id.
void TraceFile::label(std::string_view kind, Track track, std::string_view name) {
  const std::string head = fmt::format(R"({{"ph":"M","pid":{},"tid":{})", track.group, track.id);
  add(fmt::format(R"({},"name":"{}_name","args":{{"name":{}}}}})", head, kind, json_text(name)));
  add(fmt::format(R"({},"name":"{}_sort_index","args":{{"sort_index":{}}}}})", head, kind,
                  track.id));
}

int TraceFile::add_group(std::string_view name) {
  const int group = ++ids_;
  label("process", {group, group}, name);
  return group;
}

TraceFile::Track TraceFile::track(int group, const std::string& name) {
  const auto [entry, added] = tracks_.try_emplace({group, name}, ids_ + 1);
  if (added) label("thread", {group, ++ids_}, name);
  return {group, entry->second};
}

void TraceFile::slice(Track track, std::string_view name, std::string_view category, double start,
                      double end, std::string_view args) {
  add(fmt::format(
      R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
      json_text(name), category, track.group, track.id, microseconds(start),
      microseconds(end) - microseconds(start), args));
}

void TraceFile::counter(int group, std::string_view name, double time, int64_t bytes) {
  add(fmt::format(R"({{"ph":"C","name":{},"pid":{},"tid":{},"ts":{:.3f},"args":{{"bytes":{}}}}})",
                  json_text(name), group, group, microseconds(time), bytes));
}

// Perfetto gives each end to the slice that began last before it, so both lie just inside a start.
void TraceFile::arrow(Track from, double from_start, Track to, double to_start) {
  constexpr double inset = 0.001;
  const int64_t id = events_;
  const auto add_end = [&](std::string_view phase, Track track, double time) {
    add(fmt::format(R"({{{},"name":"input","cat":"input","id":{},"pid":{},"tid":{},"ts":{:.3f}}})",
                    phase, id, track.group, track.id, microseconds(time) + inset));
  };
  add_end(R"("ph":"s")", from, from_start);
  add_end(R"("ph":"f","bp":"e")", to, to_start);
}

// One write replaces the old ending with the new events and a new one.
void TraceFile::flush() {
  const int64_t bytes = std::ssize(pending_);
  std::string text = std::exchange(pending_, {});
  if (seekable_) {
    text += ending_;
    lseek(descriptor_, written_, SEEK_SET);
  }
  if (write_all(descriptor_, text)) {
    written_ += bytes;
    return;
  }
  const int error = errno;
  if (written_ > 0 && ftruncate(descriptor_, written_ + std::ssize(ending_)) == 0) {
    lseek(descriptor_, written_, SEEK_SET);
    write_all(descriptor_, ending_);
  }
  throw unwritable(path_, error);
}

}  // namespace ppl
