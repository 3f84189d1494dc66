"""`ppl run --tensorboard`. The reader here follows TensorBoard's record and event formats."""

import io
import struct
import time
import unittest
from collections import defaultdict

from harness import PPL
from launching import RUN, Launching, wait_until

BOARD = [*RUN[2:], "--tensorboard", "runs/first"]
START = (7, b"\x08\x01")  # An event's session_log, with the status START.


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def read_checked(stream, size):
    data = stream.read(size)
    crc = crc32c(data)
    assert stream.read(4) == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return data


def read_varint(stream):
    (byte,) = stream.read(1)
    return byte if byte < 128 else byte - 128 + 128 * read_varint(stream)


def fields(message):
    """The numbers and values of a protocol buffer's fields."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, coding = divmod(read_varint(stream), 8)
        if coding == 0:
            yield number, read_varint(stream)
        elif coding == 2:
            yield number, stream.read(read_varint(stream))
        else:
            form = {1: "<d", 5: "<f"}[coding]
            yield number, struct.unpack(form, stream.read(struct.calcsize(form)))[0]


def events(path):
    content = path.read_bytes()
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        (size,) = struct.unpack("<Q", read_checked(stream, 8))
        yield dict(fields(read_checked(stream, size)))


def as_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


class TensorBoard(Launching):
    def files(self):
        return sorted((self.folder / "runs/first").glob("*tfevents*"))

    def curves(self):
        """Each tag's steps and values. A restart drops what was written of its step and later."""
        curves: dict[str, list] = defaultdict(list)
        for path in self.files():
            version, *rest = events(path)
            self.assertEqual(version[3], b"brain.Event:2")
            for event in rest:
                self.assertAlmostEqual(event[1], time.time(), delta=3600)
                if START in event.items():
                    for curve in curves.values():
                        curve[:] = [point for point in curve if point[0] < event[2]]
                for _, value in fields(event.get(5, b"")):
                    scalar = dict(fields(value))
                    curves[scalar[1].decode()].append((event[2], scalar[2]))
        return curves

    def test_the_reader_has_the_published_checksum(self):
        self.assertEqual(crc32c(b"123456789"), 0xE3069283)

    def test_it_has_every_field_of_the_log(self):
        settings = ["data.seq_len=4", "train.global_batch=2", "mesh.pp=1", "train.steps=130"]
        settings += ["data.validation=random_tokens()", "train.eval_every=65"]
        log = self.train(*BOARD, *(f"--set={setting}" for setting in settings))
        expected = defaultdict(list)
        for line in log:
            for name in set(line) - {"step"}:
                expected[name].append((line["step"], as_float32(line[name])))
        self.assertEqual([step for step, _ in expected["val_loss"]], [65, 130])
        self.assertEqual(self.curves(), expected)

    def test_a_run_that_is_killed_and_resumed_draws_one_curve(self):
        saving = [*BOARD, "--set", 'checkpoint.dir="saved"', "--set", "data.seq_len=4"]
        before = self.train(*saving)
        killed = self.start(PPL, "run", *saving, "--set", "train.steps=1000000", "--log", "k.jsonl")
        log = self.folder / "k.jsonl"
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 4)
        killed.kill()
        killed.communicate()
        self.assertEqual([step for step, _ in self.curves()["loss"]][:8], list(range(1, 9)))

        after = self.train(*saving, "--set", "train.steps=6")
        losses = {line["step"]: line["loss"] for line in before + after}
        self.assertEqual(list(losses), [1, 2, 3, 4, 5, 6])
        self.assertEqual(self.curves()["loss"], list(losses.items()))

    def test_an_earlier_runs_curve_is_kept(self):
        self.train(*BOARD, "--set=train.steps=1")
        (first,) = self.files()
        self.train(*BOARD, "--set=train.steps=1")
        self.assertEqual(len(self.files()), 1)
        self.assertTrue((first.parent / "earlier.1" / first.name).exists())
        self.assertIn("found no .ppl file", self.fails("fmt", "runs"))

    def test_a_folder_that_cannot_be_made_is_named(self):
        error = self.fails(*RUN[1:], "--tensorboard", "p.ppl/runs")
        self.assertIn("can't make the folder p.ppl/runs", error)


if __name__ == "__main__":
    unittest.main()
