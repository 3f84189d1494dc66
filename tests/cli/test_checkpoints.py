"""Saving, resuming, branching and retaining."""

import json
import shutil
import unittest

from harness import ROOT
from saving import PROGRAM, RUN, TEXT, Saving, floats, read_state, read_tensors, sets

FIXTURES = ROOT / "tests/checkpoints"

FROZEN = ['train.freeze=["*.wte", "*.h.3"]', "train.precision=bf16"]
MUON = 'train.optimizer=muon(0.01, others = by_path([["*.bias", sgd(0.1)], ["*", adamw()]]))'


class Resuming(Saving):
    def test_five_steps_and_five_more_are_ten(self):
        for precision in ("train.precision=fp32", "train.precision=bf16"):
            shutil.rmtree(self.saved, ignore_errors=True)
            self.go(precision, "train.steps=5", "mesh.pp=4")
            self.go(precision, "mesh.pp=2", "pipeline.chunks=2", "pipeline.split_backward=true")
            self.assertEqual(self.steps_saved(), [5, 10])
            self.assert_same_bits(10, precision)

    def test_sharded_state_resumes_to_the_bit(self):
        for zero in (1, 3):
            mesh = ["mesh.dp=3", "mesh.tp=2", f"mesh.zero={zero}", "train.precision=bf16"]
            shutil.rmtree(self.saved, ignore_errors=True)
            self.go(*mesh, "train.steps=2", "mesh.pp=2")
            self.go(*mesh, "train.steps=4")
            self.assert_same_bits(4, *mesh)

    def test_any_optimizer_resumes_to_the_bit(self):
        mesh = ["mesh.dp=3", "mesh.tp=2", "mesh.zero=1", MUON]
        self.go(*mesh, "train.steps=2", "mesh.pp=2")
        self.assertNotIn("changed train.optimizer", self.go(*mesh, "train.steps=4"))
        self.assert_same_bits(4, *mesh)

    def test_another_optimizer_keeps_only_the_state_that_it_has_too(self):
        self.go("train.steps=2")
        self.assertIn("train.optimizer.0.momentum: unset -> 0.95", self.go("train.steps=3", MUON))
        weights = self.manifest(3)["weights"]
        paths = ["transformer.wte.weight", "transformer.h.0.mlp.c_fc.weight"]
        self.assertEqual([weights[path]["updates"] for path in paths], [3, 1])
        states = [weights[path]["state"] for path in paths]
        self.assertEqual(states, [["mean", "variance"], ["momentum"]])

    def test_a_step_that_is_not_finite_changes_no_state_of_any_optimizer(self):
        self.go("train.steps=2", MUON)
        spoiled = "train.loss=fn(logits, targets) = log(-cross_entropy(logits, targets))"
        self.assertIn("step 4: ", self.refused(MUON, spoiled, "train.skip=[3]"))
        self.assertTrue(read_state(self.checkpoint(3)) == read_state(self.checkpoint(2)))

    def test_any_mesh_resumes_any_other(self):
        meshes = [
            ["mesh.pp=4"],
            ["mesh.pp=2", "mesh.tp=2"],
            ["mesh.dp=3", "mesh.zero=1"],
            ["mesh.dp=2", "mesh.tp=2", "mesh.zero=3", "train.micro_batch=3"],
            ["mesh.dp=4", "mesh.zero=2", "mesh.pp=2"],
            [],
        ]
        for count, mesh in enumerate(meshes, 1):
            self.go(*mesh, f"train.steps={2 * count}")
        self.assert_same_to_rounding(2 * len(meshes))

    def test_state_passes_through_any_mesh_unchanged(self):
        self.go("train.steps=2")
        state = read_state(self.checkpoint(2))
        meshes = [["mesh.dp=12", "mesh.tp=2", "mesh.zero=3"], ["mesh.pp=3", "mesh.tp=2"], []]
        for step, mesh in enumerate(meshes, 3):
            self.go(*mesh, f"train.steps={step}", f"train.skip=[{step}]")
            self.assertTrue(read_state(self.checkpoint(step)) == state, mesh)

    def test_another_batch_size_repeats_and_skips_no_sample(self):
        still = ["train.optimizer=adamw(lr = 0)", "model=llama(2, 8, 2, ffn = 8, vocab = 127)"]
        self.go(*still, "train.steps=1", "train.global_batch=24")
        self.go(*still, "train.steps=3", "mesh.dp=2")
        log, _ = self.unbroken(4, *still)
        for own, other in zip(self.logged()[1:], log[2:], strict=True):
            self.assertAlmostEqual(own[2], other[2], places=5)

    def test_another_length_goes_on_from_the_same_token(self):
        self.go("train.steps=2")
        self.go("train.steps=3", "data.seq_len=5")
        # 24 of 9 tokens reach into the 44th of 5.
        self.assertEqual(self.manifest(3)["samples"], 44 + 12)
        self.assertEqual([source["samples"] for source in self.manifest(3)["sources"]], [56])

    def test_epochs_count_the_samples_that_are_left(self):
        self.write("text.txt", TEXT[: 9 * 60 + 1])
        self.go("train.steps=4", "train.global_batch=6")
        self.go("train.steps=none", "train.epochs=1", "train.global_batch=18")
        self.assertEqual((self.steps_saved(), self.manifest(6)["samples"]), ([4, 6], 60))

    def test_each_source_of_a_blend_goes_on_from_its_own_count(self):
        self.write("other.txt", TEXT[::-1])
        mix = 'let w = 3\nlet mix = blend([[w, text("text.txt")], [1, text("other.txt")]])\n'
        self.write("p.ppl", mix + PROGRAM + "data { source = mix }")
        self.go("train.steps=2")
        output = self.go("train.steps=3", "w=1")
        self.assertIn("changed --set w: unset -> 1\n", output)
        self.assertIn("changed data.source[0]: 0.75 of text text.txt -> 0.5 of text", output)
        self.assertEqual([source["samples"] for source in self.manifest(3)["sources"]], [24, 12])

    def test_a_source_that_is_left_alone_repeats_and_skips_nothing(self):
        self.write("other.txt", TEXT[::-1])
        still = ["train.optimizer=adamw(lr = 0)", "model=llama(1, 8, 2, ffn = 8, vocab = 127)"]
        still += ["data.shuffle=false"]
        mix = 'data.source=blend([[1, text("other.txt")], [1, text("text.txt")]])'
        self.go(*still, mix, "train.steps=2")
        self.go(*still, "train.steps=3")
        self.assertEqual(self.logged()[2][1], self.unbroken(2, *still)[0][1][1])

    def test_a_source_keeps_its_count_and_its_shuffle_wherever_it_moves(self):
        self.write("other.txt", TEXT[::-1])
        self.write("moved.txt", TEXT)
        still = ["train.optimizer=adamw(lr = 0)", "model=llama(1, 8, 2, ffn = 8, vocab = 127)"]
        mix = 'data.source=blend([[{}, text("other.txt")], [{}, text("{}.txt")]])'.format
        legs = [(0, 1, "text"), (1, 0, "text"), (1e-9, 1, "text"), (0, 1, "moved")]
        for step, leg in enumerate(legs, 1):
            self.go(*still, mix(*leg), f"train.steps={step}")
        losses = [line[1] for line in self.logged()]
        del losses[1]
        self.assertEqual(losses, [line[1] for line in self.unbroken(3, *still)[0]])

    def test_a_branch_takes_whole_epochs_of_new_data(self):
        self.go("train.steps=4")
        self.write("other.txt", TEXT[::-1][:97])
        branch = ['checkpoint.from="saved"', 'checkpoint.dir="branch"', "train.steps=none"]
        self.go(*branch, 'data.source=text("other.txt")', "train.epochs=2")
        self.assertEqual([line[0] for line in self.logged()], [1, 2, 3, 4, 5, 6])

    def test_check_finds_what_a_run_would_refuse(self):
        self.go("train.steps=1")
        check = ["check", "--data", "p.ppl"]
        self.succeeds(*check)
        self.assertIn("another model", self.fails(*check, *sets("model=gpt2(1, 4, 1, 256, 9)")))
        self.fails(*check, *sets('checkpoint.dir="new"', 'checkpoint.from="nowhere"'))
        self.assertFalse((self.folder / "new").exists())

    def test_it_prints_what_changed_and_nothing_else(self):
        self.go("train.steps=2", "mesh.pp=2")
        self.write(
            "p.ppl", PROGRAM.replace(", ", ",  ") + "mesh { tp = 1 }\nrecompute { each mlp }"
        )
        self.write("text.txt", "other words " * 20)
        output = self.go("train.steps=3", "train.optimizer=adamw(lr = 0.5, eps = 1e-3)")
        self.assertIn("resuming after step 2, from saved/step-00000002\n", output)
        changes = dict(
            line.removeprefix("  changed ").split(": ", 1)
            for line in output.splitlines()
            if line.startswith("  changed ")
        )
        self.assertRegex(changes.pop("data"), r"^\d+ samples that start as \w+ -> 26 samples")
        self.assertRegex(changes.pop("the data of text text.txt"), "^4434 tokens.* -> 240 tokens")
        self.assertRegex(changes.pop("train.optimizer"), r"^adamw\(lr = cosine.* -> unset$")
        expected = {
            "mesh.pp": "2 -> 1",
            "recompute": "unset -> each mlp",
            "train.optimizer.lr": "0.01 at step 2 -> 0.5",
            "train.steps": "2 -> 3",
        }
        self.assertEqual(changes, expected)

    def test_a_finished_run_has_nothing_to_do(self):
        self.go("train.steps=3")
        log = self.logged()
        for steps in (3, 2):
            self.assertIn("nothing to do", self.go(f"train.steps={steps}"))
            self.assertEqual((self.logged(), self.steps_saved()), (log, [3]))

    def test_weights_may_freeze_and_thaw(self):
        wte = "transformer.wte.weight"
        self.go("train.steps=1")
        self.go("train.steps=2", 'train.freeze="*.wte"')
        self.go("train.steps=3")
        first, frozen, thawed = (read_state(self.checkpoint(step)) for step in (1, 2, 3))
        self.assertEqual(frozen[wte], first[wte])
        self.assertNotIn(f"{wte}:mean", frozen)
        self.assertNotEqual(thawed[wte], first[wte])

    def test_a_thawed_weight_counts_its_own_updates(self):
        wte, plain = "transformer.wte.weight", "train.optimizer=adamw(lr = 0.01, weight_decay = 0)"
        self.go(plain, "train.steps=4", 'train.freeze="*.wte"')
        self.go(plain, "train.steps=6", "checkpoint.every=1", "mesh.dp=2", "mesh.zero=1")
        before, after = (floats(read_state(self.checkpoint(step))[wte]) for step in (4, 5))
        # AdamW's first update moves each element by the rate.
        largest = max(abs(a - b) for a, b in zip(before, after, strict=True))
        self.assertAlmostEqual(largest, 0.01, places=5)
        updates = {path: weight["updates"] for path, weight in self.manifest(6)["weights"].items()}
        self.assertEqual((updates.pop(wte), set(updates.values())), (2, {6}))

        state = read_state(self.checkpoint(6))
        shutil.rmtree(self.checkpoint(6))
        self.go(plain, "train.steps=6", "mesh.dp=2", "mesh.zero=1")
        self.assertTrue(read_state(self.checkpoint(6)) == state)

    def test_a_skip_that_comes_too_late_is_refused(self):
        self.go("train.steps=3", "train.skip=[1]")
        error = self.refused("train.steps=4", "train.skip=[1, 2]")
        self.assertRegex(error, "(?s)step 2 can't be skipped.*`checkpoint.from`")

    def test_run_in_the_language_touches_no_checkpoint(self):
        self.write("t.ppl", PROGRAM + 'test "fresh" { expect run(steps = 2).step == [1, 2] }')
        self.succeeds("test", "t.ppl")
        self.assertFalse(self.saved.exists())
        self.go("train.steps=1")
        self.succeeds("test", "t.ppl")
        self.assertEqual(self.steps_saved(), [1])


