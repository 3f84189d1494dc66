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

}  // namespace ppl
