#pragma once

#include <memory>

#include "runtime/device.h"

namespace ppl {

// Each stream is a thread that sleeps when it has no work. Kernels share `threads` workers, so
// only one of the device's streams may launch them.
std::unique_ptr<Device> make_cpu_device(int threads);

}  // namespace ppl
