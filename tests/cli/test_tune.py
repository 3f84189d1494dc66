"""`ppl tune`, and pasting what it and `fit` print."""

import itertools
import json
import re
import unittest

from harness import Scratch, ppl

PROGRAM = """\
model llama(layers = 12, dim = 4096, heads = 32, kv_heads = 8, ffn = 14336, vocab = 128256)
cluster { device = a100; memory = 24GiB; per_node = 4 }
data { source = random_tokens(); seq_len = 8192 }
train { steps = 1; global_batch = 16; precision = bf16 }
"""

RULES = ["", "each decoder_layer", "each decoder_layer; keep flash_attn", "each mlp"]

SMALL = PROGRAM.replace("layers = 12", "layers = 4").replace("24GiB", "40GiB")


def peak(plan):
    return max(rank["memory"]["peak"] for rank in plan["ranks"])


def listed(errors):
    """The seconds that each plan takes more than the first, in percent, its GiB and its mesh."""
    rows = errors.split("runners-up:\n")[1]
    pattern = r"^ *[\d.]+ m?s +(?:([-+][\d.]+)%)? +([\d.]+) GiB  (dp \d+, tp \d+, pp \d+)"
    found = re.findall(pattern, rows, re.MULTILINE)
    return [(float(change or 0), float(memory), mesh) for change, memory, mesh in found]


