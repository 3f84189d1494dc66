#include "runtime/data/token_array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/error.h"

namespace ppl {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t tokens_of_a_read = 4096;

template <typename T>
int64_t load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

void mark_documents(const DocumentIndex& index, int64_t first, std::span<Token> tokens) {
  int64_t document = 0;
  for (int64_t end = index.count; document < end;) {
    const int64_t middle = document + (end - document) / 2;
    if (index.start_of(middle) < first) {
      document = middle + 1;
    } else {
      end = middle;
    }
  }
  for (; document < index.count; ++document) {
    const int64_t start = index.start_of(document) - first;
    if (start < 0 || start >= std::ssize(tokens)) break;
    tokens[start].begins = true;
  }
}

}  // namespace

InputFile open_sparingly(const std::filesystem::path& path, Opening& opening) {
  InputFile file(path);
  if (opening.spare_descriptors > 0) {
    --opening.spare_descriptors;
  } else {
    file.release();
  }
  return file;
}

int64_t IntegerType::decode(const std::byte* element) const {
  switch (bytes) {
    case 1: return is_signed ? load<int8_t>(element) : load<uint8_t>(element);
    case 2: return is_signed ? load<int16_t>(element) : load<uint16_t>(element);
    case 4: return is_signed ? load<int32_t>(element) : load<uint32_t>(element);
    default: return load<int64_t>(element);
  }
}

void need_bytes(const InputFile& file, int64_t bytes, std::string_view who_says) {
  if (file.size() >= bytes) return;
  throw RunError("`{}` is truncated: it ends at byte {}, and {} needs {}", file.path().string(),
                 file.size(), who_says, bytes);
}

int64_t read_integer(const InputFile& file, int64_t offset, IntegerType type) {
  need_bytes(file, offset + type.bytes, "its format");
  std::array<std::byte, 8> bytes{};
  file.read(offset, std::span(bytes).first(type.bytes));
  return type.decode(bytes.data());
}

std::string TokenArray::name() const { return fmt::format("`{}`", tokens_.file.path().string()); }

std::string TokenArray::place_of(int64_t token) const {
  return fmt::format("{}, at index {}", name(), token);
}

void TokenArray::add_to(Checksum& checksum, int64_t max_bytes) const {
  constexpr int64_t block = 1 << 14;  // In tokens.
  const int64_t width = tokens_.type.bytes;
  const int64_t blocks = (size() + block - 1) / block;
  const int64_t stride = blocks / std::max<int64_t>(max_bytes / (block * width), 1) + 1;
  const auto add = [&](const InputFile& file, int64_t offset, int64_t bytes) {
    const std::string text = file.read_text(offset, bytes);
    checksum.add(std::as_bytes(std::span(text)));
  };
  for (int64_t first = (blocks - 1) * block; first >= 0; first -= stride * block) {
    const int64_t count = std::min(block, size() - first);
    add(tokens_.file, tokens_.offset + first * width, count * width);
    if (mask) add(*mask, first, count);
  }
}

void TokenArray::read(int64_t first, std::span<Token> tokens) const {
  for (size_t done = 0; done < tokens.size(); done += tokens_of_a_read) {
    read_some(first + static_cast<int64_t>(done),
              tokens.subspan(done, std::min(tokens_of_a_read, tokens.size() - done)));
  }
  if (index) mark_documents(*index, first, tokens);
}

void TokenArray::read_some(int64_t first, std::span<Token> tokens) const {
  const IntegerType type = tokens_.type;
  std::array<std::byte, 8 * tokens_of_a_read> buffer;
  tokens_.file.read(tokens_.offset + first * type.bytes,
                    std::span(buffer).first(tokens.size() * type.bytes));
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    const int64_t id = type.decode(&buffer[i * type.bytes]);
    if (id < 0 || id >= vocabulary_) refuse(first + i, id);
    tokens[i] = {static_cast<int32_t>(id), true, first + i == 0 || id == begin_token,
                 id == end_token};
  }
  if (!mask) return;
  mask->read(first, std::span(buffer).first(tokens.size()));
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i].counts = buffer[i] != std::byte{0};
}

void TokenArray::refuse(int64_t place, int64_t id) const {
  const std::string found = fmt::format("the token {} at index {} (byte offset {})", id, place,
                                        tokens_.offset + place * tokens_.type.bytes);
  if (id < 0) throw RunError("{} has {}, which is outside every vocabulary", name(), found);
  throw RunError("{} has {}, and the model's vocabulary is only {}", name(), found, vocabulary_);
}

}  // namespace ppl
