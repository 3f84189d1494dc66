#include <algorithm>
#include <cmath>

#include "interp/eval/builtins.h"
#include "interp/eval/operators.h"
#include "interp/eval/program.h"
#include "interp/eval/settings.h"

namespace ppl {
namespace {

using C = const Call&;

Object length(C call) {
  const Object& x = call[0].value;
  if (const auto* record = x.as<Record>()) return std::ssize(record->fields);
  if (const auto* text = x.as<Text>()) {
    call.evaluator.spend(std::ssize(text->text) / 8, call.span);
    return std::ranges::count_if(text->text, [](char c) { return (c & 0xc0) != 0x80; });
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
  const Arguments candidates = call[1].given() ? call.arguments : call[0].items();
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

// A tensor's error is measured against its largest element, so those near zero don't decide.
bool near(const Object& a, const Object& b, double rel) {
  if (a.is_number() && b.is_number()) {
    return std::abs(a.number() - b.number()) <=
           rel * std::max(std::abs(a.number()), std::abs(b.number()));
  }
  if (a.as<List>() && b.as<List>()) {
    return std::ranges::equal(a.as<List>()->items, b.as<List>()->items,
                              [&](const Object& x, const Object& y) { return near(x, y, rel); });
  }
  if (const Record* x = a.as<Record>(), *y = b.as<Record>(); x && y) {
    return x->fields.size() == y->fields.size() &&
           std::ranges::all_of(x->fields, [&](const Record::Field& field) {
             const Object* other = y->find(field.first);
             return other && near(field.second, *other, rel);
           });
  }
  if (const Array* x = a.as<Array>(), *y = b.as<Array>(); x && y && x->shape == y->shape) {
    float largest = 0;
    for (const Array* array : {x, y}) {
      for (const float value : array->values) largest = std::max(largest, std::abs(value));
    }
    return std::ranges::equal(x->values, y->values,
                              [&](float p, float q) { return std::abs(p - q) <= rel * largest; });
  }
  return a == b;
}

// True, or an error that says what happened instead.
Object fails(C call) {
  const std::string& wanted = call[1].text();
  try {
    const auto budget = call.evaluator.fresh_budget();
    call.evaluator.call_with(call[0].value, {}, call.span);
  } catch (const Diagnostic& error) {
    std::string said = error.headline;
    for (const std::string& note : error.notes) said += "\n" + note;
    if ((said + "\n" + error.advice).find(wanted) != std::string::npos) return true;
    throw Diagnostic(*call[1].span, "the error doesn't say this").note("it is: " + error.headline);
  }
  return false;
}

Object get(C call) {
  const Record& record = call[0].as<Record>();
  call.evaluator.spend(std::ssize(record.fields) / 16, call.span);
  const Object* value = record.find(call[1].text());
  return value && !value->is_none() ? *value : call[2].value;
}

Object keys(C call) {
  call.evaluator.spend(std::ssize(call[0].as<Record>().fields), call.span);
  return list_of(call[0].as<Record>().names(), [](const std::string& name) { return Text(name); });
}

Object to_text(C call) {
  if (call[0].value.as<Text>()) return call[0].value;
  std::string text = describe(call[0].value, 100'000);
  call.evaluator.spend(std::ssize(text), call.span);
  return Text(std::move(text));
}

Object type_of(C call) {
  std::string_view kind = call[0].value.kind();
  if (call[0].value.is_none()) return Text("none");
  kind.remove_prefix(kind.find(' ') + 1);
  return Text(std::string(kind.substr(0, kind.find(','))));
}

Object setting(C call) {
  const std::string& key = call[0].text();
  const size_t dot = std::min(key.find('.'), key.size());
  const Span& span = *call[0].span;
  check_setting_name({key.substr(0, dot), span}, {key.substr(std::min(dot + 1, key.size())), span});
  const auto& settings = call.evaluator.program->settings;
  const auto found = settings.find(key);
  return found == settings.end() ? Object() : found->second.value;
}

}  // namespace

Builtins core_builtins() {
  return {
      {"len", {"x"}, length},
      {"fold", {"list", "initial", "step"}, fold},
      {"min", {"a", "b?"}, [](C call) { return extreme(call, ast::Infix::less); }},
      {"max", {"a", "b?"}, [](C call) { return extreme(call, ast::Infix::greater); }},
      {"sort", {"list", "key?"}, sorted},
      {"floor", {"x"}, floor_of},
      {"sin", {"x"}, [](C call) { return std::sin(call[0].number()); }},
      {"cos", {"x"}, [](C call) { return std::cos(call[0].number()); }},
      {"get", {"record", "name", "default?"}, get},
      {"keys", {"record"}, keys},
      {"str", {"x"}, to_text},
      {"type", {"x"}, type_of},
      {"setting", {"name"}, setting},
      {"error",
       {"message"},
       [](C call) -> Object { throw Diagnostic(call.span, "{}", call[0].text()); }},
      {"near",
       {"a", "b", "rel?"},
       [](C call) {
         if (const Boxed* box = call[0].value.boxed()) call.evaluator.spend(box->size, call.span);
         return near(call[0].value, call[1].value,
                     call[2].given() ? call[2].number_at_least(0) : 1e-6);
       }},
      {"fails", {"expression", "text"}, fails},
  };
}

}  // namespace ppl
