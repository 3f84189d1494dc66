#include "interp/cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "interp/cli/commands.h"
#include "interp/cli/progress.h"
#include "interp/syntax/diagnostic.h"
#include "runtime/files/paths.h"
#include "runtime/files/replace_file.h"

namespace ppl {

Style terminal_style() {
  Style style{.color = is_terminal(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr};
  winsize size{};
  const char* variable = std::getenv("COLUMNS");
  const long columns = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                       : variable ? std::strtol(variable, nullptr, 10)
                                  : 0;
  if (columns > 0) style.width = static_cast<int>(std::min<long>(columns, Style::max_width));
  return style;
}

void write_picture(const std::filesystem::path& path, std::string_view picture,
                   const std::vector<std::string>& programs) {
  if (path == "-") {
    print(picture);
    return;
  }
  std::error_code absent;
  if (std::ranges::any_of(programs,
                          [&](const std::string& program) { return same_file(path, program); }) ||
      (path.extension() == ".ppl" && std::filesystem::exists(path, absent))) {
    throw Diagnostic({}, "the picture would overwrite the program {}", path.string());
  }
  replace_file(path, picture);
}

}  // namespace ppl
