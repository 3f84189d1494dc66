#include "runtime/checkpoint/manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "runtime/checkpoint/format_1.h"
#include "support/files/checksum.h"
#include "support/files/json.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

// Far past any run, and small enough that no arithmetic on a count overflows.
constexpr int64_t max_count = int64_t{1} << 60;
constexpr int64_t max_step = std::numeric_limits<int32_t>::max();

// In the order of TensorFile.
constexpr std::array<std::string_view, 3> file_kinds{"weights", "frozen", "optimizer"};

// The last member. It covers every byte before its name.
constexpr std::string_view checksum_key = "\"checksum\"";

std::string checksum_of(std::string_view text) {
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

// Takes members out of one of the manifest's objects.
class Members {
 public:
  Members(const Json& json, const std::string& origin, std::string owner)
      : json_(json), origin_(origin), owner_(std::move(owner)) {}

  void require(bool holds, std::string_view key) const {
    if (!holds) throw RunError("`{}`: {} has no valid `{}`", origin_, owner_, key);
  }

  bool has(const char* key) const { return json_.contains(key); }

  int64_t count(const char* key, int64_t least, int64_t most = max_count) const {
    return count(at(key, Json::value_t::number_unsigned), key, least, most);
  }

  std::vector<int64_t> counts(const char* key, int64_t least) const {
    std::vector<int64_t> counts;
    for (const Json& item : list(key)) {
      counts.push_back(count(item, key, least, max_count));
    }
    return counts;
  }

  std::vector<std::string> names(const char* key) const {
    std::vector<std::string> names;
    for (const Json& item : list(key)) {
      require(item.is_string(), key);
      names.push_back(item.get<std::string>());
    }
    return names;
  }

  const Json& list(const char* key) const { return at(key, Json::value_t::array); }

  std::optional<double> number_if_any(const char* key) const {
    if (!json_.contains(key) || !json_[key].is_number()) return std::nullopt;
    return json_[key].get<double>();
  }

  bool flag(const char* key) const { return at(key, Json::value_t::boolean).get<bool>(); }

  std::string text(const char* key) const {
    return at(key, Json::value_t::string).get<std::string>();
  }

  const Json::object_t& object(const char* key) const {
    return at(key, Json::value_t::object).get_ref<const Json::object_t&>();
  }

  std::map<std::string, std::string> texts(const char* key) const {
    std::map<std::string, std::string> texts;
    for (const auto& [name, value] : object(key)) {
      require(value.is_string(), key);
      texts[name] = value.get<std::string>();
    }
    return texts;
  }

  std::vector<std::pair<std::string, double>> numbers(const char* key) const {
    std::vector<std::pair<std::string, double>> numbers;
    for (const auto& [name, value] : object(key)) {
      require(value.is_number() || value.is_null(), key);
      numbers.emplace_back(name, value.is_null() ? std::nan("") : value.get<double>());
    }
    return numbers;
  }

 private:
  const Json& at(const char* key, Json::value_t type) const {
    require(json_.contains(key) && json_[key].type() == type, key);
    return json_[key];
  }

  int64_t count(const Json& value, const char* key, int64_t least, int64_t most) const {
    const int64_t count = value.is_number_unsigned() ? value.get<int64_t>() : -1;
    require(count >= least && count <= most, key);
    return count;
  }

  const Json& json_;
  const std::string& origin_;
  std::string owner_;
};

Progression read_progression(const Members& top, const std::string& origin) {
  Progression read{.step = top.count("step", 1, max_step),
                   .skipped = top.counts("skipped", 1),
                   .seq_len = top.count("seq_len", 1, max_step),
                   .loss = top.number_if_any("loss")};
  const std::vector<int64_t>& skipped = read.skipped;
  top.require(std::ranges::adjacent_find(skipped, std::greater_equal{}) == skipped.end() &&
                  (skipped.empty() || skipped.back() <= read.step),
              "skipped");
  const int64_t most = max_count / read.seq_len;
  read.samples = top.count("samples", 0, most);
  for (const Json& value : top.list("sources")) {
    const Members entry(value, origin, "a source");
    read.sources.push_back(
        {entry.text("name"), entry.text("fingerprint"), entry.count("samples", 0, most)});
  }
  return read;
}

bool has_files(const SavedTensor& tensor, const Manifest& manifest) {
  return std::ranges::all_of(tensor.ranks, [&](int64_t rank) {
    return manifest.files.contains(file_name(rank, tensor.file));
  });
}

SavedTensor read_tensor(const Members& entry, const Manifest& manifest) {
  const std::optional<DType> dtype = dtype_named(entry.text("dtype"));
  const auto* file = std::ranges::find(file_kinds, entry.text("file"));
  entry.require(dtype.has_value(), "dtype");
  entry.require(file != file_kinds.end(), "file");
  SavedTensor tensor{.shape = entry.counts("shape", 1),
                     .dtype = dtype.value(),
                     .file = static_cast<TensorFile>(file - file_kinds.begin()),
                     .ranks = entry.counts("ranks", 0)};
  const bool may_be_trained = tensor.file == TensorFile::weights;
  tensor.updates = entry.count("updates", 0, may_be_trained ? manifest.progression.updates() : 0);
  int64_t elements = 1;
  for (const int64_t extent : tensor.shape) {
    entry.require(extent <= max_count / elements, "shape");
    elements *= extent;
  }
  Tiling& tiling = tensor.tiling;
  if (entry.has("blocks")) tiling.blocks = entry.count("blocks", 1, elements);
  tiling.row = entry.count("row", 1, elements / tiling.blocks);
  entry.require(elements % (tiling.blocks * tiling.row) == 0, "row");
  tiling.run = entry.count("run", 1, tiling.row);
  tiling.shard = entry.count("shard", 1, elements / tiling.blocks / tiling.row * tiling.run);
  entry.require(std::ssize(tensor.ranks) ==
                    tiling.blocks * tiling.slices() * tiling.shards_of_slice(elements),
                "ranks");
  entry.require(has_files(tensor, manifest), "ranks");
  return tensor;
}

// An object with a line for each entry.
template <typename Entries, typename Print>
std::string print_object(const Entries& entries, Print print) {
  std::string text;
  for (const auto& [name, value] : entries) {
    text += fmt::format("{}\n    {}: {}", text.empty() ? "" : ",", json_string(name), print(value));
  }
  return text.empty() ? "{}" : "{" + text + "\n  }";
}

std::string print_sources(const std::vector<SavedSource>& sources) {
  std::string text;
  for (const auto& [name, fingerprint, samples] : sources) {
    text += text.empty() ? "\n    " : ",\n    ";
    text += fmt::format(R"({{"name": {}, "fingerprint": {}, "samples": {}}})", json_string(name),
                        json_string(fingerprint), samples);
  }
  return "[" + text + "\n  ]";
}

std::string print_file(const SavedFile& file) {
  return fmt::format(R"({{"bytes": {}, "xxh64": {}}})", file.bytes, json_string(file.checksum));
}

std::string print_members(const SavedTensor& tensor) {
  return fmt::format(
      R"("shape": [{}], "dtype": "{}", "file": "{}", "updates": {}, )"
      R"({}"row": {}, "run": {}, "shard": {}, "ranks": [{}])",
      fmt::join(tensor.shape, ", "), name_of(tensor.dtype),
      file_kinds.at(static_cast<size_t>(tensor.file)), tensor.updates,
      tensor.tiling.blocks > 1 ? fmt::format(R"("blocks": {}, )", tensor.tiling.blocks) : "",
      tensor.tiling.row, tensor.tiling.run, tensor.tiling.shard, fmt::join(tensor.ranks, ","));
}

// A weight's entry just names the state that is saved as it is, which keeps a large manifest small.
// That state is taken out of `state`.
std::string print_weight(const std::string& path, const SavedTensor& weight,
                         Manifest::Tensors& state) {
  const std::string prefix = path + ":";
  std::vector<std::string> names;
  for (auto at = state.lower_bound(prefix); at != state.end() && at->first.starts_with(prefix);) {
    const bool is_alike = at->second == state_like(weight);
    if (is_alike) names.push_back(json_string(at->first.substr(prefix.size())));
    at = is_alike ? state.erase(at) : std::next(at);
  }
  return fmt::format(R"({{{}, "state": [{}]}})", print_members(weight), fmt::join(names, ", "));
}

}  // namespace

