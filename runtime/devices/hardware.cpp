#include "runtime/devices/hardware.h"

#include <fstream>
#include <string>

namespace ppl {
namespace {

std::string first_word_in(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// A container sees all its host's cards. One that has its driver is not ours unless /dev has it.
bool is_gpu_without_driver(const std::filesystem::path& card) {
  constexpr const char* nvidia = "0x10de";
  constexpr const char* display_controller = "0x03";
  std::error_code error;
  const std::string driver = std::filesystem::read_symlink(card / "driver", error).filename();
  return first_word_in(card / "vendor") == nvidia &&
         first_word_in(card / "class").starts_with(display_controller) &&
         (driver.empty() || driver == "nouveau");
}

}  // namespace

bool has_nvidia_gpu(const std::filesystem::path& root) {
  std::error_code error;
  if (std::filesystem::exists(root / "dev/nvidiactl", error)) return true;
  for (const auto& card :
       std::filesystem::directory_iterator(root / "sys/bus/pci/devices", error)) {
    if (is_gpu_without_driver(card)) return true;
  }
  return false;
}

}  // namespace ppl
