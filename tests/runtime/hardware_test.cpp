#include "runtime/devices/hardware.h"

#include <unistd.h>

#include <fstream>
#include <string>

#include "tests/catch.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Of a machine with one PCI card, and one file in /dev.
bool has_gpu_with(const char* vendor, const char* kind, const std::string& driver,
                  const char* device_file = "null") {
  const fs::path root = fs::temp_directory_path() / ("ppl-hardware-" + std::to_string(getpid()));
  const fs::path card = root / "sys/bus/pci/devices/0000:01:00.0";
  fs::create_directories(card);
  fs::create_directories(root / "dev" / device_file);
  std::ofstream(card / "vendor") << vendor << '\n';
  std::ofstream(card / "class") << kind << '\n';
  if (!driver.empty()) fs::create_symlink("../../drivers/" + driver, card / "driver");
  const bool found = has_nvidia_gpu(root);
  fs::remove_all(root);
  return found;
}

TEST_CASE("a GPU is the machine's if it is in /dev, or if its driver is missing") {
  CHECK(has_gpu_with("0x10de", "0x030200", "nvidia", "nvidiactl"));
  CHECK(has_gpu_with("0x10de", "0x030200", ""));
  CHECK(has_gpu_with("0x10de", "0x030000", "nouveau"));
  CHECK_FALSE(has_gpu_with("0x10de", "0x030200", "nvidia"));  // A container that was given none.
  CHECK_FALSE(has_gpu_with("0x10de", "0x040300", ""));        // A sound card.
  CHECK_FALSE(has_gpu_with("0x8086", "0x030000", ""));
  CHECK_FALSE(has_nvidia_gpu("/nowhere"));
}

}  // namespace
}  // namespace ppl
