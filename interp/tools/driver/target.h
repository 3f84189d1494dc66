#pragma once

#include "interp/tools/driver/prepare.h"

namespace ppl {

// Throws a Diagnostic if the options don't suit the machine.
inline Target make_target(const Machine& machine, std::optional<int> threads,
                          double timeout_seconds) {
  if (threads && machine.device() == DeviceKind::cuda) {
    throw Diagnostic({}, "`--threads` is for ranks on a CPU, and these are on a GPU")
        .help("leave it out, or add `--device cpu`");
  }
  return {machine, threads, timeout_seconds};
}

// Whoever has a GPU expects it to be used, so a run takes the CPU in its place only when told to.
inline void require_usable_gpus(const Machine& machine) {
  if (machine.unusable_gpus.empty()) return;
  throw Diagnostic({}, "this machine has GPUs, but ppl can't use them: {}", machine.unusable_gpus)
      .help("`--device cpu`, or `Device::cpu` in the API, trains on the CPU");
}

}  // namespace ppl
