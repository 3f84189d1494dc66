#include "interp/repl/save.h"

#include <algorithm>
#include <map>

#include "interp/report/plan_record.h"
#include "runtime/files/replace_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& path) {
  std::error_code ignored;  // The part that doesn't exist stays as it is.
  return fs::weakly_canonical(fs::current_path(ignored) / path, ignored);
}

class Writer {
 public:
  Writer(const Script& script, const fs::path& folder)
      : script_(script), folder_(resolved(folder)) {}

  void add_file(const ast::File& file) {
    Edits edits = edits_of(file);
    for (const Script::Override& change : script_.overrides()) {
      const auto let = std::ranges::find_if(file.statements, [&](const ast::Statement& statement) {
        const auto* own = std::get_if<ast::Let>(&statement.node);
        return own && own->name.text == change.name.text;
      });
      if (change.block || let == file.statements.end()) continue;
      const Span& value = std::get<ast::Let>(let->node).value->span;
      edits.erase(edits.lower_bound(value.begin), edits.lower_bound(value.end));
      edits[value.begin] = {value.end, text_of(change)};
    }
    add(edited(whole(file), edits));

    std::string blocks;
    for (const Script::Override& change : script_.overrides()) {
      if (change.block) {
        blocks += fmt::format("{} {{ {} = {} }}\n", change.block->text, change.name.text,
                              text_of(change));
      } else if (!change.used) {
        blocks += fmt::format("model {}\n", text_of(change));
      }
    }
    add(blocks);
  }

  void add_entry(const ast::File& entry) {
    Edits edits = edits_of(entry);
    // In a file, a function would hide stdlib's from the lines above it too. A `let` doesn't.
    for (const ast::Statement& statement : entry.statements) {
      const auto* function = std::get_if<ast::Function>(&statement.node);
      if (!function) continue;
      const std::string& name = function->name.text;
      if (!script_.evaluator.globals.contains(name) || text_.find(name) == std::string::npos)
        continue;
      const Span& span = statement.span;
      edits[span.begin] = {span.begin, fmt::format("let {} = {{ ", name)};
      edits[span.end] = {span.end, fmt::format("; {} }}", name)};
    }
    add(edited(whole(entry), edits));
  }

  std::string finish() { return std::move(text_); }

 private:
  struct Edit {
    uint32_t end = 0;
    std::string text;
  };
  using Edits = std::map<uint32_t, Edit>;  // By where they begin.

  static Span whole(const ast::File& file) {
    return {file.source, 0, static_cast<uint32_t>(file.source->text.size())};
  }

  static std::string edited(const Span& span, const Edits& edits) {
    std::string text;
    uint32_t at = span.begin;
    for (const auto& [begin, edit] : edits) {
      text.append(span.source->text, at, begin - at).append(edit.text);
      at = edit.end;
    }
    return text.append(span.source->text, at, span.end - at);
  }

  std::string text_of(const Script::Override& change) const {
    return edited(change.value->span, path_edits(change.value->span.source));
  }

  void add(const std::string& part) {
    const size_t last = part.find_last_not_of(" \t\r\n");
    if (last == std::string::npos) return;
    text_ += (text_.empty() ? "" : "\n") + part.substr(0, last + 1) + "\n";
  }

  // Puts the way to the source's folder before a string's first character.
  void redirect(const Span& span, Edits& edits) const {
    const auto inside = static_cast<uint32_t>(span.source->text.find('"', span.begin) + 1);
    const fs::path from = resolved(span.source->directory);
    if (from == folder_ || span.source->text[inside] == '/') return;
    // A way that climbs to the root would break whenever either folder moved.
    const bool related =
        std::mismatch(from.begin(), from.end(), folder_.begin(), folder_.end()).first !=
        std::next(from.begin());
    const fs::path way = related ? from.lexically_relative(folder_) : from;
    const std::string quoted = describe(Text((way / "").string()), max_path_bytes);
    edits[inside] = {inside, quoted.substr(1, quoted.size() - 2)};
  }

  Edits path_edits(const SourcePtr& source) const {
    Edits edits;
    const auto& strings = script_.evaluator.strings;
    for (auto at = strings.lower_bound({source.get(), 0});
         at != strings.end() && at->first.first == source.get(); ++at) {
      if (at->second.starts_path) redirect(at->second.span, edits);
    }
    return edits;
  }

  Edits edits_of(const ast::File& file) const {
    Edits edits = path_edits(file.source);
    for (const ast::Statement& statement : file.statements) {
      if (std::holds_alternative<ast::Import>(statement.node)) redirect(statement.span, edits);
    }
    return edits;
  }

  static constexpr size_t max_path_bytes = 1 << 16;

  const Script& script_;
  fs::path folder_;
  std::string text_;
};

void check_target(const Script::State& state, const fs::path& path) {
  std::error_code absent;
  if (state.imports.contains(fs::weakly_canonical(path, absent)))
    throw Diagnostic({}, "the program imports {}, so it can't be saved there", path.string());
  if (path.extension() != ".ppl" && fs::is_regular_file(path, absent) &&
      fs::file_size(path, absent) > 0)
    throw Diagnostic({}, "{} exists, and is not a .ppl file", path.string());
}

}  // namespace

std::optional<Diagnostic> save_program(Workspace& workspace, const fs::path& path) {
  const std::vector<Workspace::Version>& versions = workspace.versions();
  check_target(versions.back().state, path);
  Writer writer(workspace.session.script, path.parent_path());
  writer.add_file(*versions[0].entry);
  for (size_t i = 1; i < versions.size(); ++i) writer.add_entry(*versions[i].entry);
  const SourcePtr source = make_source({path.string(), writer.finish(), path.parent_path()});

  std::optional<Diagnostic> warning;
  try {
    Session fresh(workspace.session.target());
    fresh.script.load(source);
    if (versions.back().has_plan &&
        !agree(plan_record(fresh.prepare().compiled), plan_record(workspace.plan().compiled()))) {
      warning = Diagnostic({}, "{} gives another plan than this one", path.string())
                    .note(
                        "a `--set` can't be saved if an imported file has its `let`, or if the "
                        "file reads the setting");
    }
  } catch (Diagnostic& error) {
    warning = std::move(error).note(
        fmt::format("{} needs this mended before it can be used", path.string()));
  }
  if (warning) warning->is_warning = true;
  replace_file(path, source->text);
  return warning;
}

}  // namespace ppl
