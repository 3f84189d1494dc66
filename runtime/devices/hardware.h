#pragma once

#include <filesystem>

namespace ppl {

// Whether Linux shows that this machine, or this container, has an NVIDIA GPU. That needs no CUDA,
// and no working driver. `root` holds /dev and /sys.
bool has_nvidia_gpu(const std::filesystem::path& root = "/");

}  // namespace ppl
