#include "kernels/cuda/open_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>

#include "kernels/cuda/libraries.h"
#include "tests/catch.h"

namespace ppl::cuda {
namespace {

namespace fs = std::filesystem;
using testing::contains;

// A scratch folder, and variables that point into it for as long as it lives.
class Installs {
 public:
  ~Installs() {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
    fs::remove_all(root_);
  }

  void point(const std::string& variable, const std::string& folder) {
    const char* old = std::getenv(variable.c_str());
    saved_.emplace(variable, old ? std::optional<std::string>(old) : std::nullopt);
    fs::create_directories(root_ / folder);
    setenv(variable.c_str(), ((root_ / "empty").string() + ":" + (root_ / folder).string()).c_str(),
           1);
  }

  fs::path add(const std::string& folder, const std::string& file) const {
    fs::create_directories(root_ / folder);
    fs::copy_file(PPL_EMPTY_LIBRARY, root_ / folder / file);
    return fs::canonical(root_ / folder / file);
  }

 private:
  fs::path root_ = fs::temp_directory_path() / ("ppl-libraries-" + std::to_string(getpid()));
  std::map<std::string, std::optional<std::string>> saved_;
};

fs::path found(const std::string& file) {
  return fs::canonical(path_of_library(open_library(file)));
}

bool is_loaded(const fs::path& path) {
  return dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

TEST_CASE("a library comes from the chosen path, ppl's wheels, the toolkit or any wheel") {
  Installs installs;
  installs.point("HOME", "home");
  installs.point("PATH", "venv/bin");
  installs.point("CUDA_HOME", "toolkit");
  installs.point("PPL_NVIDIA_WHEELS", "own [1]/nvidia");
  installs.point("PPL_CUDA_LIBRARY_PATH", "chosen");
  for (const char* folder : {"home/.local/lib/python3.11/site-packages/nvidia/cudnn/lib",
                             "venv/lib/python3.12/site-packages/nvidia/cu13/lib", "toolkit/lib64",
                             "own [1]/nvidia/cudnn/lib", "chosen"}) {
    const fs::path added = installs.add(folder, "libordered.so.1");
    CHECK(found("libordered.so.1") == added);
  }
}

TEST_CASE("a missing library is named, with the places where it was looked for") {
  Installs installs;
  installs.point("PPL_CUDA_LIBRARY_PATH", "chosen");
  CHECK_THROWS_AS(open_library("libabsent.so.1"), MissingLibrary);
  CHECK_THROWS_WITH(open_library("libabsent.so.1"), contains("can't find a libabsent.so.1") &&
                                                        contains("/chosen)") && contains("wheels"));
}

TEST_CASE("a chosen library that is damaged or too old is not passed over") {
  Installs installs;
  installs.point("CUDA_HOME", "toolkit");
  installs.point("PPL_CUDA_LIBRARY_PATH", "chosen");
  installs.add("toolkit/lib", "libdamaged.so.1");
  std::ofstream(installs.add("chosen", "libdamaged.so.1")) << "cut short";
  CHECK_THROWS_WITH(open_library("libdamaged.so.1"),
                    contains("can't load libdamaged.so.1") && contains("chosen"));

  const std::string nccl_file = "libnccl.so." + std::to_string(NCCL_MAJOR);
  installs.add("chosen", nccl_file);
  CHECK_THROWS_WITH(Nccl(), contains("chosen/" + nccl_file + " is not NCCL"));
}

TEST_CASE(
    "an old copy hides no good one, leaves nothing loaded, and is named if it is the only one") {
  Installs installs;
  installs.point("PATH", "venv/bin");
  installs.point("CUDA_HOME", "toolkit");
  const auto objection = [](void* handle) {
    return path_of_library(handle).find("toolkit") == std::string::npos ? "" : "is old";
  };
  const WantedLibrary wanted{{"libaged.so.2", "libaged.so.1"}, objection, {"libaged_*.so"}};
  const fs::path old = installs.add("toolkit/lib", "libaged.so.2");
  const fs::path old_part = installs.add("toolkit/lib", "libaged_part.so");
  CHECK_THROWS_WITH(open_library(wanted), contains("toolkit/lib/libaged.so.2 is old"));

  const std::string wheel = "venv/lib/python3.12/site-packages/nvidia/aged/lib";
  const fs::path good = installs.add(wheel, "libaged.so.1");
  const fs::path good_part = installs.add(wheel, "libaged_part.so");
  CHECK(fs::canonical(path_of_library(open_library(wanted))) == good);
  CHECK(is_loaded(good_part));
  CHECK_FALSE((is_loaded(old) || is_loaded(old_part)));
}

TEST_CASE("cuBLASLt may be for CUDA 12 or 13") {
  for (const std::string major : {"12", "13"}) {
    Installs installs;
    installs.point("PPL_CUDA_LIBRARY_PATH", "chosen");
    installs.add("chosen", "libcublasLt.so." + major);
    CHECK_THROWS_WITH(CublasLt(), contains("chosen/libcublasLt.so." + major + " is too old"));
  }
}

TEST_CASE("the real libraries have every function that ppl calls") {
  CHECK_NOTHROW(cublaslt());
  CHECK_NOTHROW(cudnn());
  CHECK_NOTHROW(nccl());
}

TEST_CASE("cuDNN brings NVRTC's builtins, which the loader may not find") {
  cudnn();
  std::ostringstream loaded;
  loaded << std::ifstream("/proc/self/maps").rdbuf();
  CHECK_THAT(loaded.str(), contains("libnvrtc-builtins.so"));
}

}  // namespace
}  // namespace ppl::cuda
