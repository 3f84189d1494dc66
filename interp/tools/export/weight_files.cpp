#include "interp/tools/export/weight_files.h"

#include <algorithm>

#include "support/files/json.h"
#include "support/files/output_file.h"

namespace ppl {
namespace {

constexpr const char* index_name = "model.safetensors.index.json";

}  // namespace

WeightFiles::WeightFiles(const Checkpoint& checkpoint, const std::vector<std::string>& paths,
                         DType precision, int64_t shard_bytes)
    : checkpoint_(checkpoint), precision_(precision) {
  int64_t filled = 0;
  for (const std::string& path : paths) {
    const Shape& shape = checkpoint.manifest().weights.at(path).shape;
    const int64_t bytes = count_elements(shape) * size_of(precision);
    if (filled > 0 && filled + bytes > shard_bytes) {
      shards_.emplace_back();
      filled = 0;
    }
    shards_.back().push_back({path, shape});
    filled += bytes;
    bytes_ += bytes;
  }
}

std::string WeightFiles::name_of_shard(size_t shard) const {
  if (shards_.size() == 1) return "model.safetensors";
  return fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards_.size());
}

std::vector<std::string> WeightFiles::names() const {
  std::vector<std::string> names;
  for (size_t shard = 0; shard < shards_.size(); ++shard) names.push_back(name_of_shard(shard));
  if (shards_.size() > 1) names.emplace_back(index_name);
  return names;
}

void WeightFiles::write(const std::filesystem::path& folder) const {
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    write_shard(folder / name_of_shard(shard), shards_[shard]);
  }
  if (shards_.size() > 1) write_file(folder / index_name, index());
}

void WeightFiles::write_shard(const std::filesystem::path& path,
                              const std::vector<TensorEntry>& tensors) const {
  constexpr int64_t piece = int64_t{1} << 18;
  OutputFile file(path);
  file.write(safetensors_header(tensors, precision_));
  std::vector<float> values;
  std::vector<Bf16> narrowed;
  for (const auto& [name, shape] : tensors) {
    const FloatReader read = checkpoint_.open(name, StateArrayKind::values);
    const int64_t elements = count_elements(shape);
    for (int64_t first = 0; first < elements; first += piece) {
      values.resize(std::min(piece, elements - first));
      read(first, values);
      if (precision_ == DType::f32) {
        file.write(std::as_bytes(std::span(values)));
        continue;
      }
      narrowed.resize(values.size());
      std::ranges::transform(values, narrowed.begin(), narrow);
      file.write(std::as_bytes(std::span(narrowed)));
    }
  }
  file.finish();
}

std::string WeightFiles::index() const {
  std::string places;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    for (const TensorEntry& tensor : shards_[shard]) {
      places += fmt::format("{}\n    {}: \"{}\"", places.empty() ? "" : ",",
                            json_string(tensor.name), name_of_shard(shard));
    }
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", bytes_,
      places);
}

}  // namespace ppl
