"""`jsonl`, its formats, its loss mask, and the cache of tokens."""

import fcntl
import json
import os
import subprocess
import unittest

import small_tokenizers
from data_harness import IGNORED, PROGRAM, WithData, lines
from harness import PPL
from launching import wait_until
from test_pretrained import GPT2, LLAMA, TOLERANCE, safetensors, weights
from test_pretrained import PROGRAM as PRETRAINED

SOURCE = 'jsonl("d.jsonl")'


def ignored(text):
    return [byte + IGNORED for byte in text]


class Lines(WithData):
    def test_only_a_completion_counts(self):
        self.write(
            "d.jsonl",
            lines(
                {"text": "plain", "id": 7, "prompt": "how it was made"},
                {"prompt": "é?", "completion": "yes"},
                {"prompt": "silence", "completion": ""},
                {"text": ""},
                {"text": None, "prompt": "", "completion": "!"},
            ),
        )
        expected = [[*b"plain"], [*ignored("é?".encode()), *b"yes"], ignored(b"silence"), [*b"!"]]
        self.assertEqual(self.documents(SOURCE), expected)

    def test_data_that_would_teach_nothing_or_mislead_is_refused(self):
        self.write("d.jsonl", lines({"prompt": "hush", "completion": ""}) * 2)
        for packing in ["whole", "stream"]:
            self.assert_refused(
                SOURCE, "no token of `d.jsonl` counts", more=[f"data.packing={packing}"]
            )
        self.write("t.txt", "some words " * 40)
        for name, style in [("t", "llama3"), ("copy", "llama3"), ("u", "llama2")]:
            small_tokenizers.save(self.folder / name, small_tokenizers.tokenizer(style))
        source = 'text("t.txt", tokenizer("t"))'
        self.curve(source, 'data.validation=text("t.txt", tokenizer("copy"))')
        for other in ['text("t.txt")', 'text("t.txt", tokenizer("u"))']:
            self.assert_refused(f"blend([[1, {source}], [1, {other}]])", "another tokenizer")
            self.assert_refused(source, "another tokenizer", more=[f"data.validation={other}"])

    def test_the_tokens_around_a_document_count_as_their_neighbours_do(self):
        contents = small_tokenizers.tokenizer("llama3")
        small_tokenizers.save(self.folder / "t", contents)
        pairs = [{"prompt": "A", "completion": "B"}, {"prompt": "A", "completion": ""}]
        self.write("d.jsonl", lines(*pairs))
        a, b = (contents["model"]["vocab"][letter] for letter in "AB")
        self.assertEqual(
            self.documents('jsonl("d.jsonl", tokenizer("t"))'),
            [[*ignored([1, a]), b, 0], [*ignored([1, a]), 0]],
        )

    def test_chatml_counts_what_the_assistant_says(self):
        turns = [("user", "Hi"), ("assistant", "Hello")]
        self.write("d.jsonl", lines({"messages": [{"role": r, "content": c} for r, c in turns]}))
        before = b"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
        self.assertEqual(
            self.documents('jsonl("d.jsonl", format = chatml)'),
            [[*ignored(before), *b"Hello<|im_end|>", *ignored(b"\n")]],
        )
        self.assert_refused(SOURCE, "d.jsonl:1:", "format = chatml")

    def test_a_format_returns_pieces(self):
        self.write("d.jsonl", lines({"q": "ab", "a": 12}, {"q": "skip"}))
        pieces = '[{text: x.q, loss: false}, {text: "="}, str(x.a)]'
        source = f'jsonl("d.jsonl", format = fn(x) = if x.q == "skip" then [] else {pieces})'
        self.assertEqual(self.documents(source), [[*ignored(b"ab"), *b"=12"]])
        for body, words in [
            ("str(x.a)", ["d.jsonl:2:", "`a`"]),
            ("[{text: x.a}]", ["d.jsonl:1: `text` is a JSON number, and not a string"]),
            ("[{text: x.q, los: false}]", ["d.jsonl:1: `format` returns pieces"]),
            ("chatml(x)", ["d.jsonl:1: a chat needs `messages`"]),
        ]:
            self.assert_refused(f'jsonl("d.jsonl", format = fn(x) = {body})', *words)

    def test_files_from_other_systems_give_the_same_documents(self):
        self.write("d.jsonl", '\ufeff{"text": "one\\n"}\r\n\r\n \t\n{"text": "t\\u00e9\u2028"}')
        self.assertEqual(self.documents(SOURCE), [[*b"one\n"], [*"té\u2028".encode()]])

    def test_a_bad_line_is_named(self):
        good = lines({"text": "fine"}) + "\n"
        for line, words in [
            ('{"text": "cut', "d.jsonl:3:14: not JSON"),
            ('{"text": "a"} {"text": "b"}', "d.jsonl:3:15: not JSON"),
            ('{"text": "\\ud800"}', "d.jsonl:3:"),
            ("{", "one whole object on each line"),
            ('{"text": "a"}\r{"text": "b"}', "a CR alone ends no line"),
            ('["a"]', "d.jsonl:3: the row is a JSON array"),
            ('{"text": 5}', "d.jsonl:3: `text` is a JSON number"),
            ('{"prompt": "a"}', "d.jsonl:3: the row needs `text`, "),
            ('{"text": "", "prompt": "", "completion": ""}', "d.jsonl:3: the row has both"),
            ("[" * 1000 + "1", "d.jsonl:3:101: nested more than"),
        ]:
            with self.subTest(line[:50]):
                self.write("d.jsonl", good + line + "\n" + good)
                self.assert_refused(SOURCE, words)
        self.write("d.jsonl", good.encode("utf-16"))
        self.assert_refused(SOURCE, "d.jsonl:1: not UTF-8 text", "iconv -f UTF-16")
        self.write("d.jsonl", good)
        self.assert_refused(SOURCE, "`d.jsonl` holds 4 tokens, and one sample needs 5")
        self.write("d.jsonl", good + lines({"text": "é"}))
        self.assert_refused(SOURCE, "d.jsonl:3: the text has the token 195", more=["vocab=128"])
        self.assertEqual(list(self.cache.glob("*.part")), [])

    def test_a_step_in_which_nothing_counts_has_no_loss(self):
        self.write("d.jsonl", lines({"prompt": "12345", "completion": "6789"}))
        first, second = self.curve(SOURCE, "train.steps=2", "data.packing=stream")
        self.assertEqual(first, (0, 0))
        self.assertGreater(second[0], 6)

    def test_a_part_holds_whole_lines(self):
        self.write("d.jsonl", lines({"text": "first line"}, {"text": "second line"}))
        self.write("a.txt", "first line")
        self.write("b.txt", "second line")
        for part, file in [("0, 0.3", "a.txt"), ("0.3, 1", "b.txt")]:
            self.assertEqual(
                self.curve(f"part({SOURCE}, {part})", "train.steps=4"),
                self.curve(f'text("{file}")', "train.steps=4"),
            )


