#include "runtime/checkpoint/checkpoint.h"

#include <algorithm>

#include "support/files/checksum.h"
#include "support/files/input_file.h"
#include "support/files/json.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

Manifest read_manifest(const fs::path& path) {
  return parse_manifest(read_json_text(path), path.string());
}

void verify_file(const fs::path& path, const SavedFile& saved) {
  const InputFile file(path);
  if (file.size() != saved.bytes) {
    throw RunError("`{}` {}: it has {} bytes, and was saved with {}", path.string(),
                   file.size() < saved.bytes ? "is cut short" : "has grown", file.size(),
                   saved.bytes);
  }
  if (checksum_of_file(path) != saved.checksum) {
    throw RunError("`{}` doesn't match its checksum", path.string());
  }
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_ / manifest_name)) {}

void Checkpoint::verify(int share, int shares) const {
  int64_t index = 0;
  for (const auto& [name, saved] : manifest_.files) {
    if (index++ % shares == share) verify_file(folder_ / name, saved);
  }
}

StoredTensor Checkpoint::find_shard(const std::string& file, const std::string& name,
                                    const Shape& shape) const {
  const std::lock_guard lock(mutex_);
  if (!headers_.contains(file)) headers_.emplace(file, list_safetensors_file(folder_ / file));
  const StoredTensors& tensors = headers_.at(file);
  const auto found = tensors.find(name);
  if (found != tensors.end() && found->second.shape == shape) return found->second;
  throw RunError("`{}` lacks the shard of `{}` that the manifest puts there",
                 (folder_ / file).string(), name);
}

FloatReader Checkpoint::open(const std::string& name) const {
  const SavedTensor& saved =
      (manifest_.weights.contains(name) ? manifest_.weights : manifest_.state).at(name);

  // Reading in order visits the slices in turn, and each slice's shards one after another.
  struct Open {
    int64_t shard = -1;
    FloatReader read;
  };
  const int64_t shards = saved.tiling.shards_of_slice(count_elements(saved.shape));
  return [this, &saved, shards, name, slices = std::vector<Open>(saved.tiling.slices())](
             int64_t first, std::span<float> out) mutable {
    const auto [row, run, length, blocks] = saved.tiling;
    const int64_t block = count_elements(saved.shape) / blocks;
    while (!out.empty()) {
      const int64_t column = first % row;
      const int64_t in_slice = first % block / row * run + column % run;
      const int64_t shard =
          (first / block * std::ssize(slices) + column / run) * shards + in_slice / length;
      const int64_t count =
          std::min({std::ssize(out), row - column, run - column % run, length - in_slice % length});
      Open& slice = slices[column / run];
      if (slice.shard != shard) {
        const std::string file = file_name(saved.ranks.at(shard), saved.file);
        slice = {shard, open_floats(find_shard(file, name, saved.shard_shape()))};
      }
      slice.read(in_slice % length, out.first(count));
      first += count;
      out = out.subspan(count);
    }
  };
}

}  // namespace ppl
