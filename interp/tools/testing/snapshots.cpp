#include "interp/tools/testing/snapshots.h"

#include <algorithm>
#include <cmath>

#include "interp/language/eval/evaluator.h"
#include "interp/language/eval/program.h"
#include "support/error.h"
#include "support/files/json.h"
#include "support/files/replace_file.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

// Estimates are sums of doubles, whose last digits may differ from one build to another.
constexpr double rounding = 1e-9;

// The file's two levels lie around a value.
constexpr size_t max_value_nesting = max_json_nesting - 2;

Json data_of(const Object& value, const Span& span, size_t depth = 0) {
  if (depth >= max_value_nesting)
    throw Diagnostic(span, "a snapshot can't be nested more than {} deep", max_value_nesting);
  if (value.is_none()) return nullptr;
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* integer = value.as<int64_t>()) return *integer;
  if (const auto* real = value.as<double>()) return *real;
  if (const auto* text = value.as<Text>()) return text->text;
  if (const auto* job = value.as<Job>()) return name_of(*job);
  if (const auto* list = value.as<List>()) {
    Json items = Json::array();
    for (const Object& item : list->items) items.push_back(data_of(item, span, depth + 1));
    return items;
  }
  const auto* record = value.as<Record>();
  if (!record) {
    throw Diagnostic(span, "a snapshot can't hold {}", value.kind())
        .note("it holds a program's plan, or numbers, strings, booleans, jobs, lists and records");
  }
  Json fields = Json::object();
  for (const auto& [name, field] : record->fields) fields[name] = data_of(field, span, depth + 1);
  return fields;
}

// These fields alone, so that one that a later version adds to plans fails no snapshot.
Json plan_of(const Call& call) {
  const Object plan =
      call.evaluator.call_with(call.evaluator.globals.at("plan"), {call[0].value}, call.span);
  Json fields = Json::object();
  for (const char* name :
       {"parameters", "microbatches", "step_seconds", "bubble", "fits", "kept", "stages", "ranks"})
    fields[name] = data_of(*plan.as<Record>()->find(name), call.span);
  return fields;
}

bool is_flat(const Json& value) {
  return std::ranges::none_of(value, [](const Json& item) { return item.is_structured(); });
}

std::string brief(const Json* value) {
  constexpr size_t shown = 60;
  if (!value) return "nothing";
  const std::string text = value->dump(-1, ' ', /*ensure_ascii=*/true);
  return fmt::format("{:.{}}{}", text, shown, text.size() > shown ? "..." : "");
}

template <typename Key>
const Json* find(const Json& value, const Key& key) {
  if constexpr (std::is_integral_v<Key>) {
    return key < value.size() ? &value[key] : nullptr;
  } else {
    const auto found = value.find(key);
    return found == value.end() ? nullptr : &*found;
  }
}

// A line for each place that differs, but for only the first in a list of plain values: after one
// job has moved, the rest tell nothing. Either side is null if it has nothing there.
void compare(const Json* old, const Json* now, const std::string& path,
             std::vector<std::string>& changes) {
  if (old && now && old->is_object() && now->is_object()) {
    const std::string prefix = path.empty() ? "" : path + ".";
    for (const auto& [name, value] : now->items())
      compare(find(*old, name), &value, prefix + name, changes);
    for (const auto& [name, value] : old->items()) {
      if (!now->contains(name)) compare(&value, nullptr, prefix + name, changes);
    }
    return;
  }
  if (old && now && old->is_array() && now->is_array()) {
    const size_t enough = is_flat(*now) ? changes.size() + 1 : SIZE_MAX;
    for (size_t i = 0; i < std::max(old->size(), now->size()) && changes.size() < enough; ++i)
      compare(find(*old, i), find(*now, i), fmt::format("{}[{}]", path, i), changes);
    return;
  }
  if (old && now && old->is_number() && now->is_number_float()) {
    if (std::abs(old->get<double>() - now->get<double>()) <=
        rounding * std::abs(now->get<double>()))
      return;
  } else if (old && now && *old == *now) {
    return;
  }
  changes.push_back(fmt::format("{} was {}, and is {}", path.empty() ? "the value" : path,
                                brief(old), brief(now)));
}

std::vector<std::string> changes_between(const Json& old, const Json& now) {
  std::vector<std::string> changes;
  compare(&old, &now, "", changes);
  return changes;
}

