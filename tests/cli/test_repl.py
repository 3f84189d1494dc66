"""The REPL, through a pipe and in a terminal, and the views as flags of `ppl plan`."""

import json
import re
import subprocess
import time
import unittest

from harness import NO_GPU, PATIENCE_SECONDS, PPL, Scratch, ppl
from terminal import CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_U, LEFT, TAB, UP, Terminal, plain

PROGRAM = """\
let layers = 4
model llama(layers = layers, dim = 16, heads = 2, ffn = 24, vocab = 256)
cluster { device = a100 }
mesh { pp = 2 }
data { source = random_tokens(); seq_len = 8 }
train { steps = 1000000; global_batch = 4 }
"""
SPLIT = "pipeline { split_backward = true }"


class Session(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def repl(self, text, *arguments, status=0):
        """Standard output, and standard error too if it is to fail."""
        result = subprocess.run(
            [PPL, "repl", *arguments],
            input=text.encode() if isinstance(text, str) else text,
            capture_output=True,
            cwd=self.folder,
            timeout=PATIENCE_SECONDS,
        )
        output, errors = result.stdout.decode(), result.stderr.decode()
        self.assertEqual(result.returncode, status, errors)
        self.assertNotIn("internal error", errors)
        return (output, errors) if status else output


class Piped(Session):
    def test_a_block_answers_with_time_and_memory_and_undo_takes_it_back(self):
        before = self.plan("p.ppl")["step_seconds"]
        after = self.plan("p.ppl", "--set", "pipeline.split_backward=true")["step_seconds"]
        lines = self.repl(f"{SPLIT}\nplan().step_seconds\nundo\nplan().step_seconds", "p.ppl")
        lines = lines.splitlines()
        self.assertRegex(lines[0], rf"^step .* -> .*\({100 * (after / before - 1):.1f}%\), bubble")
        self.assertRegex(lines[1], r"^memory .* on rank \d, of 77.4 GiB: fits$")
        self.assertEqual(lines[3], f"undid   {SPLIT}")
        self.assertEqual([float(lines[2]), float(lines[-1])], [after, before])

    def test_a_change_of_the_ranks_or_the_batch_is_named(self):
        text = self.repl("mesh { dp = 2 }\ncompare\ntrain { global_batch = 8 }", "p.ppl")
        self.assertRegex(text, r"\n +with 2 -> 4 ranks, so tokens/s on each rank .* -> .*%\)\n")
        self.assertRegex(text, r"\nranks +2 +4 ")
        self.assertIn("with 32 -> 64 tokens in a step, so", text)

    def test_it_takes_the_whole_language_as_people_save_it(self):
        self.write("lib.ppl", "fn twice(x) = 2 * x\n")
        text = PROGRAM + (
            'import "./lib.ppl"\n'
            "fn even(n) =\n  if n == 0\n  then true  # a comment with a (\n  else odd(n - 1)\n\n"
            "fn odd(n) = n != 0 and\n  even(n - 1)\n"
            "module scaled(k) {\n  let weight = param([k], init = ones)\n\n  forward(x) = x\n}\n"
            'test "a } in a name" {\n  expect even(twice(2))\n}\n'
            "expect odd(3)\n"
            'let memory = 3; [memory,\n "é"]\n'
            "memory\n:why 0F0\nquit\nerror(1)\n"
        )
        for saved in [text, "\ufeff" + text.replace("\n", "\r\n")]:
            lines = self.repl(saved).splitlines()
            self.assertEqual(lines[0], "no plan yet: `data.seq_len` is not set")
            self.assertEqual(lines[-5:-1], ['ok    "a } in a name"', "ok", '[3, "é"]', "3"])
            self.assertIn("The step starts with it", lines[-1])

    def test_no_mistake_changes_anything(self):
        self.write("half.ppl", "mesh { pp = 1 }\nlet a = 0\nerror_here { x = 1 }\n")
        mistakes = {
            "mesh { pp = 1; tq = 2 }": "no setting named `tq`",
            "let a = 2; mesh { pp = 1 }; recompute { each nothing }": "the program is as it was",
            "pipeline { layers = [1, 1] }": "places 2 layers",
            'import "./half.ppl"': "half.ppl:3:1",
            'import "half.ppl"': "half.ppl:3:1",
            'let a = 2; test "t" { expect false }': "the expectation is false",
            "mesh.pp = 1": "write `mesh { pp = ... }`",
            "a = 2": "names are bound with `let`",
            "let a = )": "<entry 3>:1:9",
            "1 +* 2": "<entry 3>:1:4",
            'let a = "open': "never closed",
            "fn f(x) = f(x); let a = f(1)": "too deep",
            "(" * 5000 + ")" * 5000: "nested more than",
            "timelime": "did you mean `timeline`",
            ":memroy": "did you mean `memory`",
            "memory 0 by line 7": "no use for this word",
            "why": "needs the argument `job`",
            "run -1": "number of steps",
            "width 0": "number of columns",
            "undo 2": "takes no argument",
            "compare 7": "no version 7",
            "compare let b = 1": "only blocks",
            "save missing/x.ppl": "can't write",
            "save x.ppl extra": "only a file's name",
            "svg p.ppl": "would overwrite",
            "help nothing_like_it": "no command",
            "\udcff": "not UTF-8",
        }
        state = "[a, plan()]\n"
        for mistake, words in mistakes.items():
            with self.subTest(mistake[:50]):
                text = f"let a = 1\n{state}{mistake}\n{state}".encode(errors="surrogateescape")
                output, errors = self.repl(text, "p.ppl", status=1)
                self.assertIn(words, errors)
                first, second = output.splitlines()
                self.assertEqual(first, second)
        self.assertIn("never closed", self.repl("mesh {\n", "p.ppl", status=1)[1])
        self.assertIn("nothing to undo", self.repl("undo\n", "p.ppl", status=1)[1])
        self.assertIn("the program has no model", self.repl("timeline\n", status=1)[1])
        self.assertIn("can't read", self.repl("", "absent.ppl", status=1)[1])

    def test_a_file_that_has_no_plan_can_be_mended(self):
        self.write("p.ppl", PROGRAM + "pipeline { layers = [1, 1] }")
        text = "pipeline { layers = [1, 3] }\nplan().stages[0].layers\n"
        output, errors = self.repl(text, "p.ppl", status=1)
        self.assertIn("places 2 layers", errors)
        self.assertTrue(output.endswith("fits\n[0]\n"), output)

    def test_a_block_overrides_set(self):
        text = "plan().mesh.pp\nmesh { pp = 1 }\nplan().mesh.pp\n"
        lines = self.repl(text, "p.ppl", "--set", "mesh.pp=4").splitlines()
        self.assertEqual([lines[0], lines[-1]], ["4", "1"])

    def test_run_trains_as_the_command_does_and_saves_nothing(self):
        log = self.train("p.ppl", "--set", "train.steps=3", warning=NO_GPU)
        output = self.repl('checkpoint { dir = "saved"; every = 1 }\nrun\nrun 1\n', "p.ppl")
        losses = [f"{line['loss']:.4f}" for line in log]
        self.assertEqual(re.findall(r"loss (\S+)", output), losses + losses[:1])
        self.assertFalse((self.folder / "saved").exists())

    def test_compare_takes_a_version_blocks_a_value_or_a_file(self):
        self.write("split.ppl", PROGRAM + SPLIT)
        expected = self.succeeds("plan", "p.ppl", "--compare", SPLIT)
        self.assertRegex(expected, r"pipeline.split_backward +\(not set\) +true")
        self.assertEqual(self.succeeds("plan", "p.ppl", "--compare", "split.ppl"), expected)
        for text in [
            f"{SPLIT}\nlet a = 1\ncompare",
            f"mesh {{ pp = 1 }}\nmesh {{ pp = 2 }}; {SPLIT}\ncompare 0",
            "compare pipeline {\nsplit_backward = true\n}",
            f"let other = with {{ {SPLIT} }}\ncompare other",
            f"compare(with {{ {SPLIT} }})",
            "compare split.ppl",
        ]:
            self.assertTrue(self.repl(text, "p.ppl").endswith(expected), text)

    def test_compare_gives_a_file_the_sets_and_shows_what_differs(self):
        self.write("a.ppl", "let dim = 16\n" + PROGRAM.replace("dim = 16", "dim = dim"))
        self.write("b.ppl", "let dim = 20\n" + PROGRAM.replace("dim = 16", "dim = dim"))
        output = self.repl("compare b.ppl", "a.ppl", "--set", "layers=2")
        self.assertEqual(
            output, self.succeeds("plan", "a.ppl", "--compare=b.ppl", "--set=layers=2")
        )
        self.assertRegex(output, r"^setting .*\nparameters +12624 +16420\n\n")
        self.assertNotRegex(output, r"[-+]0 us|[-+]0\.0\D")

    def test_help_settings_history_and_test(self):
        self.write("p.ppl", PROGRAM + 'test "two ranks" { expect plan().mesh.pp == 2 }')
        overview = self.repl("help")
        for command in re.findall(r"^([a-z_]+) .*  [A-Z]", overview, re.MULTILINE):
            self.assertTrue(self.repl(f"help {command}").startswith(command))
        self.assertIn("critical_path", overview)
        self.assertEqual(self.repl("help keep\nhelp each"), 2 * self.repl("help recompute"))
        output = self.repl("help linear\nhelp pipeline\nsettings\ntest", "p.ppl")
        self.assertIn("linear(inputs, outputs, bias = false", output)
        self.assertRegex(output, r"schedule +\(default\) +gpipe, ")
        self.assertRegex(output, r"mesh.pp +2 +p.ppl:4:13\n(.*\n)*ok    \"two ranks\"")
        self.write("s.ppl", PROGRAM + 'test "same" { expect snapshot(plan(), "plan") }')
        self.succeeds("test", "s.ppl", "--update")
        self.assertEqual(self.repl("test\ntest", "s.ppl"), 2 * 'ok    "same"\n')
        output, errors = self.repl("mesh { pp = 1 }\nhistory\ntest", "p.ppl", status=1)
        self.assertRegex(output, r"\n0 .* p.ppl\n1 .* mesh \{ pp = 1 \}\nFAIL")
        self.assertIn("1 of 1 test failed", errors)

    def test_users_text_cant_drive_the_terminal(self):
        name = "e\x1b[31m.ppl"
        self.write(
            name,
            PROGRAM + "module m() {\n let w = param([256, 256], init = ones)\n"
            " forward(batch) = embedding(w, batch.tokens)  # \x1b[2J\n}\n"
            "model m(); mesh { pp = 1 }",
        )
        text = "width 200\nmemory by line\nhistory\nsettings\nhelp m\n"
        text += '{"\\u{1b}": "\\u{9b}"}\nsave \x1b.ppl'
        output = self.repl(text, name)
        self.assertIn("\\u{1b}[2J", output)
        self.assertNotRegex(output, "[\x1b\x9b]")


class Saving(Session):
    def test_a_saved_program_gives_the_plan_and_the_data_from_any_folder(self):
        self.write(
            'a "b/base.ppl',
            'import "./lib.ppl"\n' + PROGRAM + "# A comment.\n"
            'pipeline { schedule = gpipe }\nlet folder = "te" + "xts"\n'
            'data { source = text(folder + "/*.txt") }',
        )
        self.write('a "b/lib.ppl', "let three = 3")
        self.write('a "b/texts/t.txt', "to be or not to be " * 20)
        self.write("order.csv", self.succeeds("plan", "p.ppl", "--csv"))
        self.write("rate.json", "0.25")
        self.write("out/deep/.keep", "")
        text = (
            "mesh { pp = 1 }\nundo\nmesh { tq = 1 }\n"
            'fn gpipe(rank, ranks, chunks, m) = from_csv("order.csv")(rank, ranks, chunks, m)\n'
            "pipeline { schedule = gpipe }\nrecompute { each mlp where layer < three }; 1 + 1\n"
            "[plan().step_seconds, run(steps = 2).loss]\nsave out/deep/s.ppl\nsave s.ppl\n"
        )
        sets = ["layers=6", "train.steps=2", 'train.optimizer=adamw(lr = read_json("rate.json"))']
        arguments = [word for one in sets for word in ["--set", one]]
        output, errors = self.repl(text, 'a "b/base.ppl', *arguments, status=1)
        self.assertNotIn("warning", errors)
        seconds, losses = json.loads(output.splitlines()[-3])
        (self.folder / 'a "b/base.ppl').unlink()
        for saved in ["out/deep/s.ppl", "s.ppl"]:
            self.assertIn("# A comment.", (self.folder / saved).read_text())
            result = ppl("plan", "--json", self.folder / saved, cwd="/")
            self.assertEqual(json.loads(result.stdout)["step_seconds"], seconds)
            self.assertEqual([line["loss"] for line in self.train(saved, warning=NO_GPU)], losses)

    def test_a_path_that_moves_or_may_is_a_warning(self):
        self.write("c.txt", "to be or not to be " * 20)
        self.write("out/.keep", "")
        shared = 'let name = "c"\ndata { source = text(name + ".txt") }\n'
        self.write("a.ppl", PROGRAM + shared + 'checkpoint { dir = "ck/" + name }')
        _, errors = self.repl("save out/a.ppl\n)", "a.ppl", status=1)
        self.assertEqual(
            re.findall("warning: .*`(.*)` leads to another", errors), ["checkpoint.dir"]
        )

        self.write("b.ppl", PROGRAM + 'test "t" { expect text("c.txt") != none }')
        _, errors = self.repl("save out/b.ppl\n)", "b.ppl", status=1)
        self.assertRegex(errors, r"warning: .*hasn't run.*\n.*b.ppl:7:24")
        _, errors = self.repl("save c.ppl\ntest\nsave out/b.ppl\n)", "b.ppl", status=1)
        self.assertNotIn("warning", errors)
        self.assertIn('"../c.txt"', (self.folder / "out/b.ppl").read_text())

    def test_saving_over_the_file_itself(self):
        expected = self.plan("p.ppl", "--set", "pipeline.split_backward=true")
        self.repl(f"{SPLIT}\nsave p.ppl\nsave p.ppl", "p.ppl")
        self.assertEqual((self.folder / "p.ppl").read_text(), f"{PROGRAM}\n{SPLIT}\n")
        self.assertEqual(self.plan("p.ppl"), expected)

    def test_saving_over_another_program_keeps_a_copy(self):
        self.write("mine.ppl", "let mine = 1")
        output = self.repl("save mine.ppl\nsave mine.ppl", "p.ppl")
        self.assertEqual(output.count("the earlier file is kept as"), 1)
        self.assertEqual((self.folder / "mine.ppl.1").read_text(), "let mine = 1")

    def test_saving_destroys_nothing(self):
        self.write("top.ppl", 'import "./p.ppl"')
        self.write("notes.txt", "mine")
        text = "save p.ppl\nsave notes.txt\nsave s.ppl"
        _, errors = self.repl(text, "top.ppl", "--set", "layers=2", status=1)
        self.assertRegex(errors, "(?s)imports p.ppl.*not a .ppl file")
        self.assertEqual((self.folder / "p.ppl").read_text(), PROGRAM)
        self.assertEqual((self.folder / "notes.txt").read_text(), "mine")

    def test_saving_refuses_a_file_that_was_edited_meanwhile(self):
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [PPL, "repl", "p.ppl"], stdin=pipe, stdout=pipe, stderr=pipe, cwd=self.folder, text=True
        ) as repl:
            assert repl.stdin and repl.stdout
            print("save s.ppl", file=repl.stdin, flush=True)
            self.assertEqual(repl.stdout.readline(), "saved s.ppl\n")
            for name in ("p.ppl", "s.ppl"):
                self.write(name, PROGRAM + "# An edit.")
            _, errors = repl.communicate("save ./p.ppl\nsave s.ppl\nsave new.ppl")
        self.assertEqual(errors.count("has been edited since"), 2)
        for name in ("p.ppl", "s.ppl"):
            self.assertEqual((self.folder / name).read_text(), PROGRAM + "# An edit.")
        self.assertEqual((self.folder / "new.ppl").read_text(), PROGRAM)

    def test_a_set_is_saved_wherever_it_took_effect(self):
        self.write("lib/p.ppl", 'import "../p.ppl"\nlet rate = read_json("rate.json")')
        self.write("lib/rate.json", "0.25")
        self.write("lib/reader.ppl", 'import "./p.ppl"\nlet length = setting("train.steps")')
        self.write("top.ppl", 'import "./lib/reader.ppl"\nimport "./p.ppl"\nlet layers = 9')
        self.write("out/.keep", "")
        sets = ["--set", "layers=6", "--set", "train.steps=5"]
        asked = '[layers, length, rate, setting("train.steps"), len(plan().stages[0].layers)]'
        output = self.repl(f"{asked}\nsave out/s.ppl\nsave out/s.ppl", "top.ppl", *sets)
        self.assertEqual(output.splitlines()[0], "[9, 5, 0.25, 5, 3]")
        self.assertEqual(self.repl(asked, "out/s.ppl"), "[9, 5, 0.25, 5, 3]\n")
        saved = sorted(path.name for path in (self.folder / "out").glob("s*"))
        self.assertEqual(saved, ["s.p-2.ppl", "s.p.ppl", "s.ppl", "s.reader.ppl"])
        self.assertEqual((self.folder / "p.ppl").read_text(), PROGRAM)


