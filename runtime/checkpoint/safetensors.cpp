#include "runtime/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "support/error.h"
#include "support/files/input_file.h"
#include "support/files/json.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::string_view single_name = "model.safetensors";
constexpr std::string_view index_name = "model.safetensors.index.json";
constexpr int64_t length_bytes = 8;  // The header's length comes first.

// 0 for a type that the format doesn't have.
int64_t bytes_per_element(std::string_view dtype) {
  static constexpr std::array<std::pair<std::string_view, int64_t>, 17> sizes{{{"F64", 8},
                                                                               {"I64", 8},
                                                                               {"U64", 8},
                                                                               {"C64", 8},
                                                                               {"F32", 4},
                                                                               {"I32", 4},
                                                                               {"U32", 4},
                                                                               {"F16", 2},
                                                                               {"BF16", 2},
                                                                               {"I16", 2},
                                                                               {"U16", 2},
                                                                               {"I8", 1},
                                                                               {"U8", 1},
                                                                               {"BOOL", 1},
                                                                               {"F8_E4M3", 1},
                                                                               {"F8_E5M2", 1},
                                                                               {"F8_E8M0", 1}}};
  for (const auto& [name, bytes] : sizes) {
    if (name == dtype) return bytes;
  }
  return 0;
}

template <typename... Args>
RunError damaged(const fs::path& file, fmt::format_string<Args...> cause, Args&&... args) {
  return RunError("`{}` is damaged: {}", file.string(),
                  fmt::format(cause, std::forward<Args>(args)...));
}

// Headers

std::string read_header_text(const InputFile& file) {
  if (file.size() < length_bytes) throw damaged(file.path(), "it has only {} bytes", file.size());
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > max_json_bytes ||
      (file.size() > length_bytes && file.read_text(length_bytes, 1) != "{")) {
    throw RunError("`{}` is not a safetensors file: it doesn't start with a header",
                   file.path().string());
  }
  if (static_cast<int64_t>(length) > file.size() - length_bytes) {
    throw RunError("`{}` is cut short: it ends inside its header", file.path().string());
  }
  return file.read_text(length_bytes, static_cast<int64_t>(length));
}

// The member `key`, if it is a list of integers from 0 up.
std::optional<std::vector<int64_t>> counts_in(const Json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : entry[key]) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

// Nothing if it overflows, even where an extent of 0 would bring the product back.
std::optional<int64_t> bytes_of(const StoredTensor& tensor) {
  int64_t bytes = bytes_per_element(tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) return std::nullopt;
  }
  return count_elements(tensor.shape) == 0 ? 0 : bytes;
}

// A header's entry. [begin, end) counts from the end of the header.
struct Entry {
  std::string name;
  StoredTensor tensor;
  int64_t begin = 0;
  int64_t end = 0;
};

Entry read_entry(const fs::path& file, const std::string& name, const Json& json) {
  const auto bad = [&](std::string_view cause) {
    return damaged(file, "tensor {} {}", json_string(name), cause);
  };
  if (!json.contains("dtype") || !json["dtype"].is_string()) throw bad("has no dtype");
  const auto dtype = json["dtype"].get<std::string>();
  if (bytes_per_element(dtype) == 0) {
    throw RunError("`{}`: tensor {} has the unknown dtype {}", file.string(), json_string(name),
                   json_string(dtype));
  }
  const auto shape = counts_in(json, "shape");
  if (!shape) throw bad("has no valid shape");
  const auto offsets = counts_in(json, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    throw bad("has no valid data_offsets");
  }

  Entry entry{name, {file, dtype, *shape}, offsets->front(), offsets->back()};
  const std::optional<int64_t> bytes = bytes_of(entry.tensor);
  if (!bytes) throw bad("has a shape whose size overflows");
  if (*bytes != entry.end - entry.begin) {
    throw bad(fmt::format("needs {} bytes, and has {}", *bytes, entry.end - entry.begin));
  }
  return entry;
}

void check_metadata(const fs::path& file, const Json& metadata) {
  if (metadata.is_null()) return;
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_string)) {
    throw damaged(file, "its __metadata__ must map names to strings");
  }
}

// The entries, sorted by place, must cover the data with no gap and no overlap.
void check_tiling(const fs::path& file, const std::vector<Entry>& entries, int64_t data_bytes) {
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw damaged(file, "tensor {} {}", json_string(entry.name),
                    entry.begin < covered ? "overlaps another" : "follows a gap in the data");
    }
    covered = entry.end;
  }
  if (covered > data_bytes) {
    throw RunError("`{}` is cut short: its tensors need {} bytes, and it holds {}", file.string(),
                   covered, data_bytes);
  }
  if (covered < data_bytes) {
    throw damaged(file, "{} bytes follow its last tensor", data_bytes - covered);
  }
}

// Folders

// Only the name is checked: in Hugging Face's cache, every shard is a link out of its folder.
bool stays_inside(const fs::path& name) {
  return !name.empty() && name.is_relative() && name.native().find('\0') == std::string::npos &&
         std::find(name.begin(), name.end(), "..") == name.end();
}

