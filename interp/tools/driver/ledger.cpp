#include "interp/tools/driver/ledger.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "runtime/data/source.h"

namespace ppl {

std::string name_of(const Ingredient& source) {
  if (std::holds_alternative<RandomSource>(source.kind)) return "random tokens";
  constexpr std::array kinds{"text", "jsonl", "parquet"};
  std::string name = source.text() ? kinds[static_cast<size_t>(source.text()->files)] : "tokens";
  for (const Glob& glob : source.globs()) name += " " + glob.pattern;
  if (source.from == 0 && source.to == 1) return name;
  return fmt::format("{}, from {} to {}", name, source.from, source.to);
}

Ledger::Ledger(const DataSource& source, const Blend& blend, std::vector<SavedSource> saved)
    : entries_(std::move(saved)) {
  std::vector<SavedSource> present;
  for (const Ingredient& ingredient : source.ingredients) {
    present.push_back({name_of(ingredient), blend.source(present.size()).fingerprint()});
  }

  std::vector<std::optional<size_t>> found(present.size());
  std::vector<bool> claimed(entries_.size());
  // A fingerprint may have been saved without its last part.
  const auto same_tokens = [](const SavedSource& saved, const SavedSource& now) {
    return now.fingerprint.starts_with(saved.fingerprint);
  };
  const auto same_start = [](const SavedSource& saved, const SavedSource& now) {
    return saved.fingerprint.starts_with(now.fingerprint.substr(0, now.fingerprint.rfind(',')));
  };
  const auto same_name = [](const SavedSource& saved, const SavedSource& now) {
    return saved.name == now.name;
  };
  const auto match = [&](auto... same) {
    for (size_t i = 0; i < present.size(); ++i) {
      for (size_t entry = 0; !found[i] && entry < entries_.size(); ++entry) {
        if (claimed[entry] || (!same(entries_[entry], present[i]) || ...)) continue;
        claimed[entry] = true;
        found[i] = entry;
      }
    }
  };
  match(same_tokens, same_name);
  match(same_tokens);  // Its files have moved.
  match(same_name);    // They have changed.
  match(same_start);   // Both, or they are of another kind.

  for (size_t i = 0; i < present.size(); ++i) {
    entry_of_.push_back(found[i].value_or(entries_.size()));
    if (!found[i]) entries_.emplace_back();
    if (const SavedSource& saved = entries_[entry_of_[i]]; !same_tokens(saved, present[i])) {
      changes_.push_back({"the data of " + saved.name, saved.fingerprint, present[i].fingerprint});
    }
    present[i].samples = entries_[entry_of_[i]].samples;
    entries_[entry_of_[i]] = std::move(present[i]);
  }
}

void Ledger::resume(Blend& blend, int64_t index) const {
  std::vector<int64_t> counts;
  for (const size_t entry : entry_of_) {
    blend.source(counts.size()).use_stream(entry);
    counts.push_back(entries_[entry].samples);
  }
  blend.resume(index, counts);
}

int64_t Ledger::samples_taken() const {
  int64_t samples = 0;
  for (const size_t entry : entry_of_) samples += entries_[entry].samples;
  return samples;
}

std::vector<SavedSource> Ledger::at(const Blend& blend, int64_t index) const {
  std::vector<SavedSource> entries = entries_;
  const std::vector<int64_t> counts = blend.counts_at(index);
  for (size_t i = 0; i < counts.size(); ++i) entries[entry_of_[i]].samples = counts[i];
  return entries;
}

}  // namespace ppl
