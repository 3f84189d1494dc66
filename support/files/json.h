#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

namespace ppl {

// The limit that safetensors sets on its header. The longest shard indexes are a tenth of it.
inline constexpr int64_t max_json_bytes = 100'000'000;

// Copying, comparing or converting a value recurses this deep.
inline constexpr size_t max_json_nesting = 100;

// Throws a RunError that starts with "origin:line:column" if the text is not UTF-8 or not JSON, is
// nested too deeply or repeats a key. A byte-order mark is no mistake. Nor are `NaN`, `Infinity`
// and
// `-Infinity`, which Python writes: they are floats that aren't finite, which `dump` makes null.
nlohmann::ordered_json parse_json(const std::string& text, const std::string& origin,
                                  int64_t first_line = 1);

// In quotes, with control characters escaped, and U+FFFD for what isn't UTF-8.
std::string json_string(const std::string& text);

// Throws a RunError for a file past the limit.
std::string read_json_text(const std::filesystem::path& path);

// Reads a file through parse_json.
nlohmann::ordered_json read_json_file(const std::filesystem::path& path);

}  // namespace ppl
