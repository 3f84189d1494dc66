"""`tokens`: each format must train exactly as the same tokens do from `jsonl`."""

import io
import itertools
import os
import struct
import subprocess
import unittest
import zipfile

from data_harness import WithData, lines
from harness import PPL

# Documents of sentences. Only a document's last token is a full stop.
DOCUMENTS = [[b"one, ", b"two."], [b"3."], [], [b"four and ", b"five and ", b"six."], [b"seven."]]
SENTENCES = [sentence for document in DOCUMENTS for sentence in document]
TOKENS = b"".join(SENTENCES)
BOUNDS = [0, *itertools.accumulate(map(len, DOCUMENTS))]
STARTS = [0, *itertools.accumulate(map(len, SENTENCES))]
CODES = {"B": 1, "b": 2, "h": 3, "i": 4, "q": 5, "f": 7, "H": 8, "I": 9, "Q": 10}
EPOCH = ["train.steps=5", "train.global_batch=2"]
ISOLATED = "data.documents=isolated"


def pack(code, values):
    return struct.pack(f"<{len(values)}{code}", *values)


def mapped_index(code, lengths=None, bounds=BOUNDS):
    lengths = lengths or [len(sentence) for sentence in SENTENCES]
    offsets = [start * struct.calcsize(code) for start in itertools.accumulate([0, *lengths[:-1]])]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, CODES[code], len(lengths), len(bounds))
    return header + pack("i", lengths) + pack("q", offsets) + pack("q", bounds)


def lazy_index(code):
    n = len(SENTENCES)
    header = pack("Q", [1, CODES[code], struct.calcsize(code), n, n, len(BOUNDS)])
    arrays = pack("q", [*range(n + 1), *STARTS]) + pack("i", [len(s) for s in SENTENCES])
    return b"TNTIDX\0\0" + header + arrays + pack("q", BOUNDS)


def npy(code, values, order="<"):
    descr = f"{order}{'u' if code.isupper() else 'i'}{struct.calcsize(code)}"
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({len(values)},), }}  \n"
    return b"\x93NUMPY\1\0" + pack("H", [len(header)]) + header.encode() + pack(code, values)


def npz(**arrays):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(array)
    return content.getvalue()


def llm_c(code, tokens):
    header = [20240520, 1] if code == "H" else [20240801, 7]
    return pack("i", [*header, len(tokens)] + [0] * 253) + pack(code, tokens)


