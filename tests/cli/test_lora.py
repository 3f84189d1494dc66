"""PEFT folders, in and out. tests/long/exports gives the same ones, and others, to peft."""

import json
import shutil
import struct
import unittest

from harness import ppl
from saving import floats, read_tensors, sets
from test_export import Exporting
from test_pretrained import GPT2, LLAMA, QWEN2, TIED, TOLERANCE, safetensors, tensor, weights

MODEL = 'lora(pretrained("m"), adapter = "a")'
# A large `eps` keeps Adam from magnifying the rounding of a gradient near 0.
OPTIMIZER = "train.optimizer=adamw(lr = 1e-2, eps = 1e-4, weight_decay = 0.1)"
PREFIX = "base_model.model."


def attention(layer, name):
    return f"model.layers.{layer}.self_attn.{name}_proj"


# The base's config, the adapter's, each adapted module's rank, and the file's other tensors.
ADAPTERS: dict[str, tuple[dict, dict, dict, list]] = {
    "a list": (
        LLAMA,
        {"target_modules": ["q_proj", "self_attn.o_proj", "absent"]},
        {attention(layer, name): 2 for layer in range(2) for name in "qo"},
        [],
    ),
    "patterns": (
        LLAMA,
        {
            "target_modules": r".*\.\d\..*\.(k|v)_proj",
            "exclude_modules": ["0.self_attn.v_proj"],
            "rank_pattern": {r"1\.self_attn\.k_proj": 3, "k_proj": 1},
            "alpha_pattern": {"v_proj": 7},
            "use_rslora": True,
        },
        {attention(0, "k"): 1, attention(1, "k"): 3, attention(1, "v"): 2},
        [],
    ),
    "one layer, and its biases": (
        QWEN2,
        {"target_modules": ["v_proj"], "layers_to_transform": 1, "bias": "lora_only"},
        {attention(1, "v"): 2},
        [attention(1, "v") + ".base_layer.bias"],
    ),
    "gpt2": (
        GPT2 | {"n_layer": 1},
        {"target_modules": "all-linear", "fan_in_fan_out": True, "modules_to_save": ["ln_f"]},
        {
            f"transformer.h.0.{name}": 2
            for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        },
        ["transformer.ln_f.weight", "transformer.ln_f.bias"],
    ),
    "a tied embedding and head": (
        TIED,
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"model.embed_tokens": 2, "lm_head": 2},
        [],
    ),
    "a saved head": (
        TIED,
        {"target_modules": ["0.self_attn.q_proj"], "modules_to_save": ["lm_head"]},
        {attention(0, "q"): 2},
        ["lm_head.weight"],
    ),
}

# The first step's loss and gradient norm, then the third's, as tests/long/exports gets them from
# peft 0.22 in float64.
FROM_PEFT = {
    "a list": (6.06194489, 1.60618246, 5.67313248, 1.78784645),
    "patterns": (5.67628131, 1.95693023, 5.43893427, 1.65620083),
    "one layer, and its biases": (5.51733975, 0.87354047, 5.42765077, 0.91563591),
    "gpt2": (4.82794475, 0.89138697, 4.62528883, 0.78724966),
    "a tied embedding and head": (5.59784657, 2.43143081, 5.21949246, 1.84466930),
    "a saved head": (5.38888544, 1.27657190, 5.00454449, 1.12883145),
}


class Adapting(Exporting):
    def save_adapter(self, name, dtype="F32", **more):
        """Writes the base to m/, and the adapter to a/."""
        base, config, ranks, others = ADAPTERS[name]
        self.save(base)
        shapes = {path: shape for path, (_, shape, _) in weights(base).items()}
        shapes.setdefault("lm_head.weight", shapes.get("model.embed_tokens.weight"))
        wanted = {other: shapes[other.replace(".base_layer", "")] for other in others}
        for path, rank in ranks.items():
            is_table = "embed" in path
            step = -1 if is_table or base["model_type"] == "gpt2" else 1
            outputs, inputs = shapes[f"{path}.weight"][::step]
            form = "{}.lora_embedding_{}" if is_table else "{}.lora_{}.weight"
            wanted |= {
                form.format(path, "A"): [rank, inputs],
                form.format(path, "B"): [outputs, rank],
            }
        usual = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 2, "lora_alpha": 3}
        self.write("a/adapter_config.json", json.dumps(usual | config | more))
        tensors = {
            PREFIX + path: tensor(PREFIX + path, shape, dtype) for path, shape in wanted.items()
        }
        self.write("a/adapter_model.safetensors", safetensors(tensors))
        return tensors

    def three_steps(self, model=MODEL, *assignments):
        """Exports after two steps, to out/ and to adapter/. Returns the log of all three."""
        shutil.rmtree(self.folder / "adapter", ignore_errors=True)
        self.trained(model, OPTIMIZER, *assignments)
        self.succeeds("export", "p.ppl", "out")
        self.succeeds("export", "p.ppl", "adapter", "--adapter")
        self.assertIn("holds a whole model", self.fails("export", "p.ppl", "out", "--adapter"))
        return self.train("p.ppl", *sets(OPTIMIZER))

    def assert_exports_have(self, loss):
        for model in ('pretrained("out")', MODEL.replace('"a"', '"adapter"')):
            self.assertAlmostEqual(self.loss_of(f"model={model}") / loss, 1, delta=TOLERANCE)


