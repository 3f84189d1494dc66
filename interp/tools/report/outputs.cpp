#include "interp/tools/report/outputs.h"

#include <algorithm>
#include <array>

#include "support/diagnostic.h"
#include "support/files/input_file.h"
#include "support/files/paths.h"
#include "support/files/replace_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// How ppl begins a file. The start is its format's, and the mark tells ppl's from other tools'.
struct Signature {
  std::string_view noun;
  std::string_view start;
  std::string_view mark;
};

// By OutputKind. A program is known by its name.
constexpr std::array<Signature, 5> signatures{{
    {"log", R"({"step")", R"("tokens_per_s")"},
    {"trace", R"({"traceEvents":[)", R"({"ph":"M","pid":1,"tid":1,"name":"process_name")"},
    {"picture", "<svg ", R"(role="img" font-family="system-ui, Helvetica, Arial, sans-serif")"},
    {"page", "<!DOCTYPE html>", " · ppl plan</title>"},
    {"report", "<?xml ", R"(<testsuites name="ppl")"},
}};

bool has_signature(const fs::path& path, OutputKind kind) {
  constexpr int64_t head_bytes = 1 << 16;
  const InputFile file(path);
  const std::string whole_head = file.read_text(0, std::min(file.size(), head_bytes));
  std::string_view head = whole_head;
  // People write remarks above a log's lines.
  while (kind == OutputKind::log && head.starts_with('#'))
    head.remove_prefix(std::min(head.find('\n'), head.size() - 1) + 1);
  const Signature& signature = signatures[static_cast<size_t>(kind)];
  return head.starts_with(signature.start) && head.find(signature.mark) != std::string_view::npos;
}

}  // namespace

void guard_output(const fs::path& path, OutputKind kind) {
  if (!is_there(path) || is_stream(path)) return;
  const bool is_program = resolved(path).extension() == ".ppl";
  std::error_code ignored;
  const bool is_empty = fs::is_empty(path, ignored);
  if (kind == OutputKind::program) {
    if (is_program || is_empty) return;
    throw Diagnostic({}, "{} exists, and is not a .ppl file", path.string());
  }
  if (!is_program && (is_empty || has_signature(path, kind))) return;
  const std::string_view noun = signatures[static_cast<size_t>(kind)].noun;
  throw Diagnostic(
      {}, "the {} {} would overwrite the {}", noun, path.string(),
      is_program ? "program" : fmt::format("file there, which is no {} of ppl's", noun))
      .help("name another file: no output may overwrite a program, data or a file of another kind");
}

void write_output(const fs::path& path, OutputKind kind, std::string_view text) {
  guard_output(path, kind);
  replace_file(path, text);
}

}  // namespace ppl
