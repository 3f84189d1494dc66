"""The manual's examples work, and its links lead somewhere.

Each page's fenced blocks run from the top, in one folder, by their kind:

  ppl              `ppl test` passes on it, after PRELUDE
  KIND file=NAME   is written to that file, for a later command
  console          each `$ command` gives the lines below it, if there are any; `...` matches
                   anything. It exits with 0, unless it ends in `# fails`. Lines after the REPL's
                   prompts are typed, and a block that starts with one continues the last session.
                   A line `^C` interrupts the command once it has printed the line above
  sh               each line is a command
  cpp              is part of a file in examples/ or include/
  python           is run by tests/python, where the package is installed
  text             is no example

`<!-- not run: REASON -->` above a block leaves only its flags to be checked. If there is a script
tests/docs/PAGE.py, it first makes the files that the page takes for granted.
"""

import fcntl
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import unittest
from dataclasses import dataclass, field

from harness import PATIENCE_SECONDS, PPL, ROOT, Scratch, ppl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What an example takes for granted.
PRELUDE = """\
model llama(layers = 4, dim = 16, heads = 2, ffn = 32, vocab = 256)
data { source = random_tokens(); seq_len = 16 }
train { steps = 3; global_batch = 2 }
test "it compiles" { expect plan().fits }
"""

FENCE = re.compile(r"^(<!-- not run: .+ -->\n)?( *)```(.*)\n((?:.*\n)*?)\2```$", re.MULTILINE)
PROMPT = re.compile(r"(?:ppl|\.\.\.)>(?: |$)")
# What builds ppl and runs these tests can't run inside them.
BUILDS = ("tests/run", "cmake ", "ctest ", "ninja ", ".ci/run", "scripts/lint")


@dataclass
class Command:
    line: str
    output: list = field(default_factory=list)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def read_commands(kind, text, earlier):
    """The block's own. Lines before the first go to the last of the `earlier` ones."""
    commands = []
    for line in text.replace("\\\n", "").splitlines():
        if kind == "sh":
            commands += [Command(line)] if line.strip() and not line.startswith("#") else []
        elif line.startswith("$ "):
            commands.append(Command(line[2:]))
        else:
            (commands or earlier)[-1].output.append(line)
    return commands


def first_mismatch(expected, actual):
    """The first expected line that is not where it should be, or None."""
    places = {0}
    for line in [*expected, None]:
        if line is None:
            return None if len(actual) in places else "(the end)"
        if line.strip() == "...":
            places = set(range(min(places), len(actual) + 1))
            continue
        pattern = re.compile(".*".join(map(re.escape, line.rstrip().split("..."))))
        places = {
            i + 1 for i in places if i < len(actual) and pattern.fullmatch(actual[i].rstrip())
        }
        if not places:
            return line


@functools.cache
def flags_of(command):
    return re.findall(r"--[\w-]+", ppl(command, "--help").stdout)


