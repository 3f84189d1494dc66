#include "interp/language/eval/globals.h"

#include <utility>

namespace ppl {

void Globals::defer(const std::vector<std::string>& names, std::function<Names()> read) {
  const Reader reader = std::make_shared<const std::function<Names()>>(std::move(read));
  for (const std::string& name : names) entries_[name] = {{}, reader};
}

const Object* Globals::find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  if (const Reader reader = found->second.unread) {
    for (auto& [defined, value] : (*reader)()) {
      Entry& entry = entries_.at(defined);
      if (entry.unread == reader) entry = {std::move(value)};
    }
  }
  return &found->second.value;
}

const Object& Globals::at(std::string_view name) const {
  if (const Object* value = find(name)) return *value;
  throw InternalError("stdlib has no `{}`", name);
}

std::vector<std::string> Globals::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& entry : entries_) all.push_back(entry.first);
  return all;
}

}  // namespace ppl
