#include "kernels/cpu/core.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

#include "kernels/cpu/cpu.h"

namespace ppl::cpu {
namespace {

// Each of oneDNN's constants holds the bits of the instruction sets that it extends.
Instructions ask_onednn() {
  const auto has = [isa = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t set) {
    return (isa & set) == set;
  };
  if (has(dnnl_cpu_isa_avx512_core_amx)) return Instructions::amx;
  if (has(dnnl_cpu_isa_avx512_core_bf16)) return Instructions::avx512_bf16;
  if (has(dnnl_cpu_isa_avx512_core)) return Instructions::avx512;
  if (has(dnnl_cpu_isa_avx2)) return Instructions::avx2;
  return Instructions::baseline;
}

// The base clock. The current one, which /proc/cpuinfo also gives, would make plans vary.
double nominal_hertz() {
  double kilohertz = 0;
  if (std::ifstream("/sys/devices/system/cpu/cpu0/cpufreq/base_frequency") >> kilohertz &&
      kilohertz > 0) {
    return kilohertz * 1e3;
  }
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (!line.starts_with("model name")) continue;
    const size_t at = line.find('@');  // As in "Xeon(R) Processor @ 2.00GHz".
    const double gigahertz = at == std::string::npos ? 0 : std::strtod(&line[at + 1], nullptr);
    if (gigahertz > 0) return gigahertz * 1e9;
    break;
  }
  return 3e9;
}

}  // namespace

Instructions instructions() {
  static const Instructions best = [] {
    const Instructions found = ask_onednn();
    if (found == Instructions::avx2) hwy::DisableTargets(HWY_AVX3);
    if (found == Instructions::baseline) hwy::DisableTargets(HWY_AVX3 | HWY_AVX2);
    return found;
  }();
  return best;
}

DType product_dtype(DType operands) {
  static const bool native = [] {
    const char* setting = std::getenv("PPL_BF16_PRODUCTS");
    const bool emulate = setting != nullptr && std::string_view(setting) == "native";
    return instructions() >= (emulate ? Instructions::avx512 : Instructions::avx512_bf16);
  }();
  return native ? operands : DType::f32;
}

Core describe_core() {
  // A large product reaches about this share of the multipliers' peak.
  const double cycles = 0.75 * nominal_hertz();
  const auto core = [&](const char* name, double fp32_per_cycle, double bf16_per_cycle) {
    return Core{name, fp32_per_cycle * cycles, bf16_per_cycle * cycles};
  };
  switch (instructions()) {
    case Instructions::amx: return core("AMX", 64, 256);  // Bound by packing, far below its peak.
    case Instructions::avx512_bf16: return core("AVX-512 with bf16", 64, 128);
    case Instructions::avx512: return core("AVX-512", 64, 64);
    case Instructions::avx2: return core("AVX2", 32, 32);
    case Instructions::baseline: break;
  }
  return core("baseline", 8, 8);
}

}  // namespace ppl::cpu