// For reviews of its changes: a field on each line, and a short list of plain values on one.
void write(std::string& out, const Json& value, size_t indent) {
  constexpr size_t on_a_line = 100;
  if (!value.is_structured() || value.empty()) {
    out += value.dump();
    return;
  }
  const bool flows = value.is_array() && is_flat(value);
  out += value.is_array() ? '[' : '{';
  const size_t start = out.size();
  size_t line_start = out.rfind('\n') + 1;
  for (const auto& [name, item] : value.items()) {
    const bool first = out.size() == start;
    if (!first) out += ',';
    if (flows && out.size() - line_start + item.dump().size() < on_a_line) {
      if (!first) out += ' ';
    } else {
      line_start = (out += '\n').size();
      out.append(indent + 2, ' ');
    }
    if (value.is_object()) out += Json(name).dump() + ": ";
    write(out, item, indent + 2);
  }
  if (!flows) (out += '\n').append(indent, ' ');
  out += value.is_array() ? ']' : '}';
}

const Json* find_snapshot(const Json& file, const std::string& test, const std::string& name) {
  const Json* of_test = find(file, test);
  return of_test ? find(*of_test, name) : nullptr;
}

// Numbers are for the snapshots that have no name, so a name that looks like one gets quotes.
std::string key_of(const std::string& name) {
  const bool is_number = !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
  return is_number || name.starts_with('"') ? '"' + name + '"' : name;
}

}  // namespace

std::filesystem::path snapshots_of(std::filesystem::path program) {
  return program.replace_extension(".snap.json");
}

Snapshots::Snapshots(std::filesystem::path program, bool update)
    : path_(snapshots_of(std::move(program))), update_(update) {}

Builtin Snapshots::builtin() {
  return {"snapshot", {"value?", "name?"}, [this](const Call& call) { return take(call); }};
}

void Snapshots::enter(const Script& script, const ast::Test& test) {
  const auto is_a_name = [&](const std::string& key) {
    return std::ranges::any_of(script.tests,
                               [&](const Script::Test& one) { return one.syntax->name == key; });
  };
  test_ = test.name;
  int number = 1;
  for (const Script::Test& earlier : script.tests) {
    if (earlier.syntax == &test) break;
    if (earlier.syntax->name != test.name) continue;
    do {
      test_ = fmt::format("{} ({})", test.name, ++number);
    } while (is_a_name(*test_));
  }
}

const Json& Snapshots::stored(const Span& span) {
  if (stored_) return *stored_;
  try {
    std::error_code absent;
    Json read = std::filesystem::exists(path_, absent) ? read_json_file(path_) : Json::object();
    if (!read.is_object() || !std::ranges::all_of(read, &Json::is_object))
      throw RunError("{} is not a file of snapshots", path_.string());
    return stored_.emplace(std::move(read));
  } catch (const RunError& error) {
    throw Diagnostic(span, "{}", error.what())
        .help("repair that file, or delete it and run `ppl test --update`");
  }
}

Object Snapshots::take(const Call& call) {
  if (!test_) throw Diagnostic(call.span, "`snapshot` belongs in a `test` block");
  const bool is_program = !call[0].given() || call[0].value.as<Opaque<Program>>();
  const Json value = is_program ? plan_of(call) : data_of(call[0].value, *call[0].span);
  const Json& file = stored(call.span);

  Json& taken = taken_[*test_];
  const std::string name =
      call[1].given() ? key_of(call[1].text()) : std::to_string(taken.size() + 1);
  if (taken.contains(name))
    throw Diagnostic(call.span, "this test has already taken a snapshot named \"{}\"",
                     call[1].text());
  const Json* old = find_snapshot(file, *test_, name);
  const std::vector<std::string> changes =
      old ? changes_between(*old, value) : std::vector<std::string>{};
  const bool same = old != nullptr && changes.empty();
  taken[name] = same ? *old : value;
  if (same || update_) return true;

  if (!old) {
    throw Diagnostic(call.span, "this snapshot is not yet in {}", path_.string())
        .help("`ppl test --update` records it");
  }
  constexpr size_t shown = 12;
  Diagnostic failure(call.span, "this differs from its snapshot in {}", path_.string());
  failure.notes = changes;
  if (changes.size() > shown) {
    failure.notes.resize(shown);
    failure.notes.push_back(fmt::format("and {} more", changes.size() - shown));
  }
  throw std::move(failure).help("if the change is meant, `ppl test --update` records it");
}

int Snapshots::save(bool complete) {
  if (!update_) return 0;
  const Json& old = stored({});
  Json file = complete ? Json::object() : old;
  int changed = 0;
  for (const auto& [test, snapshots] : taken_.items()) {
    for (const auto& [name, value] : snapshots.items()) {
      const Json* before = find_snapshot(old, test, name);
      if (!before || *before != value) ++changed;
      file[test][name] = value;
    }
  }
  for (const auto& [test, snapshots] : old.items()) {
    for (const auto& entry : snapshots.items()) {
      if (!find_snapshot(file, test, entry.key())) ++changed;
    }
  }
  if (changed == 0) return 0;
  std::string text;
  write(text, file, 0);
  replace_file(path_, text + "\n");
  return changed;
}

}  // namespace ppl
