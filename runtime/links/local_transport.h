#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/links/transport.h"

namespace ppl {

// Links ranks that are threads of this process, one for each device. Sums add in rank order.
std::vector<std::unique_ptr<Transport>> connect_locally(
    std::span<const std::unique_ptr<Device>> devices, const Topology& topology);

}  // namespace ppl
