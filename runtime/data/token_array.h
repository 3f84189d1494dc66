#pragma once

#include <functional>
#include <optional>

#include "runtime/data/shard.h"
#include "support/files/input_file.h"

namespace ppl {

// Keeps the file's descriptor only while there are some to spare.
InputFile open_sparingly(const std::filesystem::path& path, Opening& opening);

// Little-endian, as every machine is that ppl runs on.
struct IntegerType {
  int64_t bytes = 2;
  bool is_signed = false;

  // One of 2^63 or more comes out negative.
  int64_t decode(const std::byte* element) const;
};

// Throws RunError, which says that the file is truncated, if it has fewer bytes.
void need_bytes(const InputFile& file, int64_t bytes, std::string_view who_says);
int64_t read_integer(const InputFile& file, int64_t offset, IntegerType type = {8, true});

// Integers that lie in a file, one after another.
struct IntegerArray {
  InputFile file;
  IntegerType type;
  int64_t offset = 0;
  int64_t count = 0;
};

struct DocumentIndex {
  int64_t count;
  std::function<int64_t(int64_t document)> start_of;  // In tokens. It never falls.
};

// A token file.
class TokenArray : public Shard {
 public:
  TokenArray(IntegerArray tokens, int64_t vocabulary)
      : tokens_(std::move(tokens)), vocabulary_(vocabulary) {}

  std::string name() const override;
  std::string place_of(int64_t token) const override;
  int64_t size() const override { return tokens_.count; }
  bool masks() const override { return mask.has_value(); }
  void read(int64_t first, std::span<Token> tokens) const override;
  void add_to(Checksum& checksum, int64_t max_bytes) const override;

  std::optional<InputFile> mask;  // A byte for each token, which is 0 if it doesn't count.
  // A document begins where the file does, and wherever one of these says.
  std::optional<DocumentIndex> index;
  std::optional<int32_t> begin_token;
  std::optional<int32_t> end_token;

 private:
  void read_some(int64_t first, std::span<Token> tokens) const;
  [[noreturn]] void refuse(int64_t place, int64_t id) const;

  IntegerArray tokens_;
  int64_t vocabulary_;
};

}  // namespace ppl