class Folders(Adapting):
    def test_each_trains_as_in_peft_and_comes_back_from_both_exports(self):
        for name, expected in FROM_PEFT.items():
            with self.subTest(name):
                self.save_adapter(name)
                log = self.three_steps()
                found = [line[key] for line in (log[0], log[2]) for key in ("loss", "grad_norm")]
                for ours, theirs in zip(found, expected, strict=True):
                    self.assertAlmostEqual(ours / theirs, 1, delta=TOLERANCE)
                self.assert_exports_have(log[2]["loss"])
                names = read_tensors(self.folder / "a/adapter_model.safetensors").keys()
                written = read_tensors(self.folder / "adapter/adapter_model.safetensors")
                self.assertEqual(written.keys(), names)

    def test_narrow_files_and_dropout(self):
        def loss(*arguments, model=MODEL, **more):
            self.save_adapter("a list", *arguments, **more)
            self.use(model)
            return self.curve()[0][0]

        plain = loss()
        self.assertEqual([loss("BF16"), loss("F16")], [plain, plain])
        self.assertNotEqual(loss(lora_dropout=0.5), plain)
        self.assertEqual(loss(lora_dropout=0.5, model=MODEL[:-1] + ", dropout = 0)"), plain)

    def test_a_key_that_cannot_take_effect_is_refused_by_name(self):
        self.use(MODEL)
        for key, value in {
            "use_dora": True,
            "peft_type": "IA3",
            "task_type": "SEQ_CLS",
            "init_lora_weights": "pissa",
            "layer_replication": [[0, 2]],
            "of_a_later_peft": 1,
            "r": 0,
            "bias": "some",
            "rank_pattern": {"q_proj": "x"},
            "target_modules": ["mlp"],
            "modules_to_save": [3],
        }.items():
            with self.subTest(key):
                self.save_adapter("a list", **{key: value})
                self.assert_refused("adapter_config.json", f"`{key}`", command="plan")
        self.save_adapter("a saved head", ensure_weight_tying=True)
        self.assert_refused("`ensure_weight_tying`", command="plan")

    def test_a_file_that_does_not_fit_its_config_is_refused(self):
        self.use(MODEL)
        mistakes: list[tuple[dict, str]] = [
            ({"r": 4}, "has shape [2, 16]"),
            ({"target_modules": ["q_proj"]}, "o_proj.lora_A.weight` in"),
            (
                {"target_modules": ["q_proj", "o_proj", "up_proj"]},
                "up_proj.lora_A.weight` is missing",
            ),
            ({"modules_to_save": ["norm"]}, "model.norm.weight` is missing"),
        ]
        for more, words in mistakes:
            self.save_adapter("a list", **more)
            self.assert_refused(words, "adapter_model.safetensors")

    def test_a_run_does_not_resume_with_another_adapter(self):
        self.save_adapter("a list")
        self.trained(MODEL)
        tensors = self.save_adapter("a list", lora_alpha=4)
        self.assertIn("computes something else", self.fails("run", "p.ppl"))
        self.save_adapter("a list")
        others = {name: tensor(name + "'", shape) for name, (_, shape, _) in tensors.items()}
        self.write("a/adapter_model.safetensors", safetensors(others))
        self.assertIn("it started from", self.fails("run", "p.ppl"))
        self.assertIn("would overwrite", self.fails("export", "p.ppl", "a", "--adapter"))


