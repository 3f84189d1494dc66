#pragma once

#include <array>
#include <memory>
#include <new>
#include <type_traits>

#include "runtime/devices/device.h"

namespace ppl {

// Each stream is a thread that sleeps when it has no work. Kernels share `threads` workers, so
// only one of the device's streams may launch them.
std::unique_ptr<Device> make_cpu_device(int threads);

// A small function that holds its captures in place, so that queuing it allocates nothing.
class HostTask {
 public:
  template <typename Function>
  explicit HostTask(const Function& function)
      : call_([](const std::byte* held) {
          (*std::launder(reinterpret_cast<const Function*>(held)))();
        }) {
    static_assert(std::is_trivially_copyable_v<Function> && sizeof function <= sizeof held_ &&
                  alignof(Function) <= alignof(void*));
    new (held_.data()) Function(function);
  }

  void operator()() const { call_(held_.data()); }

 private:
  void (*call_)(const std::byte*);
  alignas(void*) std::array<std::byte, 64> held_{};
};

// Has a CPU device's stream run the task in its turn, on the stream's own thread. It may block.
void enqueue(Stream& stream, const HostTask& task);

}  // namespace ppl
