"""`ppl generate` and `ppl eval`, on the checkpoint of a model that knows its text by heart."""

import json
import subprocess
import unittest

from chat_harness import TEMPLATES, WithChats, chat
from data_harness import lines
from harness import PATIENCE_SECONDS, PPL, Scratch, ppl
from saving import sets
from test_pretrained import LLAMA

SENTENCE = "naïve café: 中文 🙂 ok. "
PROGRAM = """\
model llama(layers = 2, dim = 32, heads = 2, ffn = 64, vocab = 256)
data { source = text("text.txt"); validation = text("text.txt"); seq_len = 48 }
train { steps = 80; global_batch = 4; micro_batch = 2; optimizer = adamw(lr = 1e-2) }
checkpoint { dir = "saved" }
"""


class Text(Scratch):
    def setUp(self):
        super().setUp()
        self.write("text.txt", SENTENCE * 40)
        self.write("p.ppl", PROGRAM)

    def generate(self, prompt, tokens, *more):
        return self.succeeds("generate", "p.ppl", "--prompt", prompt, "--tokens", tokens, *more)

    def test_the_newest_checkpoint_is_read_on_any_mesh_and_left_alone(self):
        untrained = self.succeeds("eval", "p.ppl", warning="these are the starting weights")
        self.assertEqual(json.loads(untrained)["step"], 0)
        last = self.train("p.ppl")[-1]
        saved = sorted((self.folder / "saved").rglob("*"))

        line = self.succeeds("eval", "p.ppl")
        self.assertEqual(json.loads(line), {"step": 80, "val_loss": last["val_loss"]})
        self.assertEqual(self.succeeds("eval", "p.ppl", *sets("mesh.pp=2")), line)

        rest = SENTENCE.removeprefix("naïve")
        count = len(rest.encode())
        for mesh in (sets(), sets("mesh.tp=2", "mesh.pp=2"), sets("mesh.cp=2", "mesh.zero=3")):
            self.assertEqual(self.generate("naïve", count, *mesh), rest + "\n")
        self.assertEqual(
            json.loads(self.generate("naïve", count, "--json")),
            {"tokens": list(rest.encode()), "text": rest},
        )
        # A character that is cut short is no invalid output.
        self.assertEqual(self.generate("naïve caf", 1), "\ufffd\n")

        typed = 'eval\ngenerate "naïve"\n'
        repl = subprocess.run(
            [PPL, "repl", "p.ppl"],
            input=typed,
            capture_output=True,
            text=True,
            cwd=self.folder,
            timeout=PATIENCE_SECONDS,
        )
        self.assertIn(line + rest, repl.stdout)
        self.assertEqual(sorted((self.folder / "saved").rglob("*")), saved)

    def test_another_models_checkpoint_is_refused(self):
        self.train("p.ppl", *sets("train.steps=1"))
        other = sets("model=llama(2, 32, 2, ffn = 64, vocab = 256, rope_theta = 5)")
        for command in (["eval"], ["generate", "--prompt=a"]):
            self.assertIn("checkpoint.from", self.fails(*command, "p.ppl", *other))

    def test_a_prompt_past_the_configs_length_is_refused(self):
        self.write("m/config.json", json.dumps(LLAMA | {"max_position_embeddings": 50}))
        options = sets('model=from_config("m")', "checkpoint.dir=none")
        self.generate("a" * 50, 1, *options)
        self.assertIn("at most 50", self.fails("generate", "p.ppl", "--prompt", "a" * 51, *options))

    def test_mistakes(self):
        self.assertIn("--prompt", self.fails("generate", "p.ppl", status=2))
        self.assertIn("empty", self.fails("generate", "p.ppl", "--prompt", ""))
        self.assertIn("top-p", self.fails("generate", "p.ppl", "--prompt=a", "--top-p=0"))
        greedy = ["--prompt=a", "--tokens=1", "--top-p=0.5", *sets("checkpoint.dir=none")]
        self.succeeds("generate", "p.ppl", *greedy, warning="do nothing at a temperature of 0")
        without = sets("data.validation=none")
        self.assertIn("data.validation", self.fails("eval", "p.ppl", *without))


class Chats(WithChats):
    def learn(self, source):
        self.write("d.jsonl", lines(chat("hi", "Hello."), chat("bye", "So long.")))
        data = f"data {{ source = {source}; validation = none; seq_len = 96 }}\n"
        self.write("p.ppl", PROGRAM + data + "train { global_batch = 2; steps = 150 }\n")
        self.train("p.ppl")

    def answer(self, question):
        return json.loads(
            self.succeeds("generate", "p.ppl", "--chat", "--json", "--prompt", question)
        )

    def test_an_answer_goes_through_the_template_and_ends_with_its_turn(self):
        self.use(TEMPLATES["gemma"])
        self.learn('jsonl("d.jsonl", tokenizer("t"))')
        for question, text in (("hi", "Hello."), ("bye", "So long.")):
            tokens = [*text.encode(), self.spellings.index("<end_of_turn>")]
            self.assertEqual(self.answer(question), {"tokens": tokens, "text": text})

        whole = "<start_of_turn>user\nhi<end_of_turn>\n<start_of_turn>model\nHello."
        ended = ppl("generate", "p.ppl", "--prompt", whole, cwd=self.folder)
        self.assertEqual((ended.returncode, ended.stdout), (0, "\n"))
        self.assertRegex(ended.stderr, "warning: the model ended the text.*\n.*--chat")

    def test_bytes_spell_chatml(self):
        self.learn('jsonl("d.jsonl", format = chatml)')
        self.assertEqual(self.answer("bye")["text"], "So long.")


if __name__ == "__main__":
    unittest.main()
