"""Examples stay whole and alone, and `ppl data` shows them."""

import random
import subprocess
import unittest

from chat_harness import WithChats, examples_of
from data_harness import lines, settings
from harness import PPL

SOURCE = 'jsonl("d.jsonl")'
PAIRS = [("aaaa:", "11"), ("b:", "2"), ("cccccc:", "3333"), ("d:", "44"), ("e:", "5")]
WHOLE = [f"{prompt}«{completion}»" for prompt, completion in PAIRS]


def pairs(given):
    return lines(*({"prompt": prompt, "completion": completion} for prompt, completion in given))


class Packing(WithChats):
    def setUp(self):
        super().setUp()
        self.spellings = [*map(chr, range(256))]
        self.write("d.jsonl", pairs(PAIRS))

    def test_an_epoch_has_each_example_once_and_whole(self):
        for seq_len in [11, 12, 17, 64]:
            for shuffle in ["false", "true"]:
                found = self.read(SOURCE, f"data.seq_len={seq_len}", f"data.shuffle={shuffle}")
                self.assertCountEqual(found, WHOLE)

    def test_padding_is_a_document_of_its_own_with_no_target(self):
        self.write("d.jsonl", pairs([("a", "1"), ("b", "2")]))
        expected = {
            "tokens": [*b"a1b2", 0, 0],
            "targets": [ord("1"), -100, ord("2"), -100, -100, -100],
            "documents": [0, 0, 1, 1, 2, 2],
        }
        self.assertEqual(self.samples(SOURCE, "data.seq_len=6"), [expected])
        joined = self.samples(SOURCE, "data.seq_len=6", "data.documents=joined")
        self.assertEqual(joined, [expected | {"documents": [0] * 6}])

    def test_the_loss_is_that_of_the_examples_one_by_one_on_any_mesh(self):
        losses = []
        for pair in PAIRS:
            self.write("one.jsonl", pairs([pair]))
            losses.append(self.curve('jsonl("one.jsonl")', "data.seq_len=11")[0][0])
        weights = [len(completion) for _, completion in PAIRS]
        expected = sum(a * b for a, b in zip(losses, weights, strict=True)) / sum(weights)
        for more in [
            ["data.seq_len=32"],
            ["data.seq_len=16", "train.global_batch=2", "mesh.dp=2"],
            [
                "data.seq_len=11",
                "train.global_batch=3",
                "train.micro_batch=3",
                "data.shuffle=false",
            ],
        ]:
            self.assertAlmostEqual(self.curve(SOURCE, *more)[0][0], expected, delta=2e-6)

    def test_a_resumed_run_goes_on_with_the_same_samples(self):
        more = ["data.seq_len=11", "data.shuffle=true"]
        unbroken = self.curve(SOURCE, *more, "train.steps=7")
        (self.folder / "log.jsonl").unlink()
        self.curve(SOURCE, *more, 'checkpoint.dir="saved"', "train.steps=2")
        self.assertEqual(
            self.curve(SOURCE, *more, 'checkpoint.dir="saved"', "train.steps=7"), unbroken
        )

    def test_other_documents_run_on_across_samples_and_lose_no_target(self):
        text = "0123456789" * 3
        self.write("d.jsonl", pairs(PAIRS[:2]) + lines({"text": text}) + pairs(PAIRS[3:]))
        samples = self.samples(SOURCE, "data.seq_len=8")
        targets = [chr(t) for sample in samples for t in sample["targets"] if t != -100]
        self.assertCountEqual(targets, "112445" + text[1:])

    def test_an_example_past_seq_len_is_refused_or_cut_or_dropped(self):
        self.assert_refused(
            SOURCE,
            "d.jsonl:1: the example has 7 tokens, and `seq_len` is 4",
            "2 of 5 are too long, and the longest has 11",
        )
        short = [WHOLE[1], *WHOLE[3:]]
        self.assertCountEqual(self.read(SOURCE, "data.seq_len=6", "data.too_long=drop"), short)
        truncated = ["data.seq_len=6", "data.too_long=truncate"]
        self.assertCountEqual(self.read(SOURCE, *truncated), ["aaaa:«1»", *short])
        said = self.succeeds("run", *self.arguments(SOURCE, *truncated))
        self.assertIn("jsonl d.jsonl: 2 examples truncated to `seq_len`", said)
        self.assertIn("1 example left out, as having no token that counts", said)
        more = ["data.seq_len=2", "data.too_long=drop"]
        self.assert_refused(SOURCE, "no token of `d.jsonl` counts", "5 examples longer", more=more)
        self.assert_refused(SOURCE, "only for whole examples", more=[*more, "data.packing=stream"])

    def test_a_stream_cuts_them_all(self):
        samples = self.samples(SOURCE, "data.seq_len=9", "data.packing=stream")
        self.assertEqual(bytes(samples[0]["tokens"] + samples[1]["tokens"]), b"aaaa:11b:2cccccc:3")

    def test_lengths_like_alpacas_waste_under_3_percent(self):
        draw = random.Random(1).lognormvariate
        sizes = [min(30 + int(draw(4.2, 0.9)), 1300) for _ in range(2000)]
        self.write("d.jsonl", pairs(("p" * 20, "c" * (size - 20)) for size in sizes))
        samples = self.samples(SOURCE, "data.seq_len=2048", "data.shuffle=true")
        self.assertCountEqual(map(len, examples_of(samples)), sizes)
        self.assertGreater(sum(sizes) / (2048 * len(samples)), 0.97)

    def test_each_source_of_a_blend_has_its_own_default_for_documents(self):
        self.write("a.txt", "x" * 5)
        self.write("b.txt", "y" * 8)
        samples = self.samples(f'blend([[1, text("*.txt")], [1, {SOURCE}]])', "data.seq_len=12")
        self.assertEqual([max(sample["documents"]) > 0 for sample in samples[:2]], [False, True])


class Command(WithChats):
    def setUp(self):
        super().setUp()
        self.write("d.jsonl", pairs([("Q\x1b[2J\n+ ", "yes\\"), ("é?", "no")]))
        self.flags = ["p.ppl", *settings(f"data.source={SOURCE}", "data.seq_len=20")]

    def test_it_shows_the_counts_and_marks_what_counts(self):
        self.assertEqual(
            self.succeeds("data", *self.flags),
            "source         documents  tokens  counted    padding  samples\n"
            "jsonl d.jsonl          2      17        6  3 (15.0%)        1\n\n"
            "`+` marks what counts in the loss, and `---` starts a document.\n\n"
            "sample 1: 6 tokens counted, 3 of padding\n"
            "    Q\\u{1b}[2J\\n+ \n  + yes\\\\\n  ---\n    é?\n  + no\n",
        )
        self.assertNotIn("sample 1", self.succeeds("data", *self.flags, "--samples=0"))
        self.assertIn(
            "`data.validation` is not set", self.fails("data", *self.flags, "--validation")
        )

    def test_the_repl_has_it_too(self):
        result = subprocess.run(
            [PPL, "repl", *self.flags],
            input="data { seq_len = 12 }\ndata 2\n",
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        self.assertIn("sample 2: 2 tokens counted, 7 of padding\n    é?\n  + no\n", result.stdout)


if __name__ == "__main__":
    unittest.main()
