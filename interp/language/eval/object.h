#pragma once

// The language's values. None ever changes, so they are shared freely and form no cycles.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/tensor.h"
#include "runtime/plan/job.h"
#include "support/source.h"

namespace ppl {

class Object;

// The base of the values that live on the heap.
struct Boxed {
  // Comparing, printing and freeing a value recurse over it, so both measures have a limit.
  static constexpr int64_t max_size = int64_t{1} << 23;
  static constexpr int max_nesting = 10'000;

  Boxed() = default;
  Boxed(const Boxed&) = default;
  Boxed& operator=(const Boxed&) = default;
  virtual ~Boxed() = default;

  // For messages: "a list".
  virtual std::string_view kind() const = 0;

  // Counts a part. Throws a Diagnostic past the limits.
  void hold(const Object& part, const Span& span);
  void nest_over(int depth, const Span& span);

  int64_t size = 1;  // Of the tree that it unfolds to. Eight bytes of text count as one.
  int nesting = 0;
};

class Object {
 public:
  Object() = default;  // `none`
  Object(bool value) : data_(value) {}
  Object(int value) : data_(int64_t{value}) {}
  Object(int64_t value) : data_(value) {}
  Object(double value) : data_(value) {}
  Object(Job value) : data_(value) {}
  Object(const char*) = delete;  // It would become a boolean.

  template <std::derived_from<Boxed> T>
  Object(T value) : data_(std::make_shared<const T>(std::move(value))) {}

  bool is_none() const { return std::holds_alternative<std::monostate>(data_); }
  bool is_number() const { return as<int64_t>() || as<double>(); }
  double number() const {
    return as<double>() ? *as<double>() : static_cast<double>(std::get<int64_t>(data_));
  }

  const Boxed* boxed() const {
    const auto* box = std::get_if<std::shared_ptr<const Boxed>>(&data_);
    return box ? box->get() : nullptr;
  }

  // Null if it is something else.
  template <typename T>
  const T* as() const {
    if constexpr (std::is_base_of_v<Boxed, T>) {
      const Boxed* box = boxed();
      return box && typeid(*box) == typeid(T) ? static_cast<const T*>(box) : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }

  std::string_view kind() const;

  // A number that comes from a tensor's shape remembers how the samples lie along that axis, so
  // that a shape which is made from it has a batch axis too. This is Extent::run (batched.h).
  int64_t sample_run = 0;

 private:
  std::variant<std::monostate, bool, int64_t, double, Job, std::shared_ptr<const Boxed>> data_;
};

// A string as a program wrote it.
struct Quoted {
  Span span;
  bool starts_path = false;  // Whether it has been read as a path, or as the start of one.
};

struct Text final : Boxed {
  static constexpr std::string_view name = "a string";
  std::string_view kind() const override { return name; }

  explicit Text(std::string text, SourcePtr origin = {}, Quoted* quoted = nullptr)
      : text(std::move(text)), origin(std::move(origin)), quoted(quoted) {
    size += std::ssize(this->text) / 8;
  }

  std::string text;
  SourcePtr origin;  // As a relative path, it starts at the file that wrote it.
  Quoted* quoted;    // That it starts with, if the user wrote that. The evaluator owns it.
};

struct List final : Boxed {
  static constexpr std::string_view name = "a list";
  std::string_view kind() const override { return name; }

  void add(Object item, const Span& span = {}) {
    hold(item, span);
    items.push_back(std::move(item));
  }

  std::vector<Object> items;
};

struct Record final : Boxed {
  using Field = std::pair<std::string, Object>;

  static constexpr std::string_view name = "a record";
  std::string_view kind() const override { return name; }

  Record() = default;
  Record(std::initializer_list<Field> entries);

  void add(std::string field, Object value, const Span& span = {}) {
    size += std::ssize(field) / 8;
    hold(value, span);
    fields.emplace_back(std::move(field), std::move(value));
  }

  // The last of that name, or null.
  const Object* find(std::string_view field) const;
  std::vector<std::string> names() const;

  std::vector<Field> fields;
};

// A weight's values after a run.
struct Array final : Boxed {
  static constexpr std::string_view name = "a tensor of values";
  std::string_view kind() const override { return name; }

  Shape shape;
  std::vector<float> values;
};

// A C++ value that the language only passes along. T names itself.
template <typename T>
struct Opaque final : Boxed {
  static constexpr std::string_view name = T::name;
  std::string_view kind() const override { return name; }

  explicit Opaque(T value) : value(std::move(value)) {}

  T value;
};

template <typename Range, typename Convert>
List list_of(const Range& range, Convert convert) {
  List list;
  for (const auto& item : range) list.add(convert(item));
  return list;
}

template <typename Range>
List list_of(const Range& range) {
  return list_of(range, [](const auto& item) { return Object(item); });
}

// Where two values first differ, as `["loss"][2]`, and what each has there.
struct Difference {
  std::string path;
  std::string left;
  std::string right;
};

inline constexpr double default_rel = 1e-6;  // Of `near`.

// Numbers compare by value, tensors of values bit by bit, and functions and modules by identity.
// With `rel`, numbers and tensors need only be that near.
bool agree(const Object& a, const Object& b, std::optional<double> rel = {},
           Difference* first = nullptr);
inline bool operator==(const Object& a, const Object& b) { return agree(a, b); }

// As a program would write it, cut short past `limit` characters.
std::string describe(const Object& object, size_t limit = 200);

}  // namespace ppl
