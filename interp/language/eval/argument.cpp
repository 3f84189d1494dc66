#include "interp/language/eval/argument.h"

#include <cmath>

#include "interp/language/eval/tracer.h"

namespace ppl {

Diagnostic Argument::mismatch(std::string_view wanted) const {
  const bool brief = !value.boxed() || value.as<Text>() || value.as<List>();
  return Diagnostic(*span, "`{}` takes {}, but was given {}", name, wanted,
                    brief ? describe(value, 60) : std::string(value.kind()));
}

bool Argument::flag() const {
  if (const auto* flag = value.as<bool>()) return *flag;
  throw mismatch("`true` or `false`")
      .help(is_tensor(value)
                ? "a tensor has no values while the model is traced; `where(condition, "
                  "a, b)` chooses for each element"
                : "");
}

double Argument::number() const {
  if (value.is_number()) return value.number();
  throw mismatch("a number");
}

double Argument::number_at_least(double least) const {
  if (number() >= least) return number();
  throw mismatch(fmt::format("a number of at least {}", least));
}

float Argument::fp32() const {
  if (std::abs(number()) <= std::numeric_limits<float>::max()) return static_cast<float>(number());
  throw mismatch("a number that fits in fp32");
}

int64_t Argument::integer(int64_t least, int64_t most) const {
  const auto* real = value.as<double>();
  if (!value.as<int64_t>() && !(real && std::trunc(*real) == *real && std::abs(*real) < 0x1p63)) {
    throw mismatch("an integer");
  }
  const int64_t integer = real ? static_cast<int64_t>(*real) : *value.as<int64_t>();
  if (integer < least) throw mismatch(fmt::format("an integer of at least {}", least));
  if (integer > most) throw mismatch(fmt::format("an integer of at most {}", most));
  return integer;
}

std::filesystem::path Argument::directory() const {
  if (Quoted* quoted = as<Text>().quoted) quoted->starts_path = true;
  const SourcePtr& origin = as<Text>().origin;
  return origin && !origin->in_stdlib ? origin->directory : span->source->directory;
}

std::filesystem::path Argument::path() const {
  if (text().empty() || text().find('\0') != std::string::npos) throw mismatch("a path");
  return directory() / text();
}

std::vector<Argument> Argument::items() const {
  std::vector<Argument> items;
  for (const Object& item : as<List>().items) items.push_back({item, span, name});
  return items;
}

std::vector<Argument> Argument::one_or_more() const {
  return value.as<List>() ? items() : std::vector{*this};
}

Shape Argument::integers() const {
  Shape integers;
  for (const Argument& item : items()) integers.push_back(item.integer());
  return integers;
}

}  // namespace ppl
