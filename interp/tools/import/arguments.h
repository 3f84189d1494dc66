#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "interp/tools/import/yaml.h"
#include "support/diagnostic.h"

namespace ppl::paddle {

// In lower case, and without the blanks around it.
std::string normalized(std::string_view text);

// A value, and the name under which a complaint about it goes. Each conversion takes every spelling
// that PaddleNLP's parser does, and otherwise throws "`max_steps` takes an integer".
struct Given {
  // No count of a run is larger, and the product of two fits in 64 bits.
  static constexpr int64_t max_count = (int64_t{1} << 31) - 1;

  std::string name;
  yaml::Value value;

  Diagnostic mismatch(std::string_view wanted) const;

  const std::string& text() const;
  bool flag() const;
  double number(double least = 0, double most = 1e30) const;
  int64_t integer(int64_t least = -max_count, int64_t most = max_count) const;

  // Of a list, or of a string that holds one in JSON, or words apart by spaces or commas.
  std::vector<Given> items() const;

  // Whether it asks for anything: it is not false, 0, -1 or empty.
  bool is_on() const;
};

// PaddleNLP's arguments, from a file and then from flags. Of several with one name, the last
// counts. One that PaddleFormers has renamed is filed and found under either name.
class Arguments {
 public:
  struct Entry {
    Span name;
    std::vector<Given> values;

    // As the user last wrote it.
    const std::string& spelling() const { return values.back().name; }
  };

  void read_file(const SourcePtr& source);
  void read_flags(const std::vector<std::string>& words);

  // Null if it is absent, or null.
  const Given* find(std::string_view name) const;
  // Each time that it is given, for an argument that adds up.
  std::vector<Given> repeats(std::string_view name) const;
  // Nowhere if it is absent.
  Span span(std::string_view name) const;

  std::optional<bool> flag(std::string_view name) const;
  std::string text(std::string_view name, std::string_view otherwise = {}) const;
  double number(std::string_view name, double otherwise, double most = 1e30) const;
  int64_t count(std::string_view name, int64_t otherwise) const;
  // For an argument that is off at 0 or below.
  std::optional<int64_t> positive(std::string_view name) const;

  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  void add(const std::string& name, const Span& span, yaml::Value value);

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace ppl::paddle