class Files(Saving):
    def test_whole_weights_keep_their_names_and_shapes_and_are_written_once(self):
        self.go("train.steps=1", "mesh.pp=2", "mesh.dp=2")
        files = sorted(self.checkpoint(1).glob("weights-*.safetensors"))
        self.assertEqual(len(files), 4)
        tensors = [(name, t["shape"]) for file in files for name, t in read_tensors(file).items()]
        self.assertEqual(len(tensors), 4 + 4 * 12)
        self.assertEqual(dict(tensors)["transformer.wte.weight"], [127, 12])

    def test_frozen_weights_are_written_once(self):
        def files(step):
            return {path.stat().st_ino for path in self.checkpoint(step).glob("frozen-*")}

        mesh = ["mesh.pp=2", "mesh.dp=2", "mesh.zero=3", "checkpoint.every=1", *FROZEN]
        self.go("train.steps=2", *mesh)
        self.go("train.steps=3", *mesh)
        self.assertEqual((len(files(1)), files(2), files(3)), (4, files(1), files(1)))
        self.assertEqual(
            len(read_state(self.checkpoint(3))["transformer.wte.weight"]), 2 * 127 * 12
        )
        for step in (1, 2):
            shutil.rmtree(self.checkpoint(step))
        self.go("train.steps=4", *mesh, "mesh.pp=1")
        self.assertFalse(files(4) & files(3))
        self.assert_same_bits(4, "mesh.dp=2", "mesh.zero=3", *FROZEN)

    def test_a_resume_says_when_it_rounds_weights_that_were_trained(self):
        self.go("train.steps=1")
        self.assertIn("saved in bf16: 13 weights", self.go("train.steps=2", *FROZEN))
        self.assertNotIn("saved in bf16", self.go("train.steps=3", *FROZEN))

    def test_format_1_is_read_for_good(self):
        self.assert_resumes(FIXTURES / "format-1")

    def test_format_2_is_read_for_good(self):
        self.assert_resumes(FIXTURES / "format-2")

    def assert_resumes(self, fixture):
        shutil.copytree(fixture, self.folder, dirs_exist_ok=True)
        self.go("train.steps=4", "train.skip=[2, 4]")
        self.assertTrue(read_state(self.checkpoint(4)) == read_state(self.checkpoint(3)))
        shutil.rmtree(self.checkpoint(4))
        (self.folder / "log.jsonl").unlink()
        self.go()
        expected = json.loads((fixture / "expected.json").read_text())
        for line, other in zip(self.logged(), expected, strict=True):
            for value, wanted in zip(line, other, strict=True):
                self.assertAlmostEqual(value / wanted, 1, delta=2e-5)

    def test_a_later_format_is_refused_and_left_alone(self):
        self.go("train.steps=2", "checkpoint.every=1")
        manifest = self.checkpoint(2) / "manifest.json"
        manifest.write_text('{"format": 3, "checksum": "7ada8d4bca45a347"}')
        self.assertIn("is of format 3, and this ppl reads up to format 2", self.refused())
        self.assertEqual(self.steps_saved(), [1, 2])

    def test_another_model_is_refused(self):
        self.go("train.steps=1")
        for old, new, cause in [
            ("dim = 12", "dim = 16", "has shape [36], and the program's has [48]"),
            ("layers = 4", "layers = 5", "it lacks the weight `transformer.h.4."),
            ("layers = 4", "layers = 3", "the program's has no weight `transformer.h.3."),
            ("heads = 2", "heads = 3", "its `heads` is 2, and the program's is 3"),
        ]:
            self.write("p.ppl", PROGRAM.replace(old, new))
            error = self.refused()
            self.assertIn("`saved/step-00000001` is of another model", error)
            self.assertIn(cause, error)
        self.write("p.ppl", PROGRAM.replace("dropout = 0.1", "attention = plain_attention"))
        self.assertIn("changed model.attention: unset -> plain_attention", self.go())

    def test_a_dir_that_is_a_file_or_a_checkpoint(self):
        self.go("train.steps=1")
        self.assertIn("is one checkpoint", self.refused('checkpoint.dir="saved/step-00000001"'))
        self.assertIn("can't make the folder `text.txt`", self.refused('checkpoint.dir="text.txt"'))