class Tune(Scratch):
    def test_its_blocks_append_and_beat_a_grid(self):
        self.write("p.ppl", PROGRAM)
        result = ppl("tune", "p.ppl", "--ranks", 8, cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        plans = listed(result.stderr)
        self.assertGreaterEqual(len({mesh for _, _, mesh in plans}), 3)
        leaner = [change for change, memory, _ in plans if memory < plans[0][1] / 1.1]
        fastest = min(change for change, _, _ in plans)
        self.assertGreater(min(leaner) - fastest, 1.9, result.stderr)
        tuned = self.plan(self.write("tuned.ppl", PROGRAM + result.stdout))
        self.assertTrue(tuned["fits"])
        self.assertAlmostEqual(peak(tuned) / 2**30, plans[0][1], delta=0.051)
        self.assertEqual(tuned["mesh"]["dp"] * tuned["mesh"]["tp"] * tuned["mesh"]["pp"], 8)

        grid = [
            f"with {{ mesh {{ tp = {tp}; pp = {pp}; dp = {8 // tp // pp}; zero = {zero}\n"
            f"sequence_parallel = true }}; pipeline {{ chunks = {chunks} }}\n"
            f"recompute {{ {rules} }} }}"
            for tp, pp, zero, chunks, rules in itertools.product(
                [1, 2, 4], [1, 2, 4], [1, 3], [1, 3], RULES
            )
            if tp * pp <= 8
        ]
        check = f"""
            let plans = [plan(program) for program in [{", ".join(grid)}]]
            let fitting = [[p.step_seconds, max([rank.memory.peak for rank in p.ranks])]
                           for p in plans if p.fits]
            test "some fit" {{ expect len(fitting) > 10 }}
            test "none is faster, but by under 2% and in more memory" {{
              let seconds = {json.dumps(tuned["step_seconds"])}
              let faster = [p for p in fitting if p[0] < seconds]
              expect [p for p in faster if p[0] < 0.98 * seconds or p[1] <= {peak(tuned)}] == []
            }}
        """
        self.assertIn("2 passed", self.succeeds("test", self.write("grid.ppl", PROGRAM + check)))

    def test_it_keeps_what_is_set(self):
        self.write("p.ppl", SMALL + "let size = 1; train { micro_batch = size }\n")
        for settings, expected in [
            (["mesh.tp=1", "mesh.dp=1", "mesh.zero=2", "size=2"], ["pp = 2", "micro_batch = 2"]),
            (["mesh.pp=2", "pipeline.schedule=zb_v", "size=1"], ["chunks = 2"]),
            (["mesh.tp=2", "pipeline.schedule=auto", "pipeline.split_backward=true"], []),
        ]:
            flags = [f"--set={setting}" for setting in settings]
            result = ppl("tune", "p.ppl", "--ranks", 2, *flags, cwd=self.folder)
            self.assertEqual(result.returncode, 0, result.stderr)
            pins = [pin.split(".")[1].replace("=", " = ") for pin in settings if "." in pin]
            for words in pins + expected:
                self.assertRegex(result.stdout, words + "[; ]")
            self.assertEqual(len({mesh for _, _, mesh in listed(result.stderr)}), 1)
        error = self.fails("tune", "p.ppl", "--ranks", 8, "--set", "mesh.tp=3")
        self.assertIn("no mesh of 8 ranks has `mesh.tp` = 3", error)

    def test_long_samples_are_shared_out(self):
        self.write("p.ppl", SMALL + "data { seq_len = 65536 }; train { global_batch = 1 }")
        pins = [f"--set=mesh.{axis}=1" for axis in ("dp", "tp", "pp")]
        self.assertIn("cp = 4", ppl("tune", "p.ppl", "--ranks", 4, *pins, cwd=self.folder).stdout)

    def test_experts_are_shared_out(self):
        model = "mixtral(layers = 2, dim = 4096, heads = 32, ffn = 14336, vocab = 32000)"
        self.write("p.ppl", f"{PROGRAM}model {model}")
        result = ppl("tune", "p.ppl", "--ranks", 4, "--set=mesh.pp=1", cwd=self.folder)
        self.assertRegex(result.stdout, "ep = [24];")

    def test_a_plan_must_fit_on_the_host_too(self):
        self.write("p.ppl", SMALL + "train { optimizer_state = host }; cluster { host_memory = 1 }")
        self.assertIn("the host's memory", self.fails("tune", "p.ppl", "--ranks", 2))

    def test_when_nothing_fits_it_says_what_would(self):
        self.write("p.ppl", PROGRAM)
        error = self.fails("tune", "p.ppl", "--ranks", 2, "--set", "cluster.memory=20GiB")
        self.assertRegex(error, r"no plan fits on 2 ranks: the leanest is over by [\d.]+ GiB")
        self.assertIn("and so would 4 ranks", error)

    def test_the_memory_that_it_asks_for_is_enough(self):
        self.write("p.ppl", PROGRAM)
        error = self.fails("tune", "p.ppl", "--ranks", 2)
        memory = "cluster.memory=" + error.split("a `cluster.memory` of ")[1].split()[0]
        result = ppl("tune", "p.ppl", "--ranks", 2, "--set", memory, cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_small_kernels_get_the_largest_micro_batch(self):
        small = "model gpt2(2, 64, 2, 256, 32); data { seq_len = 32 }; train { global_batch = 7 }"
        result = ppl("tune", self.write("p.ppl", PROGRAM + small), "--ranks", 1, cwd=self.folder)
        self.assertIn("train { micro_batch = 7 }", result.stdout)
        self.assertIn("chunks = 1;", result.stdout)

    def test_mistakes(self):
        self.write("p.ppl", PROGRAM)
        self.fails("tune", "p.ppl", status=2)
        self.fails("tune", "p.ppl", "--ranks", 0, status=2)
        self.write("q.ppl", PROGRAM.replace("seq_len = 8192", ""))
        self.assertIn("`data.seq_len` is not set", self.fails("tune", "q.ppl", "--ranks", 2))

    def test_the_rules_that_fit_prints_give_the_same_plan(self):
        program = PROGRAM + "mesh { pp = 4 }; cluster { memory = 30GiB }; recompute { fit }\n"
        self.write("p.ppl", program)
        printed = self.succeeds("plan", "p.ppl").split("# What `fit` chose\n")[1].split("\n\n")[0]
        self.assertIn("each decoder_layer where layer", printed)
        self.assertEqual(self.plan(self.write("q.ppl", program + printed)), self.plan("p.ppl"))

    def test_so_do_those_for_sublayers(self):
        program = PROGRAM + "mesh { pp = 4 }; pipeline { layers = [3.5, 3, 3, 2.5] }\n"
        self.write("p.ppl", program + "recompute { fit }\n")
        printed = self.succeeds("plan", "p.ppl").split("# What `fit` chose\n")[1].split("\n\n")[0]
        self.assertIn("layers = [3.5, 3, 3, 2.5]", printed)
        self.assertIn("each decoder_layer where layer == 3 and stage == 0", printed)
        self.assertEqual(self.plan(self.write("q.ppl", program + printed)), self.plan("p.ppl"))


if __name__ == "__main__":
    unittest.main()
