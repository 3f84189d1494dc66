"""`ppl fmt`: its style, that it changes no meaning, and that it loses no file."""

import itertools
import os
import random
import re
import resource
import subprocess
import unittest

from harness import PPL, ROOT, Scratch, ppl

FOLDERS = ["stdlib", "programs", "bench", "tests"]
PROGRAMS = sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.ppl"))

TOKEN = re.compile(
    r'#.*|"(?:\\.|[^"\\])*"|(?:\d[\d_]*)?\.?\d[\d_]*(?:[eE][+-]?\d+)?\w*|\w+'
    r"|\*\*|//|\.\.|->|[=!<>]=|\n|\S"
)
AWAITS_MORE = re.compile(r"[{;,:=<>*/%+-]|\*\*|//|\.\.|->|[=!<>]=|then|else|in|and|or|not")


def comments(text):
    return [token.rstrip() for token in TOKEN.findall(text) if token[0] == "#"]


def meaning(text):
    """The tokens, with a `;` between statements, by the rule in docs/language.md."""
    tokens: list[str] = []
    brackets, ended = ["{"], False
    for token in TOKEN.findall(text):
        if token in ("\n", ";"):
            awaits = not tokens or AWAITS_MORE.fullmatch(tokens[-1])
            ended = ended or (brackets[-1] == "{" and not awaits)
        elif token[0] != "#":
            tokens += [";", token] if ended and token not in ("}", "then", "else") else [token]
            ended = False
            if token in ("(", "[", "{"):
                brackets.append(token)
            elif token in (")", "]", "}"):
                brackets.pop()
    return tokens


def respaced(text, draw):
    """With the same lines, and other spaces."""
    pieces = []
    for token in TOKEN.findall(text):
        pieces += [draw.choice([" ", " ", "   ", "\t"]), token]
    return "".join(pieces).replace("\n", draw.choice(["\n", "\r\n"]))


def rebroken(text, draw):
    """With line breaks, comments and semicolons in other places."""
    pieces: list[str] = []
    brackets = ["{"]
    for token, following in itertools.pairwise([*meaning(text), ""]):
        if token in ("(", "[", "{"):
            brackets.append(token)
        elif token in (")", "]", "}"):
            brackets.pop()
        note = f'# {len(pieces)} "; {{ é'
        breaks = ["\n", "\n\n\n", f" {note}\n", f"\n{note}\n\n", f"{note}\n  {note}\n"]
        if token == ";":
            pieces.append(draw.choice([*breaks, ";", "; ", ";\n"]))
            continue
        may_break = brackets[-1] != "{" or AWAITS_MORE.fullmatch(token) or following == "}"
        pieces += [token, draw.choice(breaks) if may_break and draw.random() < 0.2 else " "]
    return "".join(pieces)


STYLE = """\
# A comment.

import "./a.ppl"
let xs = [-1, 2 ** -x, (a - b)[0].c, 0..n + 1, {a: 1, "b": {}}, not (a in b)]

module block(dim,
             heads = fn(x) = x) {
  layout { split "a", "b" along -1 in 3 parts over tp }
  forward(x) =
    if a then b
    else if c then
      d
    else {
      let y = f(
        x,  # Why.
        k = [i for i in x
             if i > 0],
        # Last.
      )
      y +
        1
    }
}

pipeline {
  chunks = 2               # One.
  split_backward = true    # Two.

  layers = even  # Three.
}
recompute { each a where layer < 2; keep -1 a -> b after c; keep (n) d }
recompute {}

test "t" {
  expect f(if a { 1 } else { 2 }) ==
    3
}
"""


class Style(Scratch):
    def formatted(self, text):
        self.succeeds("fmt", self.write("p.ppl", text))
        return (self.folder / "p.ppl").read_bytes().decode()

    def test_the_style_follows_from_the_lines(self):
        self.assertEqual(self.formatted(STYLE), STYLE)
        self.assertEqual(self.formatted(respaced(STYLE, random.Random(0))), STYLE)

    def test_what_it_adds_and_drops(self):
        for text, expected in {
            "mesh{pp=2;dp=1;}": "mesh { pp = 2; dp = 1 }\n",
            "mesh { pp=2;\ndp=1 }": "mesh {\n  pp = 2\n  dp = 1\n}\n",
            "\n\nmesh {\n\n\npp=2\n\n\n\ndp=1\n\n}\n\n\n": "mesh {\n  pp = 2\n\n  dp = 1\n}\n",
            "\ufefflet a=1\r\n#b  \r\n;;\rlet c=2#d": "let a = 1\n#b\n\nlet c = 2  #d\n",
            "mesh { # only\n}": "mesh {  # only\n}\n",
            'let s="a  #b\\""': 'let s = "a  #b\\""\n',
            "let 名 = 1 # a\nlet ab = 2 # b": "let 名 = 1    # a\nlet ab = 2    # b\n",
            "  # only": "# only\n",
            "let a = (b\n.c\n.d)": "let a = (b\n  .c\n  .d)\n",
            " \n;\n": "",
        }.items():
            with self.subTest(text):
                self.assertEqual(self.formatted(text), expected)

    def test_stdlib_and_the_examples_are_formatted(self):
        self.succeeds("fmt", "--check", ROOT / "stdlib", ROOT / "programs")


