
#include "interp/language/syntax/parse.h"
#include "support/diagnostic.h"
#include "tests/catch.h"

namespace ppl {
namespace {

std::optional<Diagnostic> mistake_in(const std::string& text) {
  try {
    parse_file(make_source({"t.ppl", text}));
  } catch (const Diagnostic& error) {
    return error;
  }
  return std::nullopt;
}

std::string headline_of(const std::string& text) {
  const auto error = mistake_in(text);
  return error ? error->headline : "no error";
}

// `message` is "line:column headline".
void check(const std::string& text, const std::string& message, const std::string& advice = "") {
  CAPTURE(text);
  const auto error = mistake_in(text);
  REQUIRE(error);
  CHECK(describe(error->primary.span) + ' ' + error->headline == "t.ppl:" + message);
  CHECK(error->advice == advice);
}

std::string repeat(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST_CASE("a wrong bracket is tied to its opener") {
  check("let a = f(1, 2}", "1:15 expected `)` to close this call, found `}`");
  check("let a = f(1 2)", "1:13 expected `,` or `)` in this call, found `2`");
  check("let a = f(1,,2)", "1:13 expected an argument, found `,`");
  check("let a = f(1, 2\nlet b = 3", "1:10 this `(` is never closed");
  check("let a = [1, 2", "1:9 this `[` is never closed");
  check("let a = [1 2]", "1:12 expected `,` or `]` in this list, found `2`");
  check("let a = (1, 2)", "1:11 expected `)` to close this `(`, found `,`");
  check("let a = x[1:2]", "1:12 expected `]` to close this index, found `:`");
  check("let a = 1)", "1:10 this `)` closes nothing");
  check("let a = [x for x in xs, 1]", "1:23 expected `]` to close this comprehension, found `,`");
  check("let a = [x fro x in xs]", "1:12 expected `,` or `]` in this list, found `fro`",
        "did you mean `for`?");
  check("let a = [x for x of xs]", "1:18 expected `in`, found `of`");
  check("mesh {\n pp = 2\ntrain {\n steps = 1\n}", "1:6 this `{` is never closed");
  check("let a = {b: 1 c: 2}", "1:15 expected `,` or `}` in this record, found `c`");
  check("let a = {b: 1, 2}", "1:16 expected a field's name, found `2`");
  check("let a = {b: 1, c}", "1:17 expected `:` and the field's value, found `}`");
}

TEST_CASE("a bad literal says what is wrong with it") {
  check("let a = \"text\nlet b = 1", "1:9 this string is never closed",
        R"(end it with `"` on the same line; a line break in a string is `\n`)");
  check(R"(let a = "a\qb")", R"(1:11 unknown escape `\q`)", "for a backslash, write two");
  check(R"(let a = "\u00e9")", R"(1:10 expected hexadecimal digits in braces after `\u`)",
        R"(write it like `\u{e9}`)");
  check(R"(let a = "\u{d800}")", R"(1:10 `\u{d800}` is not a Unicode character)");
  check("let a = 9223372036854775808", "1:9 this integer is too large");
  check("let a = 1e999", "1:9 this number is out of range");
  check("let a = 80Gib", "1:11 unknown unit `Gib`", "did you mean `GiB`?");
  check("let a = 9999999999TiB", "1:9 this size is too large");
  check("let a = 1__0", "1:10 in a number, `_` must stand between digits");
  check("let a = 1f1b", "1:9 a name can't start with a digit", "1F1B is `one_f_one_b`");
  check("let a = 1e", "1:10 unknown unit `e`");
  check("let a = 80 GiB", "1:12 a unit follows its number with no space", "join them");
  check("let a = 1.\nlet b = 2", "1:10 expected a digit after the decimal point", "add a 0");
  check("let a = [1., 2]", "1:11 expected a digit after the decimal point", "add a 0");
}

TEST_CASE("a misspelt keyword gets a suggestion") {
  check("modle llama(layers = 2)", "1:1 expected a statement, found `modle`",
        "did you mean `model`?");
  check("lte a = 1", "1:1 expected a statement, found `lte`", "did you mean `let`?");
  check("mesh", "1:1 expected a statement, found `mesh`",
        "a block of settings is `mesh { name = value }`");
  check("mesh\n{ pp = 2 }", "1:5 expected `{`, found the end of the line",
        "put the `{` on this line");
  check("recompte { each a }", "1:1 no block of rules is named `recompte`",
        "did you mean `recompute`?");
  check("recompute { each a\nkep flash_attn }",
        "2:1 expected `each`, `keep`, `offload` or `fit`, found `kep`", "did you mean `keep`?");
  check("recompute { each a\nkeep b befor c }", "2:8 expected the end of the line, found `befor`",
        "did you mean `before`?");
  check("recompute { each a wher layer < 2 }", "1:20 expected the end of the line, found `wher`",
        "did you mean `where`?");
  check(R"(layout { split "a" alng 0 over tp })", "1:20 expected `along`, found `alng`",
        "did you mean `along`?");
  check(R"(layout { split "a" along 0 in 3 part over tp })", "1:33 expected `parts`, found `part`",
        "did you mean `parts`?");
  check("module m() { foward(x) = x }",
        "1:14 expected `let`, `fn`, `layout` or `forward`, found `foward`",
        "did you mean `forward`?");
  check(R"(test "t" { expct 1 })", "1:12 expected `let`, `fn` or `expect`, found `expct`",
        "did you mean `expect`?");
  check("let a = if b than 1 else 2",
        "1:14 expected `then` or `{` after the condition, found `than`", "did you mean `then`?");
  check("let a = { lte b = 1; b }", "1:11 expected `let`, `fn` or an expression, found `lte`",
        "did you mean `let`?");
}

TEST_CASE("a habit from another language gets ppl's spelling") {
  check("let a = b && c", "1:11 unexpected `&&`", "write `and`");
  check("let a = b || c", "1:11 unexpected `||`", "write `or`");
  check("let a = !b", "1:9 unexpected `!`", "write `not`");
  check("let a = 'text'", "1:9 strings are written in double quotes", R"(write `"`)");
  check("let a = “text”", "1:9 unexpected `“` (U+201C)", R"(write `"`)");
  check("let a = b not in c", "1:11 ppl has no `not in`", "write `not (x in xs)`");
  check("x = 1", "1:1 expected `let` before `x`", "names are bound with `let`, and never assigned");
  check("fn f() { x = 1; x }", "1:10 expected `let` before `x`",
        "names are bound with `let`, and never assigned");
  check(R"(test "t" { x = 1 })", "1:12 expected `let` before `x`",
        "names are bound with `let`, and never assigned");
  check(R"(test "t" { expect a = 1 })", "1:21 `=` does not compare", "write `==`");
  check("mesh { pp: 2 }", "1:10 a setting is written `name = value`", "write `=`");
  check("mesh { pp = 2, tp = 2 }", "1:14 expected the end of the line, found `,`",
        "separate them with `;` or a newline");
  check("mesh.pp = 2", "1:5 in a program, a setting stands inside its block",
        "write `mesh { pp = ... }`");
  check("model = llama()", "1:7 `model` takes no `=`", "write the model right after it");
  check("model { layers = 2 }", "1:1 `model` is not a block of settings",
        "call a module, as in `model llama(layers = 8, ...)`");
  check("let a = f(b: 1)", "1:12 a named argument is written `name = value`", "write `=`");
  check("let a = {b: 1, c = 2}", "1:18 a record's field is written `name: value`", "write `:`");
  check("let a = b if c else d", "1:11 `if` comes before the values that it chooses between",
        "write `if condition then a else b`");
  check("let a = if b then c", "1:9 this `if` has no `else`");
  check("fn f(x) { if x { 1 } }", "1:11 this `if` has no `else`");
  check("fn f(x) { if x { 1 } elif y { 2 } else { 3 } }", "1:22 ppl has no `elif`",
        "write `else if`");
  check("fn f(x) { return x }", "1:11 ppl has no `return`",
        "a block's value is its last expression");
  check("def f(x): x", "1:1 ppl has no `def`", "write `fn`");
  check("fn f(x: int) = x", "1:7 ppl has no type annotations");
  check("let f = lambda x: x", "1:9 ppl has no `lambda`", "write `fn(x) = ...`");
  check("let f = fn(x) => x", "1:15 ppl has no `=>`", "write `fn(x) = ...`");
  check("let f = x => x", "1:11 ppl has no `=>`", "write `fn(x) = ...`");
  check("// comment", "1:1 a comment starts with `#`", "write `#`");
  check("let a = 1\n + 2", "2:2 a line can't start with `+`",
        "to continue a line, put it at the end of the line above");
  check("for x in xs { }", "1:1 ppl has no `for` statement",
        "write a comprehension, as in `[f(x) for x in xs]`, or use `fold`");
}

TEST_CASE("a malformed statement says what was expected") {
  check("let", "1:4 expected a name, found the end of the input");
  check("let a", "1:6 expected `=` and a value, found the end of the input");
  check("let a =\nlet b = 1", "2:1 expected an expression, found `let`");
  check("let if = 1", "1:5 `if` is a reserved word, so it can't be a name");
  check("let a = 1 2", "1:11 expected the end of the line, found `2`");
  check("let a = b.", "1:11 expected a field's name, found the end of the input");
  check("let a = b < c < d", "1:15 comparisons don't chain",
        "join them with `and`, as in `a < b and b < c`");
  check("let a = 0..9..2", "1:13 a range has only a start and an end",
        "for a stride, write `[2 * i for i in 0..n]`");
  check(R"(let a = {b: 1, "b": 2})", "1:16 the field `b` appears twice");
  check("let a = f(b = 1, b = 2)", "1:18 the argument `b` appears twice");
  check("let a = f(b = 1, 2)", "1:18 an argument without a name follows a named one",
        "name it too, or move it before the named arguments");
  check("fn f(a, a) = a", "1:9 the parameter `a` appears twice");
  check("fn f(in) = 1", "1:6 `in` is a reserved word, so it can't be a name");
  check("fn f(a) a", "1:9 expected `=` or `{` to start the body, found `a`");
  check("fn f() {}", "1:9 this block ends without a result",
        "end it with the expression whose value it has");
  check("fn f() { let a = 1 }", "1:20 this block ends without a result",
        "end it with the expression whose value it has");
  check("fn f() { g()\nh() }", "2:1 expected `}` after the block's result, found `h`");
  check("fn f() { a: 1 }", "1:11 expected the end of the line, found `:`",
        "these braces hold a block; for a record in it, write `{ {a: 1} }`");
  check("fn (x) = x", "1:4 expected a name, found `(`");
  check("let a = { b c }", "1:13 expected the end of the line, found `c`");
  check("recompute { fit = true }", "1:17 expected the end of the line, found `=`");
  check("let a = { let 1 }", "1:15 expected a name, found `1`");
  check("let a = if b { 1 } else 2", "1:25 expected `{` or `if` after `else`, found `2`");
  check("f(1)", "1:1 expected a statement, found `f`",
        "use the result, as in `let x = ...` or `model ...`");
  check("expect true", "1:1 expected a statement, found `expect`", "`expect` belongs in a `test`");
  check("import a", "1:8 expected a file's path, in double quotes, found `a`");
  check("test { }", "1:6 expected the test's name, in double quotes, found `{`");
  check("module m { }", "1:10 expected `(` and the parameters, found `{`",
        "with no parameters, write `()`");
  check("module m() { }", "1:8 module `m` has no `forward`",
        "say what it computes, as in `forward(x) = ...`");
  check("module m() { forward(x) = x; forward(y) = y }", "1:30 module `m` has a second `forward`");
  check("let a = with { let b = 1 }", "1:16 expected a block, such as `mesh { ... }`, found `let`");
  check("recompute { keep a }", "1:13 this `keep` has no `each` above it",
        "first say what to recompute, as in `each decoder_layer`");
  check("recompute { each }", "1:18 expected the name of a module or a function, found `}`");
  check("recompute { each a; keep n b }", "1:28 expected the end of the line, found `b`",
        "if `n` is the count, write `(n)`");
  check("recompute { each a; keep 2 }", "1:28 expected the name of an op, found `}`");
  check("recompute { each a; keep b, c }", "1:27 expected the end of the line, found `,`");
  check(R"(layout { split "a" along 0 })", "1:28 expected `over`, found `}`");
  check(R"(layout { split "a" along 0 in 3 over tp })", "1:33 expected `parts`, found `over`",
        "write `along AXIS in N parts`");
  check(R"(layout { split "a" along 0 parts over tp })",
        "1:28 expected `in` and a count before `parts`",
        "write `along AXIS in N parts`, with parentheses round an AXIS that uses `if`");
}

TEST_CASE("an unclosed bracket shows where the parser gave up") {
  CHECK('\n' + render(mistake_in("let a = f(1,\n  2\nlet b = 3\n").value()) == R"(
error: this `(` is never closed
 --> t.ppl:1:10
  |
1 | let a = f(1,
  |          ^
...
3 | let b = 3
  | --- expected `)` by here
)");
}

TEST_CASE("nesting of every kind stops at 200 levels") {
  const auto [open, close] = GENERATE(table<std::string, std::string>({{"(", ")"},
                                                                       {"[", "]"},
                                                                       {"f(", ")"},
                                                                       {"{a: ", "}"},
                                                                       {"{", "}"},
                                                                       {"-", ""},
                                                                       {"not ", ""},
                                                                       {"2 ** ", ""},
                                                                       {"1 + (", ")"},
                                                                       {"fn() = ", ""},
                                                                       {"if a then b else ", ""},
                                                                       {"with { model ", "}"}}));
  CAPTURE(open);
  CHECK(headline_of("model " + repeat(open, 200) + "1" + repeat(close, 200)) == "no error");
  CHECK(headline_of("model " + repeat(open, 201) + "1" + repeat(close, 201)) ==
        "this is nested more than 200 levels deep");
  CHECK(headline_of("model " + repeat(open, 50'000)) == "this is nested more than 200 levels deep");
}

TEST_CASE("functions, `else if` and clauses nest too") {
  const std::string message = "this is nested more than 200 levels deep";
  CHECK(headline_of(repeat("fn f() { ", 50'000)) == message);
  CHECK(headline_of("model " + repeat("if a { 1 } else ", 50'000)) == message);
  CHECK(headline_of("model [1" + repeat(" for a in b", 201) + "]") == message);
  CHECK(headline_of(repeat("fn f() { 1 }\n", 300)) == "no error");
}

TEST_CASE("a chain stops at a depth of 1000") {
  const std::string step = GENERATE(" + 1", ".b", "()", "[0]");
  const std::string message = "this expression is more than 1000 operations deep";
  CHECK(headline_of("model a" + repeat(step, 999)) == "no error");
  CHECK(headline_of("model a" + repeat(step, 100'000)) == message);
  CHECK(headline_of("model (a" + repeat(step, 600) + ")" + repeat(step, 600)) == message);
}

}  // namespace
}  // namespace ppl
