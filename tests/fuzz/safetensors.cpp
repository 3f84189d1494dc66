// A Hugging Face folder's weights: one file, or an index and its shards.

#include "runtime/checkpoint/safetensors.h"

#include "support/error.h"
#include "tests/fuzz/fuzz.h"

void ppl::test::fuzz(std::string_view input) {
  StoredTensors tensors;
  try {
    tensors = list_safetensors(unpack(input, {"model.safetensors", "model.safetensors.index.json",
                                              "a.safetensors", "b.safetensors"}));
  } catch (const RunError&) {
    return;
  }
  // Whatever a header was allowed to promise must be there.
  for (const auto& [name, tensor] : tensors) {
    if (!holds_floats(tensor)) continue;
    std::vector<float> values(count_elements(tensor.shape));
    open_floats(tensor)(0, values);
  }
}
