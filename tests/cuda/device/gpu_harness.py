"""What the tests of `ppl run --device cuda` share. PPL names ppl, or ppl_emulated."""

import json
import os
from unittest import mock

from harness import PPL, Scratch, ppl
from traces import Trace

ON_STAND_IN = os.path.basename(PPL) == "ppl_emulated"

PROGRAM = """
let llama_ = llama(layers = 4, dim = 16, heads = 4, kv_heads = 2, ffn = 24, vocab = 31)
let gpt2_ = gpt2(layers = 4, dim = 12, heads = 3, vocab = 29, positions = 16, dropout = 0.1)
let chosen = llama_
model chosen
mesh { pp = 4 }
data { source = random_tokens(); seq_len = 9 }
train { steps = 4; global_batch = 4; optimizer = adamw(lr = 1e-2, weight_decay = 0.1) }
"""


def environment(**variables):
    return mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()})


def one_gpu():
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return environment(CUDA_VISIBLE_DEVICES=first, PPL_STANDIN_GPUS=1)


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def mesh(**values):
    return settings(
        *(f"mesh.{name}={json.dumps(value)}" for name, value in ({"pp": 1} | values).items())
    )


class OnGpus(Scratch):
    def setUp(self):
        super().setUp()
        self.program = self.write("program.ppl", PROGRAM)

    def run_arguments(self, *arguments, device="cuda"):
        return ["run", self.program, "--device", device, "--log", "log.jsonl", *arguments]

    def logged(self):
        """Each step's loss and gradient norm."""
        lines = (self.folder / "log.jsonl").read_text().splitlines()
        return [json.loads(line)[field] for line in lines for field in ("loss", "grad_norm")]

    def traced(self, microbatches):
        """The trace in t.json, in which rank 0 must have run all its jobs as predicted."""
        trace = Trace((self.folder / "t.json").read_text())
        self.assertEqual(trace.steps(), [1, 2, 3, 4])
        predicted = trace.jobs(0, 1, "predicted")
        self.assertEqual(len(predicted), 2 * microbatches)
        for step in trace.steps():
            self.assertEqual(trace.jobs(0, step), predicted)
        return trace

    def said(self, *arguments, device="cuda"):
        """Standard error, of a run that succeeds."""
        result = ppl(*self.run_arguments(*arguments, device=device), cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("warning", result.stderr)
        return result.stderr

    def curve(self, *arguments, device="cuda"):
        self.said(*arguments, device=device)
        return self.logged()
