#include "interp/tools/repl/save.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "interp/language/syntax/literals.h"
#include "interp/language/syntax/outline.h"
#include "interp/tools/report/outputs.h"
#include "interp/tools/report/plan_record.h"
#include "runtime/data/source.h"
#include "support/files/paths.h"
#include "support/files/replace_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

class Writer {
 public:
  // An imported file with the `--set`s that it takes.
  struct Copy {
    std::string name;  // In the program's folder.
    std::string text;
  };

  Writer(const Script& script, const fs::path& path)
      : script_(script), folder_(resolved(path.parent_path())), stem_(path.stem()) {}

  void add_file(const ast::File& file) {
    const Edits edits = edits_of(file);
    find_doubts(file, edits);
    add(edited(whole(file), edits));

    std::string blocks;
    for (const Script::Override& change : script_.overrides()) {
      if (!change.used) blocks += block_of(change);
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
    find_doubts(entry, edits);
    add(edited(whole(entry), edits));
  }

  std::string finish() { return std::move(text_); }

  const std::map<const ast::File*, Copy>& copies() const { return copies_; }

  // Strings that were left as they are, and that code which hasn't run may read as relative paths.
  const std::vector<Span>& doubts() const { return doubts_; }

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

  std::string block_of(const Script::Override& change) const {
    if (!change.block) return fmt::format("model {}\n", text_of(change));
    return fmt::format("{} {{ {} = {} }}\n", change.block->text, change.name.text, text_of(change));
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

  Edits edits_of(const ast::File& file) {
    Edits edits = path_edits(file.source);
    for (const ast::Statement& statement : file.statements) {
      const Span& span = statement.span;
      if (std::holds_alternative<ast::Import>(statement.node)) {
        if (const Copy* copy = copy_of(script_.imported_by(statement))) {
          edits[span.begin] = {span.end,
                               "import " + describe(Text("./" + copy->name), max_path_bytes)};
        } else {
          redirect(span, edits);
        }
      }
      for (const Script::Override& change : script_.overrides()) {
        if (change.met == &statement) apply(change, edits);
      }
    }
    return edits;
  }

  // A setting that the file reads must stand above the reader, as well as at the end.
  void apply(const Script::Override& change, Edits& edits) const {
    if (!change.used) {
      const uint32_t begin = change.met->span.begin;
      edits.try_emplace(begin, Edit{begin}).first->second.text += block_of(change);
      return;
    }
    const Span& value = std::get<ast::Let>(change.met->node).value->span;
    edits.erase(edits.lower_bound(value.begin), edits.lower_bound(value.end));
    edits[value.begin] = {value.end, text_of(change)};
  }

  // Null if neither the file nor any that it imports takes a `--set`.
  const Copy* copy_of(const ast::File& file) {
    const auto changes = [&](const ast::Statement& statement) {
      return std::ranges::count(script_.overrides(), &statement, &Script::Override::met) > 0 ||
             (std::holds_alternative<ast::Import>(statement.node) &&
              copy_of(script_.imported_by(statement)) != nullptr);
    };
    if (seen_.insert(&file).second && std::ranges::any_of(file.statements, changes)) {
      const Edits edits = edits_of(file);
      find_doubts(file, edits);
      copies_[&file] = {name_for_copy(file), edited(whole(file), edits)};
    }
    const auto copy = copies_.find(&file);
    return copy == copies_.end() ? nullptr : &copy->second;
  }

  // Imports from several folders may have one name.
  std::string name_for_copy(const ast::File& file) const {
    const std::string start = stem_ + "." + fs::path(file.source->name).stem().string();
    std::string name = start + ".ppl";
    const auto has_name = [&](const auto& entry) { return entry.second.name == name; };
    for (int number = 2; std::ranges::any_of(copies_, has_name); ++number)
      name = fmt::format("{}-{}.ppl", start, number);
    return name;
  }

  void find_doubts(const ast::File& file, const Edits& edits) {
    const Source& source = *file.source;
    if (resolved(source.directory) == folder_) return;
    const std::vector<Outline::Token> tokens = parse_outline(file.source).tokens;
    for (size_t i = 1; i < tokens.size(); ++i) {
      const std::string_view token = tokens[i].text;
      if (token[0] != '"' || token[1] == '"' || token[1] == '/' || tokens[i - 1].text == "test")
        continue;
      const auto begin = static_cast<uint32_t>(token.data() - source.text.data());
      const auto edit = edits.upper_bound(begin + 1);
      if (edit != edits.begin() && std::prev(edit)->second.end > begin) continue;
      const Span span{file.source, begin, begin + static_cast<uint32_t>(token.size())};
      std::error_code absent;
      if (fs::is_regular_file(source.directory / syntax::string_value(span), absent)) {
        doubts_.insert(doubts_.begin() + likely_++, span);
      } else if (!script_.evaluator.strings.contains({&source, begin})) {
        doubts_.push_back(span);
      }
    }
  }

  static constexpr size_t max_path_bytes = 1 << 16;

  const Script& script_;
  fs::path folder_;
  std::string stem_;
  std::string text_;
  std::set<const ast::File*> seen_;
  std::map<const ast::File*, Copy> copies_;
  std::vector<Span> doubts_;
  ptrdiff_t likely_ = 0;  // The first doubts, which name files.
};

void check_target(const Script::State& state, const KnownFiles& known, const fs::path& path) {
  if (state.imports.contains(resolved(path)))
    throw Diagnostic({}, "the program imports {}, so it can't be saved there", path.string());
  guard_output(path, OutputKind::program);
  const auto file = known.find(resolved(path));
  if (file == known.end() || !is_there(path) || is_stream(path)) return;
  if (read_source(path)->text == file->second) return;
  throw Diagnostic({}, "{} has been edited since this REPL read or wrote it", path.string())
      .help("saving there would lose those edits: save under another name");
}

void write_program(const fs::path& path, const std::string& text, KnownFiles& known, Saved& saved) {
  if (!known.contains(resolved(path))) {
    if (const std::optional<fs::path> earlier = keep_copy(path))
      saved.notes.push_back(fmt::format("the earlier file is kept as {}", earlier->string()));
  }
  write_output(path, OutputKind::program, text);
  known[resolved(path)] = text;
}

// What a run reads and writes, by the setting that names it.
std::map<std::string, std::vector<std::string>> paths_of(const Prepared& prepared) {
  std::map<std::string, std::vector<std::string>> paths;
  const auto add = [&](const char* key, const fs::path& path) {
    paths[key].push_back(resolved(path).string());
  };
  const auto add_source = [&](const char* key, const std::shared_ptr<const DataSource>& source) {
    if (!source) return;
    for (const Ingredient& ingredient : source->ingredients) {
      for (const Glob& glob : ingredient.globs()) add(key, glob.directory / glob.pattern);
      const TextSource* text = ingredient.text();
      if (!text || !text->tokenizer || !text->names_tokenizer) continue;
      add(key, text->tokenizer->path);
      if (text->tokenizer->chat_template) add(key, *text->tokenizer->chat_template);
    }
  };
  const Settings& settings = prepared.settings;
  add_source("data.source", settings.source);
  add_source("data.validation", settings.validation);
  for (const StoredModel& model : prepared.stored) add("model", model.source->path);
  if (settings.checkpoint.dir) add("checkpoint.dir", *settings.checkpoint.dir);
  if (settings.checkpoint.from) add("checkpoint.from", *settings.checkpoint.from);
  return paths;
}

void compare_saved(const Prepared& own, const Prepared& saved, const fs::path& path,
                   std::vector<Diagnostic>& warnings) {
  if (!agree(plan_record(saved.compiled), plan_record(own.compiled))) {
    warnings.push_back(Diagnostic({}, "{} gives another plan than this one", path.string())
                           .note("a file that it imports or reads may have changed"));
  }
  auto saved_paths = paths_of(saved);
  for (const auto& [key, paths] : paths_of(own)) {
    if (saved_paths[key] == paths) continue;
    warnings.push_back(Diagnostic(saved.settings.span_of(key), "in {}, `{}` leads to another place",
                                  path.string(), key)
                           .note(fmt::format("it led to {}", fmt::join(paths, ", ")))
                           .note(fmt::format("it leads to {}", fmt::join(saved_paths[key], ", ")))
                           .help("mend that path, or save the program in its own folder"));
  }
}

Diagnostic doubt(const std::vector<Span>& strings, const fs::path& path) {
  constexpr size_t shown = 4;
  Diagnostic warning(strings[0],
                     "{} is in another folder, and code that hasn't run may read a path",
                     path.string());
  for (size_t i = 1; i < std::min(strings.size(), shown); ++i)
    warning.related.push_back({strings[i], "nor was this"});
  if (strings.size() > shown)
    warning.notes.push_back(fmt::format("nor were {} more", strings.size() - shown));
  return std::move(warning)
      .label("this string was not rewritten")
      .help("check the paths in the saved file; for those in tests, run `test` before `save`");
}

}  // namespace

Saved save_program(Workspace& workspace, const fs::path& path, KnownFiles& known) {
  const std::vector<Workspace::Version>& versions = workspace.versions();
  check_target(versions.back().state, known, path);
  Writer writer(workspace.session.script, path);
  writer.add_file(*versions[0].entry);
  for (size_t i = 1; i < versions.size(); ++i) writer.add_entry(*versions[i].entry);
  const SourcePtr source = make_source({path.string(), writer.finish(), path.parent_path()});

  Saved saved;
  for (const auto& [file, copy] : writer.copies()) {
    const fs::path beside = path.parent_path() / copy.name;
    check_target(versions.back().state, known, beside);
    write_program(beside, copy.text, known, saved);
    saved.notes.push_back(fmt::format("it imports {}, which is {} with the `--set`s",
                                      beside.string(), file->source->name));
  }

  std::vector<Diagnostic>& warnings = saved.warnings;
  try {
    Session fresh(workspace.session.target());
    fresh.script.load(source);
    if (versions.back().has_plan)
      compare_saved(*workspace.plan().prepared, fresh.prepare(), path, warnings);
  } catch (Diagnostic& error) {
    warnings.push_back(std::move(error).note(
        fmt::format("{} needs this mended before it can be used", path.string())));
  }
  if (!writer.doubts().empty()) warnings.push_back(doubt(writer.doubts(), path));
  for (Diagnostic& warning : warnings) warning.is_warning = true;
  write_program(path, source->text, known, saved);
  return saved;
}

}  // namespace ppl
