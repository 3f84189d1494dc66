#include "interp/language/eval/identity.h"

#include <map>
#include <set>

#include "interp/language/eval/builtins.h"

namespace ppl {
namespace {

// The variables that some syntax mentions, its own among them.
class Mentions {
 public:
  void add(const ast::Function& function) {
    for (const ast::Parameter& parameter : function.parameters) add(parameter.fallback);
    add(function.body);
  }

  std::set<std::string> names;
  bool has_blocks = false;

 private:
  template <typename... More>
  void add(const ast::ExprPtr& expr, const More&... more) {
    if (expr) std::visit([this](const auto& node) { add(node); }, expr->node);
    (add(more), ...);
  }

  void add(const ast::Literal& /*literal*/) {}
  void add(const ast::Variable& variable) { names.insert(variable.name); }
  void add(const ast::Unary& unary) { add(unary.operand); }
  void add(const ast::Binary& binary) { add(binary.left, binary.right); }
  void add(const ast::If& choice) { add(choice.condition, choice.then, choice.otherwise); }
  void add(const ast::Field& field) { add(field.object); }
  void add(const ast::Index& index) { add(index.object, index.index); }
  void add(const ast::With& /*with*/) { has_blocks = true; }

  void add(const ast::List& list) {
    for (const ast::ExprPtr& item : list.items) add(item);
  }
  void add(const ast::Comprehension& comprehension) {
    add(comprehension.item);
    for (const ast::Clause& clause : comprehension.clauses) add(clause.expr);
  }
  void add(const ast::Record& record) {
    for (const ast::Entry& entry : record.entries) add(entry.value);
  }
  void add(const ast::Call& call) {
    add(call.callee);
    for (const ast::Argument& argument : call.arguments) add(argument.value);
  }
  void add(const ast::Sequence& sequence) {
    for (const ast::Statement& statement : sequence.statements) {
      if (const auto* let = std::get_if<ast::Let>(&statement.node)) {
        add(let->value);
      } else {
        add(std::get<ast::Function>(statement.node));
      }
    }
    add(sequence.result);
  }
};

bool is_pure(const Builtin& builtin) {
  static const auto titles = [] {
    std::set<std::string_view> all;
    for (const Builtins& builtins : {core_builtins(), tensor_builtins(), training_builtins()}) {
      for (const Builtin& one : builtins) all.insert(one.title);
    }
    return all;
  }();
  return titles.contains(builtin.title);
}

// Describes each value once, and refers to it by its number.
class Describer {
 public:
  explicit Describer(const Evaluator& evaluator) : evaluator_(evaluator) {}

  std::optional<std::string> operator()(const Object& root) {
    refer_to(root);
    for (size_t next = 0; next < queue_.size() && known_; ++next)
      describe_box(Object(queue_[next]));
    return known_ ? std::optional(text_) : std::nullopt;
  }

 private:
  void write(std::string_view part) { text_ += fmt::format("{}:{}", part.size(), part); }

  void refer_to(const Object& value) {
    if (!value.boxed()) {
      write(value.as<double>() ? fmt::format("{:a}", value.number()) : describe(value));
      return;
    }
    const auto [entry, is_new] = numbers_.try_emplace(value.boxed(), queue_.size());
    if (is_new) queue_.push_back(value);
    write(fmt::format("#{}", entry->second));
  }

  void describe_box(const Object& value) {
    write(value.kind());
    if (const auto* text = value.as<Text>()) {
      write(text->text);
    } else if (const auto* list = value.as<List>()) {
      for (const Object& item : list->items) refer_to(item);
    } else if (const auto* record = value.as<Record>()) {
      for (const auto& [name, field] : record->fields) write(name), refer_to(field);
    } else if (const auto* closure = value.as<Closure>()) {
      describe_closure(*closure);
    } else if (const auto* builtin = value.as<Builtin>(); builtin && is_pure(*builtin)) {
      write(builtin->title);
    } else {
      known_ = false;
    }
  }

  void describe_closure(const Closure& closure) {
    const ast::Function& function = *closure.function;
    write(function.name.text);
    for (const auto& [name, fallback] : function.parameters)
      write(name.text), write(fallback ? fallback->span.text() : "");
    write(function.body->span.text());
    Mentions mentions;
    mentions.add(function);
    known_ &= !mentions.has_blocks;
    for (const std::string& name : mentions.names) refer_to(look_up(name, closure.env));
  }

  Object look_up(const std::string& name, const Env& env) const {
    for (const Binding* binding = env.get(); binding; binding = binding->outer.get()) {
      if (binding->name == name) return binding->value;
    }
    const Names& own = env->file->declarations;
    if (const auto found = own.find(name); found != own.end()) return found->second;
    const Object* global = evaluator_.globals.find(name);
    return global ? *global : Object();
  }

  const Evaluator& evaluator_;
  std::map<const Boxed*, size_t> numbers_;
  std::vector<Object> queue_;
  std::string text_;
  bool known_ = true;
};

}  // namespace

std::optional<std::string> identity_of(const Object& function, const Evaluator& evaluator) {
  return Describer(evaluator)(function);
}

}  // namespace ppl
