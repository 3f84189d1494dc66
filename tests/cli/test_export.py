"""`ppl export`. tests/long/exports gives the same models to transformers."""

import json
import shutil
import unittest

from harness import ROOT, ppl
from saving import floats, read_state, read_tensors, sets
from test_pretrained import (
    CONFIGS,
    GPT2,
    LLAMA,
    LLAMA3_ROPE,
    QWEN2,
    QWEN3,
    TEXT,
    Folder,
    weights,
)

SEQ_LEN, BATCH = 16, 2

# The text is one batch, so every step takes the same. The rate is large, so that the weights grow
# until every part of the model matters.
PROGRAM = f"""\
data {{ source = text("batch.txt"); seq_len = {SEQ_LEN}; shuffle = false }}
train {{ steps = 3; global_batch = {BATCH}; optimizer = adamw(lr = 0.1) }}
checkpoint {{ dir = "saved" }}
"""
BATCH_TEXT = TEXT[: BATCH * SEQ_LEN + 1]

SIZES = "layers = 2, dim = 16, heads = 2, vocab = 127"
NEWER_ROPE = {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 100.0}}


def llama(more):
    return f"llama({SIZES}, ffn = 20, {more})"


def gpt2(more):
    return f"gpt2({SIZES}, positions = 16, {more})"


# A model, the config.json in m/ if it reads one, and the type that it must be exported as.
MODELS = [
    (llama("kv_heads = 1, head_dim = 4, eps = 0.01"), None, "llama"),
    (llama("tied = true, padding = 32, attention = plain_attention"), None, "llama"),
    (llama("qkv_bias = true, o_bias = true, mlp_bias = true"), None, "llama"),
    (llama("qkv_bias = true, rope_theta = 50"), None, "qwen2"),
    (llama("qkv_bias = true, window = 16"), None, "qwen2"),
    (llama("window = 16, rope_scaling = linear_scaling(2.5)"), None, "mistral"),
    (llama("rope_theta = 100, rope_scaling = llama3_scaling(8, 1, 4, 40)"), None, "llama"),
    ("llama(2, 16, 3, head_dim = 4, ffn = 20, vocab = 127)", None, "mistral"),
    (llama("window = 3, sliding_layers = [1], qkv_bias = true"), None, "qwen2"),
    (llama("window = 3, rope_scaling = yarn_scaling(4, 64)"), None, "mistral"),
    (f"qwen3({SIZES}, ffn = 20, window = 3, sliding_layers = [0])", None, "qwen3"),
    (f"gemma({SIZES}, ffn = 20)", None, "gemma"),
    (f"gemma2({SIZES}, ffn = 20, window = 3, soft_cap = 1, logit_cap = 5)", None, "gemma2"),
    (f"gemma3({SIZES}, ffn = 20, window = 3, sliding_layers = [0])", None, "gemma3_text"),
    (f"phi3({SIZES}, ffn = 20, kv_heads = 1, rope_share = 0.5)", None, "phi3"),
    (f"olmo({SIZES}, ffn = 20)", None, "olmo2"),
    (f"olmo({SIZES}, ffn = 20, window = 3, local_rope_theta = 9)", None, "olmo3"),
    ('pretrained("m")', CONFIGS["gemma3"], "gemma3_text"),
    ('pretrained("m")', CONFIGS["phi3 long"], "phi3"),
    ('pretrained("m")', CONFIGS["olmo3"], "olmo3"),
    (f"mixtral({SIZES}, ffn = 6, experts = 3)", None, "mixtral"),
    (f"qwen3_moe({SIZES}, expert_ffn = 6, experts = 3, chosen = 2)", None, "qwen3_moe"),
    (f"gpt_oss({SIZES}, ffn = 6, experts = 5, window = 3, limit = 0.01)", None, "gpt_oss"),
    ('pretrained("m", bias_rate = 0.1)', CONFIGS["deepseek"], "deepseek_v3"),
    ('pretrained("m")', CONFIGS["deepseek plain"] | {"model_type": "kimi_k2"}, "deepseek_v3"),
    (gpt2("eps = 0.01"), None, "gpt2"),
    (gpt2("tied = false, ffn = 7, activation = relu"), None, "gpt2"),
    (gpt2("scale = fn(layer, head_dim) = 1 / (layer + 1)"), None, "gpt2"),
    ('pretrained("m")', LLAMA | NEWER_ROPE, "llama"),
    ('pretrained("m", rope_theta = 20, rope_scaling = none)', LLAMA | NEWER_ROPE, "llama"),
    ('pretrained("m", activation = gpt2_activations.quick_gelu)', GPT2, "gpt2"),
    ('from_config("m", layers = 3)', QWEN2 | {"layer_types": ["full_attention"] * 2}, "qwen2"),
    ('from_config("m", layers = 1, tied = false)', GPT2 | {"num_hidden_layers": 2}, "gpt2"),
]