class Retaining(Saving):
    def test_all_stay_by_default_and_the_last_step_is_saved(self):
        self.go("checkpoint.every=4")
        self.assertEqual(self.steps_saved(), [4, 8, 10])

    def test_the_newest_and_the_milestones_stay(self):
        self.go("checkpoint.every=2", "checkpoint.retain=2", "checkpoint.retain_every=3")
        self.assertEqual(self.steps_saved(), [3, 6, 9, 10])
        self.assertEqual(len(list(self.saved.iterdir())), 4)
        self.go("train.steps=11", "checkpoint.retain=1")
        self.assertEqual(self.steps_saved(), [3, 6, 9, 11])

    def test_only_ppls_own_files_go(self):
        self.go("train.steps=4", "checkpoint.every=1")
        shutil.copytree(self.checkpoint(1), self.saved / "step-1")
        shutil.move(self.checkpoint(3), self.folder / "elsewhere")
        self.checkpoint(3).symlink_to(self.folder / "elsewhere")
        others = [
            "saved/manifest.json",
            "saved/checkpoint-1/model.safetensors",
            "saved/step-00000002/notes.txt",
            "saved/step-00000005/notes.txt",
            "saved/step-00000099/manifest.json",
        ]
        for name in others:
            self.write(name, "mine")
        self.go("checkpoint.every=2", "checkpoint.retain=1")
        self.assertEqual([(self.folder / name).read_text() for name in others], ["mine"] * 5)
        self.assertEqual([path.name for path in self.checkpoint(2).iterdir()], ["notes.txt"])
        self.assertEqual(self.steps_saved(), [1, 2, 3, 5, 10, 99])
        self.assertTrue(read_state(self.saved / "step-1") and read_state(self.checkpoint(3)))

    def test_a_folder_in_the_way_is_kept(self):
        self.write("saved/step-00000010/notes.txt", "mine")
        self.go()
        self.assertEqual((self.saved / "other-step-00000010/notes.txt").read_text(), "mine")


