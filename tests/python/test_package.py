"""The installed package, beside the checkout's command, which PPL names."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import ppl
from launching import OPEN_MPI

ROOT = Path(__file__).resolve().parents[2]
TEXT = "".join(f"{n} times {n} is {n * n}. " for n in range(200))
PROGRAM = """\
let name = "text.txt"
model llama(layers = 2, dim = 16, heads = 2, ffn = 32, vocab = 256)
mesh { pp = 2 }
data { source = text(name); validation = text(name); seq_len = 8; shuffle = false }
train { steps = 4; global_batch = 2; eval_samples = 2; optimizer = adamw(lr = 1e-2) }
"""
# What the program reads from its file.
BATCHES = [
    np.array([list(TEXT.encode()[8 * row :][:9]) for row in (2 * step, 2 * step + 1)])
    for step in range(4)
]


def command(*arguments):
    return subprocess.check_output([os.environ["PPL"], *arguments], text=True)


def losses(steps):
    return [step.loss for step in steps]


def press_ctrl_c(after):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    threading.Timer(after, os.kill, [os.getpid(), signal.SIGINT]).start()


class Scratch(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="ppl-test-")
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)
        Path("text.txt").write_text(TEXT)
        Path("p.ppl").write_text(PROGRAM)
        self.program = ppl.Program.from_file("p.ppl")
        self.saving = self.program.copy().set("checkpoint.dir", Path("saved"))

    def logged(self):
        command("run", "p.ppl", "--log", "log.jsonl")
        return [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]

    def expected(self):
        return [line["loss"] for line in self.logged()]


class Plans(Scratch):
    def test_a_plan_and_its_views_are_the_commands(self):
        plan = self.program.plan()
        self.assertEqual(plan.record, json.loads(command("plan", "p.ppl", "--json")))
        self.assertEqual((plan.pp, plan.ranks[1].jobs[0], plan.stages[1].rank), (2, "1F0", 1))
        for view, flags in [
            (plan.timeline(end="1F1"), ["--timeline", "--to=1F1"]),
            (plan.memory(1, by="module"), ["--memory", "--rank=1", "--by=module"]),
            (plan.ops("0F0"), ["--ops=0F0"]),
            (plan.kept(), ["--kept"]),
            (plan.why("1F0"), ["--why=1F0"]),
            (plan.waits(), ["--waits"]),
            (plan.critical_path(), ["--critical-path"]),
            (plan.graph("trace", match="mlp"), ["--graph=trace", "--match=mlp"]),
            (plan.compare("mesh { pp = 1 }"), ["--compare=mesh { pp = 1 }"]),
        ]:
            self.assertEqual(view.text, command("plan", "p.ppl", *flags, "--width=100"))
            self.assertEqual(view.value, json.loads(command("plan", "p.ppl", *flags, "--json")))
        self.assertEqual(plan.html(), command("plan", "p.ppl", "--html=-"))
        self.assertTrue(ElementTree.fromstring(plan._repr_svg_()).tag.endswith("svg"))

    def test_a_view_is_never_of_another_plan(self):
        plan = self.program.plan()
        self.program.set("mesh.pp", 1)
        self.assertIn("1F0", plan.ops("1F0").text)
        late = self.program.plan()
        Path("p.ppl").write_text(PROGRAM + "train { global_batch = 4 }")
        self.assertRaisesRegex(ppl.Error, "have changed", late.waits)

    def test_what_tune_finds_can_be_appended(self):
        program = self.program.append("cluster { device = h100 }").set("mesh.tp", np.int64(2))
        best = ppl.tune(program, 4)[0]
        plan = program.append(best.blocks).plan()
        self.assertEqual((plan.tp, plan.dp * plan.pp, best.fits), (2, 2, True))
        self.assertEqual(plan.step_seconds, best.step_seconds)

    def test_a_string_is_never_code(self):
        name = 'naïve "); error("run'
        shutil.copy("text.txt", name)
        self.assertEqual(losses(ppl.Run(self.program.set("name", name))), self.expected())

    def test_an_error_has_its_place(self):
        with self.assertRaises(ppl.Error) as caught:
            ppl.Program.from_text("\nmodel lama()", "mine.ppl").plan()
        error = caught.exception
        self.assertEqual((error.file, error.line, error.column), ("mine.ppl", 2, 7))
        self.assertEqual((error.headline, error.kind), ("unknown name `lama`", "failure"))

    def test_wrong_arguments_raise(self):
        program: Any = self.program  # The type checker would refuse most of these too.
        module: Any = ppl
        plan = program.plan()
        for kind, call in [
            (TypeError, lambda: program.set("train.skip", [1])),
            (TypeError, lambda: program.set(None, 1)),
            (TypeError, lambda: program.plan(threads=1.5)),
            (TypeError, lambda: module.Program("p.ppl")),
            (TypeError, lambda: module.Run("p.ppl")),
            (TypeError, lambda: module.generate(program, [1, 2])),
            (ValueError, lambda: program.plan(device="tpu")),
            (ValueError, lambda: module.export(program, "out", precision="fp8")),
            (ppl.Error, lambda: program.plan(threads=0)),
            (ppl.Error, lambda: program.copy().set("train.steps", 2**70).plan()),
            (ppl.Error, lambda: ppl.Program.from_file("absent\udcff.ppl").plan()),
            (ppl.Error, lambda: ppl.tune(program, 0)),
            (ppl.Error, lambda: plan.ops("9F9")),
            (ppl.Error, lambda: plan.timeline(width=0)),
            (ppl.Error, lambda: ppl.export(program, "out")),
        ]:
            self.assertRaises(kind, call)
        self.assertEqual(program.plan().record, plan.record)

    def test_ctrl_c_ends_a_search(self):
        press_ctrl_c(after=0.5)
        start = time.monotonic()
        with self.assertRaises(KeyboardInterrupt):
            ppl.tune(ppl.Program.from_file(ROOT / "programs/deepseek_v3.ppl"), 2048)
        self.assertLess(time.monotonic() - start, 30)  # The whole search takes minutes.


class Runs(Scratch):
    def test_steps_have_the_bits_of_the_command(self):
        for step, line in zip_longest(ppl.Run(self.program), self.logged()):
            self.assertEqual({"step", *step.values()}, line.keys())
            for name in line.keys() & {"loss", "grad_norm", "lr", "val_loss"}:
                self.assertEqual(step.values()[name], line[name])

    def test_so_have_batches_of_any_form(self):
        first, second, third, fourth = BATCHES
        batches = [
            first.tolist(),
            np.asfortranarray(second.astype(">u2")),
            ppl.Batch(third[:, :-1], third[:, 1:]),
            {"tokens": fourth[:, :-1], "targets": fourth[:, 1:]},
        ]
        self.assertEqual(losses(ppl.Run(self.program, iter(batches))), self.expected())

    def test_a_batch_that_is_refused_changes_nothing(self):
        run = ppl.Run(self.program.take_batches_from_host())
        good = BATCHES[0]
        for kind, words, batch in [
            (TypeError, "integers", good * 1.0),
            (TypeError, "integers", "text"),
            (TypeError, "input_ids", {"input_ids": good}),
            (ValueError, r"needs \(2, 9\)", good.T),
            (ValueError, r"needs \(2, 8\)", ppl.Batch(good, good)),
            (ValueError, "32 bits", good + 2**32),
            (ppl.Error, "vocabulary", good + 256),
            (ppl.Error, "has none", None),
        ]:
            self.assertRaisesRegex(kind, words, run.step, batch)
        self.assertEqual([run.step(batch).loss for batch in BATCHES], self.expected())

    def test_a_resumed_run_passes_over_the_batches_that_it_has_seen(self):
        with self.assertWarnsRegex(ppl.ProgramWarning, "ended after 1 of 4"):
            found = losses(ppl.Run(self.saving, BATCHES[:1]))
        with ppl.Run(self.saving, BATCHES) as run:
            found.append(next(iter(run)).loss)
        self.assertEqual(found + losses(ppl.Run(self.saving, BATCHES)), self.expected())

    def test_ctrl_c_saves_and_the_run_can_go_on(self):
        run = ppl.Run(self.saving.set("train.steps", 10**6))
        press_ctrl_c(after=0.2)
        self.assertRaises(KeyboardInterrupt, list, run)
        saved = [int(path.name[5:]) for path in Path("saved").glob("step-*")]
        self.assertEqual([run.step().step - 1], saved)

    def test_threads_take_turns(self):
        run = ppl.Run(self.program)
        with ThreadPoolExecutor(4) as pool:
            steps = sorted(pool.map(lambda _: run.step(), range(4)), key=lambda step: step.step)
        self.assertEqual(losses(steps), self.expected())

    def test_a_run_that_is_closed_or_forked_raises(self):
        script = """if True:
            import os, sys, ppl
            run = ppl.Run(ppl.Program.from_file("p.ppl"))
            if os.fork():
                os.wait()
                run.step()
                run.close()
            try:
                run.step()
            except ValueError as error:
                print(error)
        """
        printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
        self.assertRegex(printed, "process that made it\n.*closed")

    def test_the_trained_model_is_read_evaluated_sampled_and_exported(self):
        run = ppl.Run(self.saving)
        last = list(run)[-1]
        validation = ppl.evaluate(self.saving)
        self.assertEqual((validation.step, validation.values), (4, {"val_loss": last.val_loss}))
        options = ['--set=checkpoint.dir="saved"', "--prompt=1 t", "--tokens=5"]
        printed = command("generate", "p.ppl", *options)
        self.assertEqual(ppl.generate(self.saving, "1 t", tokens=5).strip(), printed.strip())
        self.assertEqual(ppl.export(self.saving, "out").step, 4)
        again = ppl.Run(self.program.set_expression("model", 'pretrained("out")'))
        self.assertEqual(run.weights["lm_head.weight"].shape, (256, 16))
        np.testing.assert_equal(dict(again.weights), dict(run.weights))

    @unittest.skipUnless(shutil.which("mpirun"), "it needs mpirun")
    def test_a_team_of_processes(self):
        script = """if True:
            import ppl
            with ppl.Team() as team:
                steps = list(ppl.Run(ppl.Program.from_file("p.ppl"), team=team))
                if team.rank == 0:
                    print([team.size] + [step.loss for step in steps])
        """
        launch = ["mpirun", "-n", "2", sys.executable, "-c", script]
        printed = subprocess.check_output(launch, env=os.environ | OPEN_MPI, timeout=200)
        self.assertEqual(json.loads(printed), [2, *self.expected()])


class Neighbours(Scratch):
    @unittest.skipUnless(find_spec("torch"), "it needs PyTorch")
    def test_it_takes_turns_with_pytorch_whichever_comes_first(self):
        script = """if True:
            import {}
            losses = []
            for step in ppl.Run(ppl.Program.from_file("p.ppl")):
                assert (torch.ones(99, 99) @ torch.ones(99, 99)).sum() == 99**3
                losses.append(step.loss)
            for fails in (ppl.Program.from_text("mesh {{").plan, lambda: torch.ones(2).view(3)):
                try:
                    fails()
                except (ppl.Error, RuntimeError) as error:
                    losses.append(type(error).__name__)
            print(losses)
        """
        for order in ("ppl, torch", "torch, ppl"):
            printed = subprocess.check_output([sys.executable, "-c", script.format(order)])
            self.assertEqual(printed.decode(), f"{[*self.expected(), 'Error', 'RuntimeError']}\n")

    def test_nvidias_wheels_are_named_to_the_library(self):
        Path("packages/nvidia/cudnn/lib").mkdir(parents=True)
        script = "import os, ppl; print(os.environ['PPL_NVIDIA_WHEELS'])"
        variables = os.environ | {"PYTHONPATH": "packages"}
        variables.pop("PPL_NVIDIA_WHEELS", None)
        printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
        self.assertIn(str(Path("packages/nvidia").resolve()), printed.strip().split(":"))


class Manual(Scratch):
    def test_its_examples_run(self):
        page = (ROOT / "docs/python.md").read_text()
        script = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        self.assertRegex(printed, r"(?s)\n3 \d\.\d+\n.*Rank \d+ peaks.*\n0\.\d+ \d\.\d+\n")