# The first and third step's loss and gradient norm, as tests/long/exports gets them from
# transformers 5.17 and PyTorch 2.13 in float64.
QWEN3_FROM_TRANSFORMERS = (5.42444377, 4.72848598, 3.96870397, 1.72509944)


class Exporting(Folder):
    def setUp(self):
        super().setUp()
        self.write("batch.txt", BATCH_TEXT)
        self.out = self.folder / "out"

    def trained(self, model, *assignments, before=""):
        """Takes two steps, from the start."""
        for earlier in (self.folder / "saved", self.out):
            shutil.rmtree(earlier, ignore_errors=True)
        self.write("p.ppl", f"{before}model {model}\n{PROGRAM}")
        self.train("p.ppl", *sets("train.steps=2", *assignments))

    def exported(self, model, config=None):
        """Exports after two steps. Returns the loss of the third, which is the export's."""
        if config:
            self.save(config)
        self.trained(model)
        self.succeeds("export", "p.ppl", "out")
        return self.train("p.ppl")[-1]["loss"]

    def exported_json(self, name="config.json"):
        return json.loads((self.out / name).read_text())

    def loss_of(self, *assignments, program="p.ppl"):
        options = sets("train.steps=1", "checkpoint.dir=none", *assignments)
        return self.train(program, *options)[0]["loss"]

    def train_qwen3(self):
        """Takes three steps from m/, and exports. Returns the log, and the program's options."""
        self.save(QWEN3)
        program = ROOT / "programs/qwen3.ppl"
        options = sets('folder="m"', 'data.source=text("batch.txt")', 'checkpoint.dir="saved"')
        options += sets(f"data.seq_len={SEQ_LEN}", "data.shuffle=false", "train.steps=3")
        options += sets(f"train.global_batch={BATCH}", "train.micro_batch=1", "mesh.tp=2")
        options += sets("train.optimizer=adamw(lr = 1e-2, eps = 1e-4, weight_decay = 0.1)")
        options += sets("pipeline.chunks=1")
        log = self.train(program, *options)
        self.succeeds("export", program, "out", *options)
        return log, [program, *options]