class Branching(Saving):
    def setUp(self):
        super().setUp()
        self.go("train.steps=6", "checkpoint.every=3", 'checkpoint.dir="trunk"')

    def test_a_branch_goes_on_and_then_resumes_from_its_own(self):
        branch = ['checkpoint.from="trunk/step-00000003"', "checkpoint.retain=1"]
        self.assertIn("branching after step 3", self.go(*branch, "train.steps=7", "mesh.pp=2"))
        self.assertIn("resuming after step 7", self.go(*branch))
        self.assertTrue(read_state(self.checkpoint(10)) == self.unbroken(10)[1])
        self.assertEqual(len(list((self.folder / "trunk").iterdir())), 2)
        output = self.go('checkpoint.from="trunk"', "train.steps=11")
        self.assertIn("(not read, since `checkpoint.dir` has a checkpoint)", output)

    def test_a_runs_folder_means_its_newest_and_needs_no_dir(self):
        output = self.go('checkpoint.from="trunk"', "checkpoint.dir=none")
        self.assertIn("branching after step 6", output)
        self.assertEqual(self.logged()[-4:], self.unbroken(10)[0][-4:])
        self.assertFalse(self.saved.exists())

    def test_the_trunks_log_is_kept(self):
        trunk = self.logged()
        output = self.go('checkpoint.from="trunk/step-00000003"', "train.steps=4")
        self.assertIn("the earlier log is kept as log.jsonl.1\n", output)
        self.assertEqual((self.logged("log.jsonl.1"), self.logged()), (trunk, trunk[:4]))
        self.go('checkpoint.dir="typo"', "train.steps=1")
        self.assertEqual(self.logged("log.jsonl.2"), trunk[:4])

    def test_from_inside_dir_must_have_been_its_newest(self):
        inside = ['checkpoint.dir="trunk"', "checkpoint.retain=1"]
        error = self.refused(*inside, 'checkpoint.from="./trunk/step-00000003/"')
        self.assertIn("branch into another `checkpoint.dir`", error)
        for steps in (7, 8):
            self.go(*inside, 'checkpoint.from="trunk/step-00000006"', f"train.steps={steps}")

    def test_mistakes(self):
        self.assertIn(
            "there is no checkpoint in `absent`", self.refused('checkpoint.from="absent"')
        )
        trunk = 'checkpoint.from="trunk"'
        self.assertIn("a branch goes on counting", self.refused(trunk, "train.steps=6"))
        self.assertIn("another model", self.refused(trunk, "model=gpt2(1, 4, 1, 127, 9)"))
        (self.checkpoint(3, "trunk") / "manifest.json").write_text("{")
        error = self.fails(*RUN, *sets('checkpoint.from="trunk/step-00000003"'))
        self.assertIn("`trunk/step-00000003` is damaged", error)


if __name__ == "__main__":
    unittest.main()
