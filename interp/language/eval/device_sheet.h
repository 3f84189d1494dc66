#pragma once

#include <string>

#include "interp/language/eval/argument.h"
#include "runtime/plan/machine.h"

namespace ppl {

// A kind of GPU and its links, as a record such as stdlib's `h100` describes it.
struct DeviceSheet {
  std::string name;
  int64_t memory_bytes = 0;  // Less the reserve.
  Speeds speeds;
};

// Throws a Diagnostic for a field that is missing, unknown or out of range.
DeviceSheet read_device_sheet(const Argument& record);

}  // namespace ppl
