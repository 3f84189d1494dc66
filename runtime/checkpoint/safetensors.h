#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "kernels/tensor.h"

namespace ppl {

// Reads out.size() elements of a tensor, from element `first` on, as fp32. Throws RunError.
using FloatReader = std::function<void(int64_t first, std::span<float> out)>;

// Where a tensor lies in a safetensors file.
struct StoredTensor {
  std::filesystem::path file;
  std::string dtype;  // As the file spells it: "F32", "BF16", "BOOL"...
  Shape shape;
  int64_t offset = 0;                 // From the start of the file.
  std::function<FloatReader()> open;  // If set, it is made of other tensors, as widening.h says.
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads and checks the headers of a Hugging Face folder's model.safetensors, or of the shards that
// model.safetensors.index.json lists. Throws RunError.
StoredTensors list_safetensors(const std::filesystem::path& folder);

// The same, of one file.
StoredTensors list_safetensors_file(const std::filesystem::path& path);

// Whether open_floats() takes it: F32, BF16, F16, F64, or one that is made of others.
bool holds_floats(const StoredTensor& tensor);

// The reader keeps the file open. Throws RunError.
FloatReader open_floats(const StoredTensor& tensor);

struct TensorEntry {
  std::string name;
  Shape shape;
  std::optional<DType> dtype;  // If not that of the whole file.
};

// All that comes before the data, in a file that has these tensors in this order.
std::string safetensors_header(const std::vector<TensorEntry>& tensors, DType usual);

}  // namespace ppl
