#pragma once

#include <string_view>
#include <variant>

#include "kernels/kernel.h"

namespace ppl::cuda {

// "Matmul". It is the name of the operation's type, so a new kernel needs no entry here.
inline std::string_view name_of(const Kernel& kernel) {
  return std::visit(
      []<class Operation>(const Operation& /*operation*/) {
        constexpr std::string_view scope = "kernel::";
        const std::string_view signature = __PRETTY_FUNCTION__;
        const size_t start = signature.rfind(scope) + scope.size();
        return signature.substr(start, signature.find_first_of(";]", start) - start);
      },
      kernel.operation);
}

}  // namespace ppl::cuda
