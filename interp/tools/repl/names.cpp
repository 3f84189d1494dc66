#include "interp/tools/repl/names.h"

#include <algorithm>
#include <set>

#include "interp/tools/driver/questions.h"
#include "interp/tools/report/plan_record.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using Words = std::set<std::string>;

Words keywords() {
  Words words{"let", "fn", "module", "import", "test", "expect", "model", "recompute", "layout"};
  for (const std::string& key : setting_keys()) words.insert(key.substr(0, key.find('.')));
  return words;
}

Words names_in_scope(const Script& script) {
  Words words{"true", "false", "none", "with"};
  for (const std::string& name : script.evaluator.globals.names()) words.insert(name);
  for (const Binding* binding = script.names().get(); binding->outer;
       binding = binding->outer.get())
    words.emplace(binding->name);
  return words;
}

Completions among(const Words& words, std::string_view typed) {
  Completions completions{typed.size()};
  for (const std::string& word : words) {
    if (word.starts_with(typed)) completions.words.push_back(word);
  }
  return completions;
}

Completions complete_path(const std::string& typed) {
  const size_t name = typed.rfind('/') + 1;
  Words words;
  std::error_code error;
  for (fs::directory_iterator file(name == 0 ? "." : typed.substr(0, name), error);
       !error && file != fs::end(file); file.increment(error)) {
    const std::string own = file->path().filename().string();
    std::error_code absent;
    if (own[0] != '.' || typed[name] == '.')
      words.insert(own + (file->is_directory(absent) ? "/" : ""));
  }
  return among(words, std::string_view(typed).substr(name));
}

class Completer {
 public:
  Completer(const Repl& repl, Workspace& workspace, const std::string& line)
      : repl_(repl), workspace_(workspace), script_(workspace.session.script), line_(line) {
    before_ = line;
    word_ = take_word(before_);
  }

  Completions complete(const Entry& entry, bool is_first_line) {
    if (entry.in_string()) return complete_path(line_.substr(line_.rfind('"') + 1));
    const size_t start = before_.find_first_not_of(": ");
    if (is_first_line && start == std::string_view::npos) return among(first_words(), word_);
    const Repl::Command* command = is_first_line ? repl_.find_command(line_) : nullptr;
    if (command && command->usage == "FILE")
      return complete_path(line_.substr(
          std::min(line_.find_first_not_of(' ', line_.find(' ', start)), line_.size())));
    if (command && command->name != "compare") return among(arguments_of(command->name), word_);
    if (before_.ends_with('.') && !before_.ends_with("..")) return among(fields(), word_);
    const Words own = words_in_block(std::string(entry.open_block()));
    if (Completions found = among(own, word_); !found.words.empty()) return found;
    Words words = names_in_scope(script_);
    words.merge(keywords());
    return among(words, word_);
  }

 private:
  static std::string_view take_word(std::string_view& text) {
    size_t begin = text.size();
    while (begin > 0 && is_word_byte(text[begin - 1])) --begin;
    const std::string_view word = text.substr(begin);
    text.remove_suffix(word.size());
    return word;
  }

  static std::string_view trimmed(std::string_view text) {
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  }

  // Only if there is one: completion must not start a search.
  const Compiled* compiled() {
    return workspace_.versions().back().has_plan ? &workspace_.plan().compiled() : nullptr;
  }

  Words command_names() const {
    Words words = keywords();
    for (const Repl::Command& command : repl_.commands()) words.emplace(command.name);
    return words;
  }

  // Commands and blocks are likelier than stdlib's names.
  Words first_words() const {
    Words words = command_names();
    if (among(words, word_).words.empty()) return names_in_scope(script_);
    for (const std::string& name : names_in_scope(script_)) {
      if (find_name(script_, name, false)) words.insert(name);
    }
    return words;
  }

