"""Tokenizers with chat templates, and a source's examples as text in which «this» counts."""

import json
from itertools import groupby
from pathlib import Path

from data_harness import WithData, lines, settings

TEMPLATES = {path.stem: path.read_text() for path in Path(__file__).parent.glob("templates/*")}
SPECIAL = [
    *["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>", "[INST]"],
    *["[/INST]", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>"],
]
PLAIN = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
SOURCE = 'jsonl("d.jsonl", tokenizer("t"))'
CHATML = 'jsonl("d.jsonl", tokenizer("t"), chatml)'


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*contents, **more):
    """The user and the assistant take turns. A content may be a whole message."""
    messages = [
        content if isinstance(content, dict) else say(("user", "assistant")[i % 2], content)
        for i, content in enumerate(contents)
    ]
    return {"messages": messages, **more}


def call(name, arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def tokenizer_of_characters(special=SPECIAL, merges=(), **stages):
    """A token for each character of ASCII, for each merge, and for each added token."""
    tokens = [*map(chr, range(128)), "▁", "é", *("".join(pair) for pair in merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        flags | {"id": len(tokens) + i, "content": token, "special": token in special}
        for i, token in enumerate([*special, *PLAIN])
    ]
    vocab = {token: i for i, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": list(merges)}
    return {"added_tokens": added, "model": model, "decoder": {"type": "Fuse"}} | stages


def examples_of(samples):
    """Each as its tokens, with whether they count. A document with no target is padding."""
    examples = []
    for sample in samples:
        rows = zip(sample["documents"], sample["tokens"], sample["targets"], strict=True)
        for _, group in groupby(rows, key=lambda row: row[0]):
            _, tokens, targets = zip(*group, strict=True)
            counts = [False, *(target != -100 for target in targets[:-1])]
            assert all(target in (-100, tokens[i + 1]) for i, target in enumerate(targets[:-1]))
            if any(counts):
                examples.append(list(zip(tokens, counts, strict=True)))
    return examples


class WithChats(WithData):
    def use(self, template=None, contents=None, **config):
        contents = contents or tokenizer_of_characters()
        self.spellings = [*contents["model"]["vocab"]]
        self.spellings += [token["content"] for token in contents["added_tokens"]]
        named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
        self.write("t/tokenizer.json", json.dumps(contents))
        self.write("t/tokenizer_config.json", json.dumps(named | config))

    def samples(self, source, *more):
        flags = settings(f"data.source={source}", "data.seq_len=512", *more)
        return [*map(json.loads, self.succeeds("data", "p.ppl", "--json", *flags).splitlines())]

    def read(self, source=SOURCE, *more, between=""):
        def spelled(counts, run):
            text = between.join(self.spellings[token] for token, _ in run)
            return f"«{text}»" if counts else text

        return [
            "".join(spelled(*run) for run in groupby(example, key=lambda token: token[1]))
            for example in examples_of(self.samples(source, *more))
        ]

    def assert_trains(self, cases, source=SOURCE, between=""):
        """Each case is a row and its text."""
        self.write("d.jsonl", lines(*(row for row, _ in cases)))
        self.assertCountEqual(self.read(source, between=between), [text for _, text in cases])

    def assert_rows_refused(self, cases, source=SOURCE):
        for row, words in cases:
            with self.subTest(words):
                self.write("d.jsonl", "\n" + lines(row))
                self.assert_refused(source, "d.jsonl:2: ", words, more=["data.seq_len=512"])
