#include "kernels/cpu/cpu.h"

#include <variant>

#include "kernels/cpu/flush_denormals.h"
#include "kernels/cpu/routines.h"

namespace ppl::cpu {

Routine prepare(const Kernel& kernel) {
  const FlushDenormals flush;
  Routine prepared =
      std::visit([&](const auto& op) { return routine(op, kernel.operands); }, kernel.operation);
  return [prepared = std::move(prepared)](const Launch& launch) {
    const FlushDenormals flush;
    prepared(launch);
  };
}

int64_t workspace_bytes(const Kernel& kernel, int threads) {
  return std::visit(
      [&](const auto& op) -> int64_t {
        if constexpr (requires { workspace(op, kernel.operands, threads); }) {
          return workspace(op, kernel.operands, threads);
        } else {
          return 0;
        }
      },
      kernel.operation);
}

}  // namespace ppl::cpu
