#pragma once

#include "interp/language/eval/naming.h"
#include "runtime/checkpoint/safetensors.h"

namespace ppl {

// Weights as Hugging Face lays them out: STEM.safetensors, or shards and an index.
class WeightFiles {
 public:
  struct Tensor {
    TensorEntry entry;
    std::function<FloatReader()> open;
  };

  // Adds a weight to a list: as one tensor, or as one for each expert if it is stored so.
  static void add(std::vector<Tensor>& tensors, const std::string& name,
                  const Naming::NamedWeight& weight, const std::function<FloatReader()>& open);

  WeightFiles(std::string stem, std::vector<Tensor> tensors, DType precision, int64_t shard_bytes);

  std::vector<std::string> names() const;

  // Throws RunError.
  void write(const std::filesystem::path& folder) const;

 private:
  std::string name_of_shard(size_t shard) const;
  void write_shard(const std::filesystem::path& path, const std::vector<Tensor>& tensors) const;
  std::string index_name() const { return stem_ + ".safetensors.index.json"; }
  std::string index() const;

  std::string stem_;
  DType precision_;
  std::vector<std::vector<Tensor>> shards_{1};
  int64_t bytes_ = 0;
};

}  // namespace ppl
