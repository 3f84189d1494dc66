#include "kernels/cuda/open_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

namespace ppl::cuda {
namespace {

using Folders = std::vector<std::string>;

Folders folders_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value == nullptr ? "" : value);
  Folders folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

void add_matches(const std::string& pattern, Folders& folders) {
  glob_t matches{};
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {
    folders.insert(folders.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
}

// Where installers leave libraries without telling the loader.
Folders usual_folders() {
  Folders toolkits = folders_in("CUDA_HOME");
  toolkits.emplace_back("/usr/local/cuda");
  Folders pythons;
  for (const std::string& folder : folders_in("PATH")) pythons.push_back(folder + "/..");
  for (const std::string& home : folders_in("HOME")) pythons.push_back(home + "/.local");

  Folders folders;
  for (const std::string& toolkit : toolkits) add_matches(toolkit + "/lib*", folders);
  for (const std::string& python : pythons) {
    add_matches(python + "/lib/python3*/*-packages/nvidia/*/lib", folders);
  }
  return folders;
}

void* open(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

// A file that is there and doesn't load is a fault to report, and no reason to take another.
void* open_from(const Folders& folders, const std::string& file) {
  for (const std::string& folder : folders) {
    const std::string path = folder + "/" + file;
    if (std::error_code error; !std::filesystem::exists(path, error)) continue;
    if (void* handle = open(path)) return handle;
    throw MissingLibrary(fmt::format("can't load {}: {}", file, dlerror()));
  }
  return nullptr;
}

}  // namespace

void* open_library(const std::string& file) {
  const Folders chosen = folders_in("PPL_CUDA_LIBRARY_PATH");
  if (void* handle = open_from(chosen, file)) return handle;
  if (void* handle = open(file)) return handle;
  const std::string loader_error = dlerror();
  if (void* handle = open_from(usual_folders(), file)) return handle;
  throw MissingLibrary(fmt::format(
      "can't find {} in PPL_CUDA_LIBRARY_PATH ({}), on the loader's path ({}), in CUDA_HOME or "
      "/usr/local/cuda, or among the NVIDIA wheels of a Python on PATH",
      file, chosen.empty() ? "not set" : fmt::format("{}", fmt::join(chosen, ":")), loader_error));
}

}  // namespace ppl::cuda
