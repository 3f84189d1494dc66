"""`pretrained` and `from_config`, on small Hugging Face folders that the tests write."""

import json
import math
import struct
import unittest
import zlib

from harness import Scratch

TEXT = "the quick brown fox jumps over the lazy dog, and then it naps in the sun. " * 4

# A large `eps` keeps Adam from magnifying the rounding of a gradient near 0.
PROGRAM = """model {model}
data {{ source = text("text.txt"); seq_len = 16; shuffle = false }}
train {{
  steps = 3
  global_batch = 2
  optimizer = adamw(lr = 1e-2, betas = [0.9, 0.95], eps = 1e-4, weight_decay = 0.1)
}}
"""

LLAMA = {
    "model_type": "llama",
    "vocab_size": 128,
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
MISTRAL = LLAMA | {"model_type": "mistral"}
QWEN2 = LLAMA | {"model_type": "qwen2"}
TIED = LLAMA | {"tie_word_embeddings": True}
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 127,
    "n_embd": 12,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 16,
    "embd_pdrop": 0,
    "attn_pdrop": 0,
    "resid_pdrop": 0,
}

LINEAR_ROPE = {"rope_type": "linear", "factor": 2.5}
# With theta = 100 and heads of 8, this keeps one frequency, blends one and slows two.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 40,
}
WIDE_HEADS = LLAMA | {"head_dim": 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONG_ROPE = {"type": "longrope", "short_factor": [1.5, 2.0, 3.0], "long_factor": [2.0, 5.0, 9.0]}

SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
QWEN3 = WIDE_HEADS | {"model_type": "qwen3", "rope_theta": 100.0}
GEMMA = TIED | {"model_type": "gemma", "head_dim": 8}
GEMMA2 = GEMMA | {"model_type": "gemma2", "sliding_window": 5}
GEMMA3 = GEMMA2 | {"model_type": "gemma3_text", "sliding_window_pattern": 2}
PHI3 = LLAMA | {"model_type": "phi3", "pad_token_id": None}
PHI3 |= {"num_attention_heads": 2, "num_key_value_heads": 1}
LONG_PHI3 = PHI3 | {"partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE}
LONG_PHI3 |= {"max_position_embeddings": 32}
OLMO2 = LLAMA | {"model_type": "olmo2"}
OLMO3 = WIDE_HEADS | SLIDING | {"model_type": "olmo3", "rope_theta": 500000}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 3, "num_experts_per_tok": 2}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 6}
QWEN3_MOE = QWEN3 | EXPERTS | {"model_type": "qwen3_moe", "num_experts": 4}
GPT_OSS = MIXTRAL | SLIDING | {"model_type": "gpt_oss", "head_dim": 8, "attention_bias": True}
DEEPSEEK = LLAMA | EXPERTS | {"model_type": "deepseek_v3", "num_key_value_heads": 4}
DEEPSEEK |= {"n_routed_experts": 6, "n_group": 3, "topk_group": 2, "n_shared_experts": 2}
DEEPSEEK |= {"q_lora_rank": 6, "kv_lora_rank": 10, "first_k_dense_replace": 1}
DEEPSEEK |= {"qk_nope_head_dim": 2, "qk_rope_head_dim": 8, "v_head_dim": 6}

