"""tokenizer.json, against ids that Hugging Face's `tokenizers` gave."""

import json
import unittest

from chat_harness import SOURCE, WithChats, tokenizer_of_characters
from data_harness import WithData, lines
from small_tokenizers import (
    END,
    RECORD,
    SENTENCEPIECE,
    STYLES,
    TEXTS,
    metaspace,
    save,
    split,
    tokenizer,
)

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
            (text.encode("utf-16"), "a.txt:1: not UTF-8 text: it has the byte 0xFF at offset 0"),
            (text.encode("utf-16-be"), "iconv -f UTF-16"),
            (text.encode("utf-32"), "not UTF-8 text"),
            (
                b"\n\n" + text.encode("latin-1"),
                "a.txt:3: not UTF-8 text: it has the byte 0xE9 at offset 5",
            ),
            (
                "cut short: é".encode()[:-1],
                "a.txt:1: not UTF-8 text: it has the byte 0xC3 at offset 11",
            ),
        ]:
            self.write("a.txt", content)
            self.assert_refused(source, words)
            self.assert_refused('text("a.txt")', words)

    def test_a_token_outside_the_vocabulary_is_placed(self):
        self.write("a.txt", "a<|pad|>bcdefgh")
        pad = tokenizer("gpt2")["added_tokens"][1]["id"]
        self.assert_refused(
            'text("a.txt", tokenizer("t"))',
            f"a.txt: the text has the token {pad} at index 1, and the model's vocabulary",
            more=[f"vocab={pad}"],
        )


class Folders(WithChats):
    """What transformers reads from the files beside tokenizer.json."""

    def tokens(self, text, source=SOURCE):
        self.write("d.jsonl", lines({"text": text * 8}))
        return self.documents(source)[0]

    def test_the_older_file_of_special_tokens_overrules_only_older_settings(self):
        self.use()
        self.write("t/special_tokens_map.json", '{"eos_token": {"content": "<|im_end|>"}}')
        self.assertEqual(self.spellings[self.tokens("a")[-1]], "<|im_end|>")
        self.use(added_tokens_decoder={})
        self.assertEqual(self.spellings[self.tokens("a")[-1]], "</s>")

    def test_added_tokens_take_the_next_ids_whichever_file_lists_them(self):
        contents = tokenizer_of_characters()
        contents["added_tokens"][-1]["id"] = 900
        listed = {"700": {"content": "<b>", "rstrip": True}, "600": {"content": "<a>"}}
        self.use(None, contents, added_tokens_decoder=listed, pad_token="<c>")
        last = len(self.spellings) - 1
        self.assertEqual(self.tokens("</tool_call><a><b> <c>")[:4], [*range(last, last + 4)])
        self.use(None, contents, additional_special_tokens=["<b>"])
        self.write("t/added_tokens.json", '{"<a>": 1}')
        self.assertEqual(self.tokens("<a><b>")[:2], [last + 1, last + 2])

    def test_a_class_imposes_its_stages_unless_the_file_is_named(self):
        def spelled(source=SOURCE):
            return "".join(self.spellings[token] for token in self.tokens("a<s>", source)[:3])

        contents = tokenizer_of_characters(normalizer=SENTENCEPIECE)
        self.use(None, contents, tokenizer_class="LlamaTokenizerFast", add_prefix_space=False)
        self.assertEqual(spelled(), "a<s>a")
        self.assertEqual(spelled('jsonl("d.jsonl", tokenizer("t/tokenizer.json"))'), "▁a<s>")
        self.write("t/config.json", '{"model_type": "mistral"}')
        self.assertEqual(spelled(), "▁a<s>")

    def test_text_takes_the_tokenizer_of_the_models_folder(self):
        self.use()
        sizes = {"n_layer": 1, "n_embd": 4, "n_head": 1, "vocab_size": 300}
        self.write("t/config.json", json.dumps({"model_type": "gpt2"} | sizes))
        self.write("m/config.json", json.dumps({"model_type": "gpt2"} | sizes))
        program = (self.folder / "p.ppl").read_text()
        wrapper = "module wrapper(inner) { let model = inner; forward(batch) = model(batch) }\n"
        for model, source, first in [
            ('from_config("t")', 'jsonl("d.jsonl")', 129),
            ('wrapper(from_config("t"))', 'jsonl("d.jsonl")', 129),
            ('from_config("t")', 'jsonl("d.jsonl", bytes)', 0xC3),
            ('from_config("m")', 'jsonl("d.jsonl")', 0xC3),
        ]:
            self.write("p.ppl", f"{program}{wrapper}model {model}\n")
            self.write("d.jsonl", lines({"text": "é" * 8}))
            self.assertEqual(self.samples(source, "data.seq_len=4")[0]["tokens"][0], first)
        self.write("m/tokenizer.model", "")
        self.assert_refused('jsonl("d.jsonl")', "`m/tokenizer.json` is missing")

    def test_pieces_are_tokenized_as_one_text(self):
        merges = [("▁", "y"), ("▁y", "e")]
        pairs = [("2+2=", "4"), ("so: ", "yes"), ("<s>e\u0301", "e\u0301</s>")]
        rows = [{"prompt": prompt, "completion": completion} for prompt, completion in pairs]
        opens: dict = {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [132]}}}
        opens["single"] = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
        composes = [{"type": "NFC"}]
        for stages, after_opening in [
            (metaspace("first", False), ""),
            (
                {
                    "normalizer": SENTENCEPIECE
                    | {"normalizers": [*composes, *SENTENCEPIECE["normalizers"]]}
                },
                "▁ ",
            ),
        ]:
            stages = {"normalizer": composes[0], "post_processor": opens} | stages
            self.use(None, tokenizer_of_characters(merges=merges, **stages))
            texts = [
                "<s> ▁ 2 + 2 =«4 </s>»",
                "<s> ▁ s o :«▁ye s </s>»",
                f"<s> {after_opening}é«é </s>»",
            ]
            self.assert_trains(list(zip(rows, texts, strict=True)), between=" ")


if __name__ == "__main__":
    unittest.main()
