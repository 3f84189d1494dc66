// Listens to NVTX as a profiler does, so that a report can name the job that some work is part of.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "tests/cuda/standin/host.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

int push(const char* name) {
  std::vector<std::string>& ranges = Host::current().ranges;
  ranges.emplace_back(name);
  return static_cast<int>(ranges.size()) - 1;
}

int pop() {
  std::vector<std::string>& ranges = Host::current().ranges;
  if (ranges.empty()) violation("an NVTX range ends that has not begun");
  ranges.pop_back();
  return static_cast<int>(ranges.size());
}

int attach(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count)) return 0;
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

}  // namespace
}  // namespace ppl::standin

// It takes the place of a weak symbol in NVTX's headers.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = ppl::standin::attach;