SavedTensor state_like(SavedTensor weight) {
  weight.file = TensorFile::optimizer;
  weight.updates = 0;
  return weight;
}

std::string file_name(int64_t rank, TensorFile file) {
  return fmt::format("{}-{:05}.safetensors", file_kinds.at(static_cast<size_t>(file)), rank);
}

bool is_part_name(std::string_view name) {
  const size_t dash = name.find('-');
  const auto* kind = std::ranges::find(file_kinds, name.substr(0, dash));
  const std::string_view digits = name.substr(dash + 1);
  uint32_t rank = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), rank);
  return kind != file_kinds.end() &&
         name == file_name(rank, static_cast<TensorFile>(kind - file_kinds.begin()));
}

Manifest parse_manifest(const std::string& text, const std::string& origin) {
  Json json = parse_json(text, origin);
  const Members top(json, origin, "it");
  // Every format ends with it, so damage can't pass for a later format.
  if (top.text("checksum") != checksum_of(text.substr(0, text.rfind(checksum_key)))) {
    throw RunError("`{}` doesn't match its checksum", origin);
  }
  const int64_t format = top.count("format", 1);
  if (format > Manifest::format) {
    throw NewerFormat("`{}` is of format {}, and this ppl reads up to format {}: use a newer one",
                      origin, format, Manifest::format);
  }
  if (format == 1) upgrade_format_1(json);

  Manifest manifest{.progression = read_progression(top, origin),
                    .milestone = top.flag("milestone"),
                    .interim = top.has("interim") && top.flag("interim"),
                    .settings = top.texts("settings")};
  if (top.has("identity")) manifest.identity = top.texts("identity");
  if (top.has("unevaluated")) manifest.unevaluated = top.numbers("unevaluated");
  for (const auto& [name, value] : top.object("files")) {
    top.require(is_part_name(name), "files");
    const Members entry(value, origin, "the file " + name);
    manifest.files[name] = {entry.count("bytes", 0), entry.text("xxh64")};
  }
  for (const auto& [path, value] : top.object("weights")) {
    const Members entry(value, origin, "the weight " + json_string(path));
    const SavedTensor& weight = manifest.weights[path] = read_tensor(entry, manifest);
    for (const std::string& name : entry.names("state")) {
      const SavedTensor& state = manifest.state[path + ":" + name] = state_like(weight);
      entry.require(has_files(state, manifest), "state");
    }
  }
  for (const auto& [name, value] : top.object("state")) {
    manifest.state[name] =
        read_tensor(Members(value, origin, "the state " + json_string(name)), manifest);
  }
  return manifest;
}

