#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ppl::cuda {

// The message is one line. It names the library, and where it was looked for or what it lacks.
struct MissingLibrary : std::runtime_error {
  using runtime_error::runtime_error;
};

struct WantedLibrary {
  std::vector<std::string> files;  // Any of them will do, such as "libnccl.so.2".
  // Why a copy, which dlopen has opened, can't serve: "is release 2.20". Empty if it can.
  std::function<std::string(void* handle)> objection = nullptr;
  // Patterns of the files beside it that it loads by name. They are loaded with it, or the loader
  // might hand it those of another release.
  std::vector<std::string> parts = {};
};

// Returns dlopen's handle, from the first of these places that has a copy which can serve:
//  1. the folders in PPL_CUDA_LIBRARY_PATH, which colons separate. A copy there must serve;
//  2. the `nvidia` packages in PPL_NVIDIA_WHEELS, which ppl's Python package sets;
//  3. the loader's own path;
//  4. the toolkit, at CUDA_HOME or /usr/local/cuda;
//  5. NVIDIA's wheels, in the Python environments on PATH and in the user's own.
void* open_library(const WantedLibrary& wanted);

inline void* open_library(const std::string& file) {
  return open_library(WantedLibrary{.files = {file}});
}

// The file that the handle is of.
std::string path_of_library(void* handle);

}  // namespace ppl::cuda
