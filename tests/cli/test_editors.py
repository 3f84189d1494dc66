"""The TextMate grammar, run on Oniguruma as in an editor, against the language's own grammar."""

import ctypes
import functools
import json
import re
import unittest

from harness import ROOT

GRAMMAR = json.loads((ROOT / "editors/ppl.tmLanguage.json").read_text())
ANTLR = (ROOT / "grammar/Ppl.g4").read_text()

ONIG = ctypes.CDLL("libonig.so.5")
UTF32 = ctypes.byref(ctypes.c_char.in_dll(ONIG, "OnigEncodingUTF32_LE"))
ONIG.onig_initialize(None, 0)


class Region(ctypes.Structure):
    _fields_ = [
        ("allocated", ctypes.c_int),
        ("count", ctypes.c_int),
        ("starts", ctypes.POINTER(ctypes.c_int)),
        ("ends", ctypes.POINTER(ctypes.c_int)),
        ("history", ctypes.c_void_p),
    ]


def encoded(text):
    """A function from a character's index to its address."""
    buffer = ctypes.create_string_buffer(text.encode("utf-32-le"), 4 * len(text) + 4)
    return lambda index: ctypes.byref(buffer, 4 * index)


@functools.cache
def compiled(pattern):
    regex, at = ctypes.c_void_p(), encoded(pattern)
    syntax = ctypes.c_void_p.in_dll(ONIG, "OnigDefaultSyntax")
    status = ONIG.onig_new(ctypes.byref(regex), at(0), at(len(pattern)), 0, UTF32, syntax, None)
    assert status == 0, pattern
    return regex


def search(pattern, line, start):
    """The spans of the first match and of its groups, or none."""
    region, at = Region(), encoded(line)
    end = at(len(line))
    if ONIG.onig_search(compiled(pattern), at(0), end, at(start), end, ctypes.byref(region), 0) < 0:
        return []
    return [(region.starts[i] // 4, region.ends[i] // 4) for i in range(region.count)]


def flattened(rules):
    for rule in rules:
        rule = GRAMMAR["repository"][rule["include"][1:]] if "include" in rule else rule
        yield from [rule] if "match" in rule or "begin" in rule else flattened(rule["patterns"])


def scopes_of_line(line, stack):
    """The innermost scope of each character. The stack holds the rules that are open."""
    scopes: list[str] = []
    at = 0
    while True:
        inside = stack[-1]
        rules = [{"match": inside["end"], "ends": True}] if "end" in inside else []
        rules += flattened(inside["patterns"])
        found = [(search(r.get("match") or r["begin"], line, at), r) for r in rules]
        found = [(match, rule) for match, rule in found if match]
        if not found:
            return scopes + [inside.get("name", "")] * (len(line) - at)
        match, rule = min(found, key=lambda pair: pair[0][0][0])
        first, last = match[0]
        scopes += [inside.get("name", "")] * (first - at)
        scopes += [rule.get("name", inside.get("name", ""))] * (last - first)
        for group, capture in rule.get("captures", rule.get("beginCaptures", {})).items():
            start, end = match[int(group)]
            scopes[start:end] = [capture["name"]] * (end - start)
        at = last
        if "begin" in rule:
            stack.append(rule)
        elif "ends" in rule:
            stack.pop()


def scopes(text):
    """For each line, the scope of each character."""
    stack = [{"patterns": GRAMMAR["patterns"]}]
    return [scopes_of_line(line + "\n", stack)[:-1] for line in text.split("\n")]


def words(text, *kinds):
    """The runs of characters whose scope starts with one of the kinds."""
    return [
        word
        for line, marks in zip(text.split("\n"), scopes(text), strict=True)
        for word in "".join(
            character if mark.startswith(kinds) else "\n"
            for character, mark in zip(line, marks, strict=True)
        ).split("\n")
        if word
    ]


KEYWORDS = ("keyword.control", "keyword.other", "keyword.operator.word", "storage", "constant.lang")

EVERY_KEYWORD = """\
import "a.ppl"
module m(a) {
  layout { split "a",
                 "b" along 0 in 3 parts over tp }
  forward(x) = if not true and false or none then [i for i in x] else with {}
}
model m(1)
recompute { each m where layer < 2; keep 2 a -> b after c before d }
recompute { offload m }
recompute { fit }
test "t" { let f = fn(x) = x; expect f(1) }
"""


class Highlighting(unittest.TestCase):
    def test_it_has_every_keyword_of_the_language_and_no_other(self):
        keywords = set(re.findall(r"\b[A-Z]\w* +: '([a-z]+)' ;", ANTLR))
        self.assertGreater(len(keywords), 25)
        self.assertEqual(set(words(EVERY_KEYWORD, *KEYWORDS)), keywords)

    def test_it_has_every_block(self):
        settings = (ROOT / "interp/language/eval/settings.cpp").read_text()
        blocks = sorted(set(re.findall(r'Row\{"(\w+)\.', settings)))
        self.assertIn("mesh", blocks)
        self.assertEqual(words("".join(f"{name} {{}}\n" for name in blocks), *KEYWORDS), blocks)

    def test_it_has_every_operator(self):
        symbols = re.findall(r"\b[A-Z]\w* +: '([^\w(){}\[\],:']+)' ;", ANTLR)
        symbols.remove(".")
        self.assertGreater(len(symbols), 14)
        self.assertEqual(words("x " + " x ".join(symbols) + " x", "keyword.operator"), symbols)

    def test_a_block_word_is_a_name_elsewhere(self):
        text = "let model = keep.each + split(x, parts)\nmodel\n{ test: a.if, if: fit_2, before }"
        self.assertEqual(words(text, *KEYWORDS), ["let"])

    def test_numbers(self):
        numbers = ["1_000", "1e-3", ".5", "2.5E4", "80GiB", "1.5KB", "3B"]
        self.assertEqual(words(", ".join(numbers), "constant.numeric"), numbers)
        self.assertEqual(words("x1 + 0..8 + é2", "constant.numeric"), ["0", "8"])

    def test_strings_and_comments_hold_each_other(self):
        text = 'f("# \\" \\u{e9} \\q")  # "if"\n"open\nlet'
        self.assertEqual(words(text, "comment"), ['# "if"'])
        self.assertEqual(words(text, "constant.character"), ['\\"', "\\u{e9}"])
        self.assertEqual(words(text, "invalid"), ["\\q"])
        self.assertEqual(words(text, *KEYWORDS), ["let"])

    def test_the_examples_have_nothing_invalid_and_no_stray_comment(self):
        text = "".join(path.read_text() for path in sorted(ROOT.glob("programs/*.ppl")))
        self.assertEqual(words(text, "invalid"), [])
        comments = re.findall(r'^(?:[^"#\n]|"(?:\\.|[^"\\])*")*(#.*)', text, re.MULTILINE)
        self.assertEqual(words(text, "comment"), comments)


if __name__ == "__main__":
    unittest.main()
