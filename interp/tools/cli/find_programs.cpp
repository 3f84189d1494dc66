#include "interp/tools/cli/find_programs.h"

#include <algorithm>
#include <set>

#include "support/diagnostic.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> programs_at(const fs::path& path) {
  if (std::error_code absent; !fs::is_directory(path, absent)) return {path};
  std::vector<fs::path> found;
  try {
    for (auto entry = fs::recursive_directory_iterator(path); entry != fs::end(entry); ++entry) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->path().extension() == ".ppl" && !entry->is_directory()) {
        found.push_back(entry->path().lexically_normal());
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw Diagnostic({}, "can't search {}: {}", path.string(), error.code().message());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<fs::path> find_programs(const std::vector<std::string>& paths) {
  std::vector<fs::path> programs;
  std::set<fs::path> seen;
  for (const std::string& path : paths) {
    for (const fs::path& program : programs_at(path)) {
      // A link to a program is another program, whose relative paths start elsewhere.
      std::error_code absent;
      if (seen.insert(fs::absolute(program, absent).lexically_normal()).second)
        programs.push_back(program);
    }
  }
  return programs;
}

}  // namespace ppl
