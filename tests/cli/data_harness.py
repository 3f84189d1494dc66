"""Runs a tiny model on a source, with a cache of tokens of the test's own."""

import json
import os
import struct
from unittest import mock

from harness import Scratch

PROGRAM = """let vocab = 1024
model llama(layers = 1, dim = 4, heads = 1, kv_heads = 1, ffn = 4, vocab = vocab)
data { seq_len = 4; shuffle = false }
train { steps = 1; global_batch = 1 }
"""

# A word of the cache is a token's id with these marks. The trailer has the count of words.
IGNORED, BEGINS, COUNT_FROM_END = 1 << 31, 1 << 30, 136


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def settings(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


class WithData(Scratch):
    def setUp(self):
        super().setUp()
        self.cache = self.folder / "cache"
        variables = mock.patch.dict(os.environ, PPL_CACHE_DIR=str(self.cache))
        variables.start()
        self.addCleanup(variables.stop)
        self.write("p.ppl", PROGRAM)

    def arguments(self, source, *more):
        return ["p.ppl", "--threads", 1, *settings(f"data.source={source}", *more)]

    def curve(self, source, *more):
        steps = self.train(*self.arguments(source, *more))
        return [(step["loss"], step["grad_norm"]) for step in steps]

    def assert_refused(self, source, *words, more=()):
        error = self.fails("run", *self.arguments(source, *more))
        for word in words:
            self.assertIn(word, error)

    def documents(self, source, *more):
        """Each as its ids. One that doesn't count in the loss has IGNORED added."""
        self.succeeds("check", "--data", *self.arguments(source, "data.packing=stream", *more))
        newest = max(self.cache.glob("*.tokens"), key=lambda path: path.stat().st_mtime_ns)
        entry = newest.read_bytes()
        (count,) = struct.unpack_from("<q", entry, -COUNT_FROM_END)
        found: list[list[int]] = []
        for (word,) in struct.iter_unpack("<I", entry[: 4 * count]):
            if word & BEGINS:
                found.append([])
            found[-1].append(word & ~BEGINS)
        return found
