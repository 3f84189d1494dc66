"""Usage: torch_baseline.py WORKLOAD eager|compile cuda|cpu

Trains GPT-2, a Llama or transformers' Qwen3-MoE in PyTorch as ppl does in bf16: fp32 weights, fused
attention, clipping and AdamW. WORKLOAD is tests/gpu's, in JSON. It prints a line of JSON, and a
profile by kernel.
"""

import json
import statistics
import sys
import time
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

WARM_UP_STEPS = 2


def attend(q, k, v):
    """All are [batch, seq, heads, d]. The result's heads are merged."""
    grouped = q.shape[2] != k.shape[2]
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped)
    return mixed.transpose(1, 2).flatten(2)


class Gpt2Layer(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.heads = sizes.heads
        self.norms = nn.ModuleList(nn.LayerNorm(sizes.dim) for _ in range(2))
        self.qkv = nn.Linear(sizes.dim, 3 * sizes.dim)
        self.out = nn.Linear(sizes.dim, sizes.dim)
        self.up = nn.Linear(sizes.dim, sizes.ffn)
        self.down = nn.Linear(sizes.ffn, sizes.dim)

    def forward(self, x):
        qkv = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1))
        x = x + self.out(attend(*qkv.unbind(2)))
        return x + self.down(functional.gelu(self.up(self.norms[1](x)), approximate="tanh"))


class LlamaLayer(nn.Module):
    def __init__(self, sizes, seq_len):
        super().__init__()
        self.heads = [sizes.heads, sizes.kv_heads, sizes.kv_heads]
        head_dim = sizes.dim // sizes.heads
        self.norms = nn.ModuleList(nn.RMSNorm(sizes.dim, eps=1e-5) for _ in range(2))
        self.qkv = nn.Linear(sizes.dim, sum(self.heads) * head_dim, bias=False)
        self.out = nn.Linear(sizes.dim, sizes.dim, bias=False)
        self.gate_up = nn.Linear(sizes.dim, 2 * sizes.ffn, bias=False)
        self.down = nn.Linear(sizes.ffn, sizes.dim, bias=False)
        frequencies = 1e4 ** (-torch.arange(0, head_dim, 2) / head_dim)
        angles = torch.outer(torch.arange(seq_len), frequencies)[:, None]
        self.cos, self.sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def rotate(self, x):
        low, high = x.chunk(2, -1)
        return torch.cat((low * self.cos - high * self.sin, high * self.cos + low * self.sin), -1)

    def forward(self, x):
        qkv = self.qkv(self.norms[0](x)).unflatten(-1, (sum(self.heads), -1))
        q, k, v = qkv.split(self.heads, 2)
        x = x + self.out(attend(self.rotate(q), self.rotate(k), v))
        gate, up = self.gate_up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Head(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, x, table, targets):
        logits = functional.linear(self.norm(x), table)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Model(nn.Module):
    """The head is tied to the embedding."""

    def __init__(self, work):
        super().__init__()
        sizes = SimpleNamespace(**work.sizes)
        is_gpt2 = work.model == "gpt2"
        self.tokens = nn.Embedding(sizes.vocab, sizes.dim)
        self.positions = nn.Parameter(torch.empty(work.seq_len, sizes.dim)) if is_gpt2 else None
        self.layers = nn.Sequential()
        for _ in range(sizes.layers):
            self.layers.append(Gpt2Layer(sizes) if is_gpt2 else LlamaLayer(sizes, work.seq_len))
        self.head = Head((nn.LayerNorm if is_gpt2 else nn.RMSNorm)(sizes.dim, eps=1e-5))
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, rows):
        x = self.tokens(rows[:, :-1])
        if self.positions is not None:
            x = x + self.positions
        return self.head(self.layers(x), self.tokens.weight, rows[:, 1:])


class Experts(nn.Module):
    def __init__(self, work):
        from transformers import AutoModelForCausalLM, Qwen3MoeConfig

        super().__init__()
        sizes = SimpleNamespace(**work.sizes)
        config = Qwen3MoeConfig(
            num_hidden_layers=sizes.layers,
            hidden_size=sizes.dim,
            num_attention_heads=sizes.heads,
            num_key_value_heads=sizes.heads,
            num_experts=sizes.experts,
            num_experts_per_tok=sizes.chosen,
            moe_intermediate_size=sizes.expert_ffn,
            vocab_size=sizes.vocab,
            norm_topk_prob=True,
            tie_word_embeddings=True,
        )
        self.model = AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm")

    def forward(self, rows):
        logits = self.model(rows[:, :-1], use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def main(work, mode, device):
    with torch.device(device):
        model = Experts(work) if work.model == "qwen3_moe" else Model(work)
    if mode == "compile":
        # The layers share one graph, which takes a fraction of the whole model's time to compile.
        for module in (*model.layers, model.head):
            module.compile(dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.1, fused=True)

    def step():
        """Its seconds."""
        started = time.perf_counter()
        shape = (work.global_batch, work.seq_len + 1)
        microbatches = torch.randint(work.sizes["vocab"], shape, device=device).split(
            work.micro_batch
        )
        for rows in microbatches:
            with torch.autocast(device, torch.bfloat16):
                loss = model(rows) / len(microbatches)
            loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if not norm.isfinite().item():  # It also waits for the device.
            sys.exit("the gradient is not finite")
        return time.perf_counter() - started

    seconds = statistics.median([step() for _ in range(work.steps)][WARM_UP_STEPS:])
    result = {
        "tokens_per_s": work.global_batch * work.seq_len / seconds,
        "parameters": sum(weight.numel() for weight in model.parameters()),
    }
    if device == "cuda":
        result["peak_bytes"] = torch.cuda.max_memory_allocated()
    print(json.dumps(result), flush=True)

    activity = getattr(torch.profiler.ProfilerActivity, device.upper())
    with torch.profiler.profile(activities=[activity]) as profile:
        step()
    order = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    print(profile.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=80))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(SimpleNamespace(**json.loads(sys.argv[1])), sys.argv[2], sys.argv[3])
