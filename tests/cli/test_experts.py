"""The files of a mixture of experts: the hub's names, its quantized weights, and checkpoints."""

import math
import struct
import unittest
import zlib

from saving import ROUNDING, Saving, read_state, read_tensors, sets
from test_export import Exporting
from test_lora import Adapting
from test_pretrained import CONFIGS, DEEPSEEK, GPT_OSS, MIXTRAL, weights, without

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [4, 6]}


def draws(name, shape, count):
    return [zlib.crc32(f"{name} {i}".encode()) % count for i in range(math.prod(shape))]


def f32(shape, values):
    return "F32", shape, struct.pack(f"<{len(values)}f", *values)


def e4m3(code):
    exponent, mantissa = code >> 3 & 15, code & 7
    size = (1 + mantissa / 8) * 2 ** (exponent - 7) if exponent else mantissa / 512
    return -size if code & 128 else size


def in_fp8(config):
    """The tensors as the hub has them, and widened. Blocks at the edges are partial."""
    stored, wide = weights(config), weights(config)
    for name, (_, shape, _) in weights(config).items():
        if "_proj" not in name:
            continue
        grid = [math.ceil(shape[0] / 4), math.ceil(shape[1] / 6)]
        codes = [code + (code >= 127) for code in draws(name, shape, 254)]
        scales = [(1 + draw) / 4096 for draw in draws(name, grid, 7)]
        blocks = [row // 4 * grid[1] + c // 6 for row in range(shape[0]) for c in range(shape[1])]
        stored[name] = "F8_E4M3", shape, bytes(codes)
        stored[f"{name}_scale_inv"] = f32(grid, scales)
        wide[name] = f32(shape, [e4m3(c) * scales[b] for c, b in zip(codes, blocks, strict=True)])
    return config | {"quantization_config": FP8}, stored, wide


def in_mxfp4(config):
    """The hub has each matrix transposed, with two values to a byte and a scale for each 32."""
    config = config | {"hidden_size": 64, "intermediate_size": 32}
    stored, wide = weights(config), weights(config)
    for name in [name for name in wide if name.endswith("_proj")]:
        experts, inputs, outputs = shape = stored.pop(name)[1]
        grid = [experts, outputs, inputs // 32]
        codes, scales = draws(name, shape, 16), [121 + draw for draw in draws(name, grid, 3)]
        pairs = zip(codes[::2], codes[1::2], strict=True)
        stored[f"{name}_blocks"] = "U8", [*grid, 16], bytes(low + 16 * high for low, high in pairs)
        stored[f"{name}_scales"] = "U8", grid, bytes(scales)
        places = [
            (expert * outputs + column) * inputs + row
            for expert in range(experts)
            for row in range(inputs)
            for column in range(outputs)
        ]
        wide[name] = f32(shape, [FP4[codes[i]] * 2 ** (scales[i // 32] - 127) for i in places])
    return config | {"quantization_config": {"quant_method": "mxfp4"}}, stored, wide


def ep(size, *more):
    return [f"mesh.dp={size}", f"mesh.ep={size}", *more]


class HubFiles(Exporting):
    def round_trip(self, *assignments):
        """The tensors of an export after a step that changes nothing."""
        self.trained('pretrained("m")', "train.skip=[1, 2]", *assignments)
        self.succeeds("export", "p.ppl", "out")
        tensors = read_tensors(self.out / "model.safetensors")
        return {name: (t["dtype"], t["shape"], t["data"]) for name, t in tensors.items()}

    def test_an_export_has_the_tensors_that_were_loaded(self):
        for name, size in {"mixtral": 1, "qwen3_moe": 2, "gpt_oss": 1, "deepseek": 2}.items():
            with self.subTest(name):
                self.save(CONFIGS[name])
                self.assertTrue(self.round_trip(*ep(size, "mesh.tp=2")) == weights(CONFIGS[name]))

    def test_quantized_weights_are_widened(self):
        for config, stored, wide in (
            in_fp8(DEEPSEEK),
            in_mxfp4(GPT_OSS | {"num_local_experts": 2}),
        ):
            with self.subTest(config["model_type"]):
                self.save(config, stored)
                self.assertTrue(self.round_trip(*ep(2, "mesh.tp=2")) == wide)
                self.assertNotIn("quantization_config", self.exported_json())

    def test_what_is_missing_is_named(self):
        config, stored, _ = in_fp8(DEEPSEEK)
        up = "model.layers.1.mlp.experts.4.up_proj.weight"
        for names in ([f"{up}_scale_inv"], [up, f"{up}_scale_inv"]):
            self.save(config, {name: stored[name] for name in stored if name not in names})
            self.assert_refused(names[0])
        self.save(config | {"quantization_config": FP8 | {"weight_block_size": [4, 4]}}, stored)
        self.assert_refused("don't fit")
        fused = {"model.layers.1.mlp.experts.gate_up_proj": f32([1], [0])}
        self.save(DEEPSEEK, without(weights(DEEPSEEK), up) | fused)
        self.assert_refused("save_original_format")

    def test_padding_is_not_balanced(self):
        self.save(DEEPSEEK)
        self.use('pretrained("m", balance = 0.1, bias_rate = 0.1)')
        self.write("a.jsonl", '{"prompt": "to be or", "completion": " not to be"}')
        options = sets('data.source=jsonl("a.jsonl")', "train.global_batch=1")
        short, long = (self.train("p.ppl", *options, f"--set=data.seq_len={n}") for n in (20, 37))
        for field in ("loss", "aux_loss", "grad_norm"):
            self.assertAlmostEqual(short[2][field] / long[2][field], 1, delta=ROUNDING)


class Adapters(Adapting):
    def test_each_experts_adapter_is_merged_and_comes_back(self):
        self.save(MIXTRAL)
        loss = self.three_steps('lora(pretrained("m"), rank = 2)')[2]["loss"]
        names = read_tensors(self.folder / "adapter/adapter_model.safetensors")
        self.assertIn(
            "base_model.model.model.layers.1.block_sparse_moe.experts.2.w3.lora_B.weight", names
        )
        self.assert_exports_have(loss)


class Checkpoints(Saving):
    MODEL = (
        "model=deepseek_v3(2, 12, 2, 14, expert_ffn = 5, vocab = 127, experts = 6, chosen = 2,"
        " groups = 1, chosen_groups = 1, dense_layers = 0, q_rank = none, kv_rank = 4,"
        " head_dim = 2, rope_dim = 2, value_dim = 3, bias_rate = 0.01, std = 0.2)"
    )
    MESHES: tuple[list[str], ...] = (
        ep(3, "mesh.pp=2"),
        ep(2, "mesh.dp=4", "mesh.tp=2", "mesh.zero=3"),
        [],
        ep(6, "mesh.zero=1", "mesh.expert_capacity=1"),
    )

    def test_any_ep_resumes_any_other(self):
        for count, mesh in enumerate(self.MESHES, 1):
            self.go(self.MODEL, *mesh, f"train.steps={count}")
        self.assert_same_to_rounding(len(self.MESHES), self.MODEL)

    def test_state_passes_through_any_ep_unchanged(self):
        self.go(self.MODEL, "train.steps=2")
        state = read_state(self.checkpoint(2))
        for step, mesh in enumerate(self.MESHES, 3):
            self.go(self.MODEL, *mesh, f"train.steps={step}", f"train.skip=[{step}]")
            self.assertTrue(read_state(self.checkpoint(step)) == state, mesh)


if __name__ == "__main__":
    unittest.main()