std::string print_manifest(const Manifest& manifest) {
  const auto& [step, skipped, samples, seq_len, sources, loss] = manifest.progression;
  Manifest::Tensors state = manifest.state;
  std::map<std::string, std::string> weights;
  for (const auto& [path, weight] : manifest.weights)
    weights[path] = print_weight(path, weight, state);
  const auto print_state = [](const SavedTensor& tensor) {
    return "{" + print_members(tensor) + "}";
  };
  const std::string text = fmt::format(
      R"({{
  "format": {},
  "step": {},
  "skipped": [{}],
  "samples": {},
  "seq_len": {},
  "sources": {},
  "loss": {},
  "milestone": {},
  "interim": {},
  "settings": {},
  "identity": {},
  "unevaluated": {},
  "files": {},
  "weights": {},
  "state": {},
  )",
      Manifest::format, step, fmt::join(skipped, ", "), samples, seq_len, print_sources(sources),
      (loss ? Json(*loss) : Json()).dump(), manifest.milestone, manifest.interim,
      print_object(manifest.settings, json_string), print_object(manifest.identity, json_string),
      print_object(manifest.unevaluated, [](double number) { return Json(number).dump(); }),
      print_object(manifest.files, print_file), print_object(weights, std::identity{}),
      print_object(state, print_state));
  return fmt::format("{}{}: \"{}\"\n}}\n", text, checksum_key, checksum_of(text));
}

}  // namespace ppl
