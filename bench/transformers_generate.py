"""Samples with transformers, and reports the rate of the tokens after the first.
Arguments: FOLDER PRECISION PROMPT TOKENS."""

import sys
import time

import torch
from peer import report
from transformers import AutoModelForCausalLM, AutoTokenizer


class Clock:
    """A streamer. It gets the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.monotonic())

    def end(self) -> None:
        report((len(self.times) - 2) / (self.times[-1] - self.times[1]))


if __name__ == "__main__":
    folder, precision, prompt, tokens = sys.argv[1:]
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    inputs = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")
    model.generate(**inputs, max_new_tokens=int(tokens), do_sample=False, streamer=Clock())
