"""Chats go through the tokenizer's template, and exactly the assistant's turns count.

tests/long/chats checks that transformers makes the same text of the cases in TURNS.
"""

import json
import os
import sys
import unittest
from unittest import mock

from chat_harness import (
    CHATML,
    SOURCE,
    TEMPLATES,
    WithChats,
    call,
    chat,
    say,
    tokenizer_of_characters,
)
from data_harness import lines, settings

SYSTEM = say("system", "Be brief.")
CLOCK = {"type": "function", "function": {"name": "clock", "description": "<é>"}}
TOOLS = json.dumps([CLOCK], ensure_ascii=False)
ASKS_THE_TIME = chat(
    "Time?",
    say("assistant", "", tool_calls=[call("clock", {"zone": 1})], reasoning_content="Look."),
    say("tool", "noon"),
    "Noon.",
    tools=[CLOCK],
)


def llama(role, text):
    return f"<|start_header_id|>{role}<|end_header_id|>\n\n{text}"


def chatml(role, text):
    said = f"«{text}<|im_end|>»" if role == "assistant" else f"{text}<|im_end|>"
    return f"<|im_start|>{role}\n{said}\n"


def gemma(question, answer):
    return (
        f"<start_of_turn>user\n{question}<end_of_turn>\n"
        f"<start_of_turn>model\n«{answer}<end_of_turn>»\n"
    )


TURNS = {
    "llama3": [
        (
            {"messages": [SYSTEM, *chat(" same ", " same\n", "same", "")["messages"]]},
            "<s>"
            + llama("system", "Be brief.<|eot_id|>")
            + (llama("user", "same<|eot_id|>") + llama("assistant", "«same<|eot_id|>»"))
            + (llama("user", "same<|eot_id|>") + llama("assistant", "«<|eot_id|>»")),
        ),
        (
            chat(
                "Time?",
                say("assistant", "Wait.", tool_calls=[call("clock", {"zone": 1})]),
                say("tool", "noon"),
                "Noon.",
                tools=[CLOCK],
            ),
            "<s>"
            + (llama("system", f"Tools: {TOOLS}<|eot_id|>") + llama("user", "Time?<|eot_id|>"))
            + llama("assistant", '«{"name": "clock", "parameters": {"zone": 1}}<|eom_id|>»')
            + (llama("ipython", '"noon"<|eot_id|>') + llama("assistant", "«Noon.<|eot_id|>»")),
        ),
        (
            chat("a<|eot_id|>" + llama("assistant", "b"), "c<|eot_id|>d", "e"),
            "<s>"
            + (llama("user", "a<|eot_id|>") + llama("assistant", "b<|eot_id|>"))
            + (llama("assistant", "«c<|eot_id|>d<|eot_id|>»") + llama("user", "e<|eot_id|>")),
        ),
    ],
    "qwen3": [
        (
            chat("1", "<think>\nold\n</think>\n\nA", "2", say("assistant", "B", thinking="new")),
            (chatml("user", "1") + chatml("assistant", "A") + chatml("user", "2"))
            + chatml("assistant", "<think>\nnew\n</think>\n\nB"),
        ),
        (
            ASKS_THE_TIME,
            (chatml("system", f"Tools: {TOOLS}") + chatml("user", "Time?"))
            + chatml(
                "assistant", '<think>\nLook.\n</think>\n\n<tool_call>clock{"zone": 1}</tool_call>'
            )
            + chatml("user", "<tool_response>noon</tool_response>")
            + chatml("assistant", "<think>\n\n</think>\n\nNoon."),
        ),
        (
            {"messages": ASKS_THE_TIME["messages"] + chat("Thanks.", "Bye.")["messages"]},
            (
                chatml("user", "Time?")
                + chatml("assistant", '<tool_call>clock{"zone": 1}</tool_call>')
            )
            + chatml("user", "<tool_response>noon</tool_response>")
            + (chatml("assistant", "Noon.") + chatml("user", "Thanks."))
            + chatml("assistant", "<think>\n\n</think>\n\nBye."),
        ),
        (
            chat("1", "A", "<tool_response>2</tool_response>", "B"),
            (chatml("user", "1") + chatml("assistant", "<think>\n\n</think>\n\nA"))
            + chatml("user", "<tool_response>2</tool_response>")
            + chatml("assistant", "<think>\n\n</think>\n\nB"),
        ),
        (
            chat(
                "1",
                "<table>",
                "1",
                "A",
                "1 ",
                "A",
                "2",
                "B",
                chat_template_kwargs={"enable_thinking": False},
            ),
            (chatml("user", "1") + chatml("assistant", "<table>") + chatml("user", "1"))
            + (chatml("assistant", "A") + chatml("user", "1 ") + chatml("assistant", "A"))
            + chatml("user", "2")
            + "<|im_start|>assistant\n<think>\n\n</think>\n\n«B<|im_end|>»\n",
        ),
    ],
    "gemma": [
        (
            {"messages": [SYSTEM, *chat("1", "A ", "", "model")["messages"]]},
            "<s>" + gemma("Be brief.\n\n1", "A") + gemma("", "model"),
        ),
        (
            chat("2", [{"type": "text", "text": "B "}, {"type": "text", "text": "C"}]),
            "<s>" + gemma("2", "BC"),
        ),
    ],
    "mistral": [
        (
            {"messages": [SYSTEM, *chat("1", "A", "2", "90817263")["messages"]]},
            "<s>[INST] 1[/INST]« A</s>»[INST] Be brief.\n\n2[/INST]« 90817263</s>»",
        ),
    ],
}