class Exports(Adapting):
    def assert_warns(self, words, *options):
        result = ppl("export", "p.ppl", "out", *options, cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stderr, f"^warning: .*{words}")

    def test_fresh_adapters_from_a_mesh_with_other_trained_weights(self):
        self.save(GPT2)
        model = 'unfreeze(lora(pretrained("m"), rank = 3), ["*.bias", "*.wpe", "*.0.mlp.c_fc"])'
        log = self.three_steps(
            model, "mesh.tp=3", "mesh.dp=2", "mesh.zero=3", "train.micro_batch=1"
        )
        self.assert_exports_have(log[2]["loss"])
        config = json.loads((self.folder / "adapter/adapter_config.json").read_text())
        expected = {
            "r": 3,
            "lora_alpha": 32,
            "target_modules": ["c_attn", "c_proj", "c_fc"],
            "fan_in_fan_out": True,
            "bias": "all",
            "modules_to_save": ["transformer.wpe"],
            "base_model_name_or_path": str((self.folder / "m").resolve()),
        }
        self.assertEqual({key: config[key] for key in expected}, expected)

    def test_a_family_that_stdlib_lacks(self):
        self.save(TIED | {"model_type": "other"}, weights(TIED))
        own = """module own(config) {
          let model = llama_from_config(config).model
          let lm_head = if config.tie_word_embeddings then tied_linear(model.embed_tokens.weight)
                        else linear(config.hidden_size, config.vocab_size)
          forward(batch) = lm_head(model(batch))
        }
        """
        base = 'pretrained("{}", architecture = own)'
        self.trained(f'lora({base.format("m")}, targets = "*")', OPTIMIZER, before=own)
        self.succeeds("export", "p.ppl", "out")
        loss = self.train("p.ppl", *sets(OPTIMIZER))[-1]["loss"]
        merged = self.loss_of("model=" + base.format("out"))
        self.assertAlmostEqual(merged / loss, 1, delta=TOLERANCE)

    def test_a_run_in_bf16_leaves_the_base_its_digits(self):
        def refined(entry):
            values = [value * 1.001 for value in floats(entry[2])]
            return *entry[:2], struct.pack(f"<{len(values)}f", *values)

        base = {name: refined(entry) for name, entry in weights(LLAMA).items()}
        self.save(LLAMA, base)
        still = "train.optimizer=adamw(lr = 0)"
        self.trained('lora(pretrained("m"), targets = "q_proj")', "train.precision=bf16", still)
        self.succeeds("export", "p.ppl", "out")
        exported = read_tensors(self.out / "model.safetensors")
        self.assertEqual(
            {name: entry["data"] for name, entry in exported.items()},
            {name: entry[2] for name, entry in base.items()},
        )
        (self.folder / "m/model.safetensors").unlink()
        self.assert_warns("as the run rounded them")

    def test_what_an_adapter_needs(self):
        self.save(LLAMA)
        self.trained('pretrained("m")')
        self.assertIn("has no adapters", self.fails("export", "p.ppl", "out", "--adapter"))
        self.trained('lora(from_config("m"))')
        self.assert_warns("no folder holds its base", "--adapter")
        self.assertIn(
            "--shard-size", self.fails("export", "p.ppl", "b", "--adapter", "--shard-size=1")
        )


class Stored(Adapting):
    def test_a_weight_is_read_if_pretrained_made_it(self):
        self.save(LLAMA)
        self.write(
            "t.ppl",
            """data { source = random_tokens(); seq_len = 4 }
            train { steps = 1; global_batch = 1 }
            fn start(model) = run(with { model model }, steps = 0).weights
            let base = pretrained("m")
            module headed(trunk) {
              let model = trunk
              let lm_head = linear(16, 128)
              forward(batch) = lm_head(model(batch))
            }
            test "a new head starts fresh" {
              let fresh = {"lm_head.weight": start(from_config("m"))["lm_head.weight"]}
              expect start(base) + fresh != start(base)
              let replaced = replace(base, "lm_head", fn(head) = linear(16, 128))
              expect start(replaced) == start(base) + fresh
              expect start(headed(base.model)) == start(base) + fresh
              fn adapted(config) = lora(llama_from_config(config))
              expect fails(pretrained("m", adapted, eps = 0), "undo the changes")
            }
            """,
        )
        self.succeeds("test", "t.ppl")


if __name__ == "__main__":
    unittest.main()
