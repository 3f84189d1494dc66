#include "tests/cuda/standin/nccl_setup.h"

#include <algorithm>

#include "tests/cuda/standin/settings.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

constexpr int usual_channels = 24;
constexpr int64_t mib = int64_t{1} << 20;

// A variable outranks the config.
int setting(const char* variable, int configured, int otherwise) {
  return static_cast<int>(
      number(variable, configured == NCCL_CONFIG_UNDEF_INT ? otherwise : configured));
}

}  // namespace

NcclSetup::NcclSetup(const ncclConfig_t* config) {
  if (!config || config->size != sizeof *config || config->magic != 0xcafebeef) {
    violation("a communicator's config doesn't start from NCCL_CONFIG_INITIALIZER");
  }
  if (setting("NCCL_COMM_BLOCKING", config->blocking, 1) != 1) {
    violation("a communicator is non-blocking, and starts a thread for every call");
  }
  if (setting("NCCL_COMM_SPLIT_SHARE_RESOURCES", config->splitShare, 0) != 0) {
    violation("communicators share resources, and so their order");
  }
  // The least outranks the most.
  const int most = setting("NCCL_MAX_CTAS", config->maxCTAs, usual_channels);
  channels = std::max({std::min(most, usual_channels),
                       std::min(most, setting("NCCL_MIN_CTAS", config->minCTAs, 1)),
                       static_cast<int>(number("NCCL_MIN_NCHANNELS", 1))});
  nvls = number("NCCL_NVLS_ENABLE", 2) != 0;
  eager = number("NCCL_RUNTIME_CONNECT", 1) == 0;
  only_rings = text_of("NCCL_ALGO") == "Ring";
  fixed_order = only_rings && text_of("NCCL_PROTO") == "Simple";
}

int64_t NcclSetup::start_bytes() const {
  constexpr int64_t tables_bytes = 8 * mib;
  if (!eager) return tables_bytes;
  // A ring, a tree, the network's shared buffers, and NVLS's.
  return tables_bytes + 2 * connection_bytes() + (8 * mib + (nvls ? 16 * mib : 0)) * channels;
}

int64_t NcclSetup::connection_bytes() const { return 12 * mib * channels; }

}  // namespace ppl::standin
