#include <charconv>

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/settings.h"

namespace ppl {
namespace {

Builtin job_maker(std::string_view name) {
  return {name, {"stage", "microbatch"}, [name](const Call& call) {
            const auto index = [&](size_t i) {
              return static_cast<int32_t>(call[i].integer(0, Settings::max_forward_jobs));
            };
            return Job{static_cast<JobKind>(name[0]), index(0), index(1)};
          }};
}

Job parse_job(const Span& cell) {
  const std::string_view text = cell.text();
  const size_t letter = text.find_first_of("FBIW");
  const auto parse = [](std::string_view digits, int32_t& number) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc() && end == digits.end() && number >= 0;
  };
  Job job;
  if (letter == std::string_view::npos || !parse(text.substr(0, letter), job.stage) ||
      !parse(text.substr(letter + 1), job.microbatch)) {
    throw Diagnostic(cell, "this cell is not a job")
        .note(
            "a job is a stage, one of F, B, I and W, and a microbatch, as in `3F0`; a row has one "
            "rank's jobs, without its communication");
  }
  job.kind = static_cast<JobKind>(text[letter]);
  return job;
}

// A cell may also have two jobs that DualPipeV overlaps, which run in turn here, or a stage's
// reduction of gradients, which the planner places itself.
void parse_cell(const Span& cell, List& row) {
  constexpr std::string_view overlap = ")OVERLAP_F_B", reduction = "REDUCE_GRAD";
  const std::string_view text = cell.text();
  const auto add = [&](size_t begin, size_t end) {
    const Span span{cell.source, cell.begin + static_cast<uint32_t>(begin),
                    cell.begin + static_cast<uint32_t>(end)};
    row.add(parse_job(span), span);
  };
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  if (digits > 0 && text.substr(digits) == reduction) return;
  const size_t middle = text.find(';');
  if (!text.starts_with('(') || !text.ends_with(overlap) || middle == std::string_view::npos)
    return add(0, text.size());
  add(1, middle);
  add(middle + 1, text.size() - overlap.size());
}

// PyTorch's compute-only format: a row for each rank, in which empty cells mean nothing.
// Spreadsheets may separate cells with semicolons or tabs, quote them, and add empty rows.
List parse_rows(const SourcePtr& source) {
  const std::string_view text = source->text;
  const auto find = [&](const char* marks, size_t from) {
    return std::min(text.find_first_of(marks, from), text.size());
  };
  List rows;
  List row;
  for (size_t begin = 0; begin <= text.size();) {
    size_t end = find("(,;\t\r\n", begin);
    if (end < text.size() && text[end] == '(') end = find(",;\t\r\n", find("),\t\r\n", end));
    const std::string_view cell = text.substr(begin, end - begin);
    if (const size_t first = cell.find_first_not_of(" \""); first != std::string_view::npos) {
      parse_cell({source, static_cast<uint32_t>(begin + first),
                  static_cast<uint32_t>(begin + cell.find_last_not_of(" \"") + 1)},
                 row);
    }
    const bool ends_row = end == text.size() || text[end] == '\n' || text[end] == '\r';
    if (ends_row && !row.items.empty()) rows.add(std::exchange(row, {}));
    begin = end + 1;
  }
  return rows;
}

Object from_csv(const Call& call) {
  const SourcePtr source = read_source(call[0].path(), *call[0].span);
  const auto schedule = [rows = parse_rows(source), name = source->name](const Call& call) {
    if (call[1].integer() != std::ssize(rows.items)) {
      throw Diagnostic(call.span, "{} has rows for {} ranks, but `mesh.pp` is {}", name,
                       rows.items.size(), call[1].integer());
    }
    return rows.items[call[0].integer(0, call[1].integer() - 1)];
  };
  return Builtin("from_csv", {"rank", "ranks", "chunks", "microbatches"}, schedule);
}

}  // namespace

Builtins schedule_builtins() {
  return {job_maker("F"),
          job_maker("B"),
          job_maker("I"),
          job_maker("W"),
          {"from_csv", {"file"}, from_csv}};
}

}  // namespace ppl