class Models(Exporting):
    def test_each_comes_back_with_the_same_loss(self):
        for model, config, family in MODELS:
            with self.subTest(model):
                loss = self.exported(model, config)
                self.assertEqual(self.exported_json()["model_type"], family)
                self.assertAlmostEqual(self.loss_of('model=pretrained("out")'), loss, delta=1e-6)

    def test_numbers_have_the_types_that_transformers_asks_for(self):
        self.exported(f"gemma2({SIZES}, ffn = 20, std = 1, query_scalar = 8.0)")
        config = self.exported_json()
        for key in ("attn_logit_softcapping", "final_logit_softcapping", "initializer_range"):
            self.assertIsInstance(config[key], float)
        self.assertIsInstance(config["query_pre_attn_scalar"], int)

    def test_the_config_allows_for_the_longer_of_two_sequences(self):
        self.trained(llama("eps = 0.01"))
        for seq_len, expected in ((4, SEQ_LEN), (99, 99)):
            self.succeeds("export", "p.ppl", "out", *sets(f"data.seq_len={seq_len}"))
            self.assertEqual(self.exported_json()["max_position_embeddings"], expected)

    def test_an_exported_tokenizer_of_bytes_reads_as_bytes(self):
        self.exported(llama("eps = 0.01"))
        source = 'data.source=text("batch.txt", tokenizer = tokenizer("out"))'
        self.assertEqual(self.loss_of(source), self.loss_of())

    def test_a_configs_other_keys_stay(self):
        self.exported('pretrained("m")', LLAMA | {"torch_dtype": "bfloat16", "note": [1, None]})
        config = self.exported_json()
        self.assertEqual((config["note"], config["torch_dtype"]), ([1, None], "float32"))

    def test_what_transformers_would_compute_differently_is_refused(self):
        for model, cause in [
            (llama("o_bias = true"), "this mix of `qkv_bias`"),
            (llama("rope_scaling = fn(f) = f + 1"), "this `rope_scaling`"),
            (llama("attention = fn(q, k, v) = v"), "an `attention` of your own"),
            (gpt2("activation = fn(x) = x * x"), "an `activation` of your own"),
            (gpt2("scale = fn(layer, head_dim) = 3"), "this `scale`"),
        ]:
            self.write("p.ppl", f"model {model}\n{PROGRAM}")
            self.assertIn(f"can't describe {cause}", self.fails("export", "p.ppl", "out"))
        self.assertFalse(self.out.exists())

    def test_qwen3_trains_as_in_pytorch_and_exports(self):
        log, arguments = self.train_qwen3()
        figures = [log[step][field] for step in (0, 2) for field in ("loss", "grad_norm")]
        for own, other in zip(figures, QWEN3_FROM_TRANSFORMERS, strict=True):
            self.assertAlmostEqual(own / other, 1, delta=1e-5)
        self.assertEqual(self.exported_json() | QWEN3, self.exported_json())
        loss = self.train(*arguments, *sets("train.steps=4"))[-1]["loss"]
        again = self.train(*arguments, *sets('folder="out"', "checkpoint.dir=none"))
        self.assertEqual(again[0]["loss"], loss)

    def test_weights_that_the_config_does_not_describe_are_refused(self):
        adapted = """module adapted(base) {
          let model = base.model
          let lm_head = base.lm_head
          let adapter = linear(16, 16)
          fn exported_config(original) = CONFIG
          forward(batch) {
            let x = model(batch)
            lm_head(x + adapter(x))
          }
        }
        """
        own = adapted.replace("CONFIG", "base.exported_config({})")
        self.trained(f"adapted({llama('eps = 0.01')})", before=own)
        refusal = "config.json doesn't describe the weight `adapter.weight`"
        self.assertIn(refusal, self.fails("export", "p.ppl", "out"))

        # Of a family that stdlib lacks, only the folder knows the weights.
        self.save(LLAMA | {"model_type": "other"}, weights(LLAMA))
        own = adapted.replace("CONFIG", "original").replace("16", str(LLAMA["hidden_size"]))
        model = 'from_config("m", architecture = fn(config) = adapted(llama_from_config(config)))'
        self.trained(model, before=own)
        self.assertIn(refusal, self.fails("export", "p.ppl", "out"))
        self.assertFalse(self.out.exists())

    def test_an_architecture_of_ones_own(self):
        module = """module own(config, gain = 1) {
          let table = embedding_layer(config.vocab, config.vocab)
          forward(batch) = gain * table(batch.tokens)
        }
        """
        self.configure({"model_type": "own", "vocab": 127})
        self.trained('from_config("m", architecture = own)', before=module)
        self.succeeds("export", "p.ppl", "out")
        self.assertEqual(self.exported_json()["vocab"], 127)

        self.trained('from_config("m", architecture = own, gain = 2)', before=module)
        self.assertIn("`gain` overrides config.json", self.fails("export", "p.ppl", "out"))

        self.trained("own({vocab: 127})", before=module)
        result = ppl("export", "p.ppl", "out", cwd=self.folder)
        self.assertEqual(result.returncode, 0)
        self.assertIn("the export has no config.json", result.stderr)
        self.assertFalse((self.out / "config.json").exists())
        self.assertEqual(list(read_tensors(self.out / "model.safetensors")), ["table.weight"])

        for result, cause in [("3", "must return a record"), ("{f: relu}", "JSON can't hold")]:
            member = f"fn exported_config(original) = {result}\nforward"
            self.write(
                "p.ppl", module.replace("forward", member) + "model own({vocab: 127})\n" + PROGRAM
            )
            self.assertIn(cause, self.fails("export", "p.ppl", "out"))