class TokenFiles(WithData):
    def setUp(self):
        super().setUp()
        self.write("d.jsonl", lines(*({"text": b"".join(d).decode()} for d in DOCUMENTS)))

    def indexed(self, prefix, code="H", index=mapped_index):
        self.write(f"{prefix}.idx", index(code))
        self.write(f"{prefix}.bin", pack(code, TOKENS))

    def assert_alike(self, expected, sources, *more):
        curve = self.curve(expected, *EPOCH, *more)
        for source in sources:
            with self.subTest(source):
                self.assertEqual(self.curve(source, *EPOCH, *more), curve)
        return curve

    def test_every_format_gives_the_same_tokens_and_documents(self):
        for code in "BhiqHI":
            self.indexed(f"set-{CODES[code]}", code)
        self.indexed("lazy/set", "i", lazy_index)
        self.write("old_ids.npy", npy("H", TOKENS))
        lengths = [len(sentence) for sentence in SENTENCES]
        self.write("old_idx.npz", npz(lens=npy("i", lengths), docs=npy("q", BOUNDS)))
        self.write("gpt2.bin", llm_c("H", TOKENS))
        self.write("llama3.bin", llm_c("I", TOKENS))
        self.write("bare.bin", pack("H", TOKENS))
        self.write("wide.bin", pack("I", TOKENS))
        self.write("array.npy", npy("q", TOKENS))
        paths = ["set-1", "set-3.bin", "set-4.idx", "set-5.*", "set-[8]", "set-9", "lazy", "old"]
        sources = [f'tokens("{path}")' for path in paths]
        for path in ["gpt2.bin", "llama3.bin", "bare.bin", "array.npy"]:
            sources.append(f'tokens("{path}", end = 46)')
        sources.append('tokens("wide.bin", end = 46, bits = 32)')
        joined = self.assert_alike('jsonl("d.jsonl")', sources, "data.documents=joined")
        self.assertNotEqual(self.assert_alike('jsonl("d.jsonl")', sources, ISOLATED), joined)

    def test_shards_are_joined_even_past_the_limit_of_open_files(self):
        tokens = TOKENS * 5
        for i, token in enumerate(tokens):
            self.write(f"shards/{i:03}.bin", llm_c("H", [token]))
        self.write("all.txt", tokens)
        self.assert_alike('text("all.txt")', ['tokens("shards/*.bin")'], "data.shuffle=true")

    def test_the_usual_tokens_bound_documents(self):
        ended = [50256 if token == 46 else token for token in TOKENS]
        self.write("bare.bin", pack("H", ended))
        self.write("gpt2.bin", llm_c("H", ended))
        more = [ISOLATED, "vocab=50257"]
        self.assert_alike('tokens("bare.bin", end = 50256)', ['tokens("gpt2.bin")'], *more)
        self.assert_refused('tokens("bare.bin")', "`bare.bin` has no index", "end = ID", more=more)

        begun = [128000, 1, 2, 128000, 3, 4, 5, 6, 7]
        self.write("llama3.bin", llm_c("I", begun))
        self.write("set.bin", pack("i", begun))
        self.write("set.idx", mapped_index("i", [3, 6], [0, 1, 2]))
        self.assert_alike('tokens("set")', ['tokens("llama3.bin")'], ISOLATED, "vocab=128001")

    def test_a_loss_mask_beside_the_set_is_applied(self):
        self.indexed("set")
        self.write("set.lsm", bytes(7) + b"\1" * (len(TOKENS) - 7))
        text = TOKENS.decode()
        self.write("d.jsonl", lines({"prompt": text[:7], "completion": text[7:]}))
        self.assert_alike(
            'jsonl("d.jsonl")', ['tokens("set")'], "data.packing=stream", "data.documents=joined"
        )
        self.assert_refused('tokens("set")', "`set.bin`, at index 0: the example has")

    def test_the_width_of_bare_tokens_is_never_guessed_against_the_evidence(self):
        for content, vocab, words in [
            (pack("I", [5, 6, 7] * 2), 1024, "seem to be of 32 bits or more"),
            (pack("q", range(4, 200)), 1024, "seem to be of 32 bits or more"),
            (TOKENS * 2, 50257, "it seems to be text"),
            (pack("H", TOKENS), 70000, "16 bits don't hold the model's vocabulary"),
        ]:
            self.write("a.npy", content)
            self.assert_refused('tokens("a.npy")', words, "bits = 32", more=[f"vocab={vocab}"])
        self.write("long.bin", pack("q", TOKENS))
        self.assert_alike('tokens("a.npy")', ['tokens("long.bin", bits = 64)'])

    def test_damage_is_named_with_its_place(self):
        index, data, shard = mapped_index("H"), pack("H", TOKENS), llm_c("H", TOKENS)
        shifted = index[:70] + b"\7" + index[71:]
        for files, words in [
            ({"a.bin": data[:-4], "a.idx": index}, "`a.bin` is truncated: it ends at byte 74, and"),
            ({"a.bin": data + data, "a.idx": index}, "not of one data set"),
            ({"a.bin": data, "a.idx": index[:-3]}, "`a.idx` is truncated: it ends at byte 163"),
            ({"a.bin": data, "a.idx": index[:5]}, "`a.idx` is truncated"),
            ({"a.bin": data, "a.idx": b"hello, world"}, "`a.idx` is not an index"),
            ({"a.bin": data, "a.idx": index + bytes(7)}, "multimodal"),
            ({"a.bin": data, "a.idx": mapped_index("f")}, "the type 7"),
            ({"a.bin": data, "a.idx": shifted}, "`a.idx` is damaged at byte"),
            ({"a.bin": data, "a.idx": index, "a.lsm": b"\1"}, "`a.lsm` is truncated"),
            ({"a.idx": index}, "can't read `a.bin`"),
            ({"a.bin": shard[:-2]}, "`a.bin` is truncated: it ends at byte 1100, and its header"),
            ({"a.bin": shard[:100]}, "`a.bin` is truncated"),
            ({"a.bin": data[:-1]}, "`a.bin` is truncated: it ends at byte 77, inside a token"),
            ({"a.bin": data[:8]}, "`a.bin` holds 4 tokens, and one sample needs 5"),
            ({"a.bin": b""}, "`a.bin` holds 0 tokens"),
            ({"a.bin": pack("I", range(1, 200))}, "bits = 32"),
            ({"a.npy": npy("H", TOKENS)[:-1]}, "`a.npy` is truncated"),
            ({"a.npy": npy("H", TOKENS, ">")}, "little-endian integers"),
            ({"a.npy": npy("h", [1, 2, -1, 4, 5])}, "the token -1 at index 2"),
            ({"a.txt": TOKENS}, "text goes to `text`, `jsonl`"),
            (
                {"a.bin": llm_c("H", [*TOKENS, 1024])},
                "`a.bin` has the token 1024 at index 39 (byte offset 1102), and the model's",
            ),
        ]:
            with self.subTest(words):
                for name, content in files.items():
                    self.write(name, content)
                self.assert_refused('tokens("a.*")', words)
            for name in files:
                (self.folder / name).unlink()

    def test_a_path_that_names_no_data_set_is_explained(self):
        self.write("nano/train.bin", pack("H", TOKENS))
        self.assert_refused('tokens("none")', "no file matches `none` or `none.idx`")
        self.assert_refused('tokens("nano")', "name its files")
        self.assert_refused('tokens("nano/train")', "has no `nano/train.idx` beside it")
        self.indexed("set")
        self.assert_refused('tokens("set", bits = 16)', "leave out `bits`")

    def sparse(self, name, size, tail):
        with open(self.folder / name, "wb") as file:
            file.truncate(size)
            file.seek(size - len(tail))
            file.write(tail)

    def peak_bytes(self, source, *more):
        command = [PPL, "run", *map(str, self.arguments(source, *more))]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        self.assertEqual(status, 0)
        return usage.ru_maxrss * 1024

    def test_a_file_of_100_gb_is_read_in_place(self):
        tokens = 50 * 10**9
        self.sparse("huge.bin", 2 * tokens, pack("H", TOKENS))
        self.write("huge.idx", mapped_index("H", [10**9] * 50, range(51)))
        self.indexed("small")
        shuffled = ["data.shuffle=true", ISOLATED, "train.steps=50", "train.global_batch=64"]
        peaks = [self.peak_bytes(f'tokens("{name}")', *shuffled) for name in ["small", "huge"]]
        self.assertLess(peaks[1], peaks[0] + 2**24)

        tail = f'part(tokens("huge"), from = 1 - {len(TOKENS) - 0.5} / {tokens})'
        self.assert_alike('tokens("small")', [tail])
        self.sparse("huge.bin", 2 * tokens, pack("H", [5000, 0, 0, 0, 0, 0]))
        self.assert_refused(tail, f"the token 5000 at index {tokens - 6} (byte offset")

    def test_a_bad_token_past_those_that_the_start_checks_is_never_trained_on(self):
        self.write("long.bin", bytes(2**21) + pack("H", [5000]) * 2**20)
        more = ["data.shuffle=true", "train.steps=20"]
        self.assert_refused('tokens("long.bin")', "`long.bin` has the token 5000 at", more=more)


if __name__ == "__main__":
    unittest.main()
