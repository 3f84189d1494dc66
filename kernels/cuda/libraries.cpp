#include "kernels/cuda/libraries.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <span>
#include <string_view>

namespace ppl::cuda {
namespace {

// Versions of CUDA are numbered as in CUDART_VERSION: 12030 is 12.3.
constexpr int oldest_cuda = 12000;
constexpr int newest_cuda = 13000;
// From here on NCCL can wait for a kernel to start, and not only to end.
constexpr int cuda_with_launch_events = 12030;

std::string name_of_cuda(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

// With no driver, the libraries can still say what they support.
int cuda_of_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0 ? version : newest_cuda;
}

// Each library has a CUDA runtime of its own, so only the driver limits which one it may be for.
std::string objection_of_driver(int built_for) {
  if (built_for / 1000 <= cuda_of_driver() / 1000) return "";
  return fmt::format("is for {}, and the driver for {}", name_of_cuda(built_for),
                     name_of_cuda(cuda_of_driver()));
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a function's name.
#define PPL_FIND(handle, name) reinterpret_cast<decltype(&::name)>(dlsym(handle, #name))

// The functions and constants that ppl uses are the same in cuBLAS 12 and 13.
void* open_cublaslt() {
  WantedLibrary wanted;
  for (int version = newest_cuda; version >= oldest_cuda; version -= 1000) {
    if (!objection_of_driver(version).empty()) continue;
    wanted.files.push_back(fmt::format("libcublasLt.so.{}", version / 1000));
  }
  return open_library(wanted);
}

std::string objection_to_cudnn(void* handle) {
  const auto get_version = PPL_FIND(handle, cudnnGetVersion);
  const auto get_cuda = PPL_FIND(handle, cudnnGetCudartVersion);
  if (!get_version || !get_cuda) return "is not cuDNN";
  const auto name = [](size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  if (get_version() >= Cudnn::oldest_version) return objection_of_driver(int(get_cuda()));
  return fmt::format("is release {}, and ppl needs {}", name(get_version()),
                     name(Cudnn::oldest_version));
}

// libcudnn itself only passes calls on, to whichever libcudnn_graph the loader finds first.
void* open_cudnn() {
  const auto file = [](const char* part) {
    return fmt::format("libcudnn_{}.so.{}", part, CUDNN_MAJOR);
  };
  return open_library(
      {{file("graph")}, objection_to_cudnn, {file("engines_*"), file("heuristic")}});
}

// The C string that starts with `start`, among the constants of the library that holds `function`.
std::string_view find_constant(const void* function, std::string_view start) {
  struct Query {
    uintptr_t function;
    std::string_view start;
    const void* found = nullptr;
  } query{reinterpret_cast<uintptr_t>(function), start};
  const auto search = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    Query& query = *static_cast<Query*>(data);
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const auto holds_function = [&](const auto& segment) {
      return segment.p_type == PT_LOAD &&
             query.function - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_function)) return 0;
    for (const auto& segment : segments) {
      if (query.found || segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      const auto* first = reinterpret_cast<const void*>(library->dlpi_addr + segment.p_vaddr);
      query.found = memmem(first, segment.p_filesz, query.start.data(), query.start.size());
    }
    return 1;
  };
  dl_iterate_phdr(search, &query);
  return query.found ? static_cast<const char*>(query.found) : "";
}

struct NcclBuild {
  explicit NcclBuild(decltype(&ncclGetVersion) get_version) {
    if (!get_version || get_version(&version) != ncclSuccess) return;
    release = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    // No function tells this, but its banner does: "NCCL version 2.26.2+cuda12.2".
    const std::string_view banner =
        find_constant(reinterpret_cast<const void*>(get_version), "NCCL version " + release);
    constexpr std::string_view label = "+cuda";
    const size_t at = banner.find(label);
    if (at == std::string_view::npos) return;
    int major = 0;
    int minor = 0;
    const char* dot = std::from_chars(banner.begin() + at + label.size(), banner.end(), major).ptr;
    if (dot != banner.end()) std::from_chars(dot + 1, banner.end(), minor);
    cuda = 1000 * major + 10 * minor;
  }

  bool is_serial() const { return cuda > 0 && cuda < cuda_with_launch_events; }

  std::string objection() const {
    if (version == 0) return "is not NCCL";
    // Before this, a GPU's communicators could start their kernels in any order, and deadlock.
    if (version >= NCCL_VERSION(2, 26, 0)) return objection_of_driver(cuda);
    return fmt::format("is release {}, and ppl needs 2.26", release);
  }

  int version = 0;
  std::string release;
  int cuda = 0;  // That it was built with, if known.
};

// A serial build is slow, so it is the last resort.
void* open_nccl() {
  const auto open = [](bool takes_serial) {
    const auto objection = [=](void* handle) -> std::string {
      const NcclBuild build(PPL_FIND(handle, ncclGetVersion));
      return build.is_serial() && !takes_serial ? "is serial" : build.objection();
    };
    return open_library({{fmt::format("libnccl.so.{}", NCCL_MAJOR)}, objection});
  };
  try {
    return open(false);
  } catch (const MissingLibrary&) {
    return open(true);
  }
}

#undef PPL_FIND

// cuDNN asks the loader for NVRTC, and NVRTC for its builtins. Neither knows ppl's search path, and
// NVRTC doesn't even look beside itself, but the loader hands out what is already open.
struct Nvrtc : Library {
  explicit Nvrtc(size_t cuda_major)
      : Library(open_library(fmt::format("libnvrtc.so.{}", cuda_major))) {
    int major = 0;
    int minor = 0;
    if (reinterpret_cast<int (*)(int*, int*)>(find("nvrtcVersion"))(&major, &minor) != 0) {
      throw MissingLibrary("NVRTC does not tell its version");
    }
    open_library(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }
};

}  // namespace

void* Library::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    throw MissingLibrary(fmt::format("{} is too old: it has no {}", path(), function));
  }
  return address;
}

CublasLt::CublasLt() : Library(open_cublaslt()) {}

// Its builds for CUDA 12 and 13 have one name, and each wants its own NVRTC.
Cudnn::Cudnn() : Library(open_cudnn()) { const Nvrtc compiler(cudnnGetCudartVersion() / 1000); }

Nccl::Nccl() : Library(open_nccl()) {}

std::string Nccl::why_serial() const {
  const std::string needed = name_of_cuda(cuda_with_launch_events);
  if (const NcclBuild build(ncclGetVersion); build.is_serial()) {
    return fmt::format("{} is NCCL {} built with {}, and that takes {}", path(), build.release,
                       name_of_cuda(build.cuda), needed);
  }
  if (cuda_of_driver() >= cuda_with_launch_events) return "";
  return fmt::format("the driver is for {}, and that takes {}", name_of_cuda(cuda_of_driver()),
                     needed);
}

const CublasLt& cublaslt() {
  static const CublasLt table;
  return table;
}

const Cudnn& cudnn() {
  static const Cudnn table;
  return table;
}

const Nccl& nccl() {
  static const Nccl table;
  return table;
}

}  // namespace ppl::cuda
