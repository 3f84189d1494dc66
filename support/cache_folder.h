#pragma once

#include <cstdlib>
#include <filesystem>

namespace ppl {

// Where ppl keeps what it can make again. Empty if the user has no such place.
inline std::filesystem::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != 0) return std::filesystem::path(cache) / "ppl";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != 0 ? std::filesystem::path(home) / ".cache/ppl" : "";
}

}  // namespace ppl