CONFIGS = {
    "llama": LLAMA,
    "tied": TIED,
    "biases": LLAMA | {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01},
    "padding": LLAMA | {"pad_token_id": ord(" ")},
    "tied padding": TIED | {"pad_token_id": ord(" ")},
    "linear rope": WIDE_HEADS | {"rope_theta": 100.0, "rope_scaling": LINEAR_ROPE},
    "llama3 rope": WIDE_HEADS | {"rope_theta": 100.0, "rope_scaling": LLAMA3_ROPE},
    "mistral": MISTRAL | {"head_dim": 6, "sliding_window": 16},
    "mistral window": MISTRAL | {"sliding_window": 3},
    "yarn": WIDE_HEADS | {"rope_theta": 100.0, "rope_scaling": YARN},
    "yarn mscale": WIDE_HEADS
    | {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}},
    "qwen2": QWEN2,
    "qwen2 window": QWEN2
    | {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1},
    "qwen3": QWEN3 | SLIDING | {"attention_bias": True, "use_sliding_window": True},
    "gemma": GEMMA | {"hidden_act": "gelu_pytorch_tanh"},
    "gemma2": GEMMA2 | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma2 uncapped": GEMMA2 | {"attn_logit_softcapping": None, "query_pre_attn_scalar": 60},
    "gemma3": GEMMA3 | {"rope_local_base_freq": 10.0, "rope_scaling": LINEAR_ROPE},
    "gemma3 newer": GEMMA3
    | {"rope_parameters": {"full_attention": YARN, "sliding_attention": {"rope_theta": 20.0}}},
    "phi3": PHI3 | {"sliding_window": 7},
    "phi3 short": LONG_PHI3 | {"original_max_position_embeddings": 16},
    "phi3 long": LONG_PHI3 | {"original_max_position_embeddings": 15},
    "olmo2": OLMO2 | {"attention_bias": True},
    "olmo3": OLMO3 | {"rope_scaling": YARN | {"attention_factor": 1.3}},
    "mixtral": MIXTRAL | {"sliding_window": 5},
    "qwen3_moe": QWEN3_MOE | {"mlp_only_layers": [0]},
    "gpt_oss": GPT_OSS | {"swiglu_limit": 0.5},
    "deepseek": DEEPSEEK | {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    "deepseek plain": DEEPSEEK
    | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}
    | {"n_group": 1, "topk_group": 1, "attention_bias": True},
    "gpt2": GPT2,
    "gpt2 untied": GPT2 | {"tie_word_embeddings": False, "n_inner": 7, "layer_norm_epsilon": 0.01},
    "gpt2 by layer": GPT2 | {"scale_attn_by_inverse_layer_idx": True},
    "gpt2 unscaled": GPT2 | {"scale_attn_weights": False},
} | {
    name: GPT2 | {"activation_function": name}
    for name in ["gelu", "quick_gelu", "relu", "relu2", "leaky_relu", "silu", "tanh"]
}

