"""Fine-tunes on padded batches of chats with transformers, and prints the counted tokens a second
of the steps after the first. Arguments: FOLDER CHATS EPOCHS BATCH MICRO_BATCH [BASELINE].
With the last, it takes that script's tuning: oneDNN's products, and a malloc that keeps memory."""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peer import tune
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

IGNORED = -100


def example_of(tokenizer: Any, messages: list[dict[str, str]]) -> tuple[Any, Any]:
    def ids_of(count: int, prompt: bool = False) -> Any:
        encoded = tokenizer.apply_chat_template(messages[:count], add_generation_prompt=prompt)
        return encoded["input_ids"]

    ids = torch.tensor(ids_of(len(messages)))
    labels = torch.full_like(ids, IGNORED)
    for i, message in enumerate(messages):
        if message["role"] == "assistant":
            turn = slice(len(ids_of(i, prompt=True)), len(ids_of(i + 1)) - 1)
            labels[turn] = ids[turn]
    return ids, labels


def main(folder: str, chats: str, epochs: int, batch: int, micro_batch: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    rows = map(json.loads, Path(chats).read_text().splitlines())
    examples = [example_of(tokenizer, row["messages"]) for row in rows]
    draw = random.Random(0)
    order = [one for _ in range(epochs) for one in draw.sample(examples, len(examples))]

    tokens, seconds = [], []
    for first in range(0, len(order), batch):
        start = time.monotonic()
        counted = sum(int((labels != IGNORED).sum()) for _, labels in order[first : first + batch])
        for at in range(first, first + batch, micro_batch):
            ids, labels = zip(*order[at : at + micro_batch], strict=True)
            # Padding on the right needs no mask under causal attention, which is the quickest.
            model(
                pad_sequence(ids, batch_first=True),
                labels=pad_sequence(labels, batch_first=True, padding_value=IGNORED),
                num_items_in_batch=counted,
                use_cache=False,
            ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        tokens.append(counted)
        seconds.append(time.monotonic() - start)
    print(sum(tokens[1:]) / sum(seconds[1:]))


if __name__ == "__main__":
    tune("fp32", sys.argv[6:])
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:6]))