class Views(Session):
    def test_a_command_a_flag_and_a_function_give_one_view(self):
        self.write("p.ppl", PROGRAM + "recompute { each decoder_layer; keep flash_attn }")
        views = [
            ("timeline", "--timeline", "timeline()"),
            ("timeline 0F1 to 1B1", "--timeline --from 0F1 --to 1B1", 'timeline("0F1", "1B1")'),
            ("memory", "--memory", "memory()"),
            ("memory 1 by line", "--memory --rank 1 --by line", 'memory(1, by = "line")'),
            ("memory module", "--memory --by module", 'memory(by = "module")'),
            ("ops 1B0", "--ops 1B0", "ops(B(1, 0))"),
            ("why B(0, 0)", "--why B(0,0)", "why(B(0, 0))"),
            ("timeline F(0, 1) 1B1", "--timeline --from 0F1 --to 1B1", 'timeline("0F1", "1B1")'),
            ("kept", "--kept", "kept()"),
            ("why 0B0", "--why 0B0", 'why("0B0")'),
            ("waits", "--waits", "waits()"),
            ("critical_path", "--critical-path", "critical_path()"),
            ("graph after fuse mlp", "--graph fuse --match mlp", 'graph("fuse", "mlp")'),
        ]
        for command, flags, call in views:
            with self.subTest(command):
                text = self.succeeds("plan", "p.ppl", *flags.split())
                self.assertGreater(len(text.splitlines()), 2)
                self.write("value.json", self.succeeds("plan", "p.ppl", "--json", *flags.split()))
                asked = f'{command}\n{call}\n{call} == read_json("value.json")'
                self.assertEqual(self.repl(asked, "p.ppl"), 2 * text + "true\n")

    def test_the_timeline_has_any_width(self):
        widths = [1, 2, 5, 11, 12, 13, 30, 59, 60, 80, 333]
        for ranks in [2, 32]:
            asked = "".join(f"width {width}\ntimeline\n0\n" for width in widths)
            sets = ["--set", f"mesh.pp={ranks}", "--set", "layers=32"]
            for width, chart in zip(
                widths, self.repl(asked, "p.ppl", *sets).split("\n0\n"), strict=False
            ):
                lengths = [len(line) for line in chart.splitlines()]
                self.assertEqual(lengths[1 : ranks + 1], [width] * ranks)
                self.assertEqual(max(lengths), width)

    def test_the_timeline_shows_each_job_and_a_fair_share_of_idle_time(self):
        chart = self.succeeds("plan", "p.ppl", "--timeline", "--width", "200").splitlines()
        for rank, row in zip(self.plan("p.ppl")["ranks"], chart[1:], strict=False):
            self.assertEqual(re.findall(r"[FB]\d", row), [job[1:] for job in rank["jobs"]])
        narrow = self.succeeds("plan", "p.ppl", "--timeline", "--width", "24").splitlines()
        self.assertNotRegex("".join(row[2:] for row in narrow[1:3]), r"\d[^-\d]")
        crowded = ["--set", "train.global_batch=256", "--set", "pipeline.layers=[1, 3]"]
        _, _, cells, idle = (
            self.succeeds("plan", "p.ppl", "--timeline", *crowded).splitlines()[1].split()
        )
        self.assertAlmostEqual(100 * cells.count(".") / len(cells), float(idle[:-1]), delta=2)

    def test_a_flag_takes_effect_or_is_refused(self):
        for flags in [
            "--by line",
            "--to 1ms",
            "--csv --kept",
            "--width 50",
            "--timeline --width 0",
            "--svg a --html ./a",
            "--svg - --json",
            "--memory --by foo",
            "--memory --rank abc",
        ]:
            self.fails("plan", "p.ppl", *flags.split(), status=2)
        self.assertIn("no job named `9F0`", self.fails("plan", "p.ppl", "--why", "9F0"))
        self.assertIn("would overwrite", self.fails("plan", "p.ppl", "--html", "p.ppl"))
        other = self.write("other", PROGRAM)
        self.assertIn("overwrite", self.fails("plan", "p.ppl", "--compare", other, "--svg", other))
        self.assertEqual(
            len(self.succeeds("plan", "p.ppl", "--json", "--kept", "--waits").splitlines()), 2
        )

    def test_the_repl_draws_what_the_flags_draw(self):
        self.succeeds("plan", "p.ppl", "--svg", "a.svg", "--html", "a.html")
        self.repl("svg b.svg\nhtml b.html", "p.ppl")
        for kind in ["svg", "html"]:
            first, second = ((self.folder / f"{name}.{kind}").read_text() for name in "ab")
            self.assertEqual(first, second)
            self.assertIn(f"</{kind}>", first)
            self.assertEqual(self.succeeds("plan", "p.ppl", f"--{kind}", "-"), first)


