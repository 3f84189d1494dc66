"""`ppl import paddlenlp`, on a small model."""

import json
import math
import re
import unittest

from harness import Scratch, ppl
from test_pretrained import safetensors, tensor, weights
from test_token_files import mapped_index, pack

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 8,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "intermediate_size": 48,
    "vocab_size": 64,
}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8}
GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 16, "n_head": 2, "n_positions": 8}
COMPILED = {"enable_auto_parallel": 1, "to_static": 1}


def pattern(main, num=-1, pre=(), suf=()):
    return {"main_ops": list(main), "num": num, "pre_ops": list(pre), "suf_ops": list(suf)}


class Importing(Scratch):
    def setUp(self):
        super().setUp()
        self.write("model/config.json", json.dumps(LLAMA))

    def command(self, *words, ranks=1, model="model"):
        return [
            "import",
            "paddlenlp",
            "--ranks",
            ranks,
            *(["--model", model] * bool(model)),
            *words,
        ]

    def imports(self, *words, **options):
        """The program, which is then in p.ppl. Its warnings are in `self.warnings`."""
        result = ppl(*self.command(*words, **options), cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.warnings = re.findall("^warning: (.*)", result.stderr, re.MULTILINE)
        self.write("p.ppl", result.stdout)
        return result.stdout

    def of(self, ranks=1, model="model", **arguments):
        file = self.write("a.json", json.dumps({"max_seq_length": 16} | arguments))
        return self.imports(file, ranks=ranks, model=model)

    def refused(self, ranks=1, **arguments):
        return self.fails(*self.command(self.write("a.json", json.dumps(arguments)), ranks=ranks))

    def expect(self, *conditions):
        lines = "".join(f"expect {condition}\n" for condition in conditions)
        self.succeeds("test", self.write("t.ppl", f'import "./p.ppl"\ntest "t" {{\n{lines}}}'))

    def assert_warned(self, *texts):
        self.assertEqual(len(self.warnings), len(texts), self.warnings)
        comments = re.sub(r"\n *#", "", (self.folder / "p.ppl").read_text())
        for text, warning in zip(texts, self.warnings, strict=True):
            self.assertIn(text, warning)
            self.assertIn(warning, comments)

    def kept(self, layer=0):
        prefix = re.compile(rf"\w+\.\w+\.{layer}\b\.?")
        ops = [op for op in self.plan("p.ppl")["kept"] if not op.endswith("all_reduce")]
        return [prefix.sub("", op) for op in ops if prefix.match(op)]


class Forms(Importing):
    YAML = """\
enable_auto_parallel: 1
to_static: 1
recompute: 1
refined_ops_patterns:
  - {main_ops: [flash_attn], num: -1, pre_ops: [], suf_ops: []}
  - {main_ops: [matmul], num: 2, pre_ops: [], suf_ops: [add]}
use_flash_attention: true  # A comment.
learning_rate: 1e-4
no_recompute_layers: [1, 2]
"""

    def test_every_way_to_write_the_arguments_gives_one_program(self):
        expected = self.imports(self.write("a.yaml", self.YAML))
        self.assert_warned()
        self.assertEqual(
            self.kept(), ["self_attn:flash_attn", "self_attn.o_proj:matmul", "mlp.down_proj:matmul"]
        )
        self.assertEqual(self.kept(layer=1), [])
        self.succeeds("fmt", "--check", "p.ppl")

        patterns = [pattern(["flash_attn"]), pattern(["matmul"], 2, suf=["add"])]
        values = COMPILED | {
            "no_recompute_layers": [2, 1],
            "learning_rate": 0.0001,
            "use_flash_attention": "True",
            "refined_ops_patterns": patterns,
            "recompute": True,
        }
        as_string = values | {"refined_ops_patterns": json.dumps(patterns), "recompute": "yes"}
        for text in (
            "\ufeff---\r\n" + self.YAML.replace("\n", "\r\n"),
            json.dumps(values, separators=(",", ":")),
            "\ufeff" + json.dumps(values, indent="\t").replace("\n", "\r\n") + "\r\n\t",
            json.dumps(as_string),
        ):
            self.assertEqual(self.imports(self.write("any name", text)), expected, text)

        flags = ["--recompute", "--use_flash_attention=1", "--learning_rate", "1"]
        flags += ["--enable_auto_parallel", "--to_static"]
        flags += ["--no_recompute_layers", "1", "2", "--learning_rate", "1E-4"]
        for words in ([json.dumps(patterns)], json.dumps(patterns).split()):
            self.assertEqual(self.imports("--", *flags, "--refined_ops_patterns", *words), expected)

    def test_flags_override_the_file(self):
        file = self.write("a.yaml", "seed: &n 3\nmax_steps: *n\nbf16: true\nmax_grad_norm: 2")
        self.imports(file, "--", "--seed", "7", "--no_bf16", "--max_grad_norm", "None")
        self.expect(
            'setting("train.seed") == 7 and setting("train.steps") == 3',
            'setting("train.precision") == fp32 and setting("train.clip_norm") == 1',
        )

    def test_names_and_paths_stay_text(self):
        odd = 'a <b> & "c" \\ \' # }\nerror("ran") \x1b[2J \u2028 😀'
        self.write(f"{odd}/config.json", json.dumps(LLAMA))
        program = self.of(model=odd, output_dir=odd + "x", input_dir=odd + "y", wandb_api_key="pw")
        self.assertNotRegex(program, "[\x1b\u2028]|pw")
        folder = str(self.folder.resolve() / (odd + "x"))
        text = re.sub(r"\\u(....)", r"\\u{\1}", json.dumps(folder, ensure_ascii=False))
        self.expect(f'setting("checkpoint.dir") == {text}', "plan().microbatches == 1")
        for name in ("model_name_or_path", "tokenizer_name_or_path"):
            self.of(model=None, **{name: odd + "z"})
            self.succeeds("fmt", "--check", "p.ppl")
        self.of(recompute=1, refined_ops_patterns=[pattern([odd])])
        self.assertEqual(self.kept(), [])

    def test_a_mistake_has_its_place(self):
        doubling = "".join(f"a{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(40))
        for text, message in {
            '{"é": 1,\n "seed" 2}': r"not JSON: .*\n.*a:2:9",
            '{"a": "\\ud83d\\ude00",\n "seed" 2}': r"not JSON\n.*a:2:9",
            "seed: 1\n  bf16: 2": r"not YAML: .*\n.*a:2:7",
            "run_name: 世界\nmax_steps: 1.5": r"takes an integer, but was given `1.5`\n.*a:2:12",
            '// Mine\n{\n"seed": 1}': "`//` starts no comment",
            "seed:\u00a01\nbf16: 1": "no-break space",
            "seed: 1\n\tbf16: 1": "indent with spaces",
            "bf16: 2": r"`bf16` takes true or false.*\n.*a:1:7",
            "learning_rate: .nan": "takes a number",
            "max_steps: 1e30": "at most",
            "per_device_train_batch_size: 0": "at least 1",
            "max_step: 1": r"(?s)a:1:1.*did you mean `max_steps`",
            "seed: 1\n---\nseed: 2": "second document",
            "[1]": "doesn't hold names",
            "": "is empty",
            "seed: *none": "no anchor",
            "seed: " + "[" * 100_000: "nested more than",
            "a0: &0 1\n" + doubling: "more than 100000 values",
        }.items():
            with self.subTest(text[:40]):
                self.assertRegex(self.fails(*self.command(self.write("a", text))), message)

    def test_wrong_usage(self):
        self.fails("import", "paddlenlp", "--ranks", "1", status=2)
        self.fails("import", "paddlenlp", "a.json", status=2)
        self.fails("import", "megatron", "a.json", "--ranks", "1", status=2)
        self.assertIn("expected a flag", self.fails(*self.command("--", "run.py", "--bf16")))
        self.assertIn("config.json", self.fails(*self.command("--", "--bf16", model="absent")))


class FineTuning(Importing):
    def test_lora(self):
        cases: list[tuple[dict, str]] = [
            ({}, "rank = 8, alpha = 16)"),
            ({"lora_rank": 3, "lora_alpha": -1}, "rank = 3, alpha = 6)"),
            ({"rslora": True}, "rank = 8, alpha = 4, rslora = true)"),
            ({"lora_alpha": 2.5, "lora_plus_scale": 1.0}, "rank = 8, alpha = 2.5)"),
        ]
        for arguments, expected in cases:
            program = self.of(lora=True, **arguments)
            self.assertIn("let base = pretrained(", program)
            self.assertIn(f"model lora(base, {expected}", program)
            self.assert_warned()
        self.expect('"lora_B" in str(ops("0F0"))')
        self.assertIn("from_config(", self.of(lora=True, continue_training=False))
        self.assert_warned("on fresh weights")
        self.assertNotIn("lora(", self.of(lora_rank=4, lora_path="a"))
        self.assert_warned("ignores `lora_path`")

    def test_an_adapter_and_pairs_train(self):
        shapes = {"A": [2, 32], "B": [32, 2]}
        name = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight"
        tensors = {name.format(key): tensor(key, shape) for key, shape in shapes.items()}
        self.write("a/adapter_model.safetensors", safetensors(tensors))
        config = {"r": 2, "target_modules": ["0.self_attn.q_proj"]}
        self.write("a/adapter_config.json", json.dumps(config))
        self.write("model/model.safetensors", safetensors(weights(LLAMA)))
        rows = [{"src": "1 + 1: ", "tgt": "2"}, {"src": ["2 + 9: "], "tgt": ["11"]}]
        for file in ("pairs/train/a.json", "pairs/dev/a.json"):
            self.write(file, "\n".join(map(json.dumps, rows)))
        arguments = {"dataset_name_or_path": "pairs", "max_length": 12, "do_eval": True}
        self.of(lora=True, lora_path="a", max_steps=1, **arguments)
        self.assert_warned("fills each sample with pairs")
        samples = map(json.loads, self.succeeds("data", "p.ppl", "--json").splitlines())
        counted = {bytes(t for t in sample["targets"] if t > 0).strip() for sample in samples}
        self.assertEqual(counted, {b"2", b"11"})
        self.expect("len(run().val_loss) == 1")

    def test_refusals(self):
        self.assertIn("LoRA+", self.refused(lora=True, lora_plus_scale=4))
        self.assertIn("only peft's form", self.refused(lora=True, lora_path="model"))
        self.assertIn("`use_mora` asks for", self.refused(lora=True, use_mora=True))
        self.assertIn("form of chats", self.refused(dataset_name_or_path="d", chat_template="t"))
        self.assertIn("for pre-training", self.refused(dataset_name_or_path="d", input_dir="e"))


class Accounting(Importing):
    def test_every_argument_is_named(self):
        arguments = {
            "logging_steps": 1,
            "use_fused_anything": 1,
            "lora": False,
            "sep_parallel_degree": 1,
            "recompute_granularity": "core_attn",
            "warmup_steps": 3,
            "warmup_ratio": 0.5,
            "resume_from_checkpoint": None,
        }
        used, unused = self.of(**arguments).split("no effect here")
        self.assertIn("warmup_steps", used)
        self.assertEqual([name for name in arguments if name not in unused], ["warmup_steps"])

    def test_what_ppl_lacks_is_refused_by_name(self):
        error = self.refused(pissa=True, moe_token_drop=True, do_ptq=1)
        for name in ("pissa", "moe_token_drop", "do_ptq"):
            self.assertRegex(error, f"`{name}` asks for .*, which ppl lacks")
        self.assertIn("adafactor", self.refused(optim="adafactor"))
        self.assertIn("both on", self.refused(fp16=1, bf16=1))
        self.assertIn("`VPP`?", self.refused(pipeline_schedule_mode="vpp"))
        typo = self.refused(pipeline_parallel_config="enable_timer,enable_split_backwards")
        self.assertIn("did you mean `enable_split_backward`", typo)


class Models(Importing):
    def test_overrides(self):
        sizes = {"num_hidden_layers": 3, "hidden_size": 12, "intermediate_size": 5, "vocab_size": 7}
        self.of(num_attention_heads=2, **sizes)
        own = "llama(3, 12, heads = 2, ffn = 5, vocab = 7, attention = plain_attention)"
        self.expect(f"plan() == plan(with {{ model {own} }})")
        self.of(model=None, num_attention_heads=2, **sizes)
        self.expect(f"plan() == plan(with {{ model {own} }})")

    def test_a_size_that_doesnt_plan_is_named_after_the_warnings(self):
        error = self.refused(hidden_size=66, fp16=1)
        self.assertRegex(error, r"(?s)^warning: .*fp16.*error: .*a.json:1:17.*`hidden_size` is set")
        self.assertNotIn("the imported program", error)

    def test_gpt_takes_dropout_and_longer_samples(self):
        self.write("gpt/config.json", json.dumps(GPT2))
        program = self.of(
            model="gpt",
            hidden_dropout_prob=0.2,
            attention_probs_dropout_prob=0,
            recompute=1,
            recompute_granularity="full_attn",
        )
        for text in (
            "positions = 16",
            "{embedding: 0.2, attention: 0, residual: 0.2}",
            "each attn",
        ):
            self.assertIn(text, program)
        self.of(hidden_dropout_prob=0.1)
        self.assert_warned("ignores `hidden_dropout_prob`")

    def assert_trains_as(self, config, model):
        self.write("model/config.json", json.dumps(config))
        self.of(max_steps=1, per_device_train_batch_size=1, use_flash_attention=1)
        data = "with { data { source = random_tokens() } }"
        self.expect(f"run({data}).loss == run({data} + with {{ model {model} }}).loss")

    def test_paddles_own_keys_in_config_json(self):
        llama = LLAMA | {"num_hidden_layers": 1, "initializer_range": 0.5}
        linear = {"rope_scaling_type": "linear", "rope_scaling_factor": 4.0}
        own = "llama(1, 32, 4, ffn = 48, vocab = 64, std = 0.5, eps = 1e-6, rope_scaling = {})"
        self.assert_trains_as(llama | linear, own.format("linear_scaling(4)"))
        self.assert_trains_as(llama | linear | {"rope_scaling_type": None}, own.format("none"))
        gpt = llama | {"model_type": "gpt", "hidden_dropout_prob": 0.5}
        rates = "{embedding: 0.5, attention: 0.1, residual: 0.5}"
        self.assert_trains_as(gpt, f"gpt2(1, 32, 4, 64, 512, {rates}, ffn = 48, std = 0.5)")

        for config, key, value in (
            (llama, "rope_scaling_type", "ntk"),
            (llama, "alibi", True),
            (gpt, "normalize_before", False),
        ):
            self.write("model/config.json", json.dumps(config | {key: value}))
            self.assertIn(f"config.json has `{key}`", self.refused())

    def test_continue_training_starts_from_the_folders_weights(self):
        rate = {"learning_rate": 0, "lr_scheduler_type": "constant"}
        self.of(max_steps=1, num_hidden_layers=1, output_dir="out", seed=1, **rate)
        self.train("p.ppl", "--set", "data.source=random_tokens()")
        self.assertEqual(ppl("export", "p.ppl", "trained", cwd=self.folder).returncode, 0)
        self.of(model="trained", continue_training=1, seed=2, max_steps=1, **rate)
        data = "with { data { source = random_tokens() } }"
        fresh = 'with { model from_config("trained"); train { seed = 1 } }'
        self.expect(f"run({data}).weights == run({data} + {fresh}).weights")
        self.assertIn(
            "no model", self.fails(*self.command("--", "--continue_training", model=None))
        )

    def test_a_start_that_ppl_cant_give_is_refused(self):
        self.assertIn("afresh", self.refused(output_dir="out", overwrite_output_dir=True))
        self.assertIn("can't read", self.refused(resume_from_checkpoint="out/checkpoint-5"))
        apart = ["--continue_training", "--config_name=model", "--model_name_or_path=weights"]
        self.assertIn("one folder", self.fails(*self.command("--", *apart, model=None)))
        self.of(output_dir="out", overwrite_output_dir=False)
        self.write("out/checkpoint-5/model_state.pdparams", "")
        self.assertIn("resume from out/checkpoint-5", self.refused(output_dir="out"))

    def test_a_folder_of_another_family(self):
        self.of(model_name_or_path="gpt2-medium-en")
        self.assert_warned("`model_name_or_path` names a GPT")
        self.of(model_name_or_path="gpt-team/Llama-2-7b")
        self.assert_warned()

    def test_without_a_folder(self):
        self.assertIn('from_config("org/name"', self.of(model=None, model_name_or_path="org/name"))
        self.assert_warned("--model DIR")
        self.of(model=None, model_name_or_path="model")
        self.assert_warned()
        self.expect("len(plan().stages[0].layers) == 8")

    def test_a_fragment_joins_a_program(self):
        patterns = [pattern(["flash_attn"]), pattern(["silu"])]
        fragment = self.of(model=None, recompute=1, refined_ops_patterns=patterns)
        self.assert_warned("no model", "here it applies", "pattern 2")
        self.write("p.ppl", 'model from_config("model")\n' + fragment)
        self.assertEqual(self.kept(), ["self_attn:flash_attn"])


class Parallelism(Importing):
    def test_the_mesh_and_the_batch(self):
        degrees = {"tensor_parallel_degree": 2, "pipeline_parallel_degree": 2}
        batch = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 5}
        self.of(16, sharding="stage2", sequence_parallel=1, **degrees, **batch, **COMPILED)
        self.assert_warned()
        self.expect(
            "plan().mesh == {dp: 4, cp: 1, tp: 2, pp: 2} and plan().microbatches == 5",
            'setting("train.global_batch") == 60 and setting("train.micro_batch") == 3',
            'setting("mesh.zero") == 2 and setting("mesh.sequence_parallel")',
            'setting("pipeline.layers") == even and setting("pipeline.schedule") == one_f_one_b',
        )
        self.assertIn("multiple of 4", self.refused(6, **degrees))
        self.assertIn("multiple of 16", self.refused(8, sharding_degree=4, **degrees))
        self.of(per_device_train_batch_size=6, n_microbatches=3)
        self.expect('plan().microbatches == 3 and setting("train.micro_batch") == 2')

    def test_paddleformers_names(self):
        names = {
            "tensor_model_parallel_size": ("tensor_parallel_degree", 2),
            "pipeline_model_parallel_size": ("pipeline_parallel_degree", 2),
            "virtual_pipeline_model_parallel_size": ("virtual_pp_degree", 2),
            "sharding_parallel_size": ("sharding_parallel_degree", 2),
            "context_parallel_size": ("context_parallel_degree", 1),
            "max_seq_len": ("max_seq_length", 24),
            "min_lr": ("min_learning_rate", 1e-6),
            "split_backward": ("pipeline_parallel_config", "enable_split_backward"),
        }
        common = {"sharding": "stage1", "gradient_accumulation_steps": 4}
        older = self.of(8, **common, **dict(names.values()))
        values = {name: value for name, (_, value) in names.items()} | {"split_backward": True}
        newer = self.of(8, **common, **values)
        self.assertEqual(*(re.sub(r"\s*#.*", "", text).split() for text in (older, newer)))
        self.assertEqual([name for name in names if name not in newer], [])

    def test_experts_and_dualpipe(self):
        self.assertIn("the model has none", self.refused(2, expert_model_parallel_size=2))
        self.assertIn("the model is none", self.refused(n_routed_experts=8))
        self.write("model/config.json", json.dumps(LLAMA | MIXTRAL))
        self.of(
            8,
            num_local_experts=4,
            expert_model_parallel_size=2,
            pipeline_parallel_degree=2,
            use_dualpipev=True,
            gradient_accumulation_steps=4,
        )
        self.expect("plan().mesh.ep == 2", "len(plan().stages) == 4")
        self.of(8, num_local_experts=4, moe_group="dp")
        self.assert_warned("over 8 ranks, and ppl over 4")

    def test_either_way_to_share_out_tokens_is_cp(self):
        for name in ("context_parallel_degree", "sep_parallel_degree"):
            self.of(8, tensor_parallel_degree=2, **{name: 2})
            self.expect("plan().mesh == {dp: 2, cp: 2, tp: 2, pp: 1}")
        self.assertIn("not both", self.refused(4, context_parallel_degree=2, sep_parallel_degree=2))

    def test_sharding(self):
        for arguments, zero, warning in (
            ({"sharding": "stage1", "sharding_parallel_degree": 1}, "none", "is 1"),
            ({"sharding": "stage3", "sharding_parallel_degree": 2}, 3, "over all 4"),
            ({"sharding": "", "sharding_parallel_degree": 2}, "none", "without `sharding`"),
            ({"sharding": "stage2 offload"}, 2, "offload"),
        ):
            self.of(4, **arguments)
            self.assert_warned(warning)
            self.expect(f'setting("mesh.zero") == {zero}')

    def test_what_paddle_refuses_or_ignores_is_a_warning(self):
        split = {"pipeline_parallel_config": "enable_split_backward", "virtual_pp_degree": 2}
        for arguments, warning in (
            ({"virtual_pp_degree": 3}, "12 stages, which don't divide 8 layers: Paddle refuses"),
            ({"num_hidden_layers": 6}, "Paddle may refuse"),
            (COMPILED | {"gradient_accumulation_steps": 2}, "1F1B refuses"),
            ({"sharding": "stage2"}, "above stage1"),
            (COMPILED | {"recompute": 1, "no_recompute_layers": [8]}, "lists layer 8"),
            ({"recompute": 1, "no_recompute_layers": [7]}, "refuses `no_recompute_layers`"),
            (split, "ignores `enable_split_backward` without"),
        ):
            with self.subTest(arguments):
                base = {"pipeline_parallel_degree": 4, "gradient_accumulation_steps": 4}
                self.of(8, **base | arguments)
                self.assert_warned(warning)

    def test_schedules(self):
        def mode(name, chunks=1, **more):
            return COMPILED | {"pipeline_schedule_mode": name, "virtual_pp_degree": chunks} | more

        split = {"pipeline_parallel_config": "enable_timer enable_split_backward "}
        for arguments, expected, warnings in (
            (mode("FThenB"), "gpipe, none, none", []),
            (mode("Eager1F1B"), "eager_1f1b, none, none", ["below 3"]),
            (mode("ZBH1", **split), "zb_h1, none, true", ["here it applies"]),
            (split | {"pipeline_parallel_degree": 1}, "none, none, true", ["without a pipeline"]),
            (mode("ZBH1"), "zb_h1, none, none", []),
            (mode("ZBVPP", 2), "zb_v, 2, none", []),
            (mode("ZBVPP", 4), "vpp, 4, true", ["two chunks"]),
            (mode("VPP", 2, **split), "vpp, 2, true", []),
            (mode("VPP", 2, to_static=0, **split), "vpp, 2, true", ["without `to_static`"]),
            (mode("VPP", 2, gradient_accumulation_steps=4, **split), "vpp, 2, true", ["equals"]),
            (mode("1F1B", 2, **split), "one_f_one_b, none, true", ["virtual_pp", "split_backward"]),
            (mode("FThenB", 2, enable_auto_parallel=0), "vpp, 2, none", ["schedule_mode"]),
            ({"virtual_pp_degree": 2}, "vpp, 2, none", []),
        ):
            with self.subTest(arguments):
                base = {"pipeline_parallel_degree": 2, "gradient_accumulation_steps": 2}
                self.of(2, **base | arguments)
                self.assert_warned(*warnings)
                names = '["schedule", "chunks", "split_backward"]'
                self.expect(f'[setting("pipeline." + name) for name in {names}] == [{expected}]')


class Recompute(Importing):
    def with_patterns(self, *patterns, **more):
        return self.of(recompute=1, refined_ops_patterns=patterns, **COMPILED | more)

    def test_a_pattern_that_paddle_matches_otherwise_is_a_warning(self):
        self.with_patterns(pattern(["matmul"], pre=["cast"]))
        self.assert_warned("leaves out the `cast`")
        sharded = {"ranks": 2, "tensor_parallel_degree": 2, "sequence_parallel": 1}
        self.with_patterns(pattern(["matmul"], suf=["add"]), **sharded)
        self.assert_warned("`sequence_parallel` puts a reshard")
        both = {"refined_ops_patterns": [pattern(["swiglu"])], "refined_recompute": "flash_attn:-1"}
        self.of(recompute=1, use_flash_attention=1, **both)
        self.assert_warned("here it applies", "here both apply")

    def test_the_steps_of_a_norm_are_one_op(self):
        self.with_patterns(pattern(["multiply"], pre=["rsqrt"]))
        self.assert_warned()
        self.assertEqual([op.split(":")[1] for op in self.kept()], ["rms_norm"] * 2)

    def test_patterns_keep_what_paddles_do(self):
        q, k, v, o = (f"self_attn.{name}_proj:matmul" for name in "qkvo")
        gate, up, down = (f"mlp.{name}_proj:matmul" for name in ("gate", "up", "down"))
        for given, flash, kept in (
            (pattern(["matmul"], 2, suf=["add"]), 0, ["self_attn:matmul", o]),
            (pattern(["matmul_v2"], suf=["elementwise_add"]), 1, [o, down]),
            (pattern(["matmul"], pre=["softmax"]), 0, ["self_attn:matmul.1"]),
            (pattern(["matmul"], pre=["softmax", "cast"]), 0, ["self_attn:matmul.1"]),
            (pattern(["matmul"], pre=["multiply"]), 1, [q, k, v, gate, up]),
            (pattern(["matmul"], 4), 1, [q, k, v, o]),
            (pattern(["matmul", "add_"], 1), 1, [o, ":add"]),
            (pattern(["matmul"], 0), 1, []),
        ):
            with self.subTest(given):
                self.with_patterns(given, use_flash_attention=flash)
                self.assert_warned()
                self.assertEqual(self.kept(), kept)

    def test_a_pattern_that_matches_nothing_is_a_comment_and_a_warning(self):
        patterns = [
            pattern(["matmul"], pre=["softmax"]),
            pattern(["matmal"]),
            pattern(["pd_op.matmul"]),
            pattern(["swiglu"]),
            pattern(["swiglu"], suf=["flash_attn"]),
        ]
        program = self.with_patterns(*patterns, use_flash_attention=1)
        self.assert_warned("`use_flash_attention` is on", "`matmul`?", "`pd_op.`", "pattern 5")
        self.assertIn("# keep matmul after softmax\n", program)
        self.assertEqual(self.kept(), ["mlp:swiglu"])

    def test_a_malformed_pattern_is_refused_with_its_place(self):
        start = "refined_ops_patterns:\n- {main_ops: [add], num: 1, pre_ops: [], suf_ops: []}\n- "
        for text, message in {
            "{main_ops: [add], num: 1, pre_ops: []}": r"pattern 2 .* has no `suf_ops`\n.*a:3:3",
            "{main_op: [add]}": r"(?s)a:3:4.*did you mean `main_ops`",
            "{main_ops: add, num: 1, pre_ops: [], suf_ops: []}": r"takes a list.*\n.*a:3:14",
            "{main_ops: [], num: 1, pre_ops: [], suf_ops: []}": r"names no op\n.*a:3:14",
            "{main_ops: [1], num: 1, pre_ops: [], suf_ops: []}": r"names of ops.*\n.*a:3:15",
            "{main_ops: [add], num: x, pre_ops: [], suf_ops: []}": r"an integer.*\n.*a:3:26",
            "matmul": r"is not a map.*\n.*a:3:3",
        }.items():
            with self.subTest(text):
                self.assertRegex(self.fails(*self.command(self.write("a", start + text))), message)
        error = self.fails(*self.command("--", "--refined_ops_patterns", '[{"num" 1}]'))
        self.assertRegex(error, r"in `refined_ops_patterns`, this is not JSON.*\n.*flags:1:3\d")
        self.assertIn("byte 9 of the string", self.refused(refined_ops_patterns='[{"num" 1}]'))

    def test_segments(self):
        for arguments, rule in (
            ({}, "each decoder_layer"),
            ({"recompute_granularity": "full_attn"}, "each self_attn"),
            ({"recompute_granularity": "core_attn"}, "each plain_attention"),
        ):
            self.of(recompute=1, **arguments)
            self.expect(f'[entry.rule for entry in plan().recompute] == ["{rule}"]')

    def test_what_leaves_nothing_to_recompute(self):
        patterns = [pattern(["add"])]
        for arguments, warning in (
            ({"recompute": 0, "refined_ops_patterns": patterns}, "without `recompute`"),
            ({"recompute": 1, "no_recompute_layers": list(range(8))}, "every layer"),
            ({"recompute": 1, "pp_recompute_interval": 0}, "turns `recompute` off"),
        ):
            self.of(2, pipeline_parallel_degree=2, **arguments)
            self.assert_warned(warning)
            self.expect("plan().recompute == []")

    def test_refined_recompute_counts_layers_or_chunks(self):
        refined = {
            "recompute": 1,
            "use_flash_attention": 1,
            "tensor_parallel_degree": 2,
            "refined_recompute": "flash_attn:-1,mlp_row_ln:1,attention_row_ln:3,mlp_column_ln:0",
        }
        flash, o, down = "self_attn:flash_attn", "self_attn.o_proj:matmul", "mlp.down_proj:matmul"
        self.of(2, **refined)
        self.assertEqual([self.kept(n) for n in (0, 2, 3)], [[flash, o, down], [flash, o], [flash]])
        self.of(4, pipeline_parallel_degree=2, virtual_pp_degree=4, **refined)
        self.assertEqual([self.kept(n) for n in (6, 2, 1)], [[flash, o, down], [flash, o], [flash]])
        self.of(2, no_recompute_layers=[1, 2], **refined)
        self.assertEqual([self.kept(n) for n in (0, 2, 3)], [[flash, o, down], [], [flash]])
        self.of(**refined | {"tensor_parallel_degree": 1})
        self.assert_warned("`mlp_row_ln`", "`attention_row_ln`")
        self.assertIn("has no op `mlp`", self.refused(refined_recompute="mlp:1"))


class Training(Importing):
    def rates(self, **arguments):
        self.of(num_hidden_layers=1, max_steps=10, learning_rate=1e-3, **arguments)
        return [line["lr"] for line in self.train("p.ppl", "--set", "data.source=random_tokens()")]

    def test_learning_rates_follow_paddles_formulas(self):
        def paddle(shape, floor=1e-5, warmup=0.0, last=10):
            return [
                1e-3 * step / warmup
                if step <= warmup
                else floor + (1e-3 - floor) * shape(min((step - warmup) / (last - warmup), 1))
                for step in range(1, 11)
            ]

        def cosine(done):
            return (1 + math.cos(math.pi * done)) / 2

        for arguments, expected in (
            ({"warmup_ratio": 0.25}, paddle(lambda done: 1 - done, warmup=2.5)),
            (
                {"lr_scheduler_type": "cosine", "warmup_steps": 2, "decay_steps": 8.0},
                paddle(cosine, warmup=2, last=8),
            ),
            ({"min_learning_rate": 3e-3}, paddle(lambda done: 1 - done, floor=3e-3)),
            ({"lr_scheduler_type": "polynomial", "power": 2}, paddle(lambda x: (1 - x) ** 2, 1e-7)),
            (
                {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 4},
                paddle(lambda _: 1, warmup=4),
            ),
        ):
            for rate, wanted in zip(self.rates(**arguments), expected, strict=True):
                self.assertAlmostEqual(rate, wanted, delta=1e-15, msg=arguments)

    def test_the_optimizer_has_paddles_defaults(self):
        self.of(max_steps=2, adam_beta2=0.95, max_grad_norm=0, fp16=1, lr_scheduler_type="constant")
        self.assert_warned("fp16")
        own = "adamw(5e-5, [0.9, 0.95], 1e-8, 0); clip_norm = none; seed = 42; precision = bf16"
        data = "with { data { source = random_tokens() } }"
        self.expect(
            f"run({data}).weights == run({data} + with {{ train {{ optimizer = {own} }} }}).weights"
        )

    def test_a_program_trains_evaluates_skips_and_saves(self):
        self.write("data/corpus.bin", pack("H", [7 * i % 64 for i in range(2000)]))
        self.write("data/corpus.idx", mapped_index("H", [50] * 40, list(range(41))))
        arguments = {"max_steps": 4, "do_eval": 1, "eval_steps": 2, "split": "8,2,0"}
        saving = {"output_dir": "out", "save_steps": 1, "save_total_limit": 2}
        self.of(input_dir="data", skip_data_intervals=[[3, 3]], **arguments, **saving)
        log = self.train("p.ppl")
        self.assertEqual([line["step"] for line in log], [1, 2, 4])
        self.assertEqual(["val_loss" in line for line in log], [False, True, True])
        self.assertEqual(sum(path.is_dir() for path in (self.folder / "out").iterdir()), 2)

        self.of(input_dir="0.25 data/corpus 0.75 data/corpus", num_train_epochs=0.5)
        self.assertGreater(len(self.train("p.ppl")), 1)

    def test_a_folders_data_sets_weigh_the_same_and_each_is_split(self):
        # The data comes only after the import.
        self.of(input_dir="data", num_hidden_layers=1, max_steps=1, split="9,1,0", do_eval=1)
        for name, tokens in (("big", [1] * 4000), ("small", [2] * 400)):
            self.write(f"data/{name}.bin", pack("H", tokens))
            self.write(f"data/{name}.idx", mapped_index("H", [len(tokens)], [0, 1]))
        both = 'blend([[1, tokens("data/big")], [1, tokens("data/small")]])'
        own = f"source = part({both}, 0, 0.9); validation = part({both}, 0.9, 1)"
        self.expect(
            'data_sets("data") == ["data/big.idx", "data/small.idx"]',
            f"run().weights == run(with {{ data {{ {own} }} }}).weights",
            'run().weights != run(with { data { source = part(tokens("data"), 0, 0.9) } }).weights',
        )


if __name__ == "__main__":
    unittest.main()