# The first step's loss and gradient norm, then the third's, from transformers 5 and PyTorch 2
# in float64. `test_configs_of_the_quick_tests` in tests/long/exports prints them.
FROM_TRANSFORMERS = {
    "llama": (5.99941308, 5.32329749, 4.81493277, 3.49537866),
    "tied": (5.48057321, 5.96433572, 5.26962549, 3.69895810),
    "biases": (5.68358567, 3.87683066, 4.72417714, 2.56472286),
    "padding": (5.99941308, 5.25933009, 4.82049451, 3.38095999),
    "tied padding": (5.48057321, 5.93375917, 5.27860251, 3.52028966),
    "linear rope": (5.31193129, 4.24137109, 4.57086227, 2.75601776),
    "llama3 rope": (5.54967321, 4.97771534, 4.76477823, 2.69035462),
    "mistral": (5.29401919, 3.47033128, 4.43806394, 2.56420595),
    "mistral window": (5.61217354, 3.99365867, 4.68777340, 3.49461566),
    "yarn": (5.43299861, 5.89164895, 4.75479238, 3.00768550),
    "yarn mscale": (5.66301497, 4.93605897, 4.71961814, 2.56966599),
    "qwen2": (5.71486484, 5.12424079, 4.66168028, 2.57150721),
    "qwen2 window": (5.60043999, 3.50507067, 4.67959758, 2.85072501),
    "qwen3": (5.23523544, 3.94294411, 4.40536743, 2.40634203),
    "gemma": (6.84041321, 25.05151794, 6.65305359, 8.61959234),
    "gemma2": (5.80768222, 3.64970030, 4.97728610, 3.99768447),
    "gemma2 uncapped": (6.74190182, 5.91293533, 5.98920491, 6.52424509),
    "gemma3": (6.97844245, 8.30753538, 5.62873967, 4.55461346),
    "gemma3 newer": (6.86113944, 7.51330811, 5.70472319, 5.13112423),
    "phi3": (5.53979420, 6.27191612, 4.81938356, 3.46367001),
    "phi3 short": (5.47366594, 8.75487479, 5.01165828, 3.81546780),
    "phi3 long": (5.46206600, 6.61411503, 5.03684587, 4.81487025),
    "olmo2": (5.56936582, 2.33865552, 4.51057431, 2.06577133),
    "olmo3": (5.27259618, 4.13209511, 4.66965190, 3.75435562),
    "mixtral": (5.60765007, 3.99786076, 4.88631770, 3.38273484),
    "qwen3_moe": (5.50458192, 4.20990857, 4.70088005, 2.75234409),
    "gpt_oss": (5.03572556, 2.60616121, 4.28859949, 2.00201860),
    "deepseek": (5.71776960, 4.07471940, 5.05581448, 4.49405322),
    "deepseek plain": (5.61207630, 4.20474816, 5.39464113, 4.74413684),
    "gpt2": (5.06518651, 2.78971901, 4.34337611, 1.53769163),
    "gpt2 untied": (5.76616764, 2.07395415, 5.13157114, 1.37524039),
    "gpt2 by layer": (5.07040709, 2.76944393, 4.35306415, 1.63457627),
    "gpt2 unscaled": (5.10704901, 2.89670844, 4.33394607, 1.70530102),
    "gelu": (5.06521637, 2.78977117, 4.34332370, 1.53741229),
    "quick_gelu": (5.06893942, 2.80071734, 4.34123134, 1.53761435),
    "relu": (5.13775687, 3.08224863, 4.32626644, 1.42186664),
    "relu2": (4.90301232, 2.58719366, 4.35404128, 1.78881992),
    "leaky_relu": (5.13385047, 3.06607325, 4.32717982, 1.42440398),
    "silu": (5.08786578, 2.78625643, 4.35574038, 1.60656810),
    "tanh": (5.14805164, 3.25093631, 4.43832529, 1.79233791),
}
# Rounding in fp32 accounts for up to 2e-6, and the two forms of GELU differ by 2e-5.
TOLERANCE = 1e-5

EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def mixture_shapes(config):
    """Of what takes the place of the MLP, by the names in the hub's files."""
    dim, family = config["hidden_size"], config["model_type"]
    ffn = config.get("moe_intermediate_size", config["intermediate_size"])
    count = next(config[key] for key in EXPERT_COUNTS if key in config)
    if family == "gpt_oss":
        shapes = {"mlp.router.weight": [count, dim], "mlp.router.bias": [count]}
        for name, inputs, outputs in (("gate_up", dim, 2 * ffn), ("down", ffn, dim)):
            shapes[f"mlp.experts.{name}_proj"] = [count, inputs, outputs]
            shapes[f"mlp.experts.{name}_proj_bias"] = [count, outputs]
        return shapes
    block = "block_sparse_moe" if family == "mixtral" else "mlp"
    names = ["w1", "w3", "w2"] if family == "mixtral" else ["gate_proj", "up_proj", "down_proj"]
    sizes = {f"experts.{expert}": ffn for expert in range(count)}
    shapes = {f"{block}.gate.weight": [count, dim]}
    if "n_shared_experts" in config:
        sizes["shared_experts"] = config["n_shared_experts"] * ffn
        shapes["mlp.gate.e_score_correction_bias"] = [count]
    for expert, size in sizes.items():
        for name, shape in zip(names, ([size, dim], [size, dim], [dim, size]), strict=True):
            shapes[f"{block}.{expert}.{name}.weight"] = shape
    return shapes


def latent_attention(config):
    dim, heads, bias = (
        config["hidden_size"],
        config["num_attention_heads"],
        config.get("attention_bias"),
    )
    q_rank, kv_rank, value = config["q_lora_rank"], config["kv_lora_rank"], config["v_head_dim"]
    plain, turned = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    queries = {"q_proj": ([heads * (plain + turned), dim], False)}
    if q_rank:
        queries = {"q_a_proj": ([q_rank, dim], bias), "q_a_layernorm": ([q_rank], False)}
        queries["q_b_proj"] = [heads * (plain + turned), q_rank], False
    return queries | {
        "kv_a_proj_with_mqa": ([kv_rank + turned, dim], bias),
        "kv_a_layernorm": ([kv_rank], False),
        "kv_b_proj": ([heads * (plain + value), kv_rank], False),
        "o_proj": ([dim, heads * value], bias),
    }


