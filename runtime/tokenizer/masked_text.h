#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ppl {

// A text, and which of its bytes count in the loss. Each stage of a tokenizer carries that along,
// so a text is tokenized as a whole, and a token counts if any byte that it stands for does.
class MaskedText {
 public:
  MaskedText() = default;
  explicit MaskedText(std::string text) : text_(std::move(text)) {}

  const std::string& text() const { return text_; }
  size_t size() const { return text_.size(); }

  bool counts(size_t at) const { return mask_.empty() || mask_[at] != 0; }
  bool any_counts(size_t begin, size_t end) const {
    return mask_.empty() || std::string_view(mask_).substr(begin, end - begin).find('\1') != npos;
  }

  // Where the bytes from `begin` on stop counting as that one does.
  size_t end_of_run(size_t begin) const {
    return mask_.empty() ? size() : std::min(size(), mask_.find_first_not_of(mask_[begin], begin));
  }

  MaskedText slice(size_t begin, size_t end) const {
    MaskedText part(text_.substr(begin, end - begin));
    if (!mask_.empty()) part.mask_ = mask_.substr(begin, end - begin);
    return part;
  }

  void append(std::string_view more, bool counts) {
    if (!counts || !mask_.empty()) {
      mask_.resize(size(), 1);
      mask_.append(more.size(), counts ? 1 : 0);
    }
    text_ += more;
  }

  void append(const MaskedText& more) {
    for (size_t begin = 0, end = 0; begin < more.size(); begin = end) {
      end = more.end_of_run(begin);
      append(std::string_view(more.text_).substr(begin, end - begin), more.counts(begin));
    }
  }

  // The text is not empty, and the prefix counts as its first byte does.
  MaskedText after(std::string_view prefix) const {
    MaskedText whole;
    whole.append(prefix, counts(0));
    whole.append(*this);
    return whole;
  }

 private:
  static constexpr size_t npos = std::string::npos;

  std::string text_;
  std::string mask_;  // A 0 or a 1 for each byte. Empty while all count.
};

struct MaskedId {
  int32_t id;
  bool counts;

  bool operator==(const MaskedId&) const = default;
};

}  // namespace ppl
