"""Trains with transformers as bench/gemma3.ppl does. Arguments: FOLDER PRECISION [BASELINE]."""

import sys

import torch
from peer import time_training, tune
from transformers import AutoConfig, AutoModelForCausalLM

if __name__ == "__main__":
    folder, precision, *baselines = sys.argv[1:]
    tune(precision, baselines)
    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    time_training(model, precision, steps=4, batch=2, seq_len=2048)
