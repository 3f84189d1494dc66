#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "interp/language/eval/callable.h"

namespace ppl {

// The builtins and stdlib's names. Parsing all of stdlib would take longer than most commands, so a
// file is read when one of its values is first needed.
class Globals {
 public:
  Object& operator[](const std::string& name) { return entries_[name].value; }

  // `read` gives the values of these names, which hide any earlier ones.
  void defer(const std::vector<std::string>& names, std::function<Names()> read);

  const Object* find(std::string_view name) const;
  const Object& at(std::string_view name) const;

  // These two read no file.
  bool contains(std::string_view name) const { return entries_.contains(name); }
  std::vector<std::string> names() const;

 private:
  using Reader = std::shared_ptr<const std::function<Names()>>;
  struct Entry {
    Object value;
    Reader unread;
  };

  mutable std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace ppl