def llama_shapes(config):
    dim, ffn, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    head_dim = config.get("head_dim", dim // config["num_attention_heads"])
    q, kv = head_dim * config["num_attention_heads"], head_dim * config["num_key_value_heads"]
    o_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    family = config["model_type"]
    qkv_bias = o_bias or family == "qwen2"
    layer = {
        "input_layernorm": ([dim], False),
        "self_attn.o_proj": ([dim, q], o_bias),
        "post_attention_layernorm": ([dim], False),
        "mlp.down_proj": ([dim, ffn], mlp_bias),
    }
    if family == "phi3":
        layer["self_attn.qkv_proj"] = [q + 2 * kv, dim], False
        layer["mlp.gate_up_proj"] = [2 * ffn, dim], False
    else:
        for name, size in (("q", q), ("k", kv), ("v", kv)):
            layer[f"self_attn.{name}_proj"] = [size, dim], qkv_bias
        layer["mlp.gate_proj"] = layer["mlp.up_proj"] = [ffn, dim], mlp_bias
    if family in ("qwen3", "qwen3_moe", "gemma3_text"):
        layer["self_attn.q_norm"] = layer["self_attn.k_norm"] = [head_dim], False
    if family in ("gemma2", "gemma3_text"):
        layer["pre_feedforward_layernorm"] = layer["post_feedforward_layernorm"] = [dim], False
    if family in ("olmo2", "olmo3"):
        layer["post_feedforward_layernorm"] = layer.pop("input_layernorm")
        layer |= {"self_attn.q_norm": ([q], False), "self_attn.k_norm": ([kv], False)}
    if "kv_lora_rank" in config:
        layer = {name: part for name, part in layer.items() if "self_attn" not in name}
        layer |= {f"self_attn.{name}": part for name, part in latent_attention(config).items()}

    shapes = {"model.embed_tokens.weight": [vocab, dim], "model.norm.weight": [dim]}
    dense = config.get("mlp_only_layers", range(config.get("first_k_dense_replace", 0)))
    for index in range(config["num_hidden_layers"]):
        own = layer
        if index not in dense and any(key in config for key in EXPERT_COUNTS):
            own = {name: part for name, part in layer.items() if not name.startswith("mlp.")}
            for name, shape in mixture_shapes(config).items():
                shapes[f"model.layers.{index}.{name}"] = shape
        if family == "gpt_oss":
            shapes[f"model.layers.{index}.self_attn.sinks"] = [config["num_attention_heads"]]
        for name, (shape, bias) in own.items():
            shapes[f"model.layers.{index}.{name}.weight"] = shape
            if bias:
                shapes[f"model.layers.{index}.{name}.bias"] = shape[:1]
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = [vocab, dim]
    return shapes


def gpt2_shapes(config):
    dim, vocab = config["n_embd"], config["vocab_size"]
    ffn = config.get("n_inner", 4 * dim)
    shapes = {
        "transformer.wte.weight": [vocab, dim],
        "transformer.wpe.weight": [config["n_positions"], dim],
        "transformer.ln_f.weight": [dim],
        "transformer.ln_f.bias": [dim],
    }
    for layer in range(config["n_layer"]):
        for name, shape in [
            ("ln_1", [dim]),
            ("attn.c_attn", [dim, 3 * dim]),
            ("attn.c_proj", [dim, dim]),
            ("ln_2", [dim]),
            ("mlp.c_fc", [dim, ffn]),
            ("mlp.c_proj", [ffn, dim]),
        ]:
            shapes[f"transformer.h.{layer}.{name}.weight"] = shape
            shapes[f"transformer.h.{layer}.{name}.bias"] = shape[-1:]
    if not config.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = [vocab, dim]
    return shapes


def tensor(name, shape, dtype="F32"):
    """(dtype, shape, bytes). The values are multiples of 1/64, which every float type holds."""
    center = 1 if len(shape) == 1 and name.endswith("weight") else 0
    values = [
        center + (zlib.crc32(f"{name} {i}".encode()) % 61 - 30) / 64
        for i in range(math.prod(shape))
    ]
    if dtype == "BF16":
        return dtype, shape, b"".join(struct.pack("<f", value)[2:] for value in values)
    code = {"F16": "e", "F32": "f", "F64": "d"}[dtype]
    return dtype, shape, struct.pack(f"<{len(values)}{code}", *values)


def weights(config, dtype="F32"):
    shapes = gpt2_shapes(config) if config["model_type"] == "gpt2" else llama_shapes(config)
    return {name: tensor(name, shape, dtype) for name, shape in shapes.items()}


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    return with_header(header | {"__metadata__": {"format": "pt"}}, data)


class Folder(Scratch):
    """A test with a checkpoint in m/, and a program that trains it."""

    def setUp(self):
        super().setUp()
        self.write("text.txt", TEXT)
        self.use('pretrained("m")')

    def use(self, model):
        self.write("p.ppl", PROGRAM.format(model=model))

    def configure(self, config):
        self.write("m/config.json", json.dumps(config))

    def save(self, config, tensors=None):
        self.configure(config)
        self.write("m/model.safetensors", safetensors(tensors or weights(config)))

    def save_shards(self, config):
        """Returns the index's map from tensors to files."""
        self.configure(config)
        (self.folder / "m/model.safetensors").unlink(missing_ok=True)
        tensors = weights(config)
        places = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(tensors)}
        for file in set(places.values()):
            shard = {name: tensors[name] for name in tensors if places[name] == file}
            self.write(f"m/{file}", safetensors(shard))
        self.write("m/model.safetensors.index.json", json.dumps({"weight_map": places}))
        return places

    def curve(self):
        return [(step["loss"], step["grad_norm"]) for step in self.train("p.ppl", "--threads", 1)]

    def curve_of(self, config, tensors=None):
        self.save(config, tensors)
        return self.curve()

    def assert_refused(self, *words, command="run"):
        error = self.fails(command, "p.ppl")
        self.assertIn("p.ppl:1:", error)
        for word in words:
            self.assertIn(word, error)


