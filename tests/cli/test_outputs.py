"""What every output must spare: files of other kinds, and the terminal."""

import os
import subprocess
import unittest

from harness import PPL, Scratch

PROGRAM = """\
import "./empty.ppl"
model llama(layers = 1, dim = 8, heads = 1, ffn = 8, vocab = 256)
data { source = random_tokens(); seq_len = 4 }
train { steps = 1; global_batch = 1 }
test "t" { expect true }
"""
FLAGS = {"--log": "run", "--trace": "run", "--svg": "plan", "--html": "plan", "--junit": "test"}
OTHERS = {
    "corpus.txt": "To be, or not to be.\n",
    "steps.jsonl": '{"step": 1, "text": "Preheat the oven."}\n',
    "other.ppl": "let other = 1\n",
    "empty.ppl": "",
    "order.csv": "0F0,0B0\n",
    "drawing.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>\n',
    "index.html": "<!DOCTYPE html>\n<title>Mine</title>\n",
    "profile.json": '{"traceEvents":[]}\n',
    "pom.xml": '<?xml version="1.0"?>\n<project/>\n',
}


class Outputs(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)
        for name, text in OTHERS.items():
            self.write(name, text)

    def repl(self, text, *arguments):
        command = [PPL, "repl", "p.ppl", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, cwd=self.folder)

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}


class Files(Outputs):
    def test_an_output_replaces_only_its_own_kind(self):
        for flag, command in FLAGS.items():
            self.write(flag[2:], "")
            self.succeeds(command, "p.ppl", flag, flag[2:])
            self.succeeds(command, "p.ppl", flag, flag[2:])
        (self.folder / "soft").symlink_to("corpus.txt")
        (self.folder / "soft.ppl").symlink_to("corpus.txt")
        os.link(self.folder / "other.ppl", self.folder / "hard")
        before = self.contents()

        targets = ["soft", "hard", "steps.jsonl", "profile.json", "pom.xml", "log"]
        for flag, command in FLAGS.items():
            alike = {"--log": 2, "--trace": 3, "--junit": 4}.get(flag, 5)
            for name in (*targets[:2], targets[alike], "trace" if flag != "--trace" else "log"):
                error = self.fails(command, "p.ppl", flag, name)
                self.assertIn(f"{name} would overwrite the file", error)
        names = [*OTHERS, *targets]
        entries = [f"{command} {name}" for command in ("svg", "html") for name in names]
        errors = self.repl("\n".join([*entries, "svg html", "html svg", "save soft.ppl"])).stderr
        self.assertEqual(errors.count("would overwrite"), len(entries) + 2)
        self.assertIn("soft.ppl exists, and is not a .ppl file", errors)
        self.assertEqual(self.contents(), before)

    def test_a_refusal_leaves_the_other_outputs_alone(self):
        self.succeeds("run", "p.ppl", "--trace", "trace")
        before = self.contents()
        self.fails("run", "p.ppl", "--trace", "trace", "--log", "corpus.txt")
        self.assertEqual(self.contents(), before)

    def test_standard_output_is_added_to(self):
        for flag, start in (("--log", '{"step":1,'), ("--trace", '{"traceEvents":[')):
            self.write("all.txt", "earlier\n")
            with (self.folder / "all.txt").open("a") as output:
                command = [PPL, "run", "p.ppl", flag, "/dev/stdout"]
                subprocess.run(command, stdout=output, cwd=self.folder, check=True)
            text = (self.folder / "all.txt").read_text()
            self.assertTrue(text.startswith("earlier\n"))
            self.assertIn(start, text)


class Terminal(Outputs):
    def test_escape_codes_stay_text(self):
        odd = "\x1b[31m\x1b]0;title\x07\u009b2J\r"
        self.write(f"{odd}/{odd}.ppl", PROGRAM.replace("./empty", "../empty"))
        program = f"{odd}/{odd}.ppl"
        for words in (
            ["run", program, "--device", odd],
            ["run", program, "--threads", odd],
            ["run", program, f"--{odd}"],
            ["run", odd + "absent"],
            ["import", odd, "--ranks", "1"],
            ["test", "--junit", f"{odd}/absent/out.xml", program],
            ["fmt", "--check", self.write(odd + "x.ppl", "let  x = 1")],
            [odd],
        ):
            with self.subTest(words):
                result = subprocess.run([PPL, *words], capture_output=True, cwd=self.folder)
                shown = (result.stdout + result.stderr).decode()
                self.assertIn(r"\u{1b}[31m", shown)
                self.assertNotRegex(shown, "[\x07\x1b\u009b\r]")

    def test_a_program_on_standard_output_keeps_its_bytes(self):
        text = 'let family = "\U0001f468\u200d\U0001f467"  # \u200f\n'
        result = subprocess.run([PPL, "fmt", "-"], input=text, capture_output=True, text=True)
        self.assertEqual(result.stdout.replace("    #", "  #"), text)


if __name__ == "__main__":
    unittest.main()
