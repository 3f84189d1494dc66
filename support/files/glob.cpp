#include "support/files/glob.h"

#include <fnmatch.h>

#include <clocale>
#include <set>

#include "support/error.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Ordered by bytes, where paths would be ordered name by name.
using Paths = std::set<std::string>;

bool matches(const std::string& pattern, const std::string& name) {
  // So that `?` is one character, whatever the user's locale.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  const bool matched = fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0;
  uselocale(previous);
  return matched || name == pattern;  // A file may well be named `part[1].txt`.
}

bool is_directory(const std::string& path) {
  std::error_code ignored;
  return path.empty() || fs::is_directory(path, ignored);
}

// The paths in `directory` whose names match. An empty path is the working directory.
Paths children(const fs::path& directory, const std::string& pattern) {
  Paths paths;
  const fs::path listed = directory.empty() ? "." : directory;
  std::error_code error;
  for (fs::directory_iterator entry(listed, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (matches(pattern, name)) paths.insert(directory / name);
  }
  if (error) throw RunError("can't list `{}`: {}", listed.string(), error.message());
  return paths;
}

void add_directories(const std::string& root, Paths& found) {
  if (!found.insert(root).second) return;
  for (const std::string& child : children(root, "*")) {
    std::error_code ignored;
    if (fs::is_directory(fs::symlink_status(child, ignored))) add_directories(child, found);
  }
}

// Where one part of a pattern leads from each of `paths`.
Paths step(const Paths& paths, const std::string& part) {
  Paths next;
  for (const std::string& path : paths) {
    if (!is_directory(path)) continue;
    if (part == "**") {
      add_directories(path, next);
    } else if (part.find_first_of("*?[") != std::string::npos) {
      next.merge(children(path, part));
    } else {
      // What can't be examined is kept, so that opening it reports the cause.
      std::error_code ignored;
      const fs::path child = fs::path(path) / part;
      if (fs::symlink_status(child, ignored).type() != fs::file_type::not_found) next.insert(child);
    }
  }
  return next;
}

}  // namespace

std::vector<fs::path> match_glob(const fs::path& directory, const std::string& pattern) {
  const fs::path parts(pattern);
  Paths paths{parts.is_absolute() ? parts.root_path() : directory};
  for (const fs::path& part : parts.relative_path()) paths = step(paths, part);
  if (parts.filename() == "**") paths = step(paths, "*");
  std::erase_if(paths, is_directory);
  return {paths.begin(), paths.end()};
}

std::vector<fs::path> match_all(const std::vector<Glob>& globs,
                                std::vector<fs::path> (*match)(const Glob&)) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const Glob& glob : globs) {
    for (const fs::path& file : match(glob)) {
      if (seen.insert(fs::absolute(file).lexically_normal()).second) files.push_back(file);
    }
  }
  return files;
}

}  // namespace ppl
