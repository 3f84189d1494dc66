#pragma once

// What NCCL 2.28 makes of a communicator's config and of the environment, on H100s with an
// NVSwitch.

#include <nccl.h>

#include <cstdint>

namespace ppl::standin {

struct NcclSetup {
  // It is a violation if the config is one that ppl must not use.
  explicit NcclSetup(const ncclConfig_t* config);

  // Of the GPU: at the start, and for each further algorithm or route that is connected.
  int64_t start_bytes() const;
  int64_t connection_bytes() const;

  int channels = 0;
  bool nvls = false;   // It takes multicast objects, whether or not a sum uses them.
  bool eager = false;  // It connects every algorithm at the start.
  bool only_rings = false;
  bool fixed_order = false;  // If not, its sums depend on where it lies among the GPUs.
};

}  // namespace ppl::standin
