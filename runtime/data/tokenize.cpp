#include "runtime/data/tokenize.h"

#include <algorithm>
#include <exception>

#include "kernels/cpu/workers.h"
#include "runtime/data/text_file.h"
#include "runtime/error.h"
#include "runtime/files/json.h"
#include "runtime/interrupt.h"
#include "runtime/machine.h"
#include "support/text.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

// A long text is tokenized in stretches of about this size.
constexpr size_t stretch_bytes = 1 << 18;
// On each side of a cut: far longer than any token, or than any pattern looks.
constexpr size_t context_bytes = 1 << 10;
// What can't be cut, such as a line of JSON, takes about 50 times its size while it is merged.
constexpr size_t max_uncut_bytes = 1 << 26;

struct Task {
  Tokenized result;
  std::string raw;  // A line of JSON, until it is parsed.
  Json line;
  std::vector<Piece> pieces;
  size_t context_tokens = 0;  // Those at the start that the stretch before it has.
  bool opens = true;
  bool closes = true;
  std::exception_ptr failure;
};

std::vector<Piece> default_pieces(Json& line, const std::string& place) {
  if (!line.is_object())
    throw RunError("{}: the line is a JSON {}, and not an object", place, line.type_name());
  const auto has = [&](const char* key) { return line.contains(key) && !line[key].is_null(); };
  const auto text_of = [&](const char* key) {
    if (line[key].is_string()) return std::move(line[key].get_ref<std::string&>());
    throw RunError("{}: `{}` is a JSON {}, and not a string", place, key, line[key].type_name());
  };
  const bool paired = has("prompt") && has("completion");
  if (has("text") && paired) {
    throw RunError(
        "{}: the line has both `text`, and `prompt` and `completion`: choose with a "
        "`format`",
        place);
  }
  if (has("text")) return {{text_of("text")}};
  if (paired) return {{text_of("prompt"), false}, {text_of("completion")}};
  throw RunError("{}: the line needs `text`, or both `prompt` and `completion`; {}", place,
                 has("messages") ? "for `messages`, add `format = chatml`"
                                 : "for other fields, give `jsonl` a `format`");
}