class InTerminal(Session):
    def open(self, *arguments, **options):
        terminal = Terminal(self.folder, "repl", "p.ppl", *arguments, **options)
        self.addCleanup(terminal.close)
        self.assertIn("2 ranks", terminal.read_until("ppl> "))
        return terminal

    def test_editing_and_a_history_that_lasts(self):
        terminal = self.open()
        self.assertEqual(terminal.ask(f"1 + 3{LEFT}2{CTRL_A}10"), "124\n")
        self.assertEqual(terminal.ask('len("é\x7fü日本")'), "3\n")
        terminal.type("sum([1,\r")
        terminal.read_until("...> ")
        self.assertEqual(terminal.ask("2])"), "3\n")
        self.assertEqual(terminal.ask(f"mistake{CTRL_U}7"), "7\n")
        terminal.type(CTRL_D)
        self.assertEqual(terminal.wait(), 0)

        terminal = self.open()
        terminal.type(f"{UP}{UP} * 11\r")
        terminal.read_until("\n33\r\n")
        terminal.read_until("ppl> ")
        terminal.type(f"{CTRL_R}101\x05\r")
        terminal.read_until("\n124\r\n")

    def test_completion(self):
        terminal = self.open()
        self.assertIn("->", terminal.ask(f"pipel{TAB} {{ spl{TAB} = true; sch{TAB} = gp{TAB} }}"))
        self.assertIn("->", terminal.ask(f"recom{TAB} {{ ea{TAB} decod{TAB}; keep swi{TAB} }}"))
        self.assertEqual(terminal.ask(f"plan().ranks[0].mem{TAB}.work{TAB} > 0"), "true\n")
        self.assertIn("After differentiate", terminal.ask(f"grap{TAB} diff{TAB} lm_head"))
        self.write("somewhere/.keep", "")
        self.assertEqual(terminal.ask(f"save some{TAB}x.ppl"), "saved somewhere/x.ppl\n")
        terminal.type(f"why 1W{TAB}")
        terminal.read_until("1W0  1W1  1W2  1W3")

    def test_ctrl_c_stops_anything_and_loses_nothing(self):
        terminal = self.open()
        terminal.ask(f"let a = 5; {SPLIT}")
        state = "[a, plan().step_seconds]"
        before = terminal.ask(state)

        terminal.type("mesh {\r")
        terminal.read_until("...> ")
        terminal.type("pp = 1")
        terminal.read_until("pp = 1")
        terminal.type(CTRL_C)
        terminal.read_until("ppl> ")
        self.assertEqual(terminal.ask(state), before)

        endless = "[len(plan(with { train { seed = i } }).ranks) for i in 0..1000000]"
        for entry in [
            "run 1000000",
            "let a = run().loss",
            'mesh { pp = 1 }; let a = fails([0 for i in 0..9999 for j in 0..9999 if i < 0], "")',
            f"let a = {endless}",
            "mesh { pp = 4 }; train { global_batch = 2048 }; "
            "pipeline { schedule = auto; chunks = 3 }",
        ]:
            with self.subTest(entry):
                terminal.type(entry + "\r")
                busy_from, deadline = terminal.cpu_seconds(), time.monotonic() + 100
                while terminal.cpu_seconds() < busy_from + 0.1 and time.monotonic() < deadline:
                    time.sleep(0.01)
                terminal.type(CTRL_C)
                terminal.read_until("interrupted")
                terminal.read_until("ppl> ")
                self.assertEqual(terminal.ask(state), before)
        self.assertIn("step 1  loss", terminal.ask("run 1"))
        self.assertIn("error", terminal.ask("a.b"))
        self.assertIn("`--set layers=...`", terminal.ask("let layers = 2"))
        terminal.type("quit\r")
        self.assertEqual(terminal.wait(), 0)

    def test_the_timeline_follows_the_terminal_and_has_color_where_allowed(self):
        terminal = self.open(columns=70)
        for columns in [70, 131]:
            terminal.resize(columns)
            chart = terminal.ask("timeline")
            self.assertIn("\x1b[38;5;", chart)
            self.assertEqual([len(row) for row in plain(chart).splitlines()[1:3]], [columns] * 2)
        for variables in [{"NO_COLOR": "1"}, {"TERM": "dumb"}]:
            self.assertNotIn("\x1b", self.open(**variables).ask("timeline"))


if __name__ == "__main__":
    unittest.main()