class Mathematics(Folder):
    def test_training_matches_transformers(self):
        for name, config in CONFIGS.items():
            self.save(config)
            for attention in ["flash_attention", "plain_attention"]:
                with self.subTest(name, attention=attention):
                    self.use(f'pretrained("m", attention = {attention})')
                    first, _, third = self.curve()
                    for found, expected in zip(first + third, FROM_TRANSFORMERS[name], strict=True):
                        self.assertAlmostEqual(found / expected, 1, delta=TOLERANCE)

    def test_dropout_follows_the_config(self):
        for config, key in [
            (LLAMA, "attention_dropout"),
            (GPT2, "embd_pdrop"),
            (GPT2, "attn_pdrop"),
            (GPT2, "resid_pdrop"),
        ]:
            with self.subTest(key):
                self.assertNotEqual(self.curve_of(config | {key: 0.5}), self.curve_of(config))

    def test_an_argument_overrides_the_config(self):
        expected = self.curve_of(GPT2)
        self.use('pretrained("m", dropout = 0)')
        self.assertEqual(self.curve_of(GPT2 | {"resid_pdrop": 0.5}), expected)

    def test_an_architecture_serves_an_unknown_type(self):
        expected = self.curve_of(LLAMA)
        self.use('pretrained("m", architecture = llama_from_config)')
        self.assertEqual(self.curve_of(LLAMA | {"model_type": "alpaca"}), expected)


