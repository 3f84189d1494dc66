#include "kernels/cuda/open_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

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

// Each of NVIDIA's wheels has a folder in Python's `nvidia` package.
void add_wheels(const Folders& packages, Folders& folders) {
  for (const std::string& nvidia : packages) {
    const auto first = std::ssize(folders);
    std::error_code absent;
    for (const auto& wheel : std::filesystem::directory_iterator(nvidia, absent))
      folders.push_back(wheel.path() / "lib");
    std::sort(folders.begin() + first, folders.end());
  }
}

// They come before the machine's own, or a PyTorch that is imported later would be handed those.
Folders own_wheels() {
  Folders folders;
  add_wheels(folders_in("PPL_NVIDIA_WHEELS"), folders);
  return folders;
}

// Where installers leave libraries without telling the loader.
Folders usual_folders() {
  Folders toolkits = folders_in("CUDA_HOME");
  toolkits.emplace_back("/usr/local/cuda");
  Folders pythons;
  for (const std::string& folder : folders_in("PATH")) pythons.push_back(folder + "/..");
  for (const std::string& home : folders_in("HOME")) pythons.push_back(home + "/.local");
  Folders packages;
  for (const std::string& python : pythons)
    add_matches(python + "/lib/python3*/*-packages/nvidia", packages);

  Folders folders;
  for (const std::string& toolkit : toolkits) add_matches(toolkit + "/lib*", folders);
  add_wheels(packages, folders);
  return folders;
}

std::vector<std::string> copies_in(const Folders& folders, const WantedLibrary& wanted) {
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    for (const std::string& file : wanted.files) {
      const std::string path = fmt::format("{}/{}", folder, file);
      if (std::error_code error; std::filesystem::exists(path, error)) paths.push_back(path);
    }
  }
  return paths;
}

constexpr int load_mode = RTLD_NOW | RTLD_LOCAL;

class Search {
 public:
  explicit Search(const WantedLibrary& wanted) : wanted_(wanted) {}

  // `name` is a path, or a file for the loader to find. Null if that copy is absent or can't serve.
  void* open(const std::string& name) {
    if (judged_.contains(real_path(name))) return nullptr;
    void* trial = open_on_trial(name);
    if (!trial) {
      failures_.push_back(fmt::format("can't load {}: {}", file_of(name), dlerror()));
      return nullptr;
    }
    const std::string path = path_of_library(trial);
    judged_.insert(real_path(path));
    const std::string objection = wanted_.objection ? wanted_.objection(trial) : "";
    if (!objection.empty()) failures_.push_back(path + " " + objection);
    void* handle = objection.empty() ? open_with_parts(path) : nullptr;
    dlclose(trial);
    return handle;
  }

  // What became of each copy so far.
  std::string failures() const { return fmt::format("{}", fmt::join(failures_, "; ")); }

 private:
  static std::string file_of(const std::filesystem::path& path) { return path.filename(); }

  static std::string real_path(const std::filesystem::path& path) {
    std::error_code error;
    return path.has_parent_path() ? std::filesystem::weakly_canonical(path, error) : path;
  }

  // cuDNN never unloads, and the parts of the next copy would bind to it. So a library with parts
  // is tried in a namespace of its own, unless the process has it already.
  void* open_on_trial(const std::string& name) const {
    if (!wanted_.parts.empty()) {
      if (void* loaded = dlopen(name.c_str(), load_mode | RTLD_NOLOAD)) return loaded;
      if (void* apart = dlmopen(LM_ID_NEWLM, name.c_str(), load_mode)) return apart;
    }
    return dlopen(name.c_str(), load_mode);
  }

  void* open_with_parts(const std::filesystem::path& path) const {
    void* handle = dlopen(path.c_str(), load_mode);
    if (!handle) throw MissingLibrary(fmt::format("can't load {}: {}", file_of(path), dlerror()));
    std::vector<std::string> parts;
    for (const std::string& pattern : wanted_.parts) {
      add_matches(path.parent_path() / pattern, parts);
    }
    // A part may need what this machine lacks. The library says so, if it ever needs that part.
    for (const std::string& part : parts) dlopen(part.c_str(), load_mode);
    return handle;
  }

  const WantedLibrary& wanted_;
  std::set<std::string> judged_;
  std::vector<std::string> failures_;
};

}  // namespace

void* open_library(const WantedLibrary& wanted) {
  Search search(wanted);
  const Folders chosen = folders_in("PPL_CUDA_LIBRARY_PATH");
  if (const std::vector<std::string> copies = copies_in(chosen, wanted); !copies.empty()) {
    if (void* handle = search.open(copies[0])) return handle;
    throw MissingLibrary(search.failures());
  }
  for (const std::vector<std::string>& names :
       {copies_in(own_wheels(), wanted), wanted.files, copies_in(usual_folders(), wanted)}) {
    for (const std::string& name : names) {
      if (void* handle = search.open(name)) return handle;
    }
  }
  throw MissingLibrary(fmt::format(
      "can't find a {} that ppl can use in PPL_CUDA_LIBRARY_PATH ({}), on the loader's path, in "
      "CUDA_HOME or /usr/local/cuda, or among NVIDIA's wheels, which pip installs with "
      "ppl-train[cuda] ({})",
      fmt::join(wanted.files, " or "),
      chosen.empty() ? "not set" : fmt::format("{}", fmt::join(chosen, ":")), search.failures()));
}

std::string path_of_library(void* handle) {
  link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

}  // namespace ppl::cuda
