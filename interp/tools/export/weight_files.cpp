#include "interp/tools/export/weight_files.h"

#include <algorithm>

#include "support/files/json.h"
#include "support/files/output_file.h"

namespace ppl {

void WeightFiles::add(std::vector<Tensor>& tensors, const std::string& name,
                      const Naming::NamedWeight& weight, const std::function<FloatReader()>& open) {
  const Shape& shape = weight.param->shape;
  const std::optional<DType> dtype =
      weight.param->is_buffer ? std::optional(DType::f32) : std::nullopt;
  if (weight.within_expert == 0) return tensors.push_back({{name, shape, dtype}, open});
  const Shape part(shape.begin() + 1, shape.end());
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const auto open_part = [open, start = expert * count_elements(part)] {
      return
          [read = open(), start](int64_t first, std::span<float> out) { read(start + first, out); };
    };
    tensors.push_back(
        {{name_of_expert(name, weight.within_expert, expert), part, dtype}, open_part});
  }
}

WeightFiles::WeightFiles(std::string stem, std::vector<Tensor> tensors, DType precision,
                         int64_t shard_bytes)
    : stem_(std::move(stem)), precision_(precision) {
  int64_t filled = 0;
  for (Tensor& tensor : tensors) {
    const int64_t bytes =
        count_elements(tensor.entry.shape) * size_of(tensor.entry.dtype.value_or(precision));
    if (filled > 0 && filled + bytes > shard_bytes) {
      shards_.emplace_back();
      filled = 0;
    }
    shards_.back().push_back(std::move(tensor));
    filled += bytes;
    bytes_ += bytes;
  }
}

std::string WeightFiles::name_of_shard(size_t shard) const {
  if (shards_.size() == 1) return stem_ + ".safetensors";
  return fmt::format("{}-{:05}-of-{:05}.safetensors", stem_, shard + 1, shards_.size());
}

std::vector<std::string> WeightFiles::names() const {
  std::vector<std::string> names;
  for (size_t shard = 0; shard < shards_.size(); ++shard) names.push_back(name_of_shard(shard));
  if (shards_.size() > 1) names.push_back(index_name());
  return names;
}

void WeightFiles::write(const std::filesystem::path& folder) const {
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    write_shard(folder / name_of_shard(shard), shards_[shard]);
  }
  if (shards_.size() > 1) write_file(folder / index_name(), index());
}

void WeightFiles::write_shard(const std::filesystem::path& path,
                              const std::vector<Tensor>& tensors) const {
  constexpr int64_t piece = int64_t{1} << 18;
  OutputFile file(path);
  std::vector<TensorEntry> entries(tensors.size());
  std::ranges::transform(tensors, entries.begin(), &Tensor::entry);
  file.write(safetensors_header(entries, precision_));
  std::vector<float> values;
  std::vector<Bf16> narrowed;
  for (const auto& [entry, open] : tensors) {
    const FloatReader read = open();
    const int64_t elements = count_elements(entry.shape);
    for (int64_t first = 0; first < elements; first += piece) {
      values.resize(std::min(piece, elements - first));
      read(first, values);
      switch (entry.dtype.value_or(precision_)) {
        case DType::f32: file.write(std::as_bytes(std::span(values))); break;
        case DType::bf16:
          narrowed.resize(values.size());
          std::ranges::transform(values, narrowed.begin(), narrow);
          file.write(std::as_bytes(std::span(narrowed)));
          break;
        case DType::i32: throw std::invalid_argument("weights are exported as floats");
      }
    }
  }
  file.finish();
}

std::string WeightFiles::index() const {
  std::string places;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    for (const Tensor& tensor : shards_[shard]) {
      places += fmt::format("{}\n    {}: \"{}\"", places.empty() ? "" : ",",
                            json_string(tensor.entry.name), name_of_shard(shard));
    }
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", bytes_,
      places);
}

}  // namespace ppl