class Spellings(Folder):
    def assert_same_model(self, config, *others):
        expected = self.curve_of(config)
        for other in others:
            with self.subTest(other):
                self.configure(other)
                self.assertEqual(self.curve(), expected)

    def test_linear_rope(self):
        newer = WIDE_HEADS | {"rope_parameters": LINEAR_ROPE | {"rope_theta": 100.0}}
        self.assert_same_model(
            CONFIGS["linear rope"],
            WIDE_HEADS | {"rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 2.5}},
            WIDE_HEADS | {"rope_theta": 100, "rope_parameters": LINEAR_ROPE},
            newer,
            newer | {"rope_scaling": None, "rope_theta": 7},
            newer | {"rope_scaling": {}},
            CONFIGS["linear rope"] | {"rope_parameters": {"rope_type": "default", "rope_theta": 7}},
        )

    def test_llama3_rope(self):
        older, original = CONFIGS["llama3 rope"], "original_max_position_embeddings"
        self.assert_same_model(
            older,
            WIDE_HEADS | {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 100.0}},
            older | {"rope_scaling": without(LLAMA3_ROPE, original), "max_position_embeddings": 40},
            older | {"rope_scaling": LLAMA3_ROPE | {original: 999}, original: 40},
        )

    def test_keys_that_change_nothing(self):
        self.assert_same_model(
            LLAMA,
            LLAMA | {"rope_theta": 10000.0, "rms_norm_eps": 1e-6, "hidden_act": "silu"},
            LLAMA | {"head_dim": None, "pad_token_id": None, "rope_scaling": None},
            LLAMA | {"torch_dtype": "float16", "dtype": "bfloat16", "pretraining_tp": 2},
            LLAMA | {"sliding_window": 4, "pruned_heads": {}},
            MISTRAL | {"sliding_window": None, "attention_bias": True, "mlp_bias": True},
        )

    def test_a_negative_padding_token_counts_from_the_end(self):
        self.assert_same_model(CONFIGS["padding"], LLAMA | {"pad_token_id": ord(" ") - 128})

    def test_a_window_that_no_layer_has(self):
        sliding = QWEN2 | {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 0}
        self.assert_same_model(
            QWEN2,
            sliding | {"use_sliding_window": False},
            sliding | {"max_window_layers": 2},
            sliding | {"layer_types": ["full_attention", "full_attention"]},
        )

    def test_gpt2(self):
        self.assert_same_model(
            GPT2,
            GPT2 | {"n_inner": 48, "activation_function": "gelu_pytorch_tanh"},
            GPT2 | {"n_inner": None, "reorder_and_upcast_attn": True, "pad_token_id": ord(" ")},
            GPT2 | {"n_head": 2, "num_attention_heads": 3},
            without(GPT2, "n_layer", "n_embd") | {"num_hidden_layers": 2, "hidden_size": 12},
        )

    def test_each_family_has_its_default_for_key_heads(self):
        self.use('from_config("m")')
        for family, kv_heads in [(LLAMA, 64), (MISTRAL, 8), (QWEN2, 32)]:
            with self.subTest(family["model_type"]):
                config = family | {"num_attention_heads": 64, "hidden_size": 128}
                self.configure(without(config, "num_key_value_heads"))
                shapes = llama_shapes(config | {"num_key_value_heads": kv_heads}).values()
                self.assertEqual(self.plan("p.ppl")["parameters"], sum(map(math.prod, shapes)))


