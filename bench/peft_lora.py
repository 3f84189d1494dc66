"""Trains LoRA with peft as bench/lora.ppl does, and prints the median tokens a second of the steps
after the first, and the peak resident bytes. Arguments: FOLDER PRECISION MICRO_BATCH [BASELINE].
With the last, it takes that script's tuning: oneDNN's products, and a malloc that keeps memory."""

import resource
import runpy
import statistics
import sys
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

STEPS, BATCH, SEQ_LEN = 3, 4, 256


def main(folder: str, precision: str, micro_batch: int) -> None:
    narrow = precision == "bf16"
    dtype = torch.bfloat16 if narrow else torch.float32
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    model.train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)

    seconds = []
    for _ in range(STEPS):
        start = time.monotonic()
        for ids in torch.randint(base.config.vocab_size, (BATCH, SEQ_LEN)).split(micro_batch):
            # As in transformers' Trainer. The adapters stay in fp32, like ppl's master weights.
            with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
                loss = model(ids, labels=ids, use_cache=False).loss
            (loss * micro_batch / BATCH).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(BATCH * SEQ_LEN / statistics.median(seconds[1:]), peak)


if __name__ == "__main__":
    overrides = torch.library.Library("aten", "IMPL")
    if len(sys.argv) > 4:
        baseline = runpy.run_path(sys.argv[4])
        baseline["keep_freed_memory"]()
        if sys.argv[2] == "fp32":
            baseline["route_mm_to_onednn"](overrides)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
