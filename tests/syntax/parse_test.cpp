#include "interp/language/syntax/parse.h"

#include <fmt/format.h>

#include <array>

#include "tests/catch.h"

namespace ppl {
namespace {

// Writes a tree as nested lists, such as `(+ a (* b 2))`.
struct Show {
  template <typename... Parts>
  std::string form(std::string head, const Parts&... parts) const {
    for (const std::string& part : {std::string(), (*this)(parts)...}) {
      if (!part.empty()) head += ' ' + part;
    }
    return '(' + head + ')';
  }

  template <typename Item>
  std::string operator()(const std::vector<Item>& items) const {
    std::string text;
    for (const Item& item : items) text += (text.empty() ? "" : " ") + (*this)(item);
    return '[' + text + ']';
  }

  using S = std::string;
  S operator()(std::monostate /*none*/) const { return "none"; }
  S operator()(bool value) const { return value ? "true" : "false"; }
  S operator()(int64_t value) const { return std::to_string(value); }
  S operator()(double value) const { return fmt::format("{}f", value); }
  S operator()(const S& value) const { return '\'' + value + '\''; }
  S operator()(const ast::Name& name) const { return name.text; }
  S operator()(const ast::ExprPtr& e) const { return e ? std::visit(*this, e->node) : ""; }
  S operator()(const ast::Statement& s) const { return std::visit(*this, s.node); }
  S operator()(const ast::Literal& e) const { return std::visit(*this, e.value); }
  S operator()(const ast::Variable& e) const { return e.name; }
  S operator()(const ast::List& e) const { return (*this)(e.items); }
  S operator()(const ast::Comprehension& e) const { return form("collect", e.item, e.clauses); }
  S operator()(const ast::Entry& e) const { return e.name.text + '=' + (*this)(e.value); }
  S operator()(const ast::Record& e) const { return form("record", e.entries); }
  S operator()(const ast::If& e) const { return form("if", e.condition, e.then, e.otherwise); }
  S operator()(const ast::Call& e) const { return form("call", e.callee, e.arguments); }
  S operator()(const ast::Field& e) const { return form(".", e.object, e.name); }
  S operator()(const ast::Index& e) const { return form("at", e.object, e.index); }
  S operator()(const ast::Function& e) const { return form("fn", e.name, e.parameters, e.body); }
  S operator()(const ast::Sequence& e) const { return form("do", e.statements, e.result); }
  S operator()(const ast::With& e) const { return form("with", e.blocks); }
  S operator()(const ast::Let& s) const { return form("let", s.name, s.value); }
  S operator()(const ast::Import& s) const { return form("import", s.path); }
  S operator()(const ast::Model& s) const { return form("model", s.value); }
  S operator()(const ast::Settings& s) const { return form("set", s.block, s.entries); }
  S operator()(const ast::Keep& s) const { return form("keep", s.count, s.ops, s.after, s.before); }
  S operator()(const ast::Recompute& s) const { return form(s.fit ? "fit" : "recompute", s.rules); }
  S operator()(const ast::Layout& s) const { return form("layout", s.rules); }
  S operator()(const ast::Expect& s) const { return form("expect", s.condition); }
  S operator()(const ast::Test& s) const { return form("test", s.name, s.body); }

