"""Trains a small Llama on the bytes of a Hugging Face stream, and logs each step.

Usage: python stream.py FILE.jsonl
Each row has a `text`. Run it again after a stop, and it goes on from there.
"""

import itertools
import logging
import sys
from collections.abc import Iterable, Iterator

import datasets
import numpy as np
import ppl
from numpy.typing import NDArray

PROGRAM = """
model llama(layers = 4, dim = 64, heads = 4, ffn = 192, vocab = 256)
mesh { pp = 2 }
data { seq_len = 64 }
train { steps = 200; global_batch = 8; optimizer = adamw(lr = 3e-3) }
checkpoint { dir = "runs/stream" }
"""


def batches(texts: Iterable[str], plan: ppl.Plan) -> Iterator[NDArray[np.int64]]:
    tokens = itertools.chain.from_iterable(text.encode() + b"\n" for text in texts)
    size = plan.global_batch * (plan.seq_len + 1)
    while len(batch := list(itertools.islice(tokens, size))) == size:
        yield np.reshape(batch, (plan.global_batch, -1))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    rows = datasets.load_dataset("json", data_files=sys.argv[1], split="train", streaming=True)
    texts = (row["text"] for row in rows.shuffle(seed=0))
    program = ppl.Program.from_text(PROGRAM)
    with ppl.Run(program, batches(texts, program.plan())) as run:
        for step in run:
            logging.info("step %d: %s", step.step, step.values())  # Or wandb.log(step.values()).
