#include "interp/language/eval/object.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl {
namespace {

void write_quoted(std::string& out, std::string_view text, size_t limit) {
  out += '"';
  for (const char c : text) {
    if (!text::continues_character(c) && out.size() > limit) return;
    switch (c) {
      case '"': out += "\\\""; break;
      case '\\': out += "\\\\"; break;
      case '\n': out += "\\n"; break;
      case '\t': out += "\\t"; break;
      default: out += c >= 0 && c < ' ' ? fmt::format("\\u{{{:x}}}", int{c}) : std::string(1, c);
    }
  }
  out += '"';
}

void write(std::string& out, const Object& object, size_t limit) {
  const auto write_all = [&](const auto& items, char open, char close, auto write_one) {
    out += open;
    for (const auto& item : items) {
      if (out.size() > limit) return;
      if (&item != &items.front()) out += ", ";
      write_one(item);
    }
    if (out.size() <= limit) out += close;
  };
  if (object.is_none()) {
    out += "none";
  } else if (const auto* flag = object.as<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* integer = object.as<int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* real = object.as<double>()) {
    out += fmt::format("{}", *real);
  } else if (const auto* job = object.as<Job>()) {
    out += fmt::format("{}({}, {})", static_cast<char>(job->kind), job->stage, job->microbatch);
  } else if (const auto* text = object.as<Text>()) {
    write_quoted(out, text->text, limit);
  } else if (const auto* list = object.as<List>()) {
    write_all(list->items, '[', ']', [&](const Object& item) { write(out, item, limit); });
  } else if (const auto* record = object.as<Record>()) {
    write_all(record->fields, '{', '}', [&](const Record::Field& field) {
      out += field.first + ": ";
      write(out, field.second, limit);
    });
  } else if (const auto* array = object.as<Array>()) {
    out += fmt::format("tensor [{}] ", fmt::join(array->shape, ", "));
    write_all(array->values, '[', ']', [&](float value) { out += fmt::format("{}", value); });
  } else {
    out += fmt::format("<{}>", object.kind());
  }
}

// Either is null if its list or record has nothing at this key.
template <typename Key>
bool parts_agree(const Key& key, const Object* a, const Object* b, std::optional<double> rel,
                 Difference* first) {
  if (a && b && agree(*a, *b, rel, first)) return true;
  if (!first) return false;
  if (!a || !b) *first = {"", a ? describe(*a) : "nothing", b ? describe(*b) : "nothing"};
  first->path.insert(0,
                     fmt::format(fmt::runtime(std::is_integral_v<Key> ? "[{}]" : "[\"{}\"]"), key));
  return false;
}

bool lists_agree(const List& a, const List& b, std::optional<double> rel, Difference* first) {
  for (size_t i = 0; i < std::max(a.items.size(), b.items.size()); ++i) {
    const auto item = [&](const List& list) {
      return i < list.items.size() ? &list.items[i] : nullptr;
    };
    if (!parts_agree(i, item(a), item(b), rel, first)) return false;
  }
  return true;
}

bool records_agree(const Record& a, const Record& b, std::optional<double> rel, Difference* first) {
  if (!first && a.fields.size() != b.fields.size()) return false;
  std::map<std::string_view, const Object*> others;
  for (const auto& [name, value] : b.fields) others[name] = &value;
  for (const auto& [name, value] : a.fields) {
    const auto other = others.extract(name);
    if (!parts_agree(name, &value, other ? other.mapped() : nullptr, rel, first)) return false;
  }
  return others.empty() ||
         parts_agree(others.begin()->first, nullptr, others.begin()->second, rel, first);
}

// Of one shape. The error is measured against the largest element, so those near zero don't decide.
bool arrays_agree(const Array& a, const Array& b, std::optional<double> rel, Difference* first) {
  float largest = 0;
  for (size_t i = 0; rel && i < a.values.size(); ++i)
    largest = std::max({largest, std::abs(a.values[i]), std::abs(b.values[i])});
  const auto [x, y] = std::ranges::mismatch(a.values, b.values, [&](float p, float q) {
    return rel ? std::abs(p - q) <= *rel * largest
               : std::bit_cast<uint32_t>(p) == std::bit_cast<uint32_t>(q);
  });
  if (x == a.values.end()) return true;
  if (!first) return false;
  *first = {"", fmt::format("{}", *x), fmt::format("{}", *y)};
  int64_t stride = std::ssize(a.values);
  for (const int64_t extent : a.shape) {
    stride /= extent;
    first->path += fmt::format("[{}]", (x - a.values.begin()) / stride % extent);
  }
  return false;
}

bool wholes_agree(const Object& a, const Object& b, std::optional<double> rel) {
  if (a.is_number() && b.is_number()) {
    const double x = a.number();
    const double y = b.number();
    if (rel) return std::abs(x - y) <= *rel * std::max(std::abs(x), std::abs(y));
    return a.as<int64_t>() && b.as<int64_t>() ? *a.as<int64_t>() == *b.as<int64_t>() : x == y;
  }
  if (a.kind() != b.kind()) return false;
  if (const auto* flag = a.as<bool>()) return *flag == *b.as<bool>();
  if (const auto* job = a.as<Job>()) return *job == *b.as<Job>();
  if (const auto* text = a.as<Text>()) return text->text == b.as<Text>()->text;
  return a.boxed() == b.boxed();
}

}  // namespace

void Boxed::hold(const Object& part, const Span& span) {
  const Boxed* box = part.boxed();
  size += box ? box->size : 1;
  if (size > max_size) {
    throw Diagnostic(span, "this value is too large: it would hold more than {} items", max_size);
  }
  if (box) nest_over(box->nesting, span);
}

void Boxed::nest_over(int depth, const Span& span) {
  nesting = std::max(nesting, depth + 1);
  if (nesting > max_nesting) {
    throw Diagnostic(span, "this value is nested more than {} deep", max_nesting);
  }
}

std::string_view Object::kind() const {
  if (const Boxed* box = boxed()) return box->kind();
  return is_none() ? "`none`" : as<bool>() ? "a boolean" : as<Job>() ? "a job" : "a number";
}

Record::Record(std::initializer_list<Field> entries) {
  for (const auto& [field, value] : entries) add(field, value);
}

const Object* Record::find(std::string_view field) const {
  const auto found = std::find_if(fields.rbegin(), fields.rend(),
                                  [&](const Field& entry) { return entry.first == field; });
  return found == fields.rend() ? nullptr : &found->second;
}

std::vector<std::string> Record::names() const {
  std::vector<std::string> names(fields.size());
  std::ranges::transform(fields, names.begin(), &Field::first);
  return names;
}

bool agree(const Object& a, const Object& b, std::optional<double> rel, Difference* first) {
  if (const List* x = a.as<List>(), *y = b.as<List>(); x && y)
    return lists_agree(*x, *y, rel, first);
  if (const Record* x = a.as<Record>(), *y = b.as<Record>(); x && y)
    return records_agree(*x, *y, rel, first);
  if (const Array* x = a.as<Array>(), *y = b.as<Array>(); x && y && x->shape == y->shape)
    return arrays_agree(*x, *y, rel, first);
  if (wholes_agree(a, b, rel)) return true;
  if (first) *first = {"", describe(a), describe(b)};
  return false;
}

std::string describe(const Object& object, size_t limit) {
  std::string out;
  write(out, object, limit);
  return out.size() > limit + 1 ? out + "..." : out;
}

}  // namespace ppl