class Storage(Folder):
    def test_every_float_type(self):
        expected = self.curve_of(LLAMA)
        for dtype in ["F16", "BF16", "F64"]:
            with self.subTest(dtype):
                self.assertEqual(self.curve_of(LLAMA, weights(LLAMA, dtype)), expected)

    def test_shards(self):
        expected = self.curve_of(LLAMA)
        self.save_shards(LLAMA)
        self.assertEqual(self.curve(), expected)

    def test_names_without_their_prefix(self):
        for config, prefix in [(GPT2, "transformer."), (TIED, "model.")]:
            with self.subTest(prefix):
                bare = {name.removeprefix(prefix): t for name, t in weights(config).items()}
                self.assertEqual(self.curve_of(config, bare), self.curve_of(config))

    def test_a_tied_weight_under_either_name_or_both(self):
        expected = self.curve_of(TIED)
        tensors = weights(TIED)
        both = tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}
        self.assertEqual(self.curve_of(TIED, both), expected)
        self.assertEqual(self.curve_of(TIED, without(both, "model.embed_tokens.weight")), expected)

    def test_buffers_of_older_checkpoints_are_ignored(self):
        for config, name in [
            (LLAMA, "model.layers.0.self_attn.rotary_emb.inv_freq"),
            (GPT2, "transformer.h.0.attn.masked_bias"),
            (GPT2, "h.1.attn.bias"),
        ]:
            with self.subTest(name):
                tensors = weights(config) | {name: ("U8", [2], b"\1\1")}
                self.assertEqual(self.curve_of(config, tensors), self.curve_of(config))

    def test_only_training_a_pretrained_model_reads_weights(self):
        self.configure(LLAMA)
        self.plan("p.ppl")
        self.assert_refused("model.safetensors")
        self.use('from_config("m")')
        self.assertAlmostEqual(self.curve()[0][0], math.log(128), delta=0.1)


class WrongTensors(Folder):
    NAME = "model.layers.1.mlp.up_proj.weight"

    def test_missing(self):
        self.save(LLAMA, without(weights(LLAMA), self.NAME))
        self.assert_refused(self.NAME, "missing")

    def test_an_untied_head_is_not_made_up(self):
        self.save(LLAMA, weights(TIED))
        self.assert_refused("lm_head.weight", "missing")

    def test_unused(self):
        self.save(LLAMA, weights(LLAMA | {"mlp_bias": True}))
        self.assert_refused("model.layers.0.mlp.down_proj.bias", "unused", "in all: 6")

    def test_stored_with_and_without_the_prefix(self):
        self.save(GPT2, weights(GPT2) | {"ln_f.bias": tensor("other", [12])})
        self.assert_refused("`ln_f.bias`", "unused")

    def test_transposed(self):
        self.save(LLAMA, weights(LLAMA) | {self.NAME: tensor(self.NAME, [16, 20])})
        self.assert_refused(self.NAME, "[16, 20]", "[20, 16]")

    def test_integers(self):
        self.save(LLAMA, weights(LLAMA) | {self.NAME: ("I8", [20, 16], bytes(320))})
        self.assert_refused(self.NAME, "I8")

    def test_tied_with_different_values(self):
        expected = self.curve_of(LLAMA)
        self.configure(TIED)
        self.assert_refused("lm_head.weight", "model.embed_tokens.weight", "tied = false")
        self.use('pretrained("m", tied = false)')
        self.assertEqual(self.curve(), expected)


