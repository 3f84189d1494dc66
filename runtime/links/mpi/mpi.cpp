#include "runtime/links/mpi/mpi.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>

#include "support/error.h"
#include "support/poll.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

fs::path module_path() {
  if (const char* path = std::getenv("PPL_MPI_MODULE")) return path;
  constexpr const char* name = "libppl_mpi.so";
  std::error_code unknown;
  Dl_info symbol{};
  void* object = nullptr;
  // Only a shared library has a name in the map.
  if (dladdr1(name, &symbol, &object, RTLD_DL_LINKMAP) != 0) {
    const fs::path library = static_cast<const link_map*>(object)->l_name;
    if (!library.empty()) return fs::weakly_canonical(library, unknown).parent_path() / name;
  }
  const fs::path bin = fs::read_symlink("/proc/self/exe", unknown).parent_path();
  const fs::path installed = (bin / PPL_LIB_FROM_BIN / name).lexically_normal();
  return fs::exists(installed, unknown) ? installed : bin.parent_path() / "lib" / name;
}

// It is never unloaded: MPI leaves threads and exit handlers behind.
const MpiModule* load_module() {
  // Global, since some MPIs' own plug-ins look for the library's symbols there.
  void* library = dlopen(module_path().c_str(), RTLD_NOW | RTLD_GLOBAL);
  const void* module = library ? dlsym(library, "ppl_mpi_module") : nullptr;
  if (!module) throw RunError("ppl's MPI module can't be loaded ({})", dlerror());
  return static_cast<const MpiModule*>(module);
}

void check(const char* failure) {
  if (failure) throw RunError("MPI failed: {}", failure);
}

}  // namespace

Mpi::Mpi() : module_(load_module()) {}

void Mpi::start(int rank, int size) const {
  int mpi_rank = 0;
  int mpi_size = 0;
  check(module_->start(&mpi_rank, &mpi_size));
  if (mpi_rank != rank || mpi_size != size) {
    throw RunError(
        "the launcher made this process rank {} of {}, but MPI calls it rank {} of {}; the "
        "launcher must suit the MPI that ppl was built with",
        rank, size, mpi_rank, mpi_size);
  }
}

void Mpi::finish() const { check(module_->finish()); }

MpiRequest Mpi::start_send(int peer, int tag, const std::byte* from, int64_t bytes) const {
  MpiRequest request{};
  check(module_->send(peer, tag, from, static_cast<int>(bytes), &request));
  return request;
}

MpiRequest Mpi::start_receive(int peer, int tag, std::byte* to, int64_t bytes) const {
  MpiRequest request{};
  check(module_->receive(peer, tag, to, static_cast<int>(bytes), &request));
  return request;
}

void Mpi::wait(MpiRequest request) const {
  poll_until(std::chrono::milliseconds(1), [&] {
    bool ended = false;
    check(module_->test(&request, &ended));
    return ended;
  });
}

}  // namespace ppl
