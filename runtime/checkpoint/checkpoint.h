#pragma once

#include <filesystem>
#include <mutex>

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/safetensors.h"

namespace ppl {

// One checkpoint, for reading. Any thread may use it, and every failure is a RunError.
class Checkpoint {
 public:
  // Reads only the manifest.
  explicit Checkpoint(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  // Checks the size and the checksum of every `shares`th file, from file `share` on.
  void verify(int share, int shares) const;

  // Reads one of the manifest's weights, or a tensor of its state, by the indices of the whole. It
  // opens only the files that it needs.
  FloatReader open(const std::string& name) const;

 private:
  StoredTensor find_shard(const std::string& file, const std::string& name,
                          const Shape& shape) const;

  std::filesystem::path folder_;
  Manifest manifest_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, StoredTensors> headers_;  // By file.
};

}  // namespace ppl
