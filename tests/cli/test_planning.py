"""What the command says of a mesh, and where it gets this machine's speeds."""

import json
import os
import unittest
from unittest import mock

from harness import Scratch, ppl

PROGRAM = """\
model llama(layers = 2, dim = 16, heads = 4, kv_heads = 2, ffn = 24, vocab = 32)
data { source = random_tokens(); seq_len = 8 }
train { steps = 1; global_batch = 4 }
mesh { tp = 4; dp = 2; zero = 1 }
"""


class Planning(Scratch):
    def test_the_plan_shows_the_mesh_and_its_collectives(self):
        text = self.succeeds("plan", self.write("p.ppl", PROGRAM))
        self.assertIn("8 ranks: dp 2 (zero 1) x tp 4 x pp 1", text)
        self.assertIn("self_attn.k_proj.weight and 3 more are split 2 ways", text)
        self.assertRegex(text, r"model.layers.\*.mlp.down_proj:all_reduce +tp +F +512 B +2")

    def test_the_plan_names_the_sublayers_that_each_stage_holds(self):
        self.write("p.ppl", PROGRAM + "mesh { pp = 2 }\npipeline { schedule = vpp; chunks = 2 }\n")
        for counts, labels in [
            ("[0.5, 1, 0.5, 0]", ["0a", "0b-1a", "1b", "none"]),
            ("[0, 1.5, 0, 0.5]", ["none", "0-1a", "none", "1b"]),
            ("[0.5, 0.5, 1, 0]", ["0a", "0b", "1", "none"]),
        ]:
            text = self.succeeds("plan", "p.ppl", "--set", f"pipeline.layers={counts}")
            rows = [line.split()[:3] for line in text.splitlines()]
            first = rows.index(["stage", "rank", "layers"]) + 1
            self.assertEqual([row[2] for row in rows[first : first + 4]], labels)
        self.assertEqual(text.count("ends inside"), 1)
        self.assertIn("ends inside layer 0, before model.layers.0.post_attention_layernorm:", text)

    def test_fp32_by_default_on_gpus_gets_a_hint(self):
        self.write("p.ppl", PROGRAM)
        gpus = ["plan", "p.ppl", "--set", "cluster.device=h100"]
        self.assertRegex(self.succeeds(*gpus), r"precision = bf16 }` multiplies \d+ times as fast")
        self.assertNotIn("precision", self.succeeds(*gpus, "--set", "train.precision=fp32"))
        self.assertNotIn("precision", self.succeeds("plan", "p.ppl"))

    def test_the_summary_has_a_large_batch_on_the_host(self):
        self.write("p.ppl", PROGRAM + "data { seq_len = 8192 }; train { global_batch = 256 }")
        self.assertRegex(self.succeeds("plan", "p.ppl"), r"host +56.0 MiB in each .*; 112 MiB if")

    def test_an_unknown_model_type_gets_advice_that_can_be_followed(self):
        self.write("p.ppl", PROGRAM + 'model from_config("m")')
        cases: list[tuple[dict, str, bool]] = [
            ({"num_experts": 0}, "programs/qwen3.ppl", True),
            ({"sliding_window": 4096}, "programs/qwen3.ppl", True),
            ({"num_local_experts": 8}, "programs/qwen3.ppl", True),
            ({"index_topk": 2048}, "the keys that an indexer picks", False),
            ({"text_config": {"mamba_head_dim": 64}, "vision_config": {}}, "layers; images", False),
        ]
        for keys, words, can_be_written in cases:
            self.write("m/config.json", json.dumps({"model_type": "other"} | keys))
            headline = self.fails("plan", "p.ppl").splitlines()[0]
            self.assertIn(words, headline)
            self.assertEqual("architecture =" in headline, can_be_written)

    def test_a_forced_gather_is_reported_at_its_rule(self):
        self.write("p.ppl", PROGRAM + 'layout { split "*.up_proj.weight" along 1 over tp }\n')
        self.write("q.ppl", PROGRAM + 'layout { split "*layernorm.weight" along 0 over tp }\n')
        self.succeeds("check", "p.ppl")
        for command in ["check", "plan", "run"]:
            result = ppl(command, "q.ppl", cwd=self.folder)
            self.assertEqual(result.returncode, 0)
            self.assertEqual(result.stderr.count("warning: "), 1)
            self.assertIn("q.ppl:5:16", result.stderr)
            self.assertIn("shape [16] whole", result.stderr)
            self.assertIn("slices of shape [4]", result.stderr)

    def test_an_impossible_split_is_refused_at_its_rule(self):
        self.write("p.ppl", PROGRAM + 'layout { split "lm_head" along 1 in 8 parts over tp }\n')
        error = self.fails("check", "p.ppl")
        self.assertIn("p.ppl:5:16", error)
        self.assertIn("[32, 16], which is too small to split along 1 in 8 parts over 4", error)

    def test_speeds_are_measured_once_and_again_if_the_cache_is_damaged(self):
        self.write("p.ppl", PROGRAM)
        cache = self.folder / "cache"
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache)):
            self.plan("p.ppl", "--set", "cluster.device=h100")
            self.assertFalse(cache.exists())
            first = self.plan("p.ppl", "--device", "cpu")
            self.assertEqual(self.plan("p.ppl", "--device", "cpu"), first)
            (file,) = (cache / "ppl").iterdir()
            file.write_text("1e9 nan")
            self.assertGreater(self.plan("p.ppl", "--device", "cpu")["step_seconds"], 0)
            self.assertNotIn("nan", file.read_text())


if __name__ == "__main__":
    unittest.main()
