"""What the scripts that run transformers and peft share."""

import resource
import runpy
import statistics
import time
from typing import Any

import torch

OVERRIDES = torch.library.Library("aten", "IMPL")


def tune(precision: str, baselines: list[str]) -> None:
    """Takes the tuning of such a script: oneDNN's products, and a malloc that keeps memory."""
    for baseline in map(runpy.run_path, baselines):
        baseline["keep_freed_memory"]()
        if precision == "fp32":
            baseline["route_mm_to_onednn"](OVERRIDES)


def report(tokens_per_s: float) -> None:
    print(tokens_per_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def time_training(model: Any, precision: str, steps: int, batch: int, seq_len: int) -> None:
    """Reports the median of the steps after the first."""
    model.train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    seconds = []
    for _ in range(steps):
        start = time.monotonic()
        ids = torch.randint(model.config.vocab_size, (batch, seq_len))
        # As in transformers' Trainer. What is trained stays in fp32, like ppl's master weights.
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - start)
    report(batch * seq_len / statistics.median(seconds[1:]))