class Manual(Scratch):
    def furnish(self, page):
        self.write("corpus/text.txt", "to be or not to be " * 200)
        # The sample programs train on the project's own text.
        for name in ["programs", "examples", "docs", "stdlib", "interp", "runtime"]:
            shutil.copytree(ROOT / name, self.folder / name)
        shutil.copy(ROOT / "README.md", self.folder)
        (self.folder / "build/bin").mkdir(parents=True)
        for link in ["ppl", "build/bin/ppl"]:
            (self.folder / link).symlink_to(PPL)
        self.environment = {
            **os.environ,
            "PATH": f"{self.folder}/build/bin:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tests/cli"),
            "COLUMNS": "100",
        }
        script = ROOT / "tests/docs" / f"{page.stem}.py"
        if script.exists():
            command = [sys.executable, "-B", str(script)]
            subprocess.run(command, check=True, cwd=self.folder, env=self.environment)

    def check_interrupted(self, line, expected):
        # This pipe holds a single write, so the command can't run far ahead of its reader.
        reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        process = subprocess.Popen(
            shlex.split(line), stdout=writer, stderr=writer, cwd=self.folder, env=self.environment
        )
        os.close(writer)
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        self.addCleanup(watchdog.cancel)
        awaited, output = expected[expected.index("^C") - 1], []
        with open(reader) as lines:
            for printed in lines:
                output.append(printed)
                if "^C" not in output and first_mismatch([awaited], [printed]) is None:
                    process.send_signal(signal.SIGINT)
                    output.append("^C")
        shown = "".join(output)
        self.assertEqual(process.wait(), 0, shown)
        self.assertIsNone(first_mismatch(expected, output), f"\nThe output was:\n{shown}")

    def check_command(self, command):
        line, expected = command.line, command.output
        if "^C" in expected:
            self.check_interrupted(line, expected)
            return
        status = 1 if line.endswith("# fails") else 0
        typed = [PROMPT.sub("", one, count=1) + "\n" for one in expected if PROMPT.match(one)]
        if typed:
            line = line.replace("ppl repl", "ppl repl --echo")
            status = 1 if any(one.startswith("error: ") for one in expected) else 0
        if not expected and "train.steps" not in line:  # The sample programs train for minutes.
            line = re.sub(r"ppl run programs/\S+", r"\g<0> --set train.steps=2", line)
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            input="".join(typed),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.folder,
            env=self.environment,
            timeout=PATIENCE_SECONDS,
        )
        self.assertEqual(result.returncode, status, result.stdout)
        if expected:
            missing = first_mismatch(expected, result.stdout.splitlines())
            self.assertIsNone(missing, f"\nThe output was:\n{result.stdout}")

    def check_flags(self, text):
        for command, rest in re.findall(r"\bppl ([a-z]+) (.*)", text.replace("\\\n", "")):
            for flag in re.findall(r" (--[\w-]+)", re.split(r" -- | [|#&]", rest)[0]):
                self.assertIn(flag, flags_of(command))

    def check_program(self, text):
        self.succeeds("test", self.write("example.ppl", PRELUDE + text), "--set", "data.seq_len=32")

    def check_excerpt(self, text):
        files = [path for name in ["examples", "include"] for path in (ROOT / name).rglob("*.*")]
        sources = ["".join(path.read_text().split()) for path in files]
        self.assertTrue(any("".join(text.split()) in source for source in sources), text)

    def list_steps(self, page):
        """What to do for the page, as (title, method, arguments...)."""
        steps: list[tuple] = []
        commands: list[Command] = []
        for skipped, indent, info, text in FENCE.findall(page.read_text()):
            text = re.sub(f"^{indent}", "", text, flags=re.MULTILINE)
            title = text[:60]
            if skipped:
                steps.append((title, self.check_flags, text))
            elif " file=" in info:
                steps.append((title, self.write, info.split(" file=")[1], text))
            elif info in ["console", "sh"]:
                own = read_commands(info, text, commands)
                commands += own
                runs = [one for one in own if not one.line.startswith(BUILDS)]
                steps += [(one.line, self.check_command, one) for one in runs]
            elif info in ["ppl", "cpp"]:
                steps.append(
                    (title, self.check_program if info == "ppl" else self.check_excerpt, text)
                )
            elif info not in ["text", "python"]:
                steps.append((title, self.fail, f"a block of the kind `{info}` can't be checked"))
        return steps

    def check_page(self, page):
        self.furnish(page)
        for title, method, *arguments in self.list_steps(page):
            with self.subTest(title):
                method(*arguments)

    def test_the_tutorial_is_a_transcript_that_is_compared(self):
        steps = self.list_steps(ROOT / "docs/tutorial.md")
        output = [
            line for step in steps if step[1] == self.check_command for line in step[2].output
        ]
        self.assertGreater(len([line for line in output if PROMPT.match(line)]), 10)
        self.assertIsNone(first_mismatch(["a...", "...", "d"], ["ab", "c", "c", "d"]))
        self.assertEqual(first_mismatch(["a", "c"], ["a", "b", "c"]), "c")
        self.assertEqual(first_mismatch(["a"], ["a", "b"]), "(the end)")

    def test_links(self):
        for page in PAGES:
            prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))  # Code has no links.
            for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
                with self.subTest(page=page.name, link=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))


for each in PAGES:
    setattr(Manual, f"test_{each.stem}", functools.partialmethod(Manual.check_page, each))

if __name__ == "__main__":
    unittest.main()
