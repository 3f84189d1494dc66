"""Trains a config with transformers. Arguments: FOLDER WORKLOAD PRECISION [BASELINE].

WORKLOAD is JSON: the `batch`, the `seq_len` and any `options` of the model.
"""

import json
import sys

import torch
from peer import time_training, tune
from transformers import AutoConfig, AutoModelForCausalLM

if __name__ == "__main__":
    folder, text, precision, *baselines = sys.argv[1:]
    workload = json.loads(text)
    tune(precision, baselines)
    config = AutoConfig.from_pretrained(folder)
    options = workload.pop("options", {})
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, **options)
    time_training(model, precision, steps=4, **workload)
