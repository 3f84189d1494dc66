"""Trains LoRA with peft as bench/lora.ppl does. Arguments: FOLDER PRECISION [BASELINE]."""

import sys

import torch
from peer import time_training, tune
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

if __name__ == "__main__":
    folder, precision, *baselines = sys.argv[1:]
    tune(precision, baselines)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    time_training(model, precision, steps=3, batch=4, seq_len=256)
