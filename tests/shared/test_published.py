"""Predictions against published runs on H100s and B200s. docs/planning.md has the table.

Each run is planned as it was run. None used deterministic attention, and only NeMo's overlapped
`tp`'s collectives with their products. With -v, this prints the table's figures.
"""

import json
import os
import statistics
import sys
import unittest
from pathlib import Path

from harness import Scratch

PUBLISHED = Path(os.environ["PPL_SHARED"]).resolve() / "published"
RUNS = json.loads((PUBLISHED / "runs.json").read_text())
ROWS = RUNS["rows"]


DEEPSEEK = "deepseek_v3(dim = 7168, heads = 128, ffn = 18432, expert_ffn = 2048, vocab = 129280, "
MIXTURES = {
    "deepseek-v3": DEEPSEEK + "layers = 61)",
    "deepseek-v3-4-layers": DEEPSEEK + "layers = 4, dense_layers = 1)",
    "gpt-oss-120b": "gpt_oss(layers = 36, dim = 2880, heads = 64, kv_heads = 8, head_dim = 64, "
    "ffn = 2880, vocab = 201088, experts = 128)",
    "grok1-314b": "mixtral(layers = 64, dim = 6144, heads = 48, kv_heads = 8, ffn = 32768, "
    "vocab = 131072)",
    "qwen3-30b-a3b": "qwen3_moe(layers = 48, dim = 2048, heads = 32, kv_heads = 4, head_dim = 128, "
    "expert_ffn = 768, vocab = 151936)",
}


def program_of(row):
    """For a run that has no program of its own."""
    sizes = [f"{key} = {n}" for key, n in RUNS["models"][row["model"]].items() if key != "family"]
    model = MIXTURES.get(row["model"], f"llama({', '.join(sizes)})")
    axes = ("dp", "cp", "tp", "pp", "sequence_parallel", "zero")
    mesh = [f"{key} = {json.dumps(row[key])}" for key in axes]
    mesh += [f"ep = {row['ep']}", "expert_capacity = 1"]
    mesh += [] if row["system"].startswith("NeMo") else ["tp_blocks = 1"]
    return f"""
        model {model}
        cluster {{ device = {row["gpu"].lower()} }}
        mesh {{ {"; ".join(mesh)} }}
        pipeline {{ chunks = {row["virtual_chunks"]}; layers = even }}
        data {{ seq_len = {row["seq_len"]} }}
        train {{
          global_batch = {row["global_batch"]}; micro_batch = {row["micro_batch"]}
          precision = bf16; whole_logits = true; deterministic = false
        }}
    """


def step_error(plan, row):
    """The predicted step's relative error against the published one."""
    error = plan["step_seconds"] / row["step_seconds"] - 1
    if "-v" in sys.argv:
        print(f"{row['id']}: {plan['step_seconds']:.2f} ({error:+.0%})")
    return error


class Published(Scratch):
    def planned(self, name, *settings):
        options = [word for setting in settings for word in ("--set", setting)]
        return self.plan(str(PUBLISHED / f"{name}.ppl"), *options)

    def as_it_ran(self, row):
        settings = ["train.deterministic=false"]
        if not row["system"].startswith("NeMo"):
            settings.append("mesh.tp_blocks=1")
        if "500 W" in row["gpu"]:
            settings.append("cluster.device=h100_500w")
        return self.planned(row["id"], *settings)

    def test_times_and_memory(self):
        errors = []
        for row in (row for row in ROWS if row["kind"] == "dense"):
            plan = self.as_it_ran(row)
            errors.append(step_error(plan, row))
            with self.subTest(row["id"]):
                self.assertLessEqual(abs(errors[-1]), 0.2)
                if row.get("memory_measure") == "peak allocated":
                    peak = max(rank["memory"]["peak"] for rank in plan["ranks"]) / 2**30
                    self.assertAlmostEqual(
                        peak / row["published"]["peak_memory_gib"], 1, delta=0.03
                    )
        self.assertEqual(len(errors), 14)
        self.assertLessEqual(statistics.median(map(abs, errors)), 0.08)

    def test_context_parallelism(self):
        rows = [row for row in ROWS if row["kind"] == "context_parallel"]
        self.assertEqual(len(rows), 6)
        for row in rows:
            self.write("p.ppl", program_of(row))
            error = step_error(self.plan("p.ppl"), row)
            with self.subTest(row["id"]):
                self.assertLessEqual(abs(error), 0.2)

    def test_experts(self):
        rows = [row for row in ROWS if row["kind"] == "moe"]
        self.assertEqual(len(rows), 6)
        for row in rows:
            # Where Megatron gives whole experts to the ranks of `tp`, ppl needs `cp` for that.
            folded = {"cp": row["tp"], "tp": 1, "sequence_parallel": False}
            program = program_of(row | folded if row["ep"] > row["dp"] * row["cp"] else row)
            self.write("p.ppl", program + "cluster { memory = 1TiB }")
            error = step_error(self.plan("p.ppl"), row)
            with self.subTest(row["id"]):
                self.assertLessEqual(abs(error), 0.25)

    def test_a_step_grows_little_from_4_replicas_to_512(self):
        for chunks in (1, 8):
            few, many = (
                self.planned(f"nemo_nemotron_15b_{gpus}", f"pipeline.chunks={chunks}")
                for gpus in (16, 2048)
            )
            self.assertLessEqual(many["step_seconds"] / few["step_seconds"], 1.12)


if __name__ == "__main__":
    unittest.main()
