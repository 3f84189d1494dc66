"""A checkpoint goes on only as the model and the run that it was."""

import shutil
import unittest

from harness import ROOT
from saving import sets
from test_pretrained import LLAMA, Folder, tensor, weights

RUN = """
data { source = text("text.txt"); seq_len = 8 }
train { steps = 1; global_batch = 2 }
checkpoint { dir = "saved" }
"""

OWN = """
let gain = 2
module block(dim, heads = 2) {
  let mix = linear(dim, dim)
  forward(x) {
    let h = split_heads(mix(x), heads)
    x + gain * dropout(relu(merge_heads(flash_attention(h, h, h))), 0.1)
  }
}
module own(dim = 8, label = 1) {
  let table = embedding_layer(256, dim)
  let layers = [block(dim), block(dim)]
  let head = linear(dim, 256)
  forward(batch) = head(fold(layers, table(batch.tokens), fn(x, layer) = layer(x)))
}
model own()
"""

SMALL = "llama(1, 8, 2, ffn = 8, vocab = 256{})".format


class Identities(Folder):
    def go(self, *assignments):
        return self.succeeds("run", "p.ppl", *sets(*assignments))

    def assert_another(self, difference, *assignments):
        """To a run, a check and an export alike."""
        for command in (["run", "p.ppl"], ["check", "--data", "p.ppl"], ["export", "p.ppl", "out"]):
            error = self.fails(*command, *sets("train.steps=9", *assignments))
            self.assertRegex(error, f"is of another model: .*{difference}")


class Models(Identities):
    def test_whatever_changes_the_function_is_refused(self):
        self.write("p.ppl", OWN + RUN)
        self.go()
        for old, new, difference in [
            ("heads = 2", "heads = 4", "`block.heads` has changed from 2 to 4"),
            ("gain = 2", "gain = 3", "`gain` has changed from 2 to 3"),
            ("relu", "silu", "computes something else"),
        ]:
            self.write("p.ppl", OWN.replace(old, new) + RUN)
            self.assert_another(difference)
        branch = ['checkpoint.from="saved"', 'checkpoint.dir="branch"', "train.steps=2"]
        self.assertIn("branching after step 1", self.go(*branch))

    def test_an_argument_with_a_default_is_named(self):
        self.write("p.ppl", f"model {SMALL('')}{RUN}")
        self.go()
        for name, value in [("rope_theta", 50), ("rope_scaling", "linear_scaling(2)")]:
            self.assert_another(f"its `{name}` is unset", f"model={SMALL(f', {name} = {value}')}")

    def test_all_else_may_change(self):
        self.write("p.ppl", OWN + RUN)
        self.go()
        edited = OWN.replace("0.1", "0").replace("flash_", "plain_").replace("own()", "own(8, 2)")
        self.write("p.ppl", edited.replace("gain", "factor").replace("block", "part") + RUN)
        free = ["data.seq_len=5", "train.micro_batch=2", "train.precision=bf16", "mesh.pp=2"]
        free += ['train.freeze="table"', "data.documents=isolated", "train.seed=1"]
        free += ["train.loss=fn(logits, targets) = 2 * cross_entropy(logits, targets)"]
        self.assertIn("resuming after step 1", self.go("train.steps=2", *free))

    def test_a_checkpoint_with_no_identity_goes_by_its_arguments(self):
        shutil.copytree(ROOT / "tests/checkpoints/format-1", self.folder, dirs_exist_ok=True)
        model = "model=gpt2(1, 4, 2, 11, 5, ffn = 6, {})".format
        self.assert_another("its `eps` is unset", model("dropout = 0.1, eps = 0.5"))
        self.assertIn("nothing to do", self.go("train.steps=3"))
        rates = "dropout = {embedding: 0, attention: 0.2, residual: 0}"
        self.go(model(f"{rates}, std = 1, attention = plain_attention"))


class Pretrained(Identities):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", 'model pretrained("m")' + RUN)
        self.save(LLAMA)

    def test_other_weights_of_the_same_shapes_are_refused(self):
        self.go()
        name = "model.layers.1.mlp.up_proj.weight"
        self.save(LLAMA, weights(LLAMA) | {name: tensor("other", weights(LLAMA)[name][1])})
        self.assert_another("it started from the weights")
        self.assert_another("starts from fresh weights", 'model=from_config("m")')

    def test_the_folder_may_move_be_sharded_or_lose_its_weights(self):
        self.go()
        self.save_shards(LLAMA)
        (self.folder / "m").rename(self.folder / "moved")
        self.write("p.ppl", 'model pretrained("moved")' + RUN)
        self.assertIn("nothing to do", self.go())
        (self.folder / "moved/model.safetensors.index.json").unlink()
        self.go("train.steps=2")
        self.assert_another("starts from fresh weights", 'model=from_config("moved")')

    def test_the_summary_notes_a_sequence_past_its_positions(self):
        self.configure(LLAMA | {"max_position_embeddings": 8})
        note = "past the 8 positions"
        self.assertIn(note, self.go("data.seq_len=9"))
        self.assertNotIn(note, self.succeeds("plan", "p.ppl"))


class FinishedRuns(Identities):
    def test_other_settings_or_data_are_refused_by_name(self):
        rate = "train { optimizer = adamw(lr = cosine(peak = peak)) }"
        self.write("p.ppl", f"let peak = 0.1\nmodel {SMALL('')}{RUN}train {{ steps = 3 }}\n{rate}")
        self.write("other.txt", "other words " * 20)
        self.go()
        for change, name in [
            ("train.seed=1", "train.seed: 0 -> 1"),
            ("train.optimizer=adamw(lr = 1)", "train.optimizer.lr"),
            ("peak=0.2", "--set peak"),
            ('data.source=text("other.txt")', "data.source"),
        ]:
            for command in (["run"], ["check", "--data"]):
                error = self.fails(*command, "p.ppl", *sets(change))
                self.assertRegex(error, f"(?s)the run has ended.*changed {name}")
        for same in ([], ["train.steps=2"], ["train.micro_batch=2", "checkpoint.every=1"]):
            self.assertIn("nothing to do", self.go(*same))
        self.assertIn("changed train.seed", self.go("train.seed=1", "train.steps=4"))

    def test_a_change_anywhere_in_the_data_is_named(self):
        self.write("p.ppl", f"model {SMALL('')}{RUN}train {{ steps = 1 }}")
        for name, source in [("text", 'text("long")'), ("tokens", 'tokens("long", bits = 8)')]:
            run = [f"data.source={source}", f'checkpoint.dir="{name}"']
            self.write("long", "a" * 200_000)
            self.go(*run)
            self.write("long", "a" * 150_000 + "b" + "a" * 49_999)
            change = f"changed the data of {name} long: "
            self.assertIn(change, self.fails("run", "p.ppl", *sets(*run)))
            self.assertIn(change, self.go(*run, "train.steps=2"))


if __name__ == "__main__":
    unittest.main()