  S operator()(const ast::Clause& e) const {
    return e.name ? form("for", *e.name, e.expr) : form("if", e.expr);
  }
  S operator()(const ast::Argument& e) const {
    return (e.name ? e.name->text + '=' : "") + (*this)(e.value);
  }
  S operator()(const ast::Parameter& e) const {
    return e.name.text + (e.fallback ? "=" : "") + (*this)(e.fallback);
  }
  S operator()(const ast::Unary& e) const {
    return form(e.op == ast::Prefix::negate ? "neg" : "not", e.operand);
  }
  S operator()(const ast::Binary& e) const {
    static constexpr std::array spellings{"**", "*", "/",  "//", "%",  "+",  "-",   "..", "==",
                                          "!=", "<", "<=", ">",  ">=", "in", "and", "or"};
    return form(spellings.at(static_cast<size_t>(e.op)), e.left, e.right);
  }
  S operator()(const ast::Module& s) const {
    return form("module", s.name, s.parameters, s.members, s.forward);
  }
  S operator()(const ast::Each& s) const {
    return form("each", s.target, s.condition, s.variables, s.keeps);
  }
  S operator()(const ast::Split& s) const {
    return form("split", s.globs, s.axis, s.parts, s.mesh_axis);
  }
};

SourcePtr source_of(const std::string& text) { return make_source({"t.ppl", text}); }
std::string expression(const std::string& text) {
  return Show{}(parse_expression(source_of(text)));
}
std::string file(const std::string& text) { return Show{}(parse_file(source_of(text)).statements); }

TEST_CASE("numbers, sizes and strings have their values") {
  CHECK(expression("[1_000, 007, 9223372036854775807]") == "[1000 7 9223372036854775807]");
  CHECK(expression("[1e-3, 0.5, .5, 2E2, 1_0.2_5]") == "[0.001f 0.5f 0.5f 200f 10.25f]");
  CHECK(expression("[80GiB, 1.5GiB, 2KB, 3B, 1e3MB, .5KiB]") ==
        "[85899345920 1610612736 2000 3 1000000000 512]");
  CHECK(expression("[0..n, 0..5, 1.5..2]") == "[(.. 0 n) (.. 0 5) (.. 1.5f 2)]");
  CHECK(expression(R"("a\n\t\r\"\\ # \u{41}\u{e9}\u{4e16}\u{1F600}")") == "'a\n\t\r\"\\ # Aé世😀'");
  CHECK(expression("[true, false, none, \"\"]") == "[true false none '']");
}

TEST_CASE("operators bind in the stated order") {
  CHECK(expression("a or b and not c == d..e + f * -g ** h.i") ==
        "(or a (and b (not (== c (.. d (+ e (* f (neg (** g (. h i))))))))))");
  CHECK(expression("a - b - c") == "(- (- a b) c)");
  CHECK(expression("a / b // c % d") == "(% (// (/ a b) c) d)");
  CHECK(expression("a ** b ** c") == "(** a (** b c))");
  CHECK(expression("2 ** -x * y") == "(* (** 2 (neg x)) y)");
  CHECK(expression("-a * b") == "(* (neg a) b)");
  CHECK(expression("not a in b and c") == "(and (not (in a b)) c)");
  CHECK(expression("(a < b) != (c >= d)") == "(!= (< a b) (>= c d))");
  CHECK(expression("[a <= b, a > b]") == "[(<= a b) (> a b)]");
  CHECK(expression("f(1, k = 2,)[0].x(y)") == "(call (. (at (call f [1 k=2]) 0) x) [y])");
}

TEST_CASE("`if` and `fn` reach as far right as they can") {
  CHECK(expression("1 + if c then a else b * 2 + 3") == "(+ 1 (if c a (+ (* b 2) 3)))");
  CHECK(expression("2 * if c then a else b(1) or d") == "(* 2 (if c a (or (call b [1]) d)))");
  CHECK(expression("f(fn(x, y = 1,) = x + y, 2)") == "(call f [(fn [x y=1] (+ x y)) 2])");
  CHECK(expression("fn(x) { x }(1)") == "(call (fn [x] (do [] x)) [1])");
  CHECK(expression("if a { 1 } else if b { 2 } else { 3 } + 4") ==
        "(+ (if a (do [] 1) (if b (do [] 2) (do [] 3))) 4)");
}

TEST_CASE("braces hold a record or a sequence") {
  CHECK(expression("{}") == "(record [])");
  CHECK(expression("{a: 1, \"b c\": 2, if: 3,}") == "(record [a=1 b c=2 if=3])");
  CHECK(expression("{\n  a: 1\n  then: 2\n  else:\n 3\n}") == "(record [a=1 then=2 else=3])");
  CHECK(expression("{ a }") == "(do [] a)");
  CHECK(expression("{ let a = 1; fn f(x) = x; fn(y) = y; }") ==
        "(do [(let a 1) (fn f [x] x)] (fn [y] y))");
}

TEST_CASE("comprehensions nest and filter") {
  CHECK(expression("[e for a in xs if a in c for b in 0..a]") ==
        "(collect e [(for a xs) (if (in a c)) (for b (.. 0 a))])");
  CHECK(expression("[[], [1,]]") == "[[] [1]]");
}

TEST_CASE("a newline ends a statement unless more must follow") {
  CHECK(file("let a =\n\n 1 +  # why\n 2; let b = f(\n1\n,2\n)\n") ==
        "[(let a (+ 1 2)) (let b (call f [1 2]))]");
  CHECK(file("let a = if c\n then\n 1\n\n else\n 2") == "[(let a (if c 1 2))]");
  CHECK(file("let a = if c {\n1\n}\nelse {\n2\n}") == "[(let a (if c (do [] 1) (do [] 2)))]");
  CHECK(file("let a = f([{\n let b = 1\n -b\n}])") ==
        "[(let a (call f [[(do [(let b 1)] (neg b))]]))]");
  CHECK(file("let a = r.in\nlet b = x and\n y") == "[(let a (. r in)) (let b (and x y))]");
  CHECK(file("") == "[]");
  CHECK(file("\n;; # nothing") == "[]");
  CHECK(file("\xEF\xBB\xBFlet\ta = 1\r\n\r\nlet b = 2") == "[(let a 1) (let b 2)]");
  CHECK(file("let a = 1 # one\rlet b = 2\r") == "[(let a 1) (let b 2)]");
}

TEST_CASE("block and rule words are names elsewhere") {
  CHECK(file("let model = split(test, over = 3)\nmodel model(layout)") ==
        "[(let model (call split [test over=3])) (model (call model [layout]))]");
  CHECK(file("anything { keep = 3; model = fit }\nkeep {}") ==
        "[(set anything [keep=3 model=fit]) (set keep [])]");
}

TEST_CASE("modules, imports, tests and `with`") {
  CHECK(file("module m(d = 1) {\n let w = d\n layout {}\n forward(x) { x }\n fn g() = 1\n}") ==
        "[(module m [d=1] [(let w d) (layout []) (fn g [] 1)] (fn forward [x] (do [] x)))]");
  CHECK(file("import \"./a.ppl\"") == "[(import './a.ppl')]");
  CHECK(
      file("test \"t\" { let p = with { model m; mesh { pp = 2 }; recompute {} }\n expect (p) }") ==
      "[(test 't' [(let p (with [(model m) (set mesh [pp=2]) (recompute [])])) (expect p)])]");
}

TEST_CASE("recompute rules") {
  CHECK(file("recompute {\n each a where layer < f(n)\n keep b\n each c\n"
             " keep -1 d ->\n e after f before g -> h\n keep (n + 1) after\n}") ==
        "[(recompute [(each a (< layer (call f [n])) [layer f n] [(keep [b] [] [])]) "
        "(each c [] [(keep -1 [d e] [f] [g h]) (keep (+ n 1) [after] [] [])])])]");
  CHECK(file("recompute { fit }") == "[(fit [])]");
}

TEST_CASE("layout rules") {
  CHECK(file("layout { split \"a\",\n \"b\" along -1 over tp; split g along n - 1 in 1 + 2 parts "
             "over tp }") ==
        "[(layout [(split ['a' 'b'] (neg 1) tp) (split [g] (- n 1) (+ 1 2) tp)])]");
}

TEST_CASE("spans are byte offsets") {
  const ast::File tree = parse_file(source_of("# 世界\nlet größe = (\"😀\" + 层) * 2 # end\n"));
  const ast::Statement& statement = tree.statements.at(0);
  const auto& let = std::get<ast::Let>(statement.node);
  const auto& product = std::get<ast::Binary>(let.value->node);
  CHECK(statement.span.text() == "let größe = (\"😀\" + 层) * 2");
  CHECK(let.name.span.text() == "größe");
  CHECK(product.left->span.text() == "\"😀\" + 层");
  CHECK(describe(product.op_span) == "t.ppl:2:23");
}

TEST_CASE("an expression may start inside its source") {
  const ast::ExprPtr value = parse_expression(source_of("é.x= 1 + 2\n"), 5);
  CHECK(value->span.text() == "1 + 2");
}

}  // namespace
}  // namespace ppl
