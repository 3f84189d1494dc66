#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace ppl {

// A file in Chrome's JSON trace format, which Perfetto reads. Times are seconds from the trace's
// start. Every failure is a Diagnostic.
class TraceFile {
 public:
  // A row of the viewer. Its slices must nest.
  struct Track {
    int group = 0;
    int id = 0;
  };

  TraceFile(std::string path, std::string_view title);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  // The viewer shows both in the order in which they are added.
  int add_group(std::string_view name);
  Track track(int group, const std::string& name);  // It is added at its first use.

  // `args` is the inside of a JSON object.
  void slice(Track track, std::string_view name, std::string_view category, double start,
             double end, std::string_view args = {});
  void counter(int group, std::string_view name, double time, int64_t bytes);
  // Between the slices that start at these times.
  void arrow(Track from, double from_start, Track to, double to_start);

  // Writes what has been added. The file is then whole JSON, whatever becomes of this process, and
  // it stays so if the write fails. Only a pipe, which can't be rewound, gets its end at the last.
  void flush();

 private:
  void add(std::string_view event);
  void label(std::string_view kind, Track track, std::string_view name);

  std::string path_;
  std::string ending_;
  bool seekable_;
  int descriptor_ = -1;
  std::string pending_ = R"({"traceEvents":[)";
  int64_t written_ = 0;  // Without the ending.
  int64_t events_ = 0;
  int ids_ = 0;
  std::map<std::pair<int, std::string>, int> tracks_;
};

}  // namespace ppl