class Properties(Scratch):
    def format_all(self, texts):
        names = [self.write(f"all/{index}.ppl", text) for index, text in enumerate(texts)]
        self.succeeds("fmt", "all")
        self.succeeds("fmt", "--check", "all")  # It is idempotent.
        return [(self.folder / name).read_text() for name in names]

    def test_meaning_and_comments_stay_in_every_program_however_it_is_laid_out(self):
        self.assertGreater(len(PROGRAMS), 30)
        seeds = int(os.environ.get("PPL_FMT_SEEDS", "2"))  # More make a longer search.
        for seed in range(seeds):
            draw = random.Random(seed)
            originals = [path.read_text() for path in PROGRAMS] + [STYLE]
            broken = [rebroken(text, draw) for text in originals]
            texts = originals + broken + [respaced(text, draw) for text in broken]
            results = self.format_all(texts)
            for text, result in zip(texts, results, strict=True):
                self.assertEqual(meaning(result), meaning(text))
                self.assertEqual(comments(result), comments(text))
            count = len(originals)
            self.assertEqual(results[2 * count :], results[count : 2 * count])

    def test_a_disturbed_program_passes_its_tests(self):
        for name in ("language.ppl", "common/tiny.ppl"):
            text = (ROOT / "tests/programs" / name).read_text()
            self.write(name, rebroken(text, random.Random(1)))
        self.succeeds("fmt", ".")
        self.assertRegex(self.succeeds("test", "language.ppl"), r"\d\d passed, 0 failed")


class Files(Scratch):
    def test_check_changes_nothing_and_names_the_place(self):
        self.write("good.ppl", "let a = 1\n")
        self.write("bad.ppl", "let a = 1\nlet b  = 2\n")
        self.write("marked.ppl", "\ufefflet a = 1\n")
        result = ppl("fmt", "--check", ".", cwd=self.folder)
        places = "bad.ppl:2:7: not formatted\nmarked.ppl:1:1: not formatted\n"
        self.assertEqual((result.returncode, result.stdout), (1, places))
        self.assertEqual((self.folder / "bad.ppl").read_text(), "let a = 1\nlet b  = 2\n")

    def test_a_file_with_a_mistake_is_left_alone_and_the_others_are_formatted(self):
        wrong = {"a.ppl": b"let  a = (1", "b.ppl": b"let  a = f(x = 1, x = 2)", "c.ppl": b"# \xff"}
        for name, text in wrong.items():
            self.write(name, text)
        error = self.fails("fmt", *wrong, "absent.ppl", self.write("d.ppl", "let  a = 1"))
        for name, text in wrong.items():
            self.assertIn(f"{name}:1:", error)
            self.assertEqual((self.folder / name).read_bytes(), text)
        self.assertIn("can't read `absent.ppl`", error)
        self.assertEqual((self.folder / "d.ppl").read_text(), "let a = 1\n")

    def test_a_failed_write_loses_nothing(self):
        text = "let  a = 1\n" * 100
        result = subprocess.run(
            [PPL, "fmt", self.write("p.ppl", text)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("can't write `p.ppl`", result.stderr)
        self.assertEqual([path.read_text() for path in self.folder.iterdir()], [text])

    def test_links_and_permissions_stay_and_a_formatted_file_is_not_touched(self):
        real = self.folder / self.write("real/p.ppl", "let  a = 1")
        real.chmod(0o640)
        (self.folder / "link.ppl").symlink_to(real)
        self.succeeds("fmt", "link.ppl")
        self.assertTrue((self.folder / "link.ppl").is_symlink())
        self.assertEqual((real.read_text(), real.stat().st_mode & 0o777), ("let a = 1\n", 0o640))
        before = real.stat().st_ino
        self.succeeds("fmt", "link.ppl")
        self.assertEqual(real.stat().st_ino, before)

    def test_a_dash_is_a_filter(self):
        output = subprocess.check_output([PPL, "fmt", "-"], input="let  a=1", text=True)
        self.assertEqual(output, "let a = 1\n")

    def test_wrong_usage(self):
        self.fails("fmt", status=2)
        self.assertIn("no .ppl file", self.fails("fmt", "."))


if __name__ == "__main__":
    unittest.main()
