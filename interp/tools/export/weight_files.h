#pragma once

#include "runtime/checkpoint/checkpoint.h"

namespace ppl {

// A checkpoint's weights as Hugging Face lays them out: model.safetensors, or shards and an index.
class WeightFiles {
 public:
  // The checkpoint must outlive it.
  WeightFiles(const Checkpoint& checkpoint, const std::vector<std::string>& paths, DType precision,
              int64_t shard_bytes);

  std::vector<std::string> names() const;

  // Throws RunError.
  void write(const std::filesystem::path& folder) const;

 private:
  std::string name_of_shard(size_t shard) const;
  void write_shard(const std::filesystem::path& path,
                   const std::vector<TensorEntry>& tensors) const;
  std::string index() const;

  const Checkpoint& checkpoint_;
  DType precision_;
  std::vector<std::vector<TensorEntry>> shards_{1};
  int64_t bytes_ = 0;
};

}  // namespace ppl
