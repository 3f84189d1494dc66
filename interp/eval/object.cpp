#include "interp/eval/object.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "interp/syntax/diagnostic.h"

namespace ppl {
namespace {

void write_quoted(std::string& out, std::string_view text, size_t limit) {
  out += '"';
  for (const char c : text) {
    const bool starts_character = (c & 0xc0) != 0x80;
    if (starts_character && out.size() > limit) return;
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

bool operator==(const Object& a, const Object& b) {
  if (a.as<int64_t>() && b.as<int64_t>()) return *a.as<int64_t>() == *b.as<int64_t>();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (const auto* flag = a.as<bool>()) return *flag == *b.as<bool>();
  if (const auto* job = a.as<Job>()) return *job == *b.as<Job>();
  if (const auto* text = a.as<Text>()) return text->text == b.as<Text>()->text;
  if (const auto* list = a.as<List>()) return list->items == b.as<List>()->items;
  if (const auto* record = a.as<Record>()) {
    const Record& other = *b.as<Record>();
    return record->fields.size() == other.fields.size() &&
           std::ranges::all_of(record->fields, [&](const Record::Field& field) {
             const Object* value = other.find(field.first);
             return value && *value == field.second;
           });
  }
  if (const auto* array = a.as<Array>()) {
    const Array& other = *b.as<Array>();
    return array->shape == other.shape && std::memcmp(array->values.data(), other.values.data(),
                                                      sizeof(float) * array->values.size()) == 0;
  }
  return a.boxed() == b.boxed();
}

std::string describe(const Object& object, size_t limit) {
  std::string out;
  write(out, object, limit);
  return out.size() > limit + 1 ? out + "..." : out;
}

}  // namespace ppl