bool is_blank(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

size_t start_of_character(std::string_view text, size_t at) {
  while (at < text.size() && text::continues_character(text[at])) ++at;
  return at;
}

// Where a text may be cut, and what must be tokenized again before the rest.
struct Cut {
  size_t context;
  size_t at;
  size_t context_tokens;
};

// Looks for a place from `at` on where the tokens before it stay the same whatever follows. That
// is tried on the text itself, so it holds for any normalizer, pattern or merges.
std::optional<Cut> find_cut(const Tokenizer& tokenizer, std::string_view text, size_t& at) {
  for (size_t failures = 0; at + context_bytes <= text.size(); ++at) {
    if (is_blank(text[at - 1]) == is_blank(text[at]) || text[at - 1] == ' ') continue;
    const size_t begin = start_of_character(text, at - context_bytes);
    std::vector<int32_t> before;
    std::vector<int32_t> across;
    tokenizer.encode(text.substr(begin, at - begin), before);
    tokenizer.encode(text.substr(begin, start_of_character(text, at + context_bytes) - begin),
                     across);
    if (before.size() < across.size() && std::equal(before.begin(), before.end(), across.begin()))
      return Cut{begin, at, before.size()};
    at += failures * failures;
    ++failures;
  }
  return std::nullopt;
}

class Tokenizing {
 public:
  Tokenizing(const TextSource& source, const std::vector<std::filesystem::path>& files,
             const std::function<void(const Tokenized&)>& take)
      : source_(source), files_(files), take_(take) {
    if (source.tokenizer) tokenizer_.emplace(*source.tokenizer);
  }

  void run() {
    for (size_t file = 0; file < files_.size(); ++file)
      source_.jsonl ? add_lines(file) : add_text(file);
    finish_tasks();
  }

 private:
  std::string place_of(const Task& task) const {
    const auto& [file, line, tokens] = task.result;
    const std::string path = files_[file].string();
    return line > 0 ? fmt::format("{}:{}", path, line) : fmt::format("`{}`", path);
  }

  void add_text(size_t index) {
    TextFile file(files_[index]);
    std::string text;
    Task task{.result = {index}};
    size_t searched = stretch_bytes;
    while (file.read_more(text)) {
      while (const std::optional<Cut> cut = find_cut(tokenizer_.value(), text, searched)) {
        task.pieces = {{text.substr(0, cut->at)}};
        task.closes = false;
        add(std::move(task), cut->at);
        task = {.result = {index}, .context_tokens = cut->context_tokens, .opens = false};
        text.erase(0, cut->context);
        searched = stretch_bytes;
      }
      if (text.size() > max_uncut_bytes) {
        throw RunError("{} goes on for over {} bytes with no space or line break between tokens",
                       place_of(task), max_uncut_bytes);
      }
    }
    const size_t bytes = text.size();
    task.pieces.push_back({std::move(text)});
    add(std::move(task), bytes);
  }

  void add_lines(size_t index) {
    TextFile file(files_[index]);
    std::string text;
    int64_t line = 1;
    const auto add_line = [&](std::string raw) {
      const size_t bytes = raw.size();
      if (!std::ranges::all_of(raw, is_blank))
        add({.result = {index, line}, .raw = std::move(raw)}, bytes);
      ++line;
    };
    for (size_t searched = 0; file.read_more(text); searched = text.size()) {
      size_t begin = 0;
      for (size_t end = 0; (end = text.find('\n', searched)) != std::string::npos;) {
        add_line(text.substr(begin, end - begin));
        searched = begin = end + 1;
      }
      text.erase(0, begin);
      if (text.size() > max_uncut_bytes) {
        throw RunError("{}:{}: the line is longer than the limit of {} bytes",
                       files_[index].string(), line, max_uncut_bytes);
      }
    }
    add_line(std::move(text));
  }

  void add(Task task, size_t bytes) {
    tasks_.push_back(std::move(task));
    waiting_bytes_ += bytes + sizeof(Task);
    if (waiting_bytes_ >= 8 * stretch_bytes * workers_.threads()) finish_tasks();
  }

  void finish_tasks() {
    check_interrupt();
    if (source_.jsonl) on_each_task(&Tokenizing::parse);
    for (Task& task : tasks_) {
      if (task.failure) std::rethrow_exception(task.failure);
      if (source_.format) task.pieces = source_.format->apply(task.line, place_of(task));
    }
    on_each_task(&Tokenizing::encode);
    for (const Task& task : tasks_) {
      if (task.failure) std::rethrow_exception(task.failure);
      take_(task.result);
    }
    tasks_.clear();
    waiting_bytes_ = 0;
  }

  void on_each_task(void (Tokenizing::*work)(Task&) const) {
    workers_.run(std::ssize(tasks_), [&](int64_t i, int /*worker*/) {
      try {
        (this->*work)(tasks_[i]);
      } catch (...) {
        tasks_[i].failure = std::current_exception();
      }
    });
  }

  void parse(Task& task) const {
    const std::string raw = std::move(task.raw);
    try {
      task.line = parse_json(raw, files_[task.result.file].string(), task.result.line);
    } catch (const RunError& error) {
      const bool has_returns = raw.find('\r') < raw.size() - 1;
      throw RunError("{}; `jsonl` takes one whole object on each line{}", error.what(),
                     has_returns ? ", and a CR alone ends none" : "");
    }
    if (!source_.format) task.pieces = default_pieces(task.line, place_of(task));
  }

  // The tokens around a document count as the piece next to them does.
  void encode(Task& task) const {
    std::vector<Token>& tokens = task.result.tokens;
    const auto append = [&](std::span<const int32_t> ids, const Piece& piece) {
      for (const int32_t id : ids) tokens.push_back({id, piece.counts, false, false});
    };
    if (task.pieces.empty()) return;
    if (tokenizer_ && task.opens) append(tokenizer_->opening(), task.pieces.front());
    for (const Piece& piece : task.pieces) {
      const std::vector<int32_t> ids = ids_of(piece.text, task);
      append(std::span(ids).subspan(std::min(task.context_tokens, ids.size())), piece);
    }
    if (tokenizer_ && task.closes) append(tokenizer_->closing(), task.pieces.back());
    if (task.opens && !tokens.empty()) tokens.front().begins = true;
  }

  std::vector<int32_t> ids_of(const std::string& text, const Task& task) const {
    std::vector<int32_t> ids;
    if (!tokenizer_) {
      for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
      return ids;
    }
    try {
      tokenizer_->encode(text, ids);
    } catch (const RunError& error) {
      throw RunError("{}: {}", place_of(task), error.what());
    }
    return ids;
  }

  const TextSource& source_;
  const std::vector<std::filesystem::path>& files_;
  const std::function<void(const Tokenized&)>& take_;
  std::optional<Tokenizer> tokenizer_;
  cpu::Workers workers_{host_machine().cores};
  std::vector<Task> tasks_;
  size_t waiting_bytes_ = 0;
};

}  // namespace

void tokenize(const TextSource& source, const std::vector<std::filesystem::path>& files,
              const std::function<void(const Tokenized&)>& take) {
  Tokenizing(source, files, take).run();
}

}  // namespace ppl
