#pragma once

#include <stdexcept>
#include <string>

namespace ppl::cuda {

// The message is one line. It names the library, and where it was looked for or what it lacks.
struct MissingLibrary : std::runtime_error {
  using runtime_error::runtime_error;
};

// Returns dlopen's handle for a file such as "libnccl.so.2", from the first of these that has it:
//  1. the folders in PPL_CUDA_LIBRARY_PATH, which colons separate;
//  2. the loader's own path;
//  3. the toolkit, at CUDA_HOME or /usr/local/cuda;
//  4. NVIDIA's wheels, in the Python environments on PATH and in the user's own.
void* open_library(const std::string& file);

}  // namespace ppl::cuda
