"""stdlib's schedules against PyTorch's own orders, and split ones against an independent judge."""

import json
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

from harness import ROOT, Scratch

SHARED = Path(os.environ["PPL_SHARED"])
SAMPLES = SHARED / "schedules/pytorch"

PROGRAM = """
model llama(layers = 12, dim = 256, heads = 4, kv_heads = 2, ffn = 768, vocab = 256)
data { seq_len = 256 }
"""

TRAINING = f"""
import {json.dumps(str(ROOT / "tests/programs/common/tiny.ppl"))}
model tiny_gpt2(layers = 12)

# It is refused until the program allows that. It then has the bits of one rank whose backward jobs
# descend too, and but for rounding the losses of the usual order.
fn adds_in_its_own_order(program) {{
  fn descending(rank, ranks, chunks, count) =
    [F(0, m) for m in 0..count] + [B(0, m) for m in reverse(0..count)]
  let free = program + with {{ train {{ deterministic = false }} }}
  let trained = outcome(free)
  fails(plan(program), "deterministic") and
    trained == outcome(free + one_rank + with {{ pipeline {{ schedule = descending }} }}) and
    near(trained.loss, outcome(program + one_rank).loss)
}}
"""


def rows(text):
    return [[cell for cell in line.split(",") if cell] for line in text.split()]


class Schedules(Scratch):
    def csv(self, ranks, chunks, microbatches, *settings):
        counts = (
            f"mesh.pp={ranks}",
            f"pipeline.chunks={chunks}",
            f"train.global_batch={microbatches}",
        )
        overrides = [f"--set={setting}" for setting in counts + settings]
        return self.succeeds("plan", "--csv", self.write("p.ppl", PROGRAM), *overrides)

    def assert_order(self, sample, schedule):
        counts = re.findall(r"-[pvm](\d+)", sample)
        order = self.csv(*counts, f"pipeline.schedule={schedule}", "train.deterministic=false")
        self.assertEqual(rows(order), rows((SAMPLES / f"{sample}.csv").read_text()), sample)

    def makespan(self, *settings):
        """Of vpp on 4 ranks with 3 chunks and 4 microbatches, if each job takes one unit."""
        stage = {"forward": 1, "input": 1, "weight": 1, "memory": 1, "weight_memory": 1}
        case = {"ranks": 4, "microbatches": 4, "latency": 0, "memory_limit": 12}
        files = (
            self.write("case.json", json.dumps(case | {"stages": [stage] * 12})),
            self.write("order.csv", self.csv(4, 3, 4, *settings)),
        )
        judge = [sys.executable, str(SHARED / "tools/schedule_check.py"), *files]
        return json.loads(subprocess.check_output(judge, cwd=self.folder))["makespan"]

    def test_stdlib_has_pytorchs_orders(self):
        for schedule, samples in {
            "gpipe": ["GPipe-p4-v1-m8"],
            "one_f_one_b": ["1F1B-p3-v1-m7", "1F1B-p4-v1-m8"],
            "vpp": ["Interleaved1F1B-p2-v2-m4", "Interleaved1F1B-p4-v2-m8", "1F1B-p4-v1-m8"],
            "zb_v": ["ZBVZeroBubble-p2-v2-m4", "ZBVZeroBubble-p4-v2-m3", "ZBVZeroBubble-p4-v2-m8"],
        }.items():
            for sample in samples:
                self.assert_order(sample, schedule)

    def test_every_sample_is_read_and_written_back(self):
        samples = sorted(SAMPLES.glob("*.csv"))
        self.assertGreater(len(samples), 10)
        for sample in samples:
            self.assert_order(sample.stem, f"from_csv({json.dumps(str(sample))})")

    def test_every_sample_trains_to_the_bits_of_one_rank(self):
        tests = []
        for sample in sorted(SAMPLES.glob("*.csv")):
            ranks, chunks, microbatches = re.findall(r"-[pvm](\d+)", sample.stem)
            # Its backward jobs descend, so its gradients add up in another order.
            descends = sample.stem.startswith("LoopedBFS")
            tests.append(f"""
                test "{sample.stem}" {{
                  let program = with {{
                    mesh {{ pp = {ranks} }}
                    pipeline {{ schedule = from_csv({json.dumps(str(sample))}); chunks = {chunks} }}
                    train {{ global_batch = {microbatches} }}
                  }}
                  expect {"adds_in_its_own_order" if descends else "same_bits"}(program)
                }}""")
        output = self.succeeds("test", self.write("t.ppl", TRAINING + "".join(tests)))
        self.assertIn(f"{len(tests)} passed", output)
        self.assertIn("LoopedBFS", output)

    def test_splitting_fills_the_gaps_of_megatrons_order(self):
        self.assertEqual(self.makespan(), 45)
        for layers in ("even", "balanced"):
            split = self.makespan("pipeline.split_backward=true", f"pipeline.layers={layers}")
            self.assertLessEqual(split, 40, layers)


if __name__ == "__main__":
    unittest.main()
