"""What a plan says before a run holds in the run."""

import json
import os
import re
import subprocess
import unittest

from harness import NO_GPU, PPL, SANITIZED, Scratch

# Llama's layers, with a gate in the MLP or without one.
PROGRAM = """\
let dim = 128; let ffn = 1024; let kv_heads = 8; let gated = true; let attention = flash_attention
let seq_len = 256

module ungated(dim, ffn) {
  let up_proj = linear(dim, ffn)
  let down_proj = linear(ffn, dim)
  forward(x) = down_proj(relu(up_proj(x)))
}

module block() {
  let self_attn = llama_attention({
    dim: dim, heads: 8, kv_heads: kv_heads, head_dim: dim // 8, attention: attention
    frequencies: rope_frequencies(dim // 8), qkv_bias: false, o_bias: false
    std: 0.02, attention_dropout: 0
  })
  let mlp = if gated then mlp(dim, ffn) else ungated(dim, ffn)
  forward(x, positions) {
    let x = x + self_attn(x, positions)
    x + mlp(x)
  }
}

module net() {
  let embed = embedding_layer(64, dim)
  let layers = [block() for i in 0..4]
  let head = linear(dim, 64)
  forward(batch) = head(fold(layers, embed(batch.tokens), fn(x, layer) = layer(x, batch.positions)))
}

model net()
mesh { pp = 2 }
pipeline { schedule = gpipe; layers = even }
data { source = random_tokens(); seq_len = seq_len }
train { steps = 1; global_batch = 4; micro_batch = 2 }
"""
# The binary and its libraries take the same in a run of next to nothing, but for oneDNN's code for
# larger products. That was up to 2.5 MiB, in runs of 70 to 150 MiB.
ALLOWANCE = 4 << 20
TINY = {"dim": 16, "ffn": 8, "seq_len": 4}


def sets(changes):
    return [word for name, value in changes.items() for word in ["--set", f"{name}={value}"]]


TILTED = """
let dim = 256
module tilted() {
  let embed = embedding_layer(8, dim)
  let experts = expert_mlp(4, dim, 8)
  let head = linear(dim, 8)
  forward(batch) {
    let choices = reshape(batch.tokens, batch.tokens.shape + [1]) * 0 * arange(4)
    head(route(embed(batch.tokens), choices, choices + 0.5, 4, experts))
  }
}
model tilted()
mesh { dp = 4; ep = 4; expert_capacity = 1 }
data { source = random_tokens(); seq_len = 2048 }
train { steps = 1; global_batch = 4 }
"""


class Inspecting(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def test_a_limit_that_only_the_first_stage_exceeds_is_reported_before_the_run(self):
        changes = {"pipeline.schedule": "one_f_one_b", "train.global_batch": 16}
        first, last = self.plan("p.ppl", *sets(changes))["ranks"]
        peak, job = first["memory"]["peak"], first["peak_job"]
        self.assertGreater(peak, last["memory"]["peak"])
        tight = sets({**changes, "cluster.memory": last["memory"]["peak"]})

        self.assertEqual(self.succeeds("plan", "p.ppl", *tight).count("over by"), 1)
        view = " ".join(self.succeeds("plan", "p.ppl", "--memory", *tight).split())
        self.assertRegex(view, rf"Rank 0 peaks at .* \({peak} bytes\) during {job}, .* OVER")
        for command in [["check"], ["run", "--log", "log.jsonl"]]:
            error = self.fails(*command, "p.ppl", *tight)
            self.assertRegex(error, rf"(?s)rank 0 needs .* \({peak} bytes\).* during job {job}")
        self.assertFalse((self.folder / "log.jsonl").exists())

    def unplanned_bytes(self, changes):
        """By how much the run's resident memory passes its plan's, and the plan."""
        arguments = ["p.ppl", "--threads", "1", *sets(changes)]
        plan = self.plan(*arguments)
        command = [PPL, "run", *arguments]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL) as run:
            _, status, usage = os.wait4(run.pid, 0)
        self.assertEqual(status, 0)
        return 1024 * usage.ru_maxrss - sum(rank["memory"]["peak"] for rank in plan["ranks"]), plan

    def test_bytes_agree_with_a_run_and_flops_with_a_hand_count(self):
        variants: list[dict] = [{}, {"train.precision": "bf16"}, {"attention": "plain_attention"}]
        variants += [{"ffn": 1536}, {"gated": "false"}, {"kv_heads": 1}]
        totals = []
        for changes in variants:
            with self.subTest(changes):
                excess, plan = self.unplanned_bytes(changes)
                totals.append(sum(rank["memory"]["peak"] for rank in plan["ranks"]))
                if not SANITIZED:  # Shadow memory is in no plan.
                    base, _ = self.unplanned_bytes({**changes, **TINY})
                    self.assertAlmostEqual(excess, base, delta=ALLOWANCE)

                keys, ffn = 16 * changes.get("kv_heads", 8), changes.get("ffn", 1024)
                layer = 128 * (2 * 128 + 2 * keys + (2 if "gated" in changes else 3) * ffn)
                weights = 2 * layer + 64 * 128  # Of each rank.
                sizes = [2, 4, 12] if "train.precision" in changes else [4, 4, 8]
                for rank in plan["ranks"]:
                    state = [rank["memory"][kind] for kind in ["weights", "gradients", "optimizer"]]
                    self.assertEqual(state, [size * weights for size in sizes])
                products = 4 * (layer + 2 * 256 * 128) + 128 * 64  # For each token.
                self.assertEqual(plan["model_flops"], 6 * products * 4 * 256)
        self.assertGreater(min(abs(total - totals[0]) for total in totals[1:]), ALLOWANCE)

    @unittest.skipIf(SANITIZED, "shadow memory is in no plan")
    def test_experts_that_all_tokens_choose_take_the_planned_memory(self):
        self.write("p.ppl", TILTED)
        excess, plan = self.unplanned_bytes({})
        base, small = self.unplanned_bytes({"dim": 4})
        more = plan["ranks"][0]["memory"]["peak"] - small["ranks"][0]["memory"]["peak"]
        self.assertGreater(more, 4 * ALLOWANCE)
        self.assertAlmostEqual(
            excess - 3 * more, base, delta=ALLOWANCE
        )  # The plan lists one of four.
        self.assertEqual(self.train("p.ppl", "--set=dim=4")[0]["overflow"], 0.75)

    def test_each_step_prints_its_true_loss_whichever_rank_computes_it(self):
        changes = {**TINY, "train.steps": 3, "cluster.device": "a100"}
        alone = self.train("p.ppl", *sets({**changes, "mesh.pp": 1}), warning=NO_GPU)
        expected = [line["loss"] for line in alone]
        pipelines: list[tuple[dict, int]] = [
            ({"mesh.pp": 4}, 3),
            ({"pipeline.schedule": "zb_v", "pipeline.chunks": 2}, 0),
        ]
        for pipeline, rank in pipelines:
            arguments = ["p.ppl", *sets(changes | pipeline)]
            self.assertEqual(self.plan(*arguments)["stages"][-1]["rank"], rank)
            printed = self.succeeds("run", "--log", "log.jsonl", *arguments, warning=NO_GPU)
            logged = (self.folder / "log.jsonl").read_text().splitlines()
            self.assertEqual([json.loads(line)["loss"] for line in logged], expected)
            self.assertEqual(
                re.findall(r"loss (\S+)", printed), [f"{loss:.4f}" for loss in expected]
            )


if __name__ == "__main__":
    unittest.main()
