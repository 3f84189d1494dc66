#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/products/products.h"
#include "tests/catch.h"
#include "tests/cuda/kernels/test_gpu.h"

namespace ppl::testing {

// Unlike a check of empty(), it shows the text that it finds.
inline auto nothing() { return Catch::Matchers::Equals(""); }

// Products on the test's GPU, within a budget of the test's choosing.
struct Rig {
  explicit Rig(const cuda::products::Budget& budget = {})
      : budget(budget),
        products([this](const std::string& note) { notes += note + "\n"; }, budget) {}

  std::vector<Bytes> launch(const Case& test, const Preparer& prepare,
                            Placement placement = Placement::start) const {
    return gpu.launch(prepare, cuda::products::workspace_bytes(test.kernel, budget), test.kernel,
                      operands_of(test), test.context, {placement});
  }

  std::vector<Bytes> launch(const Case& test, Placement placement = Placement::start) {
    const auto prepare = [&](const Kernel& kernel, std::span<const int> alignments) {
      return products.prepare(kernel, alignments);
    };
    return launch(test, prepare, placement);
  }

  // The first case that differs from the reference, and how, or nothing.
  std::string mismatch(const std::vector<Case>& tests, Placement placement = Placement::start) {
    for (const Case& test : tests) {
      const std::string found = find_mismatch(test, launch(test, placement));
      if (!found.empty()) return test.name + ": " + found;
    }
    return "";
  }

  TestGpu gpu;
  cuda::products::Budget budget;
  std::string notes;  // Why cuDNN didn't take attentions that were planned for it.
  cuda::products::Products products;
};

}  // namespace ppl::testing