class Files(Exporting):
    def test_pieces_are_joined_in_shards_or_in_bf16(self):
        self.trained("gpt2(1, 128, 2, 1021, 16)", "mesh.tp=2", "mesh.dp=2", "mesh.zero=3")
        state = read_state(self.folder / "saved/step-00000002")
        self.succeeds("export", "p.ppl", "out", "--shard-size=1")
        index = self.exported_json("model.safetensors.index.json")
        shards = {name: read_tensors(self.out / name) for name in set(index["weight_map"].values())}
        self.assertEqual(len(shards), 2)
        tensors = {name: shards[file][name]["data"] for name, file in index["weight_map"].items()}
        self.assertTrue(tensors == {name: state[name] for name in state if ":" not in name})
        self.assertEqual(index["metadata"]["total_size"], sum(map(len, tensors.values())))

        self.write("out/README.md", "mine")
        self.succeeds("export", "p.ppl", "out", "--precision=bf16")
        self.assertEqual([path.name for path in self.out.glob("model*")], ["model.safetensors"])
        self.assertEqual((self.out / "README.md").read_text(), "mine")
        self.assertEqual(self.exported_json()["dtype"], "bfloat16")
        name = "transformer.wpe.weight"
        halves = read_tensors(self.out / "model.safetensors")[name]["data"]
        widened = floats(b"".join(b"\0\0" + halves[i : i + 2] for i in range(0, len(halves), 2)))
        for own, other in zip(widened, floats(state[name]), strict=True):
            self.assertLessEqual(abs(own - other), 2**-8 * abs(other))

    def test_the_tokenizer_comes_along(self):
        self.trained("gpt2(1, 8, 2, 256, 16)")
        self.succeeds("export", "p.ppl", "bytes")
        source = 'data.source=text("batch.txt", tokenizer = tokenizer("bytes", end = "~"))'
        self.assertEqual(self.loss_of(source), self.loss_of())

        self.write("bytes/chat_template.jinja", "{{ messages }}")
        error = self.fails("export", "p.ppl", "out", *sets(source))
        self.assertIn("the data's tokenizer has changed since the checkpoint", error)
        self.succeeds("run", "p.ppl", *sets(source, 'checkpoint.dir="tilde"'))
        self.succeeds("export", "p.ppl", "out", *sets(source, 'checkpoint.dir="tilde"'))
        for name in ("tokenizer.json", "chat_template.jinja"):
            self.assertEqual(
                (self.out / name).read_text(), (self.folder / "bytes" / name).read_text()
            )
        self.assertEqual(self.exported_json("tokenizer_config.json")["eos_token"], "~")
        self.assertEqual(self.exported_json()["eos_token_id"], ord("~"))

        unnamed = ["export", "p.ppl", "other", *sets("data.source=random_tokens()")]
        self.assertIn("the export has no tokenizer", ppl(*unnamed, cwd=self.folder).stderr)
        self.succeeds(*unnamed, "--tokenizer=out")
        self.assertTrue((self.folder / "other/tokenizer.json").exists())

    def test_a_tokenizer_must_suit_the_vocabulary(self):
        self.trained("gpt2(1, 8, 2, 127, 16)")
        self.succeeds("export", "p.ppl", "bytes")
        export = ["export", "p.ppl", "out", "--tokenizer=bytes"]
        self.write("bytes/tokenizer_config.json", '{"eos_token": "\\u00ff"}')
        self.assertIn("`eos_token_id` is 255, but the model's vocabulary", self.fails(*export))
        self.write("bytes/tokenizer_config.json", '{"eos_token": "~"}')
        result = ppl(*export, cwd=self.folder)
        self.assertEqual(result.returncode, 0)
        self.assertIn("has ids up to 255, but the model's vocabulary has 127", result.stderr)

    def test_nothing_of_the_users_is_overwritten(self):
        self.exported('pretrained("m")', LLAMA)
        self.assertIn("the program's model is read from", self.fails("export", "p.ppl", "m/"))
        self.write("mine/config.json", "mine")
        self.assertIn("`mine/config.json` is already there", self.fails("export", "p.ppl", "mine"))
        self.assertEqual([path.name for path in (self.folder / "mine").iterdir()], ["config.json"])
        self.assertIn("can't make the folder", self.fails("export", "p.ppl", "batch.txt"))

    def test_it_needs_a_whole_checkpoint_of_this_model(self):
        self.write("p.ppl", f"model {llama('eps = 0.01')}\n{PROGRAM}")
        export = ["export", "p.ppl", "out"]
        self.assertIn("there is no checkpoint in `saved`", self.fails(*export))
        self.assertIn(
            "`checkpoint.dir` is not set", self.fails(*export, *sets("checkpoint.dir=none"))
        )
        self.train("p.ppl", *sets("checkpoint.every=1"))
        self.assertIn("another model", self.fails(*export, *sets(f"model={llama('tied = true')}")))
        self.write("saved/step-00000003/weights-00000.safetensors", "")
        result = ppl(*export, cwd=self.folder)
        self.assertIn("`saved/step-00000003` is damaged", result.stderr)
        self.assertIn("exported step 2", result.stdout)
        export.append("--checkpoint=saved/step-00000001")
        self.assertIn("exported step 1", self.succeeds(*export))
        error = self.fails(*export, *sets(f"model={llama('eps = 0.5')}"))
        self.assertIn("its `eps` is 0.01, and the program's is 0.5", error)

    def test_a_value_that_the_weights_were_not_trained_with_is_refused(self):
        self.save(LLAMA | {"rope_theta": 100.0})
        self.trained('pretrained("m")')
        self.configure(LLAMA | {"rope_theta": 500.0})
        self.assertIn("its `rope_theta` is 100", self.fails("export", "p.ppl", "out"))
        self.assertFalse(self.out.exists())

    def test_a_rewritten_model_needs_the_users_word(self):
        self.trained(llama("attention = fn(q, k, v) = 1 * flash_attn(q + q - q, k, v)"))
        export = ["export", "p.ppl", "out", *sets(f"model={llama('eps = 1e-5')}")]
        self.assertIn("add `--same-model`", self.fails(*export))
        self.succeeds(*export, "--same-model")

    def test_only_this_runs_untouched_export_is_replaced(self):
        export = ["export", "p.ppl", "out"]
        self.exported(llama("eps = 0.01"))
        self.assertIn("exported step 3", self.succeeds(*export))

        def contents():
            return {path.name: path.read_bytes() for path in self.out.iterdir()}

        exported = contents()
        for name in ("config.json", "tokenizer_config.json", "model.safetensors"):
            self.write(f"out/{name}", exported[name][:-1] + b"?")
            edited = contents()
            self.assertIn(f"`out/{name}` has been changed", self.fails(*export))
            self.assertEqual(contents(), edited)
            self.write(f"out/{name}", exported[name])

        for other in (
            [f"model={gpt2('eps = 0.01')}"],
            ["train.seed=1"],
            ['checkpoint.from="saved"', "train.steps=4"],
        ):
            options = sets('checkpoint.dir="other"', *other)
            shutil.rmtree(self.folder / "other", ignore_errors=True)
            self.succeeds("run", "p.ppl", *options)
            self.assertIn("the export of another model or run", self.fails(*export, *options))
            self.assertEqual(contents(), exported)


if __name__ == "__main__":
    unittest.main()
