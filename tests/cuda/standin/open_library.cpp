// The libraries are all in the executable itself.

#include "kernels/cuda/open_library.h"

#include <dlfcn.h>

#include "tests/cuda/standin/settings.h"

namespace ppl::cuda {

void* open_library(const std::string& file) {
  if (standin::settings().fault == standin::Fault::library) {
    throw MissingLibrary(file + " is not in the stand-in");
  }
  return dlopen(nullptr, RTLD_NOW);
}

}  // namespace ppl::cuda
