#pragma once

#include <optional>
#include <string>

#include "interp/language/eval/argument.h"
#include "runtime/plan/machine.h"
#include "runtime/plan/mesh.h"

namespace ppl {

// A kind of GPU and its links, as a record such as stdlib's `h100` describes it.
struct DeviceSheet {
  std::string name;
  int64_t memory_bytes = 0;
  std::optional<int64_t> reserve_bytes;  // By default, what CUDA and NCCL take on the mesh.
  Speeds speeds;
  int64_t host_memory_bytes = 0;  // Its share of its node's.

  int64_t usable_bytes(const Mesh& mesh) const;
};

// Throws a Diagnostic for a field that is missing, unknown or out of range.
DeviceSheet read_device_sheet(const Argument& record);

}  // namespace ppl
