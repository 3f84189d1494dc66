// The libraries are all in the executable itself.

#include "kernels/cuda/open_library.h"

#include <dlfcn.h>

#include "tests/cuda/standin/settings.h"

namespace ppl::cuda {

void* open_library(const WantedLibrary& wanted) {
  if (standin::settings().fault == standin::Fault::library) {
    throw MissingLibrary(wanted.files.at(0) + " is not in the stand-in");
  }
  void* handle = dlopen(nullptr, RTLD_NOW);
  const std::string objection = wanted.objection ? wanted.objection(handle) : "";
  if (!objection.empty()) throw MissingLibrary(wanted.files.at(0) + " " + objection);
  return handle;
}

std::string path_of_library(void* /*handle*/) { return "the stand-in"; }

}  // namespace ppl::cuda