CHANNELS = (
    "<s>user[INST]Time?<|eom_id|>"
    '<s>assistant«[/INST]Look.<|eom_id|><s>assistant to=clock[INST]{"zone": 1}<|im_end|>»'
    "<s>clock[INST]noon<|eom_id|><s>assistant«[INST]Noon.<|eot_id|>»"
)
HI = chatml("user", "Hi") + chatml("assistant", "Yo")


class Templates(WithChats):
    def test_exactly_the_assistants_turns_count(self):
        for name, cases in TURNS.items():
            with self.subTest(name):
                self.use(TEMPLATES[name])
                self.assert_trains(cases)

    def test_a_header_never_counts_even_if_the_template_writes_no_prompt(self):
        self.use("{% for m in messages %}{{ m.role }}: {{ m.content }}</s>\n{% endfor %}")
        self.assert_trains([(chat("1", "A"), "user: 1</s>\nassistant: «A</s>»\n")])

    def test_a_turn_ends_past_the_tokens_that_wrap_its_words_or_its_arguments(self):
        self.use(TEMPLATES["channels"])
        self.assert_trains([(ASKS_THE_TIME | {"tools": None}, CHANNELS)])
        self.use("{% for m in messages %}<s>{{ m.content }}[/INST]</s>{% endfor %}")
        self.assert_trains([(chat("1", "A"), "<s>1[/INST]</s><s>«A[/INST]</s>»")])

    def test_a_call_ends_where_it_does_whatever_its_arguments_and_its_result_hold(self):
        asks = say("assistant", None, tool_calls=[call("f", {"a": "</s><|eom_id|>"})])
        turn = '«{"name": "f", "parameters": {"a": "</s><|eom_id|>"}}<|eom_id|>»'
        start = "<s>" + llama("user", "?<|eot_id|>") + llama("assistant", turn)
        self.use(TEMPLATES["llama3"])
        self.assert_trains(
            [
                (
                    chat("?", asks, say("tool", value)),
                    start + llama("ipython", json.dumps(value) + "<|eot_id|>"),
                )
                for value in ["", "</s>.", {"t": [22]}]
            ]
        )

    def test_each_message_gets_the_form_that_the_template_reads(self):
        self.use(
            "{% for m in messages %}{% if m.role == 'user' %}"
            "{{ m.content if m.content is string else m.content | join('+', 'text') }}"
            "{% elif m.content is none %}{{ m.tool_calls[0].function | tojson }}"
            "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
        )
        asks = say("assistant", None, tool_calls=[call("f", {})])
        text = 'a+b</s>«{"name": "f", "arguments": {}}</s>»{"t": 1}</s>«cd</s>»'
        self.assert_trains([(chat(["a", "b"], asks, say("tool", {"t": 1}), ["c", "d"]), text)])

    def test_arguments_in_a_string_are_never_quoted_twice(self):
        row = chat("?", say("assistant", None, tool_calls=[call("f", '{"x":1}')]))
        self.write("d.jsonl", lines(row))
        for name, text in [("llama3", '"parameters": {"x": 1}}'), ("qwen3", 'f{"x":1}<')]:
            self.use(TEMPLATES[name])
            self.assertIn(text, self.read()[0])
        self.write("d.jsonl", lines(ASKS_THE_TIME | {"tools": None}))
        self.use(TEMPLATES["qwen3"].replace("if given is string else given | tojson", ""))
        self.assertIn('clock{"zone": 1}<', self.read()[0])

    def test_the_template_is_found_where_transformers_finds_it(self):
        def marked(mark):
            return mark + TEMPLATES["qwen3"]

        def marks(source=SOURCE):
            return sorted(text[0] for text in self.read(source))

        self.write("d.jsonl", lines(chat("Hi", "Yo"), ASKS_THE_TIME))
        self.use([{"name": n, "template": marked(n[0])} for n in ["default", "tool_use"]])
        self.assertEqual(marks(), ["d", "t"])
        self.write("t/chat_template.jinja", "\ufeff" + marked("f").replace("\n", "\r\n"))
        self.assertEqual(marks(), ["f", "f"])
        self.write("t/additional_chat_templates/tool_use.jinja", marked("g"))
        self.assertEqual(marks(), ["f", "g"])
        self.write("mine.jinja", marked("m"))
        self.assertEqual(
            marks('jsonl("d.jsonl", tokenizer("t", template = "mine.jinja"))'), ["m"] * 2
        )

    def test_chatml_takes_the_tokenizers_template_if_that_is_chatml(self):
        self.use("{{ '<|im_start|>system\nOwn.<|im_end|>\n' }}" + TEMPLATES["qwen3"])
        self.write("d.jsonl", lines(chat("Hi", "Yo")))
        self.assertEqual(self.read(CHATML), self.read())
        self.use(TEMPLATES["gemma"])
        self.assertEqual(self.read(CHATML), [HI])

    def test_what_a_template_cannot_write_is_refused(self):
        self.use()
        self.assert_rows_refused(
            [(chat("Hi", "Yo"), "has no chat template: add `format = chatml`")]
        )
        calls = say("assistant", "", tool_calls=[call("clock", "{}")])
        self.assert_rows_refused(
            [
                (chat("Hi", calls), "leaves out `tool_calls` of message 2"),
                (chat("Hi", "Yo", tools=[CLOCK]), "leaves out `tools`"),
                (chat("Hi", say("assistant", "Yo", reasoning="So.")), "out `reasoning_content`"),
            ],
            CHATML,
        )
        self.use("{% for m in messages %}{{ m.content.split('</think>')[-1] }}</s>{% endfor %}")
        self.assert_rows_refused([(chat("Hi", "<think>So.</think>Yo"), "leaves out `<think>`")])
        self.use(
            "{% for m in messages %}{% for c in m.tool_calls %}{{ c.function | tojson }}</s>"
            "{{ messages[2].content if messages[2] }}{% endfor %}"
            "{{ m.content if m.role != 'tool' }}</s>{% endfor %}"
        )
        row = chat("Hi", calls | {"content": "So."}, say("tool", "noon"))
        self.assert_rows_refused([(row, "writes message 3 inside the turn of message 2")])
        self.use(TEMPLATES["mistral"])
        self.assert_rows_refused([(chat(say("tool", "1"), "A"), "`content` of message 1 (tool)")])
        self.use(TEMPLATES["gemma"])
        self.assert_rows_refused([(chat(say("assistant", "A")), "line 9: Roles must alternate")])
        self.use(TEMPLATES["gemma"], tokenizer_of_characters(["<s>", "</s>"]))
        self.assert_rows_refused([(chat("Hi", "Yo"), '"<end_of_turn>\\n", which holds no special')])
        self.assert_rows_refused([(chat("Hi", "Yo"), "`<|im_start|>` and `<|im_end|>`")], CHATML)

    def test_a_template_is_held_to_its_limits(self):
        self.write("secret", "hidden")
        for template, words in [
            ("{% for a in range(99999) %}" * 2 + "{% endfor %}" * 2, "limit of processor time"),
            ("{% for a in range(99999) %}{{ messages[0].role * 99999 }}{% endfor %}", "67108864"),
            ("{{ messages[0].role * 10 ** 10 }}", "GiB of memory"),
            ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
            ("\n{% include 'secret' %}", 'line 2: it asks for the file "secret"'),
            ("{{ cycler.__init__.__globals__.os.listdir() }}", "is unsafe"),
            ("\n\n{% if %}", "line 3: Expected an expression"),
        ]:
            self.use(template)
            self.assert_rows_refused([(chat("Hi", "Yo"), words)])

    def test_python_starts_only_for_a_chat_and_says_what_it_lacks(self):
        self.use(TEMPLATES["qwen3"])
        self.write("json.py", "raise SystemExit('a module of the current folder has run')")
        self.write("bare", f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
        (self.folder / "bare").chmod(0o700)
        for python, words in [
            ("./bare", "-m pip install --upgrade jinja2"),
            ("./no", "PPL_PYTHON"),
        ]:
            with mock.patch.dict(os.environ, PPL_PYTHON=python):
                self.assert_rows_refused([(chat("Hi", "Yo"), words)])
                self.assert_trains([({"prompt": "a", "completion": "b"}, "a«b</s>»")])


class Forms(WithChats):
    def setUp(self):
        super().setUp()
        self.use()

    def test_every_form_gives_the_same_chat(self):
        hi, yo = chat("Hi", "Yo")["messages"]
        parts = [{"type": "text", "text": "Y"}, "o"]
        rows: list[dict] = [
            {"messages": [say("User", "Hi", name="x"), say("Assistant", parts, tool_calls=None)]},
            {"messages": [hi, say("gpt", "Yo", weight=1)], "tools": [], "prompt": "Hi", "id": 1},
            {"messages": json.dumps([hi, yo]), "system": "", "tools": ""},
            {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]},
            {"conversations": {"from": ["human", "gpt"], "value": ["Hi", "Yo"]}},
            {"instruction": "Hi", "input": "", "output": "Yo"},
            {"instruction": "Hi", "input": float("nan"), "output": "Yo"},
            {"prompt": [hi], "completion": [yo]},
            {"prompt": [hi], "completion": "Yo"},
        ]
        self.assert_trains([(row, HI) for row in rows], CHATML)
        self.use(TEMPLATES["qwen3"])
        self.assert_trains([(row, HI.replace("«", "«<think>\n\n</think>\n\n")) for row in rows])

    def test_fields_that_decide_what_is_trained_are_honored(self):
        untrained = chatml("user", "1") + chatml("assistant", "A").replace("«", "").replace("»", "")
        switches: list[dict] = [{"weight": 0}, {"train": False}, {"loss": False}, {"masked": True}]
        hi, yo = chat("Hi", "Yo")["messages"]
        self.assert_trains(
            [
                *(
                    (chat("1", say("assistant", "A", **s), hi, yo), untrained + HI)
                    for s in switches
                ),
                ({"prompt": chat("1", "A", hi)["messages"], "completion": [yo]}, untrained + HI),
                ({"messages": [say("developer", "S"), hi, yo]}, chatml("system", "S") + HI),
                (
                    {"instruction": "1", "input": "2", "output": "A", "system": "S"}
                    | {"history": [["Hi", "Yo"]]},
                    chatml("system", "S")
                    + HI
                    + chatml("user", "1\n\n2")
                    + chatml("assistant", "A"),
                ),
            ],
            CHATML,
        )

    def test_older_spellings_of_a_call_are_calls(self):
        function = {"name": "clock", "arguments": {"zone": 1}}
        sharegpt = [("human", "?"), ("function_call", json.dumps(function)), ("observation", "1")]
        rows: list[dict] = [
            chat("?", say("assistant", None, tool_calls=[function]), say("tool", "1"), tools=TOOLS),
            chat("?", say("assistant", None, function_call=function), say("function", "1"))
            | {"functions": [CLOCK["function"]]},
            {"conversations": [{"from": r, "value": v} for r, v in sharegpt], "tools": [CLOCK]},
        ]
        self.use(TEMPLATES["llama3"])
        text = (
            f"<s>{llama('system', f'Tools: {TOOLS}<|eot_id|>')}{llama('user', '?<|eot_id|>')}"
            + llama("assistant", '«{"name": "clock", "parameters": {"zone": 1}}<|eom_id|>»')
            + llama("ipython", '"1"<|eot_id|>')
        )
        self.assert_trains([(row, text) for row in rows])

    def test_what_cannot_be_honored_is_refused_by_name(self):
        self.assert_rows_refused(
            [
                (chat("Hi", say("narrator", "Yo")), 'message 2: the role "narrator" is unknown'),
                (chat("Hi", say("assistant", "Yo", weight=0.5)), "`weight` is 0.5"),
                (chat(say("user", "Hi", weight=1), "Yo"), "only the assistant's messages count"),
                (chat("Hi", say("assistant", "Yo", train_detail=[1])), "`train_detail` can't"),
                (chat([{"type": "image_url"}], "Yo"), 'of the type "image_url"'),
                (chat("Hi", "Yo", images=["a.png"]), "`images` can't be honored"),
                (chat("Hi", say("assistant", None)), "`content` is missing"),
                (chat("Hi", 4), "`content` is 4, and not a string"),
                ({"messages": ["Hi"]}, 'it is "Hi", and not an object'),
                ({"prompt": "a", "completion": "b", "label": False}, "`label` marks the answer"),
                ({"prompt": "a", "completion": "b", "system": "S"}, "`system` can't be honored"),
                ({"instruction": "a", "output": "b", "context": "c"}, "`context` can't be honored"),
                ({"question": "a", "answer": "b"}, "but has `question`, `answer`; a `format`"),
                ({"instruction": "a", "output": "b", "text": "ab"}, "has both `instruction` with"),
            ]
        )

    def test_a_format_may_return_a_chat(self):
        self.write("d.jsonl", lines({"q": "Hi", "a": "Yo"}))
        self.use(TEMPLATES["gemma"])
        renamed = "fn(row) = {instruction: row.q, output: row.a}"
        self.assertEqual(
            self.read(f'jsonl("d.jsonl", tokenizer("t"), {renamed})'), ["<s>" + gemma("Hi", "Yo")]
        )


