#pragma once

// Seeded launches of every kernel, and what it takes to try them on any device.

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "tests/kernels/reference.h"

namespace ppl::testing {

// A result may be off by relative * |expected| + absolute, and then by its rounding to bf16.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

struct Case {
  std::string name;
  Kernel kernel;
  std::vector<Values> values;  // Before the launch. An output that is only written holds NaNs.
  Tolerance tolerance;
  LaunchContext context;
};

std::vector<Case> product_cases();   // Matmul and attention.
std::vector<Case> epilogue_cases();  // Those of them that have an epilogue, in bf16.
std::vector<Case> range_cases();     // Those with `whole_columns`.
std::vector<Case> grouped_cases();   // Those of experts.
std::vector<Case> routing_cases();
std::vector<Case> map_cases();    // Each instruction, and long programs.
std::vector<Case> other_cases();  // With those of routing and of the Map.

// A tensor's memory, from its first element to its last. The gaps hold NaNs.
using Bytes = std::vector<std::byte>;

Bytes lay_out(const Tensor& tensor, const Values& values);
Values read_back(const Tensor& tensor, const Bytes& bytes);
std::vector<Bytes> operands_of(const Case& test);

// Describes the first element that is further from the reference than the case allows, if any.
std::string find_mismatch(const Case& test, const std::vector<Bytes>& results);

// Runs a kernel on some device, and returns its operands as it leaves them.
using Launcher = std::function<std::vector<Bytes>(const Kernel&, std::vector<Bytes>)>;

// If the case's kernel does the work of several: whether `results`, its operands after the launch,
// have the bits that those give one by one.
bool has_bits_of_its_parts(const Case& test, const std::vector<Bytes>& results,
                           const Launcher& launch);

// If the case is a Map: whether it gives the bits of `results` when it is interpreted, and when its
// outputs take the memory of its inputs. The launcher gives each operand that of its `owner`.
using SharingLauncher = std::function<std::vector<Bytes>(const Kernel&, std::vector<Bytes>,
                                                         const std::vector<size_t>& owners)>;
bool maps_alike_in_any_form(const Case& test, const std::vector<Bytes>& results,
                            const SharingLauncher& launch);

}  // namespace ppl::testing