class WrongConfigs(Folder):
    def assert_config_refused(self, config, *words):
        with self.subTest(config):
            self.configure(config)
            self.assert_refused(*words, command="check")

    def test_what_stdlib_lacks_is_refused_by_name(self):
        for config, key, value in [
            (LLAMA, "model_type", "jamba"),
            (LLAMA, "hidden_act", "gelu"),
            (LLAMA, "partial_rotary_factor", 0.5),
            (LLAMA, "rope_scaling", {"type": "dynamic", "factor": 2.0}),
            (LLAMA, "rope_parameters", {"rope_type": "proportional"}),
            (QWEN2, "rope_parameters", {"full_attention": {"rope_theta": 50.0}}),
            (GEMMA3, "use_bidirectional_attention", True),
            (LLAMA, "is_causal", False),
            (LLAMA, "per_layer_config", {"1": {"intermediate_size": 8}}),
            (GPT2, "activation_function", "mish"),
            (GPT2, "add_cross_attention", True),
            (GPT2, "pruned_heads", {"0": [1]}),
        ]:
            self.assert_config_refused(config | {key: value}, f"config.json has `{key}")

    def test_quantized_weights_are_refused_but_their_config_plans(self):
        self.save(LLAMA | {"quantization_config": {"quant_method": "awq", "bits": 4}})
        self.assert_refused("quantization_config", "awq")
        self.use('from_config("m")')
        self.assertTrue(self.plan("p.ppl")["fits"])

    def test_samples_longer_than_the_positions(self):
        self.assert_config_refused(GPT2 | {"n_positions": 15}, "`data.seq_len` is 16", "15")

    def test_a_missing_key(self):
        for key in without(LLAMA, "num_key_value_heads"):
            self.assert_config_refused(without(LLAMA, key), f"no `{key}`")
        self.assert_config_refused(LLAMA | {"rope_scaling": {"type": "linear"}}, "no `factor`")

    def test_a_wrong_value(self):
        for config, key, value in [
            (LLAMA, "hidden_size", "16"),
            (LLAMA, "num_hidden_layers", 0),
            (LLAMA, "intermediate_size", 2.5),
            (LLAMA, "vocab_size", -1),
            (LLAMA, "head_dim", [8]),
            (LLAMA, "tie_word_embeddings", "false"),
            (LLAMA, "rope_theta", 0),
            (LLAMA, "rope_scaling", "linear"),
            (LLAMA, "rms_norm_eps", -1e-5),
            (LLAMA, "pad_token_id", 1.5),
            (GPT2, "n_inner", 0),
            (GPT2, "attn_pdrop", 1.5),
        ]:
            self.assert_config_refused(config | {key: value}, f"`{key}` = ", "which is not")

    def test_sizes_that_disagree(self):
        self.assert_config_refused(LLAMA | {"num_key_value_heads": 3}, "doesn't divide")
        self.assert_config_refused(LLAMA | {"head_dim": 5}, "must be even")
        self.assert_config_refused(GPT2 | {"n_head": 5}, "doesn't divide")

    def test_absurd_sizes(self):
        for key in ["hidden_size", "vocab_size", "num_hidden_layers", "head_dim"]:
            for value in [2**62, 1e300]:
                self.assert_config_refused(LLAMA | {key: value})


class DamagedFiles(Folder):
    def test_config(self):
        self.assert_refused("config.json")
        for content in [b"", b'{"model_type": "lla', b"[1]", b"null", b"\xff\xfe", b"[" * 100_000]:
            with self.subTest(content[:20]):
                self.write("m/config.json", content)
                self.assert_refused("config.json")

    def test_safetensors(self):
        self.configure(LLAMA)
        whole = safetensors(weights(LLAMA))
        entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
        for content, cause in [
            (b"", "0 bytes"),
            (whole[:100], "cut short"),
            (whole[:-1], "cut short"),
            (whole + b"\0", "follow its last tensor"),
            (b"\xff" * 8 + whole[8:], "not a safetensors file"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            (with_header(b'{"a": '), "header"),
            (with_header({"a": 1}), "no dtype"),
            (with_header({"a": entry | {"dtype": "F33"}}, bytes(8)), "F33"),
            (with_header({"a": entry | {"shape": [-2]}}, bytes(8)), "no valid shape"),
            (with_header({"a": entry | {"shape": [3]}}, bytes(8)), "needs 12 bytes"),
            (with_header({"a": entry | {"shape": [2**62, 4]}}, bytes(8)), "overflows"),
            (with_header({"a": entry, "b": entry}, bytes(8)), "overlaps"),
        ]:
            with self.subTest(cause):
                self.write("m/model.safetensors", content)
                self.assert_refused("model.safetensors", cause)

    def test_index(self):
        places = self.save_shards(LLAMA)
        for index, cause in [
            ([], "no weight_map"),
            ({"weight_map": places | {"lm_head.weight": 3}}, "no file name"),
            ({"weight_map": places | {"lm_head.weight": "gone.safetensors"}}, "is missing"),
            ({"weight_map": places | {"lm_head.weight": "../text.txt"}}, "outside the folder"),
            ({"weight_map": places | {"extra": "part-0.safetensors"}}, "doesn't hold it"),
        ]:
            with self.subTest(cause):
                self.write("m/model.safetensors.index.json", json.dumps(index))
                self.assert_refused("model.safetensors.index.json", cause)

    def test_only_a_pickle(self):
        self.configure(LLAMA)
        self.write("m/pytorch_model.bin", b"")
        self.assert_refused("convert them to safetensors")


if __name__ == "__main__":
    unittest.main()
