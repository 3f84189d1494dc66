#include "runtime/data/packing.h"

#include <set>

#include "kernels/philox.h"
#include "support/error.h"

namespace ppl {
namespace {

using Item = Packing::Item;

// More would waste less, where examples are nearly as long as samples, but hold more memory.
constexpr size_t max_open_samples = 512;

class ItemFinder {
 public:
  ItemFinder(const Corpus& corpus, const Sampling& sampling, Census& census)
      : corpus_(corpus), sampling_(sampling), census_(census) {}

  std::deque<Item> find() {
    int64_t at = 0;
    bool ended = false;
    corpus_.read(0, corpus_.size(), [&](const Token& token) {
      if (ended || token.begins) end_document(at);
      ended = token.ends;
      is_example_ |= !token.counts;
      if (token.counts && at > first_ && at < first_ + sampling_.seq_len) ++counted_;
      ++at;
    });
    end_document(at);
    add_stretches(at);
    if (census_.too_long > 0 && sampling_.too_long == TooLong::refuse) refuse();
    return std::move(items_);
  }

 private:
  void end_document(int64_t end) {
    if (end == first_) return;
    census_.documents = census_.documents.value_or(0) + 1;
    if (is_example_) {
      add_stretches(first_);
      add_example(end - first_);
      stretches_from_ = end;
    }
    first_ = end;
    is_example_ = false;
    counted_ = 0;
  }

  void add_example(int64_t size) {
    if (size > sampling_.seq_len) {
      if (census_.too_long++ == 0) first_too_long_ = {first_, size};
      longest_ = std::max(longest_, size);
      if (sampling_.too_long != TooLong::truncate) return;
    }
    if (counted_ == 0) {
      ++census_.without_target;
      return;
    }
    add(first_, std::min(size, sampling_.seq_len), false);
    census_.counted += counted_;
  }

  void add_stretches(int64_t end) {
    for (int64_t first = stretches_from_; first + 1 < end; first += sampling_.seq_len) {
      const int64_t size = std::min(sampling_.seq_len, end - first);
      add(first, size, first + size < end);
      census_.counted += first + size < end ? size : size - 1;
    }
  }

  void add(uint64_t first, uint64_t size, bool runs_on) {
    const Item item{first, size, runs_on};
    if (item.first != first || item.size != size || items_.size() == UINT32_MAX)
      throw RunError("{} is too large to pack whole: set `data.packing` to `stream`",
                     corpus_.name());
    items_.push_back(item);
    census_.tokens += static_cast<int64_t>(size);
  }

  [[noreturn]] void refuse() const {
    const auto [first, size] = first_too_long_;
    throw RunError(
        "{}: the example has {} tokens, and `seq_len` is {}{}: raise `seq_len`, or set "
        "`data.too_long` to `truncate` or `drop`",
        corpus_.place_of(first), size, sampling_.seq_len,
        census_.too_long > 1 ? fmt::format("; {} of {} are too long, and the longest has {}",
                                           census_.too_long, *census_.documents, longest_)
                             : "");
  }

  const Corpus& corpus_;
  const Sampling& sampling_;
  Census& census_;
  std::deque<Item> items_;
  int64_t stretches_from_ = 0;  // The end of the last example.
  std::pair<int64_t, int64_t> first_too_long_;
  int64_t longest_ = 0;

  // Of the document that is being read.
  int64_t first_ = 0;
  bool is_example_ = false;
  int64_t counted_ = 0;  // Targets, within the length of a sample.
};

// Fisher and Yates's, since the standard library's differs from one version to another.
void shuffle(std::deque<Item>& items, Philox random) {
  for (uint64_t count = items.size(); count > 1; --count) {
    const auto bits = random(count, 0);
    std::swap(items[count - 1], items[(uint64_t{bits[0]} << 32 | bits[1]) % count]);
  }
}

}  // namespace

Packing::Packing(const Corpus& corpus, const Sampling& sampling) {
  std::deque<Item> items = ItemFinder(corpus, sampling, census_).find();
  // Or in a file that is sorted by subject, each sample would hold one subject.
  if (sampling.shuffle) shuffle(items, random_stream(sampling.seed, "data.packing"));
  fill_samples(std::move(items), sampling.seq_len);
  census_.samples = std::ssize(starts_) - 1;
  census_.padding = census_.samples * sampling.seq_len - census_.tokens;
}

// Best fit: each item goes to the fullest of the newest samples that has room for it.
void Packing::fill_samples(std::deque<Item> waiting, int64_t seq_len) {
  struct Open {
    int64_t room;
    std::vector<Item> items;
  };
  std::deque<Open> open;
  std::set<std::pair<int64_t, size_t>> by_room;  // With the sample's number.
  const auto closed = [&] { return starts_.size() - 1; };
  const auto close_oldest = [&] {
    by_room.erase({open.front().room, closed()});
    items_.insert(items_.end(), open.front().items.begin(), open.front().items.end());
    starts_.push_back(static_cast<uint32_t>(items_.size()));
    open.pop_front();
  };

  for (; !waiting.empty(); waiting.pop_front()) {
    const int64_t size = waiting.front().size;
    size_t number = closed() + open.size();
    if (const auto best = by_room.lower_bound({size, 0}); best != by_room.end()) {
      number = best->second;
      by_room.erase(best);
    } else {
      open.push_back({seq_len});
    }
    Open& sample = open[number - closed()];
    sample.room -= size;
    sample.items.push_back(waiting.front());
    by_room.emplace(sample.room, number);
    if (open.size() > max_open_samples) close_oldest();
  }
  while (!open.empty()) close_oldest();
}

}  // namespace ppl
