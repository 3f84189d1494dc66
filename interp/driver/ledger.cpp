#include "interp/driver/ledger.h"

#include <fmt/format.h>

#include <optional>

#include "runtime/data/source.h"

namespace ppl {

std::string name_of(const Ingredient& source) {
  if (std::holds_alternative<RandomSource>(source.kind)) return "random tokens";
  const auto* text = std::get_if<TextSource>(&source.kind);
  std::string name = !text ? "tokens" : text->jsonl ? "jsonl" : "text";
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
  const auto match = [&](auto... field) {
    for (size_t i = 0; i < present.size(); ++i) {
      for (size_t entry = 0; !found[i] && entry < entries_.size(); ++entry) {
        if (claimed[entry] || ((entries_[entry].*field != present[i].*field) || ...)) continue;
        claimed[entry] = true;
        found[i] = entry;
      }
    }
  };
  match(&SavedSource::fingerprint, &SavedSource::name);
  match(&SavedSource::fingerprint);  // Its files have moved.
  match(&SavedSource::name);         // They have changed.

  for (size_t i = 0; i < present.size(); ++i) {
    entry_of_.push_back(found[i].value_or(entries_.size()));
    if (!found[i]) entries_.emplace_back();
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
