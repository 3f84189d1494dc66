#include "runtime/data/rows.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "runtime/data/text_file.h"
#include "runtime/python/python_child.h"
#include "support/error.h"
#include "support/files/json.h"
#include "support/files/output_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using TakeRow = std::function<void(RowNumber, std::string)>;

constexpr std::string_view json_space = " \t\r\n";

bool is_json_space(std::string_view text) {
  return text.find_first_not_of(json_space) == std::string_view::npos;
}

// Cuts JSON text into rows, as it comes. It follows only strings and brackets, and leaves every
// other mistake to the parser.
class RowCutter {
 public:
  RowCutter(const fs::path& file, const TakeRow& take) : file_(file), take_(take) {}

  void add(std::string_view text) {
    if (form_ == Form::unknown) text = find_form(text);
    while (!text.empty()) {
      const size_t end = form_ == Form::lines ? text.find('\n') : find_end_of_item(text);
      row_ += text.substr(0, end);
      if (row_.size() > max_uncut_bytes) {
        throw RunError("{}: the {} is longer than the limit of {} bytes", start_of_row().in(file_),
                       form_ == Form::lines ? "line" : "row", max_uncut_bytes);
      }
      if (end == std::string_view::npos) return;
      end_row();
      text.remove_prefix(end + 1);
    }
  }

  void finish() {
    if (form_ == Form::array)
      throw RunError("{}: the file ends inside its array, so it is cut short",
                     start_of_row().in(file_));
    end_row();
  }

 private:
  enum class Form : uint8_t { unknown, lines, array, closed_array };

  std::string_view find_form(std::string_view text) {
    const size_t first = text.find_first_not_of(json_space);
    if (first != std::string_view::npos && text[first] != '[') {
      form_ = Form::lines;
      return text;
    }
    number_.line += std::ranges::count(text.substr(0, first), '\n');
    if (first == std::string_view::npos) return {};
    form_ = Form::array;
    number_.row = 1;
    return text.substr(first + 1);
  }

  // The comma or the bracket after the item.
  size_t find_end_of_item(std::string_view text) {
    if (form_ == Form::closed_array && !is_json_space(text)) {
      throw RunError(
          "{}:{}: the file goes on after its array; `jsonl` takes one array of objects, or one "
          "object on each line",
          file_.string(), number_.line);
    }
    for (size_t i = 0; i < text.size(); ++i) {
      const char byte = text[i];
      if (in_string_) {
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
      } else if (byte == '"') {
        in_string_ = true;
      } else if (depth_ == 0 && (byte == ',' || byte == ']')) {
        if (byte == ']') form_ = Form::closed_array;
        return i;
      } else {
        depth_ += (byte == '[' || byte == '{' ? 1 : 0) - (byte == ']' || byte == '}' ? 1 : 0);
      }
    }
    return std::string_view::npos;
  }

  // An item starts where its line does, so that the parser's columns are the file's.
  RowNumber start_of_row() {
    const size_t newline = row_.rfind('\n', row_.find_first_not_of(json_space));
    number_.line += std::count(row_.data(), row_.data() + (newline + 1), '\n');
    row_.erase(0, newline + 1);
    return number_;
  }

  void end_row() {
    const RowNumber number = start_of_row();
    number_.line += form_ == Form::lines ? 1 : std::ranges::count(row_, '\n');
    if (form_ == Form::array) ++number_.row;
    if (!is_json_space(row_)) take_(number, std::move(row_));
    row_.clear();
  }

  const fs::path& file_;
  const TakeRow& take_;
  Form form_ = Form::unknown;
  std::string row_;
  RowNumber number_{.line = 1};
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

void read_json_rows(const fs::path& path, const TakeRow& take) {
  TextFile file(path);
  RowCutter cutter(path, take);
  for (std::string text; file.read_more(text); text.clear()) cutter.add(text);
  cutter.finish();
}

// Parquet compresses its own pages, and its index is at its end. So one that is compressed as a
// whole is unpacked into memory.
Descriptor unpack_parquet(const fs::path& path) {
  constexpr std::string_view magic = "PAR1";
  constexpr int64_t max_bytes = int64_t{1} << 31;
  if (const InputFile file(path); file.size() >= 4 && file.read_text(0, 4) == magic)
    return Descriptor();
  Descriptor copy(memfd_create("parquet", MFD_CLOEXEC));
  UnpackedFile file(path);
  int64_t size = 0;
  for (std::string bytes; file.read_more(bytes); bytes.clear()) {
    if (size == 0 && !bytes.starts_with(magic)) break;
    size += std::ssize(bytes);
    if (size > max_bytes || !write_all(copy.number(), bytes))
      throw RunError("`{}` is too large to unpack in memory: unpack it first", path.string());
  }
  if (size > 0) return copy;
  throw RunError("`{}` is not a Parquet file; JSON goes to `jsonl`", path.string());
}

void read_parquet_rows(const fs::path& path, const TakeRow& take) {
  const Descriptor copy = unpack_parquet(path);
  std::optional<PythonChild> reader;
  for (RowNumber number{.row = 1};; ++number.row) {
    std::string list;
    try {
      if (!reader) {
        reader.emplace(
            "parquet_rows",
            copy.number() < 0 ? path : fs::path(fmt::format("/proc/self/fd/{}", copy.number())));
      }
      list = reader->receive(max_uncut_bytes);
    } catch (const RunError& error) {
      throw RunError("{}: reading Parquet {}", number.in(path), error.what());
    }
    if (list.size() <= 2) return;
    take(number, list.substr(1, list.size() - 2));
  }
}

// pandas writes NaN for an empty cell.
nlohmann::ordered_json without_nan(nlohmann::ordered_json value) {
  if (value.is_number_float() && std::isnan(value.get<double>())) return nullptr;
  if (!value.is_structured()) return value;
  for (auto& item : value) item = without_nan(std::move(item));
  return value;
}

}  // namespace

std::string RowNumber::in(const fs::path& file) const {
  return file.string() + (line > 0 ? fmt::format(":{}", line) : "") +
         (row > 0 ? fmt::format(": row {}", row) : "");
}

void read_rows(const fs::path& file, FileKind kind, const TakeRow& take) {
  kind == FileKind::parquet ? read_parquet_rows(file, take) : read_json_rows(file, take);
}

nlohmann::ordered_json parse_row(const std::string& json, const fs::path& file, RowNumber number) {
  try {
    return without_nan(parse_json(json, file.string(), std::max<int64_t>(number.line, 1)));
  } catch (const RunError& error) {
    if (number.row > 0) throw RunError("{}, in row {}", error.what(), number.row);
    const bool has_returns = json.find('\r') < json.size() - 1;
    throw RunError("{}; `jsonl` takes one whole object on each line, or one array of them{}",
                   error.what(), has_returns ? ", and a CR alone ends no line" : "");
  }
}

}  // namespace ppl
