"""The command's arguments, its output and its exit status."""

import os
import pty
import subprocess
import unittest

from harness import PPL, ROOT, Scratch

PROGRAM = """\
let width = 16
model llama(layers = 4, dim = width, heads = 2, ffn = 2 * width, vocab = 256)
mesh { pp = 2 }
data { source = random_tokens(); seq_len = 8 }
train { steps = 3; global_batch = 2 }
"""


class Command(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def test_help_and_version(self):
        self.assertRegex(self.succeeds("--version"), r"^ppl \d+\.\d+\.\d+\n$")
        self.assertIn("plan", self.succeeds("--help"))
        self.assertIn("--log", self.succeeds("run", "--help"))

    def test_wrong_usage_has_status_2(self):
        for line in (
            "",
            "train p.ppl",
            "run",
            "run p.ppl p.ppl",
            "run p.ppl --json",
            "run p.ppl --threads 0",
            "run p.ppl --device tpu",
            "plan p.ppl --json --csv",
            "plan p.ppl --set width",
        ):
            with self.subTest(line):
                self.assertTrue(self.fails(*line.split(), status=2))

    def test_an_unknown_command_gets_a_suggestion(self):
        self.assertIn("did you mean `plan`", self.fails("plna", "p.ppl", status=2))

    def test_a_file_that_cant_be_read(self):
        self.assertIn("absent.ppl", self.fails("check", "absent.ppl"))
        self.assertIn("directory", self.fails("check", "."))

    def assert_hints(self, *cases):
        for line, status, hint in cases:
            with self.subTest(line):
                self.assertIn(hint, self.fails(*line.split(), status=status))

    def test_what_is_no_program_gets_the_way_to_one(self):
        self.write("tiny/config.json", "{}")
        self.write("arguments.yaml", "max_steps: 3")
        self.assert_hints(
            ("generate tiny --prompt a", 1, 'model pretrained("tiny")'),
            ("plan tiny/config.json", 1, 'model pretrained("tiny")'),
            ("plan arguments.yaml", 1, "ppl import paddlenlp FILE"),
            ("import arguments.yaml --ranks 2", 2, "ppl import paddlenlp FILE"),
        )

    def test_a_gpu_that_is_named_wrongly(self):
        self.assertIn(
            "--set cluster.device=h100", self.fails("plan", "p.ppl", "--device=h100", status=2)
        )
        self.assertIn("drop the quotes", self.fails("plan", "p.ppl", '--set=cluster.device="h100"'))
        unknown = self.fails("plan", "p.ppl", "--set=cluster.device=h800")
        self.assertIn("`h200`, `b200`", unknown)
        self.assertNotIn("quotes", unknown)

    def test_set_unsets_what_it_contradicts(self):
        self.write("t.txt", "some text " * 100)
        more = 'data { source = text("t.txt") }\ntrain { epochs = 9 }\n'
        more += 'checkpoint { dir = "saved"; every = 1 }\nlet epochs = setting("train.epochs")\n'
        self.write("q.ppl", PROGRAM + more + 'test "t" { expect epochs == none }')
        self.assertEqual(
            len(self.train("q.ppl", "--set=train.steps=2", "--set=checkpoint.dir=none")), 2
        )
        self.assertFalse((self.folder / "saved").exists())
        self.succeeds("test", "q.ppl", "--set=train.steps=2")

    def test_a_long_schedule_is_only_counted(self):
        self.assertIn("1F0 1B0", self.succeeds("plan", "p.ppl"))
        long = self.succeeds("plan", "p.ppl", "--set=train.global_batch=200")
        self.assertRegex(long, r"\n\n800 jobs: .*--csv.*\n$")

    def test_the_log_reads_back_exactly(self):
        log = self.train("p.ppl")
        fields = ["step", "loss", "grad_norm", "lr", "seconds", "tokens_per_s"]
        self.assertEqual([list(line) for line in log], [fields] * 3)
        self.assertEqual([line["step"] for line in log], [1, 2, 3])
        losses = [line["loss"] for line in log]
        self.write("t.ppl", f'import "./p.ppl"\ntest "same" {{ expect run().loss == {losses} }}')
        self.succeeds("test", "t.ppl", "--threads", "3")

    def test_a_log_destroys_nothing(self):
        self.assertIn("overwrite the program", self.fails("run", "p.ppl", "--log", "./p.ppl"))
        self.assertIn("can't write the log", self.fails("run", "p.ppl", "--log", "/dev/full"))
        self.write("old.jsonl", "kept")
        self.fails("run", "p.ppl", "--log", "old.jsonl", "--set", 'data.source=text("none")')
        self.assertEqual((self.folder / "old.jsonl").read_text(), "kept")

    def test_a_terminal_gets_a_progress_bar_and_a_pipe_gets_lines(self):
        self.assertEqual(self.succeeds("run", "p.ppl").count("grad norm"), 3)
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        environment = os.environ | {"TERM": "xterm"}
        subprocess.check_call([PPL, "run", self.folder / "p.ppl"], stdout=terminal, env=environment)
        shown = b""
        while b"3 steps in" not in shown:
            shown += os.read(screen, 1 << 16)
        self.assertRegex(shown.decode(), r"\[#{13} {27}\] 1/3  loss \d\.\d{4}  0:\d\d left")

    def test_json_and_csv_show_one_plan(self):
        plan = self.plan("p.ppl", "--set", "pipeline.layers=even")
        self.assertEqual(plan["microbatches"], 2)
        self.assertEqual(plan["stages"][1], {"rank": 1, "layers": [2, 3]})
        self.assertEqual(plan["ranks"][1]["jobs"], ["1F0", "1B0", "1F1", "1B1"])
        memory = plan["ranks"][0]["memory"]
        self.assertEqual(memory.pop("peak"), sum(memory.values()))
        csv = self.succeeds("plan", "p.ppl", "--csv")
        self.assertEqual(csv, "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")

    def test_a_plan_that_doesnt_fit_is_shown_but_not_run(self):
        huge = ["p.ppl", "--set", "width=65536"]
        self.assertRegex(self.succeeds("plan", *huge), "DOES NOT FIT\n.*device = h100")
        self.assertFalse(self.plan(*huge)["fits"])
        for verb in ("check", "run"):
            self.assertRegex(
                self.fails(verb, *huge), r"(?s)rank \d needs .*p\.ppl:2:.*weights take"
            )
        self.assertIn(
            "this machine's memory", self.fails("run", *huge, "--set=cluster.memory=9TiB")
        )

    def test_set_overrides_lets_and_settings_in_order(self):
        narrow = self.plan("p.ppl")["parameters"]
        self.assertGreater(self.plan("p.ppl", "--set", "width=32")["parameters"], 2 * narrow)
        batches = ["--set", "train.global_batch=3", "--set", "train.global_batch=width // 2"]
        self.assertEqual(self.plan("p.ppl", *batches)["microbatches"], 8)
        self.assertIn("did you mean `width`?", self.fails("plan", "p.ppl", "--set", "widht=2"))
        self.assertIn("--set:1:7", self.fails("plan", "p.ppl", "--set", "train.step=2"))
        self.assertIn("did you mean `mesh.pp`?", self.fails("plan", "p.ppl", "--set", "pp=4"))

    def test_a_flag_or_set_that_another_trainer_takes_gets_a_hint(self):
        self.assert_hints(
            ("run p.ppl --global-batch 3", 2, "write `--set train.global_batch=...`"),
            ("run p.ppl --lr=3", 2, "`adamw(lr = ...)`"),
            ("import paddlenlp --ranks 2 --recompute", 2, "go after `--`"),
            ("plan p.ppl --set train.optimizer.lr=1", 1, "`adamw(lr = ...)`"),
            ("plan p.ppl --set recompute.fit=true", 1, "`recompute` holds rules"),
        )

    def test_what_can_have_no_effect_is_warned_of(self):
        for line, warning in (
            ("run p.ppl --set train.skip=[99]", "has step 99, but the run ends at step 3"),
            ("run p.ppl --device cpu --set cluster.device=h100", "this run is on the CPU"),
            ("plan p.ppl --device cpu --threads 2 --set cluster.device=h100", "`--threads` chang"),
        ):
            with self.subTest(line):
                self.succeeds(*line.split(), warning=warning)

    def test_set_replaces_only_the_first_let(self):
        self.write("t.ppl", 'let n = 10; let n = n * 2; test "n" { expect n == 10 }')
        self.succeeds("test", "t.ppl", "--set", "n=5")

    def test_the_top_level_sees_set(self):
        reads = """
            let steps = setting("train.steps")
            let two = 2
            let ranks = len(plan().ranks)
            train { steps = 9 }
            test "seen" { expect [steps, ranks, setting("train.steps")] == [6, 4, 6] }
        """
        self.write("t.ppl", PROGRAM + reads)
        doubled = 'train.steps=2 * setting("train.steps")'
        self.succeeds("test", "t.ppl", "--set", doubled, "--set", "mesh.pp=2 * two")
        error = self.fails("check", "t.ppl", "--set", "train.steps=two")
        self.assertIn("sees only the names above it", error)

    def test_a_second_import_undoes_no_setting(self):
        self.write("a.ppl", 'import "./p.ppl"; train { global_batch = 6 }')
        self.write("b.ppl", 'import "./p.ppl"; mesh { pp = 4 }')
        plan = self.plan(self.write("both.ppl", 'import "./a.ppl"; import "./b.ppl"'))
        self.assertEqual((plan["microbatches"], len(plan["ranks"])), (6, 4))

    def test_a_failed_comparison_shows_the_first_difference(self):
        weights = "run(steps = 0).weights == run(steps = 1).weights"
        for condition, shown in (
            ("near([1, 2], [1.05, 3], rel = 0.1)", r"at \[1\]\n.*left:  \[1, 2\]\n.*\[1.05, 3\]"),
            ("near(1, 2)", r"left:  1\n.*right: 2\n"),
            ("0..100 == 0..101", r"at \[100\]\n.*left:  nothing\n.*right: 100\n"),
            ("{a: 1} == {a: 1, b: 2}", r'at \["b"\]'),
            (weights, r'at \["model.embed_tokens.weight"\]\[0\]\[0\]\n.*left:  [-.\de]+\n'),
        ):
            with self.subTest(condition):
                self.write("t.ppl", PROGRAM + f'test "t" {{ expect {condition} }}')
                self.assertRegex(self.fails("test", "t.ppl"), shown)

    def test_a_path_starts_at_its_file_or_for_set_at_the_working_directory(self):
        self.write("a [1]/data/x.txt", "x" * 99)
        self.write("a [1]/data/source.ppl", 'data { source = text("*.txt") }')
        main = self.write("a [1]/main.ppl", 'import "../p.ppl"\nimport "./data/source.ppl"')
        self.write("here.txt", "x" * 99)
        by_set = self.train(main, "--set", 'data.source=text("here.txt")')
        self.assertEqual(self.train(main)[2]["loss"], by_set[2]["loss"])

    def test_an_error_shows_its_line_and_a_fix(self):
        self.write("p.ppl", PROGRAM + "recompute {\n  each mlp\n  keep matmul before swiglo\n}\n")
        expected = """\
error: no op or module named `swiglo` in `mlp`
 --> p.ppl:8:22
  |
7 |   each mlp
  |        --- ops are looked up here
8 |   keep matmul before swiglo
  |                      ^^^^^^ matches nothing
  |
help: did you mean `swiglu`?
  |
8 |   keep matmul before swiglu
  |                      ~~~~~~
"""
        self.assertEqual(self.fails("check", "p.ppl"), expected)

    def test_each_mistake_has_a_place_in_the_users_file(self):
        for line in (
            "mesh { pq = 2 }",
            "train { micro_batch = 2; global_batch = 3 }",
            "model llama(layers = 1, dim = 7, heads = 2, ffn = 4, vocab = 9)",
            "pipeline { schedule = fn(r, p, v, m) = reverse(gpipe(r, p, v, m)) }",
            "fn f(n) = f(n + 1); let x = f(0)",
            "let x = " + "[" * 100_000,
            "let x = [i for i in 0..1e18]",
            "let x = 9223372036854775807 + 1",
            'import "./p.ppl"',
            'import "./absent.ppl"',
            "let x = \0",
        ):
            with self.subTest(line[:40]):
                self.write("p.ppl", PROGRAM + line)
                self.assertRegex(
                    self.fails("run", "p.ppl"), r"^error: .*\n *--> (\./)?p\.ppl:6:\d+\n"
                )

    def test_a_byte_order_mark_crlf_and_other_scripts_are_no_mistakes(self):
        text = "\ufeff# 模型\n" + PROGRAM.replace("width", "größe")
        self.assertEqual(
            self.plan(self.write("é.ppl", text.replace("\n", "\r\n"))), self.plan("p.ppl")
        )

    def test_tests_go_on_after_a_failure(self):
        self.write("t/a.ppl", 'test "wrong" { expect 1 + 1 == 3 }\ntest "right" { expect true }')
        self.write("t/b/broken.ppl", "let")
        result = subprocess.run([PPL, "test", "t"], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 1)
        self.assertTrue(result.stdout.endswith("1 passed, 2 failed\n"), result.stdout)
        self.assertIn("left:  2", result.stderr)
        self.assertIn("no `test` block", self.fails("test", "p.ppl"))

    def test_the_examples_fit(self):
        programs = sorted((ROOT / "programs").glob("*.ppl"))
        self.assertTrue(programs)
        for program in programs:
            self.assertTrue(self.plan(program)["fits"])


if __name__ == "__main__":
    unittest.main()
