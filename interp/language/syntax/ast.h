#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "support/source.h"

namespace ppl::ast {

struct Expr;
struct Statement;
using ExprPtr = std::unique_ptr<Expr>;

struct Name {
  std::string text;
  Span span;
};

// `none`, a boolean, a number or a string. A size such as `80GiB` is its count of bytes.
struct Literal {
  std::variant<std::monostate, bool, int64_t, double, std::string> value;
};

struct Variable {
  std::string name;
};

struct List {
  std::vector<ExprPtr> items;
};

// `for name in expr`, or without a name, `if expr`.
struct Clause {
  std::optional<Name> name;
  ExprPtr expr;
};

struct Comprehension {
  ExprPtr item;
  std::vector<Clause> clauses;  // Outermost first; the first is a `for`.
};

// `name: value` in a record, or `name = value` in a block of settings.
struct Entry {
  Name name;
  ExprPtr value;
};

struct Record {
  std::vector<Entry> entries;  // Names are distinct.
};

enum class Prefix : uint8_t { negate, logical_not };

struct Unary {
  Prefix op;
  ExprPtr operand;
};

enum class Infix : uint8_t {
  power,
  multiply,
  divide,
  floor_divide,
  modulo,
  add,
  subtract,
  range,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  logical_and,
  logical_or,
};

struct Binary {
  Infix op;
  Span op_span;
  ExprPtr left;
  ExprPtr right;
};

// `if c then a else b`, or `if c { a } else { b }`.
struct If {
  ExprPtr condition;
  ExprPtr then;
  ExprPtr otherwise;
};

struct Argument {
  std::optional<Name> name;
  ExprPtr value;
};

struct Call {
  ExprPtr callee;
  std::vector<Argument> arguments;  // Positional ones come first, and names are distinct.
};

struct Field {
  ExprPtr object;
  Name name;
};

struct Index {
  ExprPtr object;
  ExprPtr index;
};

struct Parameter {
  Name name;
  ExprPtr fallback;  // Its default, or null.
};

// `fn name(...) = expr` or `fn name(...) { ... }`. As an expression, its name is empty.
struct Function {
  Name name;
  std::vector<Parameter> parameters;  // Names are distinct.
  ExprPtr body;
};

// `{ let ...; fn ...; result }`
struct Sequence {
  std::vector<Statement> statements;  // Let and Function.
  ExprPtr result;
};

struct With {
  std::vector<Statement> blocks;  // Model, Settings, Recompute and Layout.
};

struct Expr {
  Span span;
  std::variant<Literal, Variable, List, Comprehension, Record, Unary, Binary, If, Call, Field,
               Index, Function, Sequence, With>
      node;
};

struct Let {
  Name name;
  ExprPtr value;
};

struct Module {
  Name name;
  std::vector<Parameter> parameters;
  std::vector<Statement> members;  // Let, Function and Layout.
  Function forward;
};

struct Import {
  std::string path;
};

struct Model {
  ExprPtr value;
};

// `mesh { pp = 2 }`. The parser takes any block name and any setting.
struct Settings {
  Name block;
  std::vector<Entry> entries;
};

// `keep [count] ops [after ops] [before ops]`
struct Keep {
  Span span;
  ExprPtr count;  // Or null.
  std::vector<Name> ops;
  std::vector<Name> after;
  std::vector<Name> before;
};

// `each target [where condition]`, with the `keep` rules below it; or `offload` likewise, with
// none.
struct Each {
  Span span;
  Name target;
  ExprPtr condition;            // Or null.
  std::vector<Name> variables;  // Every variable that the condition mentions.
  std::vector<Keep> keeps;
  bool offloads = false;
};

struct Recompute {
  std::vector<Each> rules;
  std::optional<Span> fit;
};

// `split globs along axis [in parts parts] over mesh_axis`
struct Split {
  std::vector<ExprPtr> globs;
  ExprPtr axis;
  ExprPtr parts;  // Or null.
  Name mesh_axis;
};

struct Layout {
  std::vector<Split> rules;
};

struct Expect {
  ExprPtr condition;
};

struct Test {
  std::string name;
  std::vector<Statement> body;  // Let, Function and Expect.
};

struct Statement {
  Span span;
  std::variant<Let, Function, Module, Import, Model, Settings, Recompute, Layout, Expect, Test>
      node;
};

struct File {
  SourcePtr source;
  std::vector<Statement> statements;  // All kinds but Expect.
};

}  // namespace ppl::ast
