#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <variant>

namespace ppl {

// A hash of plain data, to see whether two processes have the same. It finds a struct's fields by
// itself, so that one that is added to the plan can't be left out.
class Fingerprint {
 public:
  template <typename T>
  Fingerprint& add(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      mix(std::bit_cast<uint64_t>(double{value}));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      mix(static_cast<uint64_t>(value));
    } else if constexpr (std::ranges::sized_range<T>) {
      mix(std::ranges::size(value));
      for (const auto& item : value) add(item);
    } else if constexpr (requires { typename T::variant; }) {  // It derives from one.
      add(static_cast<const typename T::variant&>(value));
    } else if constexpr (!std::is_empty_v<T>) {
      add_fields(value);
    }
    return *this;
  }

  template <typename T>
  Fingerprint& add(const std::optional<T>& value) {
    add(value.has_value());
    return value ? add(*value) : *this;
  }

  template <typename T>
  Fingerprint& add(const std::shared_ptr<T>& value) {
    add(value != nullptr);
    return value ? add(*value) : *this;
  }

  template <typename... Alternatives>
  Fingerprint& add(const std::variant<Alternatives...>& value) {
    add(value.index());
    std::visit([&](const auto& held) { add(held); }, value);
    return *this;
  }

  uint64_t value() const { return value_; }

 private:
  struct Anything {
    template <typename T>
    operator T() const;
  };

  // A struct has as many fields as the longest list that can initialize it.
  template <typename T, typename... Given>
  static constexpr size_t count_fields() {
    if constexpr (requires { T{Given{}..., Anything{}}; }) {
      return count_fields<T, Given..., Anything>();
    } else {
      return sizeof...(Given);
    }
  }

  template <typename T>
  void add_fields(const T& value) {
    constexpr size_t count = count_fields<T>();
    const auto all = [this](const auto&... fields) { (add(fields), ...); };
    if constexpr (count == 1) {
      const auto& [a] = value;
      all(a);
    } else if constexpr (count == 2) {
      const auto& [a, b] = value;
      all(a, b);
    } else if constexpr (count == 3) {
      const auto& [a, b, c] = value;
      all(a, b, c);
    } else if constexpr (count == 4) {
      const auto& [a, b, c, d] = value;
      all(a, b, c, d);
    } else if constexpr (count == 5) {
      const auto& [a, b, c, d, e] = value;
      all(a, b, c, d, e);
    } else if constexpr (count == 6) {
      const auto& [a, b, c, d, e, f] = value;
      all(a, b, c, d, e, f);
    } else if constexpr (count == 7) {
      const auto& [a, b, c, d, e, f, g] = value;
      all(a, b, c, d, e, f, g);
    } else if constexpr (count == 8) {
      const auto& [a, b, c, d, e, f, g, h] = value;
      all(a, b, c, d, e, f, g, h);
    } else if constexpr (count == 9) {
      const auto& [a, b, c, d, e, f, g, h, i] = value;
      all(a, b, c, d, e, f, g, h, i);
    } else if constexpr (count == 10) {
      const auto& [a, b, c, d, e, f, g, h, i, j] = value;
      all(a, b, c, d, e, f, g, h, i, j);
    } else if constexpr (count == 11) {
      const auto& [a, b, c, d, e, f, g, h, i, j, k] = value;
      all(a, b, c, d, e, f, g, h, i, j, k);
    } else {
      static_assert(count == 12, "a struct with more fields needs another case here");
      const auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
      all(a, b, c, d, e, f, g, h, i, j, k, l);
    }
  }

  // Each step can be undone, so a change of one word always changes the result.
  void mix(uint64_t word) {
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    value_ = (value_ ^ word) * golden_ratio;
    value_ ^= value_ >> 32;
  }

  uint64_t value_ = 1;
};

}  // namespace ppl
