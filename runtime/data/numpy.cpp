#include "runtime/data/numpy.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"

namespace ppl {
namespace {

constexpr IntegerType u16{2}, u32{4};

// What follows `'key': ` in the Python dictionary that a header is.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t found = header.find(fmt::format("'{}':", key));
  if (found == std::string_view::npos) return {};
  header.remove_prefix(found + key.size() + 3);
  return header.substr(std::min(header.find_first_not_of(' '), header.size()));
}

// The product of a shape such as `(5, 3)`, or nothing if it is none or passes `most`.
std::optional<int64_t> count_of(std::string_view shape, int64_t most) {
  if (!shape.starts_with('(')) return std::nullopt;
  int64_t count = 1;
  for (shape.remove_prefix(1); !shape.starts_with(')');) {
    int64_t extent = -1;
    const char* end = std::from_chars(shape.begin(), shape.end(), extent).ptr;
    if (extent < 0 || (extent > 0 && count > most / extent)) return std::nullopt;
    count *= extent;
    shape = {end, shape.end()};
    shape.remove_prefix(std::min(shape.find_first_not_of(", "), shape.size()));
  }
  return count;
}

IntegerArray read_array(InputFile file, int64_t start) {
  const auto refusal = [&](std::string_view cause) {
    return RunError("`{}`: the NumPy array at byte {} {}", file.path().string(), start, cause);
  };
  const int64_t version = read_integer(file, start + 6, {1});
  if (file.read_text(start, 6) != npy_magic || version < 1 || version > 3)
    throw refusal("is of no known version");
  const IntegerType length = version == 1 ? u16 : u32;
  const int64_t header_bytes = read_integer(file, start + 8, length);
  const int64_t data = start + 8 + length.bytes + header_bytes;
  need_bytes(file, data, "its header");
  const std::string header =
      file.read_text(data - header_bytes, std::min<int64_t>(header_bytes, 1 << 16));

  const std::string_view descr = value_of(header, "descr");  // As '<u2'.
  const auto has = [&](size_t i, std::string_view any) {
    return i < descr.size() && any.find(descr[i]) != std::string_view::npos;
  };
  if (!has(1, "<|") || !has(2, "iu") || !has(3, "1248") || !has(4, "'"))
    throw refusal("doesn't hold little-endian integers");
  if (!value_of(header, "fortran_order").starts_with("False")) throw refusal("is not in C's order");
  const IntegerType type{descr[3] - '0', descr[2] == 'i'};
  const std::optional<int64_t> count = count_of(value_of(header, "shape"), int64_t{1} << 56);
  if (!count) throw refusal("has a damaged shape");
  need_bytes(file, data + *count * type.bytes, "its header");
  return {std::move(file), type, data, *count};
}

// Where a member's bytes start. A member of 4 GiB or more has its sizes in a ZIP64 field.
int64_t find_member(const InputFile& file, const std::string& name) {
  const std::string path = file.path().string();
  for (int64_t at = 0; read_integer(file, at, u32) == 0x04034B50;) {
    const int64_t name_bytes = read_integer(file, at + 26, u16);
    const int64_t extra = at + 30 + name_bytes;
    const int64_t data = extra + read_integer(file, at + 28, u16);
    need_bytes(file, data, "its format");
    if (read_integer(file, at + 8, u16) != 0)
      throw RunError("`{}` is compressed: write it with `numpy.savez`", path);
    if (file.read_text(at + 30, name_bytes) == name) return data;
    int64_t bytes = read_integer(file, at + 18, u32);
    if (bytes == 0xFFFFFFFF) bytes = read_integer(file, extra + 4);
    if (bytes < 0 || bytes > file.size()) throw RunError("`{}` is damaged at byte {}", path, at);
    at = data + bytes;
  }
  throw RunError("`{}` is not an archive that holds {}", path, name);
}

}  // namespace

IntegerArray open_npy(InputFile file) { return read_array(std::move(file), 0); }

IntegerArray open_npz_member(const std::filesystem::path& path, const std::string& name) {
  InputFile file(path);
  const int64_t start = find_member(file, name + ".npy");
  return read_array(std::move(file), start);
}

}  // namespace ppl