class Cache(WithData):
    def setUp(self):
        super().setUp()
        self.write("d.jsonl", lines({"text": "some text"}))

    def entry(self):
        (path,) = self.cache.glob("*.tokens")
        return path

    def stamp(self):
        return self.entry().stat().st_mtime_ns

    def test_a_source_is_tokenized_once(self):
        self.curve(SOURCE)
        made = self.stamp()
        self.curve(f"part({SOURCE}, 0, 0.5)", "data.seq_len=2", "vocab=300")
        self.assertEqual(self.stamp(), made)

    def test_only_a_check_that_asks_for_it_opens_the_data(self):
        self.succeeds("check", *self.arguments('jsonl("none")'))
        self.assertIn("no file", self.fails("check", "--data", *self.arguments('jsonl("none")')))
        self.succeeds("check", "--data", *self.arguments(SOURCE))
        self.entry()

    def test_a_plan_opens_no_data(self):
        self.plan(*self.arguments('jsonl("none")', "train.steps=none", "train.epochs=2"))
        self.assertFalse(self.cache.exists())

    def test_a_change_that_keeps_the_size_and_the_time_is_seen(self):
        self.curve(SOURCE)
        before = (self.folder / "d.jsonl").stat()
        self.write("d.jsonl", lines({"text": "more text"}))
        os.utime(self.folder / "d.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertEqual(self.documents(SOURCE), [[*b"more text"]])
        self.entry()

    def test_a_change_to_what_a_format_uses_is_seen(self):
        source = 'jsonl("d.jsonl", format = marked)'
        functions = "fn marked(line) = line.text + mark()\nfn mark() = {}\n"
        for mark, change, expected in [
            ("sign", 'sign="!"', b"!"),
            ("sign", 'sign="?"', b"?"),
            ("sign + sign", 'sign="?"', b"??"),
            ('str(setting("train.seed"))', "train.seed=1", b"1"),
            ('str(setting("train.seed"))', "train.seed=2", b"2"),
        ]:
            self.write("p.ppl", PROGRAM + 'let sign = ""\n' + functions.format(mark))
            self.assertEqual(self.documents(source, change), [[*b"some text", *expected]])

    def test_a_format_is_not_called_again(self):
        self.write("d.jsonl", lines({"messages": [{"role": "assistant", "content": "Hello"}]}))
        self.curve('jsonl("d.jsonl", format = chatml)', "data.seq_len=64")
        made = self.stamp()
        self.curve('jsonl("d.jsonl", format = chatml)', "data.seq_len=64", "train.seed=1")
        self.assertEqual(self.stamp(), made)

    def test_a_damaged_entry_is_made_again(self):
        expected = self.curve(SOURCE)
        whole = self.entry().read_bytes()
        for damaged in [b"", whole[:-5], whole[4:], b"\1" + whole[1:]]:
            self.entry().write_bytes(damaged)
            self.assertEqual(self.curve(SOURCE), expected)
            self.assertEqual(self.entry().read_bytes(), whole)

    def start(self):
        command = [PPL, "run", *map(str, self.arguments(SOURCE))]
        process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def test_processes_take_turns_and_clear_up_after_a_killed_one(self):
        self.write("d.jsonl", lines({"text": "a line of text"}) * 100_000)
        killed = self.start()
        wait_until(lambda: any(self.cache.glob("*.part")) or killed.poll() is not None)
        killed.kill()
        killed.wait()
        for path in self.cache.glob("*.tokens"):  # If the kill came too late.
            path.unlink()
        (lock,) = self.cache.glob("*.lock")
        with open(lock) as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            processes = [self.start() for _ in range(3)]
        self.assertEqual([process.wait() for process in processes], [0, 0, 0])
        self.assertEqual(sorted(path.suffix for path in self.cache.iterdir()), [".lock", ".tokens"])
        self.assertEqual(self.entry().stat().st_size, 4 * 1_400_000 + 32 * 100_000 + 144)

    def test_a_cache_that_cannot_be_written_is_explained(self):
        self.write("cache", "a file")
        self.assert_refused(SOURCE, str(self.cache), "PPL_CACHE_DIR")


# In samples of 16 tokens, from 0 to 16 targets count, and documents begin anywhere.
PAIRS = [
    ("Name a fruit: ", "fig"),
    ("", "a completion that is long, with no prompt"),
    ("?", "!"),
    ("a long prompt that fills a sample by itself", ""),
    ("2 + 2 = ", "4, of course"),
] * 2
CONFIGS = {"llama": LLAMA, "gpt2": GPT2 | {"n_head": 2}}

# The first step's loss and gradient norm, then the third's, as tests/long/documents prints them:
# from transformers in float64, which sees each isolated document as a sequence of its own.
FROM_TRANSFORMERS = {
    ("llama", "joined"): (5.62749104, 3.97169169, 4.99436757, 3.36836099),
    ("llama", "isolated"): (5.59570768, 4.03805448, 4.92276142, 2.99963378),
    ("gpt2", "joined"): (5.09207827, 2.60226052, 4.34406392, 1.60906902),
    ("gpt2", "isolated"): (5.14306080, 2.69503215, 4.31513820, 1.42774212),
}


class Mathematics(WithData):
    def prepare(self, name):
        self.write("m/config.json", json.dumps(CONFIGS[name]))
        self.write("m/model.safetensors", safetensors(weights(CONFIGS[name])))
        self.write("d.jsonl", lines(*({"prompt": p, "completion": c} for p, c in PAIRS)))

    def test_the_mean_is_over_the_whole_batch_however_it_is_split(self):
        for (name, documents), expected in FROM_TRANSFORMERS.items():
            self.prepare(name)
            for attention, *split in [
                ("flash_attention", "train.micro_batch=4"),
                ("flash_attention", "mesh.dp=2", "mesh.pp=2", "mesh.tp=2"),
                ("plain_attention", "train.micro_batch=2", "mesh.tp=2"),
                ("plain_attention", "mesh.dp=4"),
            ]:
                with self.subTest(name, documents=documents, attention=attention, split=split):
                    model = f'pretrained("m", attention = {attention})'
                    self.write("p.ppl", PRETRAINED.format(model=model))
                    more = [f"data.documents={documents}", "train.global_batch=4", *split]
                    more.append("data.packing=stream")
                    first, _, third = self.curve(SOURCE, *more)
                    for found, wanted in zip(first + third, expected, strict=True):
                        self.assertAlmostEqual(found / wanted, 1, delta=TOLERANCE)


if __name__ == "__main__":
    unittest.main()
