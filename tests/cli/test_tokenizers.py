"""tokenizer.json, against ids that Hugging Face's `tokenizers` gave."""

import json
import unittest

from data_harness import WithData, lines
from small_tokenizers import END, RECORD, STYLES, TEXTS, save, split, tokenizer

LINES = 'jsonl("texts.jsonl", tokenizer("t"))'


class Tokenizers(WithData):
    def setUp(self):
        super().setUp()
        self.write("texts.jsonl", lines(*({"text": text} for text in TEXTS)))
        self.use(tokenizer("gpt2"))

    def use(self, contents):
        save(self.folder / "t", contents)

    def test_ids_are_those_of_hugging_face(self):
        recorded = json.loads(RECORD.read_text())["ids"]
        for style in STYLES:
            with self.subTest(style):
                self.use(tokenizer(style))
                found = [" ".join(map(str, ids)) for ids in self.documents(LINES)]
                self.assertEqual(found, recorded[style])

    def test_a_long_text_gets_the_ids_that_it_gets_in_one_piece(self):
        text = "\n".join(TEXTS) * 900
        self.write("long.txt", text)
        self.write("texts.jsonl", lines({"text": text}))
        for style in ["llama3", "llama2", "prefix space"]:
            with self.subTest(style):
                self.use(tokenizer(style))
                # Not assertEqual, which would take minutes to describe a difference.
                cut = self.documents('text("long.txt", tokenizer("t"))')
                self.assertTrue(cut == self.documents(LINES))

    def test_merges_may_be_strings(self):
        expected = self.documents(LINES)
        contents = tokenizer("gpt2")
        contents["model"]["merges"] = [" ".join(pair) for pair in contents["model"]["merges"]]
        del contents["model"]["type"]
        self.use(contents)
        self.assertEqual(self.documents(LINES), expected)

    def test_what_is_lacking_or_damaged_is_refused_by_name(self):
        plain = tokenizer("gpt2")
        model, token = plain["model"], plain["added_tokens"][0]
        for change, words in [
            ({"model": {"type": "Unigram", "vocab": []}}, 'the model "Unigram", which ppl'),
            ({"model": {"vocab": {}, "max_input_chars_per_word": 9}}, '"WordPiece"'),
            ({"model": model | {"dropout": 0.1}}, "`model.dropout` asks for BPE dropout"),
            ({"model": model | {"end_of_word_suffix": "</w>"}}, "`model.end_of_word_suffix`"),
            ({"normalizer": {"type": "Lowercase"}}, 'the normalizer "Lowercase"'),
            ({"pre_tokenizer": {"type": "Whitespace"}}, 'the pre-tokenizer "Whitespace"'),
            ({"post_processor": {"type": "BertProcessing"}}, '"BertProcessing"'),
            ({"added_tokens": [token | {"single_word": True}]}, "`added_tokens[0].single_word`"),
            ({"pre_tokenizer": split("(")}, "`pre_tokenizer.pattern.Regex` is not a regular"),
            ({"model": model | {"merges": ["a ?!"]}}, '`model.merges[0]` needs "?!"'),
            ({"model": model | {"vocab": {"a": -1}}}, '`model.vocab["a"]` must be a token'),
            ({"model": None}, "`model` is missing"),
        ]:
            with self.subTest(words):
                self.use(plain | change)
                self.assert_refused(LINES, "t/tokenizer.json", words)
        self.assert_refused('text("p.ppl", tokenizer("none"))', "there is no `none`")
        self.write("old/tokenizer.model", "")
        self.assert_refused('text("p.ppl", tokenizer("old"))', "doesn't read tokenizer.model")

    def test_the_end_token_is_the_one_that_the_folder_or_the_program_names(self):
        def end(source=LINES):
            return self.documents(source)[-1]

        self.assertEqual(end(), [END])
        self.assertEqual(end('jsonl("texts.jsonl", tokenizer("t/tokenizer.json", "<s>"))'), [1])
        self.write("t/tokenizer_config.json", json.dumps({"eos_token": {"content": "<unk>"}}))
        self.assertEqual(end(), [2])
        self.write("t/tokenizer_config.json", "{}")
        self.write("t/config.json", json.dumps({"eos_token_id": [50256, END]}))
        self.assertEqual(end(), [END])
        self.write("t/config.json", json.dumps({"eos_token_id": 2}))
        self.assert_refused(LINES, "which token ends a document", "end = ")
        self.assert_refused('jsonl("texts.jsonl", tokenizer("t", "?!"))', 'has no token "?!"')

    def test_text_in_other_forms_is_read_rightly_or_refused(self):
        source, text = 'text("a.txt", tokenizer("t"))', "café au lait\r\n\r\nnext line\n"
        self.write("texts.jsonl", lines({"text": text}))
        expected = self.documents(LINES)
        for encoding in ["utf-8", "utf-8-sig"]:
            self.write("a.txt", text.encode(encoding))
            self.assertEqual(self.documents(source), expected)
        for content, words in [
            (text.encode("utf-16"), "`a.txt` is not UTF-8 text, but in UTF-16"),
            (text.encode("utf-16-be"), "as UTF-16"),
            (text.encode("utf-32"), "in UTF-32"),
            (b"\n\n" + text.encode("latin-1"), "a.txt:3: the byte 0xE9 at offset 5 is not UTF-8"),
            ("cut short: é".encode()[:-1], "a.txt:1: the byte 0xC3 at offset 11"),
            (b"\x1f\x8b\x08", "gzip"),
        ]:
            self.write("a.txt", content)
            self.assert_refused(source, words)

    def test_bytes_of_utf_16_are_taken_with_a_warning(self):
        self.write("a.txt", "some text".encode("utf-16"))
        warning = self.fails("run", *self.arguments('text("a.txt")'), status=0)
        self.assertIn("the bytes of `a.txt` are taken as they are, but it is in UTF-16", warning)

    def test_a_token_outside_the_vocabulary_is_placed(self):
        self.write("a.txt", "a<|pad|>bcdefgh")
        pad = tokenizer("gpt2")["added_tokens"][1]["id"]
        self.assert_refused(
            'text("a.txt", tokenizer("t"))',
            f"`a.txt` has the token {pad} at index 1, and the model's vocabulary is only {pad}",
            more=[f"vocab={pad}"],
        )


if __name__ == "__main__":
    unittest.main()
