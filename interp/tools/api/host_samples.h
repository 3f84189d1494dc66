#pragma once

#include "include/ppl/ppl.h"
#include "interp/tools/driver/prepare.h"
#include "runtime/data/samples.h"

namespace ppl::api {

// The rows of one batch from the host.
class HostSamples final : public Samples {
 public:
  // Throws a Diagnostic, which names the place in the batch, unless it suits the program.
  HostSamples(const Batch& batch, const Prepared& prepared);

  void read(int64_t index, Sample& sample) const override;
  bool masks() const override { return masks_; }

 private:
  const Batch& batch_;
  int64_t seq_len_;
  bool masks_;
};

}  // namespace ppl::api