  Words arguments_of(std::string_view command) {
    if (command == "help") return first_words();
    if (const auto names = pass_names(); command == "graph") return {names.begin(), names.end()};
    if (command == "memory")
      return trimmed(before_).ends_with("by") ? Words{"tensor", "module", "line"} : Words{"by"};
    Words words;
    if (!compiled() || (command != "why" && command != "ops" && command != "timeline"))
      return words;
    for (const RankTimeline& rank : predict_timeline(*compiled()).ranks) {
      for (const TimedJob& timed : rank.jobs) words.insert(name_of(timed.job));
    }
    return words;
  }

  // After `name.field[0].`, where the name may be `plan()`. Nothing is evaluated.
  Words fields() {
    std::vector<std::string_view> path;  // From the last step to the first. An item has no name.
    std::string_view text = before_;
    while (text.ends_with('.')) {
      text.remove_suffix(1);
      while (text.ends_with(']') && text.rfind('[') != std::string_view::npos) {
        text = text.substr(0, text.rfind('['));
        path.emplace_back();
      }
      if (text.ends_with("plan()")) break;
      path.push_back(take_word(text));
    }
    Object value;
    if (text.ends_with("plan()")) {
      if (compiled()) value = plan_record(*compiled());
    } else {
      if (const Object* named = find_name(script_, path.back(), true)) value = *named;
      path.pop_back();
    }
    const auto members = [&] {
      return value.as<Instance>() ? &value.as<Instance>()->members : value.as<Record>();
    };
    for (; !path.empty(); path.pop_back()) {
      const auto* list = value.as<List>();
      const Object* next = members()                      ? members()->find(path.back())
                           : list && !list->items.empty() ? list->items.data()
                                                          : nullptr;
      value = next ? Object(*next) : Object();
    }
    const std::vector<std::string> names =
        members() ? members()->names() : std::vector<std::string>{};
    return {names.begin(), names.end()};
  }

  Words words_in_block(const std::string& block) {
    std::string_view text = trimmed(before_);
    const bool starts = text.empty() || text.ends_with('{') || text.ends_with(';');
    if (block == "recompute")
      return starts ? Words{"each", "keep", "offload", "fit"} : rule_words();
    if (block == "layout") return {"split", "along", "parts", "over", "tp"};
    Words words;
    if (starts) {
      for (const std::string& key : setting_keys()) {
        if (key.starts_with(block + ".")) words.insert(key.substr(block.size() + 1));
      }
    } else if (text.ends_with('=')) {
      text = trimmed(text.substr(0, text.size() - 1));
      for (const std::string& word : words_of_setting(fmt::format("{}.{}", block, take_word(text))))
        words.insert(word);
    }
    return words;
  }

  Words rule_words() {
    Words words{"where", "after", "before", "layer", "stage", "rank", "microbatch"};
    if (!compiled()) return words;
    const Graph& graph = compiled()->graph;
    for (const Scope& scope : graph.scopes) words.insert({scope.type, scope.name});
    for (const Node& node : graph.nodes) {
      for (const Node& member : node.members()) {
        const bool is_written = member.job == JobKind::forward || member.origin.forward != no_id;
        if (!member.name.empty() && is_written) words.emplace(member.op->name);
      }
    }
    words.erase("");
    return words;
  }

  const Repl& repl_;
  Workspace& workspace_;
  const Script& script_;
  const std::string& line_;
  std::string_view before_;
  std::string_view word_;  // That is being typed.
};

}  // namespace

bool is_keyword(std::string_view word) { return keywords().contains(std::string(word)); }

const Object* find_name(const Script& script, std::string_view name, bool with_stdlib) {
  for (const Binding* binding = script.names().get(); binding->outer;
       binding = binding->outer.get()) {
    if (binding->name == name) return &binding->value;
  }
  return with_stdlib ? script.evaluator.globals.find(name) : nullptr;
}

Completions complete(const Repl& repl, Workspace& workspace, Entry entry, const std::string& line) {
  const bool is_first_line = entry.text().empty();
  entry.add_line(line);
  return Completer(repl, workspace, line).complete(entry, is_first_line);
}

}  // namespace ppl