class Exports(WithChats):
    def export(self, source, model):
        self.write("d.jsonl", lines(chat("Hi", "Yo", "2", "B")))
        self.flags = settings(f"data.source={source}", "data.seq_len=128")
        self.write(
            "p.ppl",
            f"model {model}\n" + 'train { steps = 1; global_batch = 1 }; checkpoint { dir = "s" }',
        )
        self.succeeds("run", "p.ppl", *self.flags)
        self.succeeds("export", "p.ppl", "out", *self.flags)

    def exported(self, name):
        return json.loads((self.folder / "out" / name).read_text())

    def stops(self):
        return {self.spellings[i] for i in self.exported("generation_config.json")["eos_token_id"]}

    def test_a_base_model_gets_the_template_and_the_stop_token_that_it_was_tuned_with(self):
        self.use()
        self.write("t/special_tokens_map.json", '{"eos_token": "</s>"}')
        self.export(CHATML, "llama(layers = 1, dim = 8, heads = 1, ffn = 8, vocab = 160)")
        self.assertEqual(self.stops(), {"</s>", "<|im_end|>"})
        self.assertEqual(self.spellings[self.exported("config.json")["eos_token_id"]], "<|im_end|>")
        for name in ["tokenizer_config.json", "special_tokens_map.json"]:
            self.assertEqual(self.exported(name)["eos_token"], "<|im_end|>")
        self.assertEqual(self.read('jsonl("d.jsonl", tokenizer("out"))'), self.read(CHATML))

    def test_a_models_own_tokenizer_is_the_default_and_keeps_its_settings(self):
        self.use(TEMPLATES["gemma"])
        sizes = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 1}
        config = {"model_type": "llama", "intermediate_size": 8, "vocab_size": 160}
        self.write("t/config.json", json.dumps(config | sizes))
        generation = {"eos_token_id": self.spellings.index("</s>"), "temperature": 0.5}
        self.write("t/generation_config.json", json.dumps(generation))
        self.export('jsonl("d.jsonl")', 'from_config("t")')
        self.assertEqual(self.stops(), {"</s>", "<end_of_turn>"})
        self.assertEqual(self.exported("generation_config.json")["temperature"], 0.5)
        self.assertEqual((self.folder / "out/chat_template.jinja").read_text(), TEMPLATES["gemma"])

        self.use(TEMPLATES["mistral"])
        error = self.fails("export", "p.ppl", "other", *self.flags)
        self.assertIn("chat template has changed since the checkpoint", error)

    def test_a_token_that_ends_only_earlier_turns_is_no_stop(self):
        self.use(TEMPLATES["channels"])
        self.export(SOURCE, "gpt2(1, 8, 1, 160, 128)")
        self.assertEqual(self.stops(), {"</s>", "<|eot_id|>"})

    def test_a_model_is_trained_on_one_template(self):
        self.use(TEMPLATES["gemma"])
        self.write("d.jsonl", lines(chat("Hi", "Yo")))
        blend = f"blend([[1, {SOURCE}], [1, {CHATML}]])"
        self.assert_refused(blend, "2 different templates", more=["data.seq_len=128"])
        more = ["data.seq_len=128", f"data.validation={CHATML}"]
        self.assert_refused(SOURCE, "2 different templates", more=more)

    def test_a_run_on_bytes_does_not_resume_on_a_tokenizer(self):
        self.use()
        self.export('text("d.jsonl")', "gpt2(1, 8, 1, 160, 128)")
        more = settings('data.source=text("d.jsonl", tokenizer("t"))', "train.steps=2")
        self.assertIn(
            "the run was trained on bytes", self.fails("run", "p.ppl", *self.flags, *more)
        )


if __name__ == "__main__":
    unittest.main()
