#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "kernels/tensor.h"

namespace ppl {

// Where a tensor lies in a safetensors file.
struct StoredTensor {
  std::filesystem::path file;
  std::string dtype;  // As the file spells it: "F32", "BF16", "BOOL"...
  Shape shape;
  int64_t offset = 0;  // From the start of the file.
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads and checks the headers of a Hugging Face folder's model.safetensors, or of the shards that
// model.safetensors.index.json lists. Throws RunError.
StoredTensors list_safetensors(const std::filesystem::path& folder);

// Whether read_floats() takes it: F32, BF16, F16 or F64.
bool holds_floats(const StoredTensor& tensor);

// Reads out.size() elements, from element `first` on, as fp32. Throws RunError.
void read_floats(const StoredTensor& tensor, int64_t first, std::span<float> out);

}  // namespace ppl
