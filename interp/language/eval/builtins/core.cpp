#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "interp/language/eval/builtins.h"
#include "interp/language/eval/operators.h"
#include "interp/language/eval/regex.h"
#include "interp/language/eval/tensor_operators.h"
#include "support/error.h"
#include "support/text.h"

namespace ppl {
namespace {

using C = const Call&;

Object length(C call) {
  const Object& x = call[0].value;
  if (const auto* record = x.as<Record>()) return std::ssize(record->fields);
  if (const auto* text = x.as<Text>()) {
    call.evaluator.spend(std::ssize(text->text) / 8, call.span);
    return static_cast<int64_t>(text::count_characters(text->text));
  }
  if (!x.as<List>()) throw call[0].mismatch("a list, a record or a string");
  return std::ssize(x.as<List>()->items);
}

Object fold(C call) {
  Object result = call[1].value;
  for (const Object& item : call[0].as<List>().items) {
    result = call.evaluator.call_with(call[2].value, {result, item}, call.span);
  }
  return result;
}

Object extreme(C call, ast::Infix better) {
  if (is_tensor(call[0].value) || is_tensor(call[1].value))
    return extreme_of_tensor(call, better == ast::Infix::greater);
  if (call[2].given() || call[3].given()) throw call[0].mismatch("a tensor when there is an axis");
  const Arguments candidates = call[1].given() ? Arguments{call[0], call[1]} : call[0].items();
  if (candidates.empty()) throw call[0].mismatch("a list that is not empty");
  call.evaluator.spend(std::ssize(candidates), call.span);
  const Argument* best = candidates.data();
  for (const Argument& candidate : candidates) {
    candidate.number();
    if (*operate(call.evaluator, better, candidate, *best, call.span).as<bool>()) best = &candidate;
  }
  return best->value;
}

// Stable, by the items themselves or by a key.
Object sorted(C call) {
  std::vector<std::pair<Argument, Object>> keyed;
  for (const Object& item : call[0].as<List>().items) {
    const Object key =
        call[1].given() ? call.evaluator.call_with(call[1].value, {item}, call.span) : item;
    keyed.push_back({{key, &call.span, "sort"}, item});
  }
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    call.evaluator.spend(1, call.span);
    const Object less = operate(call.evaluator, ast::Infix::less, a.first, b.first, call.span);
    return *less.as<bool>();
  });
  return list_of(keyed, [](const auto& entry) { return entry.second; });
}

Object floor_of(C call) {
  if (call[0].value.as<int64_t>()) return call[0].value;
  const double whole = std::floor(call[0].number());
  if (std::abs(whole) >= 0x1p63)
    throw Diagnostic(call.span, "integer overflow: the result doesn't fit in 64 bits");
  return static_cast<int64_t>(whole);
}

Object near(C call) {
  if (const Boxed* box = call[0].value.boxed()) call.evaluator.spend(box->size, call.span);
  return agree(call[0].value, call[1].value,
               call[2].given() ? call[2].number_at_least(0) : default_rel);
}

// True, or an error that says what happened instead.
Object fails(C call) {
  const std::string& wanted = call[1].text();
  call.evaluator.spend(1000, call.span);  // Throwing is slow.
  const auto says_it = [&](const Diagnostic& error) {
    std::string said = error.headline;
    for (const std::string& note : error.notes) said += "\n" + note;
    if ((said + "\n" + error.advice).find(wanted) != std::string::npos) return true;
    throw Diagnostic(*call[1].span, "the error doesn't say this").note("it is: " + error.headline);
  };
  try {
    call.evaluator.call_with(call[0].value, {}, call.span);
  } catch (const Diagnostic& error) {
    return says_it(error);
  } catch (const RunError& error) {
    return says_it(Diagnostic({}, "{}", error.what()));
  }
  return false;
}

Object get(C call) {
  const auto* module = call[0].value.as<Instance>();
  const Record& record = module ? module->members : call[0].as<Record>();
  call.evaluator.spend((std::ssize(record.fields) + std::ssize(call[1].text())) / 16, call.span);
  const Object* value = module ? module->find(call[1].text()) : record.find(call[1].text());
  return value && !value->is_none() ? *value : call[2].value;
}

Object keys(C call) {
  List names =
      list_of(call[0].as<Record>().names(), [](const std::string& name) { return Text(name); });
  call.evaluator.spend(names.size, call.span);
  return names;
}

// Of a name that comes twice, the last value counts.
Object record_of(C call) {
  std::vector<Record::Field> fields;
  std::map<std::string, size_t> places;
  for (const Argument& item : call[0].items()) {
    const Arguments pair = item.items();
    if (pair.size() != 2) throw item.mismatch("pairs of a name and a value");
    call.evaluator.spend(10 + std::ssize(pair[0].text()) / 8, call.span);
    const auto [place, fresh] = places.try_emplace(pair[0].text(), fields.size());
    if (fresh) fields.emplace_back(pair[0].text(), Object());
    fields[place->second].second = pair[1].value;
  }
  Record record;
  for (auto& [name, value] : fields) record.add(std::move(name), std::move(value), call.span);
  return record;
}

Object to_text(C call) {
  if (call[0].value.as<Text>()) return call[0].value;
  std::string text = describe(call[0].value, 100'000);
  call.evaluator.spend(std::ssize(text), call.span);
  return Text(std::move(text));
}

// Of the whole text.
Object matches_pattern(C call) {
  const std::string& text = call[0].text();
  if (call[1].given() == call[2].given())
    throw Diagnostic(call.span, "`matches` takes either a `glob` or a `regex`");
  const std::string& pattern = call[call[1].given() ? 1 : 2].text();
  call.evaluator.spend((std::ssize(text) + 1) * (std::ssize(pattern) + 1) / 128, call.span);
  if (call[1].given()) return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  call.evaluator.spend(50, call.span);
  try {
    return matches_regex(pattern, text);
  } catch (const RunError& error) {
    throw Diagnostic(*call[2].span, "can't match the regular expression {}: {}",
                     describe(call[2].value), error.what());
  }
}

Object type_of(C call) {
  std::string_view kind = call[0].value.kind();
  if (call[0].value.is_none()) return Text("none");
  kind.remove_prefix(kind.find(' ') + 1);
  return Text(std::string(kind.substr(0, kind.find(','))));
}

}  // namespace

Builtins core_builtins() {
  return {
      {"len", {"x"}, length},
      {"fold", {"list", "initial", "step"}, fold},
      {"min",
       {"a", "b?", "keep_axis?", "axis?"},
       [](C call) { return extreme(call, ast::Infix::less); }},
      {"max",
       {"a", "b?", "keep_axis?", "axis?"},
       [](C call) { return extreme(call, ast::Infix::greater); }},
      {"sort", {"list", "key?"}, sorted},
      {"floor", {"x"}, floor_of},
      {"sin", {"x"}, [](C call) { return std::sin(call[0].number()); }},
      {"cos", {"x"}, [](C call) { return std::cos(call[0].number()); }},
      {"get", {"record", "name", "default?"}, get},
      {"keys", {"record"}, keys},
      {"record", {"pairs"}, record_of},
      {"str", {"x"}, to_text},
      {"matches", {"text", "glob?", "regex?"}, matches_pattern},
      {"type", {"x"}, type_of},
      {"error",
       {"message"},
       [](C call) -> Object { throw Diagnostic(call.span, "{}", call[0].text()); }},
      {"near", {"a", "b", "rel?"}, near},
      {"fails", {"expression", "text"}, fails, /*defers_first=*/true},
  };
}

}  // namespace ppl
