#pragma once

// Text for a terminal.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ppl {

// What the terminal allows.
struct Style {
  static constexpr int max_width = 10'000;

  int width = 100;
  bool color = false;

  // `codes` are those of an SGR sequence, such as "1;31".
  std::string paint(std::string_view codes, std::string_view text) const;
};

using Row = std::vector<std::string>;

// `alignment` has an `l` or an `r` for each column, and its last letter stands for the rest.
// Each cell goes through one_line().
std::string table(const std::vector<Row>& rows, std::string_view alignment);

// The program's own words, on one line and without control characters.
std::string one_line(std::string_view text);

// On one line, and cut off with "..." if it is longer than `width` characters.
std::string shortened(std::string_view text, int width);

// Lines of at most `width` cells, broken between the words where they allow it.
std::string wrapped(const std::vector<std::string>& words, int width);
std::string wrapped(std::string_view text, int width);

// "model.layers.3.mlp:add" becomes "model.layers.*.mlp:add".
std::string without_indices(std::string_view name);

// A list's items as kinds of like ones, in the order in which each kind first comes.
template <typename Item, typename Key>
std::vector<std::vector<const Item*>> grouped(const std::vector<Item>& items, Key key) {
  std::vector<std::vector<const Item*>> groups;
  std::map<decltype(key(items[0])), size_t> places;
  for (const Item& item : items) {
    const auto [place, fresh] = places.try_emplace(key(item), groups.size());
    if (fresh) groups.emplace_back();
    groups[place->second].push_back(&item);
  }
  return groups;
}

}  // namespace ppl
