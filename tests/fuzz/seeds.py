"""Usage: seeds.py FUZZER FOLDER. Writes valid inputs for a fuzzer to start from.

tests/cli must be in PYTHONPATH.
"""

import json
import math
import re
import struct
import sys
from pathlib import Path

from harness import ROOT
from test_token_files import (
    BOUNDS,
    SENTENCES,
    TOKENS,
    lazy_index,
    llm_c,
    mapped_index,
    npy,
    npz,
    pack,
)


def join(*parts):
    """As take_part() in fuzz.h splits them."""
    texts = [json.dumps(p, ensure_ascii=False) if isinstance(p, dict) else p for p in parts]
    return b"~|~|".join(text.encode() if isinstance(text, str) else text for text in texts)


def program():
    for folder in ("stdlib", "programs", "tests/programs"):
        for path in sorted((ROOT / folder).glob("*.ppl")):
            for paragraph in re.split(r"\n\n(?=\S)", path.read_text()):
                if len(paragraph) < 800:
                    yield paragraph.encode()


def csv():
    for ranks, chunks, count, backward in ((1, 1, 2, "B"), (2, 2, 2, "IW"), (4, 1, 3, "B")):
        rows = []
        for rank in range(ranks):
            stages = range(rank, ranks * chunks, ranks)
            row = [f"{s}F{m}" for s in stages for m in range(count)]
            row += [f"{s}{k}{m}" for s in stages[::-1] for m in range(count) for k in backward]
            rows.append(row)
        counts = bytes([4 + chunks - 1, count - 1])
        yield counts + "\n".join(",".join(row) for row in rows).encode()
        quoted = "\r\n".join(";;".join(f'"{job}"' for job in row) for row in rows)
        yield counts + quoted.encode("utf-8-sig")


def tensor_file(tensors):
    sizes = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "BOOL": 1, "I64": 8}
    header: dict = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + sizes[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(i % 61 for i in range(end))


def safetensors():
    first = tensor_file({"a": ("F32", [2, 3]), "b": ("BF16", [4]), "c": ("BOOL", [0, 2])})
    second = tensor_file({"d": ("F16", [3]), "e": ("F64", []), "f": ("I64", [1])})
    yield from (first, second)
    shards = {name: "a.safetensors" if name < "d" else "b.safetensors" for name in "abcdef"}
    yield join("", {"metadata": {"total_size": 54}, "weight_map": shards}, first, second)


def manifest():
    whole = {"shape": [2, 3], "trained": False, "row": 6, "run": 6, "piece": 6, "ranks": [0]}
    columns = {"shape": [2, 3], "trained": True, "row": 3, "run": 2, "piece": 4, "ranks": [0, 1]}
    shards = {"shape": [7], "trained": True, "row": 7, "run": 7, "piece": 4, "ranks": [1, 0]}
    whole["updates"], columns["updates"], shards["updates"] = 0, 4, 1
    piece = ("F32", [4])
    parts = [tensor_file({"a": ("F32", [2, 3]), "b": piece}), tensor_file({"b": piece})]
    parts += [tensor_file({"b:mean": piece, "b:variance": piece})] * 2
    names = [f"{kind}-0000{rank}.safetensors" for kind in ("weights", "optimizer") for rank in "01"]
    files = {n: {"bytes": len(p), "xxh64": "0" * 16} for n, p in zip(names, parts, strict=True)}
    for weights in ({"a": whole}, {"a": whole, "b": columns}, {"b": shards}):
        top = {"format": 1, "step": 5, "skipped": [2], "samples": 20, "seq_len": 8}
        top |= {"sources": [{"name": "a", "fingerprint": "1f", "samples": 20}], "milestone": False}
        text = json.dumps(top | {"settings": {"mesh.pp": "2"}, "files": files, "weights": weights})
        yield join(text[:-1] + ", ", *parts)


def tokenizer():
    text = "It's  the théme\t12345 世界 🙂<end> \n\n the"
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}

    def split(pattern, behavior):
        return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}

    def files(symbols, space, pairs, model, **stages):
        merges = [("t", "h"), ("th", "e"), (space, "the")]
        tokens = dict.fromkeys(["<end>", *symbols, "t", "h", "e", space, *map("".join, merges)])
        model |= {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}}
        model["merges"] = merges if pairs else list(map(" ".join, merges))
        added = [{"id": 0, "content": "<end>", "special": True} | flags]
        top = {"version": "1.0", "added_tokens": added, "model": model} | stages
        return join(text, top, {"eos_token": "<end>"}, {"eos_token_id": 0})

    letters = list("Is'm12345Ã©Ċĉ")
    yield files(letters, "Ġ", False, {}, pre_tokenizer=byte_level, post_processor=byte_level)
    steps = [
        split({"Regex": r"(?i:'s)|\p{L}+|\p{N}{1,3}|\s+(?!\S)|\s+"}, "Isolated"),
        split({"String": "m"}, "MergedWithNext"),
        {"type": "Digits", "individual_digits": True},
        byte_level | {"use_regex": False},
    ]
    stages = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    yield files(letters, "Ġ", True, {"ignore_merges": True}, normalizer={"type": "NFC"}, **stages)

    fallback = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<end>"}
    codes = [f"<0x{byte:02X}>" for byte in "é世\n".encode()]
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<end>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<end>": {"id": "<end>", "ids": [0], "tokens": ["<end>"]}},
    }
    yield files(codes, "▁", True, fallback, pre_tokenizer=metaspace, post_processor=template)
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    yield files(codes, "▁", False, fallback, normalizer={"type": "Sequence", "normalizers": steps})


def tokens():
    """The parts are .bin, .idx, .lsm, _ids.npy and _idx.npz."""
    yield pack("H", TOKENS)
    yield from (llm_c(code, TOKENS) for code in "HI")
    for code in "BiqH":
        yield join(pack(code, TOKENS), mapped_index(code))
        yield join(pack(code, TOKENS), mapped_index(code), bytes(token % 2 for token in TOKENS))
        yield join(pack(code, TOKENS), lazy_index(code))
    index = npz(lens=npy("i", list(map(len, SENTENCES))), docs=npy("q", BOUNDS))
    yield join("", "", "", npy("H", TOKENS), index)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(globals()[name]()):
        (folder / f"seed-{number}").write_bytes(seed)
