#include "runtime/data/tokenize.h"

#include <algorithm>
#include <deque>
#include <exception>

#include "kernels/cpu/workers.h"
#include "runtime/data/text_file.h"
#include "runtime/plan/machine.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace ppl {
namespace {

// A long text is tokenized in stretches of about this size.
constexpr size_t stretch_bytes = 1 << 18;
// On each side of a cut: far longer than any token, or than any pattern looks.
constexpr size_t context_bytes = 1 << 10;
// Each may start a Python, and past this many the reading of rows is what takes the time.
constexpr int max_row_threads = 32;

struct Task {
  Tokenized result;
  std::string raw;             // A row, until it is parsed.
  nlohmann::ordered_json row;  // With a format, it is then replaced by its pieces.
  std::optional<Document> document;
  size_t context_tokens = 0;  // Those at the start that the stretch before it has.
  bool opens = true;
  bool closes = true;
  std::exception_ptr failure;
};

bool is_blank(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

size_t start_of_character(std::string_view text, size_t at) {
  while (at < text.size() && text::continues_character(text[at])) ++at;
  return at;
}

// Where a text may be cut, and what must be tokenized again before the rest.
struct TextCut {
  size_t context;
  size_t at;
  size_t context_tokens;
};

// Looks for a place from `at` on where the tokens before it stay the same whatever follows. That
// is tried on the text itself, so it holds for any normalizer, pattern or merges.
std::optional<TextCut> find_cut(const Tokenizer& tokenizer, const std::string& text, size_t& at) {
  for (size_t failures = 0; at + context_bytes <= text.size(); ++at) {
    if (tokenizer.is_bytes()) return TextCut{at, at, 0};
    if (is_blank(text[at - 1]) == is_blank(text[at]) || text[at - 1] == ' ') continue;
    const size_t begin = start_of_character(text, at - context_bytes);
    const size_t end = start_of_character(text, at + context_bytes);
    std::vector<MaskedId> before;
    std::vector<MaskedId> across;
    tokenizer.encode(MaskedText(text.substr(begin, at - begin)), before);
    tokenizer.encode(MaskedText(text.substr(begin, end - begin)), across);
    if (before.size() < across.size() && std::equal(before.begin(), before.end(), across.begin()))
      return TextCut{begin, at, before.size()};
    at += failures * failures;
    ++failures;
  }
  return std::nullopt;
}

// A text that spells the opening or the closing tokens itself doesn't get them twice.
void surround(const Task& task, const Tokenizer& tokenizer, std::vector<MaskedId>& ids) {
  const auto spells = [&](const std::vector<int32_t>& tokens, auto first) {
    return tokens.size() <= ids.size() &&
           std::ranges::equal(tokens, std::span(first(), tokens.size()), {}, {}, &MaskedId::id);
  };
  const std::vector<int32_t>& opening = tokenizer.opening();
  const std::vector<int32_t>& closing = tokenizer.closing();
  const bool opens = task.opens && !spells(opening, [&] { return ids.begin(); });
  if (task.closes && !spells(closing, [&] { return ids.end() - std::ssize(closing); })) {
    for (const int32_t id : closing) ids.push_back({id, task.document->closing_counts});
  }
  for (auto id = opening.rbegin(); opens && id != opening.rend(); ++id)
    ids.insert(ids.begin(), {*id, task.document->opening_counts});
}

class Tokenizing {
 public:
  Tokenizing(const TextSource& source, const Tokenizer& tokenizer,
             const std::vector<std::filesystem::path>& files,
             const std::function<void(const Tokenized&)>& take)
      : source_(source),
        tokenizer_(tokenizer),
        files_(files),
        take_(take),
        workers_(has_rows() ? std::min(host_machine().cores, max_row_threads)
                            : host_machine().cores) {
    for (int i = 0; i < workers_.threads(); ++i) chats_.emplace_back(tokenizer);
  }

  void run() {
    for (size_t file = 0; file < files_.size(); ++file)
      has_rows() ? add_rows(file) : add_text(file);
    finish_tasks();
  }

 private:
  bool has_rows() const { return source_.files != FileKind::text; }

  std::string place_of(const Task& task) const {
    return task.result.number.in(files_[task.result.file]);
  }

  void add_text(size_t index) {
    TextFile file(files_[index]);
    std::string text;
    Task task{.result = {index}};
    size_t searched = stretch_bytes;
    while (file.read_more(text)) {
      while (const std::optional<TextCut> cut = find_cut(tokenizer_, text, searched)) {
        task.document = {MaskedText(text.substr(0, cut->at))};
        task.closes = false;
        add(std::move(task), cut->at);
        task = {.result = {index}, .context_tokens = cut->context_tokens, .opens = false};
        text.erase(0, cut->context);
        searched = stretch_bytes;
      }
      if (text.size() > max_uncut_bytes) {
        throw RunError("`{}` goes on for over {} bytes with no space or line break between tokens",
                       place_of(task), max_uncut_bytes);
      }
    }
    const size_t bytes = text.size();
    task.document = {MaskedText(std::move(text))};
    add(std::move(task), bytes);
  }

  void add_rows(size_t index) {
    read_rows(files_[index], source_.files, [&](RowNumber number, std::string json) {
      const size_t bytes = json.size();
      add({.result = {index, number}, .raw = std::move(json)}, bytes);
    });
  }

  void add(Task task, size_t bytes) {
    tasks_.push_back(std::move(task));
    waiting_bytes_ += bytes + sizeof(Task);
    if (waiting_bytes_ >= 4 * stretch_bytes * workers_.threads()) finish_tasks();
  }

  void finish_tasks() {
    check_interrupt();
    if (source_.format) apply_format();
    on_each_task([&](Task& task, int worker) {
      if (has_rows() && !source_.format) parse(task);
      try {
        if (has_rows())
          task.document = (source_.format ? join_pieces : read_row)(task.row, chats_[worker]);
        if (task.document) encode(task);
      } catch (const RunError& error) {
        throw RunError("{}: {}", place_of(task), error.what());
      }
      task.row = nullptr;
      task.document.reset();
    });
    for (const Task& task : tasks_) {
      if (task.failure) std::rethrow_exception(task.failure);
      take_(task.result);
    }
    tasks_.clear();
    waiting_bytes_ = 0;
  }

  // A failure waits in its task, so that the first in the file is the one that is reported.
  void apply_format() {
    on_each_task([&](Task& task, int /*worker*/) { parse(task); });
    for (Task& task : tasks_) {
      if (task.failure) return;
      try {
        task.row = source_.format->apply(task.row, place_of(task));
      } catch (...) {
        task.failure = std::current_exception();
        return;
      }
    }
  }

  // Tasks start in order, so none that is passed over comes before the first failure.
  template <typename Work>
  void on_each_task(Work work) {
    std::atomic<int64_t> failed =
        std::ranges::find_if(tasks_, [](const Task& task) { return task.failure != nullptr; }) -
        tasks_.begin();
    workers_.run(std::ssize(tasks_), [&](int64_t i, int worker) {
      try {
        if (i < failed) work(tasks_[i], worker);
      } catch (...) {
        tasks_[i].failure = std::current_exception();
        failed = i;
      }
    });
  }

  void parse(Task& task) const {
    task.row = parse_row(std::exchange(task.raw, {}), files_[task.result.file], task.result.number);
  }

  void encode(Task& task) const {
    Document& document = *task.document;
    std::vector<MaskedId> ids;
    tokenizer_.encode(document.text, ids);
    ids.erase(ids.begin(), ids.begin() + std::min<int64_t>(task.context_tokens, std::ssize(ids)));
    if (document.markup == Markup::none) {
      surround(task, tokenizer_, ids);
      if (task.closes && !tokenizer_.closing().empty() && ids.back().counts)
        document.stops.insert(ids.back().id);
    }

    Tokenized& result = task.result;
    result.markup = document.markup;
    result.stops = std::move(document.stops);
    result.tokens.reserve(ids.size());
    for (const auto [id, counts] : ids)
      result.tokens.push_back({id, counts, task.opens && result.tokens.empty(), false});
  }

  const TextSource& source_;
  const Tokenizer& tokenizer_;
  const std::vector<std::filesystem::path>& files_;
  const std::function<void(const Tokenized&)>& take_;
  cpu::Workers workers_;
  std::deque<ChatRenderer> chats_;  // One for each worker.
  std::vector<Task> tasks_;
  size_t waiting_bytes_ = 0;
};

}  // namespace

void tokenize(const TextSource& source, const Tokenizer& tokenizer,
              const std::vector<std::filesystem::path>& files,
              const std::function<void(const Tokenized&)>& take) {
  Tokenizing(source, tokenizer, files, take).run();
}

}  // namespace ppl
