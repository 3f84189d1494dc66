"""Rows as people save them: as lines, arrays or Parquet, and compressed or not."""

import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import unittest
import zipfile
from pathlib import Path

from chat_harness import TEMPLATES, WithChats, call, chat, say
from data_harness import lines
from harness import PPL

OWN_PYTHON = Path(PPL).parents[1] / "ppl-python/bin/python3"
PYTHON = os.environ.get("PPL_PYTHON", OWN_PYTHON if OWN_PYTHON.exists() else sys.executable)
TO_PARQUET = """
import datetime, json, sys, pyarrow, pyarrow.parquet
rows = [row | {"when": datetime.date.min, "blob": b"\\xff"} for row in json.load(sys.stdin)]
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "d.parquet", row_group_size=1)
"""

ROWS: list[dict] = [
    {"prompt": 'a, "b" ]}\\', "completion": "é"},
    {"prompt": "[", "completion": "c", "n": [{}]},
]
TEXTS = ['a, "b" ]}\\«é</s>»', "[«c</s>»"]


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def source(name, kind="jsonl"):
    return f'{kind}("{name}", tokenizer("t"))'


class Files(WithChats):
    def setUp(self):
        super().setUp()
        self.use(TEMPLATES["llama3"])

    def test_every_way_to_save_json_gives_the_same_examples(self):
        plain = lines(*ROWS).encode()
        half = len(plain) // 2
        for name, content in {
            "array": json.dumps(ROWS),
            "windows": "\ufeff\r\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n") + "\r\n",
            "pandas": lines(*(row | {"score": float("nan"), "text": None} for row in ROWS)),
            "gzip": gzip.compress(plain[:half]) + gzip.compress(plain[half:]),
            "bzip2": bz2.compress(plain),
            "xz": lzma.compress(json.dumps(ROWS).encode()),
            "zstd": b"\x28\xb5\x2f\xfd\x20"
            + bytes([len(plain)])  # One block, stored as it is.
            + (len(plain) << 3 | 1).to_bytes(3, "little")
            + plain,
            "zip": zipped({"d/": "", "d/d.jsonl": plain, "__MACOSX/d/._d.jsonl": "\0"}),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.read(source(self.write(name, content))), TEXTS)

    def test_a_compressed_text_is_read_as_the_text(self):
        text = "é" * 100_000  # Reads end inside its characters.
        self.write("a.txt", "." + text)
        self.write("a.txt.gz", gzip.compress(f"\ufeff.{text}".encode()))
        self.write("empty.txt", "")
        expected = self.samples('tokens("a.txt", bits = 8)')
        self.assertTrue(self.samples('text(["a.txt.gz", "empty.txt"])') == expected)

    def test_a_file_that_is_not_the_data_is_refused_with_the_place(self):
        pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123456\n"
        for kind in ["text", "jsonl", "parquet", "tokens"]:
            self.assert_refused(f'{kind}("{self.write("lfs", pointer)}")', "`lfs`", "git lfs pull")
        packed = gzip.compress(lines(*ROWS * 100).encode())
        array = json.dumps(ROWS, indent=1)
        for content, words in [
            (packed[:-20], "`bad` can't be unpacked"),
            (
                gzip.compress(lines(*ROWS).encode(), 0).replace(b"a, ", b"b, "),
                "incorrect data check",
            ),
            (zipped({"a.jsonl": lines(*ROWS), "b.jsonl": ""}), "an archive of several files"),
            (array[:-9], "bad:6: row 2: the file ends inside its array"),
            (array + "\n[]", "the file goes on after its array"),
            (array.replace('"c"', "'c'"), "bad:8:17: not JSON"),
            (json.dumps([ROWS[0], 7]), "bad:1: row 2: the row is a JSON number"),
            (gzip.compress(b'\n{"text": "' + b"a" * (65 << 20), 1), "bad:2: the line is longer"),
        ]:
            with self.subTest(words):
                self.assert_refused(source(self.write("bad", content)), words)

    def to_parquet(self, rows):
        subprocess.run(
            [PYTHON, "-c", TO_PARQUET], input=json.dumps(rows).encode(), cwd=self.folder, check=True
        )
        return (self.folder / "d.parquet").read_bytes()

    def test_parquet_gives_what_json_gives(self):
        rows = [
            chat("é?", say("assistant", None, tool_calls=[call("f", {name: 1})])) for name in "xy"
        ] + [chat("Hi", "Yo")]
        self.write("d.jsonl", lines(*rows))
        whole = self.to_parquet(rows)
        self.write("d.gz", gzip.compress(whole))
        self.assertEqual(
            self.read('parquet(["d.parquet", "d.gz"], tokenizer("t"))'), self.read() * 2
        )

        self.assert_refused(source("d.parquet", "parquet"), "d.parquet: row 1: the example has")
        self.assert_refused(source("d.parquet"), "read it with `parquet(...)`")
        self.assert_refused(source("d.jsonl", "parquet"), "`d.jsonl` is not a Parquet file")
        self.write("cut", whole[:-9])
        self.assert_refused(source("cut", "parquet"), "cut: row 1: reading Parquet fails")

    def test_only_its_owner_can_read_the_cache(self):
        self.read(source(self.write("d.jsonl", lines(*ROWS))))
        self.assertEqual({path.stat().st_mode & 0o077 for path in self.cache.iterdir()}, {0})


if __name__ == "__main__":
    unittest.main()