StoredTensors list_shards(const fs::path& folder) {
  const fs::path path = folder / index_name;
  const Json index = read_json_file(path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) {
    throw damaged(path, "it has no weight_map");
  }
  std::map<fs::path, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, shard] : index["weight_map"].get_ref<const Json::object_t&>()) {
    if (!shard.is_string()) throw damaged(path, "tensor {} has no file name", json_string(name));
    const auto misplaced = [&, &name = name, &shard = shard](std::string_view why) {
      return RunError("`{}` puts tensor {} in {}, which {}", path.string(), json_string(name),
                      shard.dump(), why);
    };
    const fs::path file = shard.get<std::string>();
    if (!stays_inside(file)) throw misplaced("is outside the folder");
    const auto [listed, first_use] = shards.try_emplace(file.lexically_normal());
    if (first_use && !name_is_taken(folder / file)) throw misplaced("is missing");
    if (first_use) listed->second = list_safetensors_file(folder / file);
    if (tensors.insert(listed->second.extract(name)).position == tensors.end()) {
      throw misplaced("doesn't hold it");
    }
  }
  // A tensor that the index forgot is still in the checkpoint, for the caller to use or refuse.
  for (auto& [file, rest] : shards) tensors.merge(rest);
  return tensors;
}

// Elements

float widen_half(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t exponent = bits >> 10 & 0x1FU;
  const uint32_t fraction = bits & 0x3FFU;
  if (exponent == 0) {
    const float subnormal = static_cast<float>(fraction) * 0x1p-24F;
    return sign != 0 ? -subnormal : subnormal;
  }
  // The exponent's bias goes from 15 to 127. All ones, for infinity and NaN, stays all ones.
  const uint32_t widened = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  return std::bit_cast<float>(sign | widened << 23 | fraction << 13);
}

// Goes through a small buffer, so a tensor is never held twice.
template <typename Stored, typename Convert>
void read_converted(const InputFile& file, int64_t offset, std::span<float> out, Convert convert) {
  std::array<Stored, 65536 / sizeof(Stored)> buffer;
  while (!out.empty()) {
    const std::span chunk(buffer.data(), std::min(buffer.size(), out.size()));
    file.read(offset, std::as_writable_bytes(chunk));
    std::transform(chunk.begin(), chunk.end(), out.begin(), convert);
    offset += static_cast<int64_t>(chunk.size_bytes());
    out = out.subspan(chunk.size());
  }
}

void read_floats(const InputFile& file, const StoredTensor& tensor, int64_t first,
                 std::span<float> out) {
  const int64_t elements = count_elements(tensor.shape);
  if (first < 0 || std::ssize(out) > elements - first) {
    throw RunError("`{}`: can't read {} elements from element {} of a tensor of {}",
                   tensor.file.string(), out.size(), first, elements);
  }
  const int64_t offset = tensor.offset + first * bytes_per_element(tensor.dtype);
  if (tensor.dtype == "F32") {
    file.read(offset, std::as_writable_bytes(out));
  } else if (tensor.dtype == "BF16") {
    read_converted<Bf16>(file, offset, out, [](Bf16 x) { return widen(x); });
  } else if (tensor.dtype == "F16") {
    read_converted<uint16_t>(file, offset, out, [](uint16_t x) { return widen_half(x); });
  } else {
    read_converted<double>(file, offset, out, [](double x) { return static_cast<float>(x); });
  }
}

}  // namespace

StoredTensors list_safetensors_file(const fs::path& path) {
  const InputFile file(path);
  const std::string text = read_header_text(file);
  const Json header = parse_json(text, fmt::format("the header of {}", path.string()));
  std::vector<Entry> entries;
  for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      check_metadata(path, json);
    } else {
      entries.push_back(read_entry(path, name, json));
    }
  }
  std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  const int64_t data_start = length_bytes + std::ssize(text);
  check_tiling(path, entries, file.size() - data_start);

  StoredTensors tensors;
  for (Entry& entry : entries) {
    entry.tensor.offset = data_start + entry.begin;
    tensors.emplace(std::move(entry.name), std::move(entry.tensor));
  }
  return tensors;
}

StoredTensors list_safetensors(const fs::path& folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    throw RunError("can't read the folder `{}`: {}", folder.string(),
                   error ? error.message() : "it is a file");
  }
  if (name_is_taken(folder / single_name)) return list_safetensors_file(folder / single_name);
  if (name_is_taken(folder / index_name)) return list_shards(folder);
  if (name_is_taken(folder / "pytorch_model.bin") ||
      name_is_taken(folder / "pytorch_model.bin.index.json")) {
    throw RunError(
        "`{}` has its weights only in PyTorch's pickle format: convert them to safetensors",
        folder.string());
  }
  throw RunError(
      "`{}` holds neither {} nor {}: download the weights, or start from fresh ones with "
      "`from_config`",
      folder.string(), single_name, index_name);
}

bool holds_floats(const StoredTensor& tensor) {
  const std::string& dtype = tensor.dtype;
  return tensor.open || dtype == "F32" || dtype == "BF16" || dtype == "F16" || dtype == "F64";
}

FloatReader open_floats(const StoredTensor& tensor) {
  if (tensor.open) return tensor.open();
  if (!holds_floats(tensor)) {
    throw RunError("`{}`: a tensor of {} can't be read as floats", tensor.file.string(),
                   tensor.dtype);
  }
  return [tensor, file = std::make_shared<InputFile>(tensor.file)](
             int64_t first, std::span<float> out) { read_floats(*file, tensor, first, out); };
}

std::string safetensors_header(const std::vector<TensorEntry>& tensors, DType usual) {
  std::string text = R"({"__metadata__":{"format":"pt"})";
  int64_t end = 0;
  for (const auto& [name, shape, own] : tensors) {
    const DType dtype = own.value_or(usual);
    const int64_t begin = std::exchange(end, end + count_elements(shape) * size_of(dtype));
    text += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        json_string(name), traits_of(dtype).safetensors_name, fmt::join(shape, ","),
                        begin, end);
  }
  text += '}';
  text.append(-text.size() % length_bytes, ' ');  // So that the data is aligned.
  const auto length = std::bit_cast<std::array<char, length_bytes>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

}  // namespace ppl
