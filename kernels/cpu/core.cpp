#include "kernels/cpu/core.h"

#include <oneapi/dnnl/dnnl.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/products/multiplier.h"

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

}  // namespace

Instructions instructions() {
  static const Instructions best = ask_onednn();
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

const Multiplier& multiplier() {
#ifdef __x86_64__
  // These have run only on AMD's processors, and Intel's have other costs for bf16.
  if (instructions() == Instructions::avx512_bf16 && __builtin_cpu_is("amd"))
    return avx512_multiplier();
  if (instructions() == Instructions::avx2) return avx2_multiplier();
#endif
  return onednn_multiplier();
}

const char* name_instructions() {
  switch (instructions()) {
    case Instructions::amx: return "AMX";
    case Instructions::avx512_bf16: return "AVX-512 with bf16";
    case Instructions::avx512: return "AVX-512";
    case Instructions::avx2: return "AVX2";
    case Instructions::baseline: break;
  }
  return "baseline";
}

}  // namespace ppl::cpu
