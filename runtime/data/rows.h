#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "runtime/data/source.h"

namespace ppl {

// What can't be cut, such as a row, takes about 50 times its size while it is tokenized.
inline constexpr size_t max_uncut_bytes = 1 << 26;

// Where a document is in its file. Both count from 1, and are 0 where they don't apply.
struct RowNumber {
  int64_t line = 0;
  int64_t row = 0;  // Of a JSON array, or of Parquet.

  // "a.jsonl:3", "a.json:3: row 2", "a.parquet: row 2" or "a.txt".
  std::string in(const std::filesystem::path& file) const;
};

// Hands `take` each row of the file in turn, as JSON that is not yet parsed. `jsonl` is a row on
// each line, or one array of rows. Its memory doesn't grow with the file. Throws RunError.
void read_rows(const std::filesystem::path& file, FileKind kind,
               const std::function<void(RowNumber, std::string json)>& take);

nlohmann::ordered_json parse_row(const std::string& json, const std::filesystem::path& file,
                                 RowNumber number);

}  // namespace ppl
