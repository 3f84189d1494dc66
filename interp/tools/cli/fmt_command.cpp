#include <algorithm>

#include "interp/language/format/format.h"
#include "interp/tools/cli/commands.h"
#include "interp/tools/cli/find_programs.h"
#include "support/diagnostic.h"
#include "support/files/input_file.h"
#include "support/files/replace_file.h"
#include "support/text.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

struct FmtOptions {
  std::vector<std::string> paths;
  bool check = false;
};

// A source lacks its file's byte-order mark and lone returns.
std::string bytes_of(const fs::path& path) {
  const InputFile file(path);
  return file.read_text(0, file.size());
}

// Returns whether the check passes.
bool format_file(const fs::path& path, bool check) {
  const SourcePtr source = read_source(path == "-" ? "/dev/stdin" : path);
  const std::string formatted = format_program(source);
  const bool is_stream = path == "-" || !fs::is_regular_file(path);
  if (is_stream && !check) {
    print_data(formatted);
    return true;
  }
  if (formatted == (is_stream ? source->text : bytes_of(path))) return true;
  if (!check) {
    replace_file(path, formatted);
    return true;
  }
  const auto same = static_cast<uint32_t>(std::ranges::mismatch(source->text, formatted).in1 -
                                          source->text.begin());
  const uint32_t first = formatted == source->text ? 0 : same;
  print(text::printable(describe({source, first, first})) + ": not formatted\n");
  return false;
}

int format_files(const FmtOptions& options) {
  const std::vector<fs::path> files = find_programs(options.paths);
  if (files.empty()) throw Diagnostic({}, "found no .ppl file to format");
  int status = 0;
  for (const fs::path& file : files) {
    try {
      if (!format_file(file, options.check)) status = failure_status;
    } catch (const std::exception&) {
      report(current_diagnostic());
      status = failure_status;
    }
  }
  return status;
}

}  // namespace

Command fmt_command() {
  const auto options = std::make_shared<FmtOptions>();
  return {"fmt",
          "Formats programs, in place",
          {{.name = "FILE",
            .into = &options->paths,
            .help = "Programs, or folders of them; - is standard input, to standard output",
            .required = true},
           {"--check", &options->check, "Changes nothing, and lists those that would change"}},
          [options] { return format_files(*options); }};
}

}  // namespace ppl
