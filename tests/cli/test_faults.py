"""A run that is killed, or whose disk, checkpoint or batch goes wrong, loses nothing."""

import os
import resource
import shutil
import signal
import subprocess
import unittest

from harness import PPL, ppl
from launching import wait_until
from saving import (
    GENTLE,
    IN_PLACE,
    IN_PLACE_VALIDATION,
    PROGRAM,
    RUN,
    TEXT,
    Saving,
    draw_mesh,
    draw_pipeline,
    read_state,
    sets,
)

ENDLESS = "train.steps=1000000"


class Kills(Saving):
    def test_kills_under_other_pipelines_change_no_bit(self):
        self.assert_same_bits(self.kill_often(8, draw_pipeline, seed=1)[0])

    def test_kills_under_other_meshes_change_only_rounding(self):
        self.assert_same_to_rounding(self.kill_often(4, draw_mesh, seed=2)[0], GENTLE)

    def test_a_second_run_is_kept_out(self):
        first = self.start(PPL, *RUN, *sets(ENDLESS))
        self.wait_for_steps(1)
        first.send_signal(signal.SIGSTOP)
        log = self.logged()
        error = self.refused()
        first.kill()
        self.finish(first, status=-signal.SIGKILL)
        self.assertIn(f"the folder `saved` is in use: another run, process {first.pid} on", error)
        self.assertEqual(self.logged()[: len(log)], log)
        self.go()


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


class Damage(Saving):
    def test_the_damaged_is_named_and_the_one_before_is_used(self):
        self.go("train.steps=4", "checkpoint.every=2", "mesh.pp=2")
        shutil.copytree(self.saved, self.folder / "sound")
        state = self.unbroken(5)[1]
        flip = edit(lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
        for name, damage, cause in [
            ("weights-00001.safetensors", edit(lambda data: data[:-1]), "is cut short"),
            ("weights-00000.safetensors", edit(lambda data: data + b"\0"), "has grown"),
            ("optimizer-00001.safetensors", flip, "doesn't match its checksum"),
            ("optimizer-00000.safetensors", lambda path: path.unlink(), "No such file"),
            ("manifest.json", lambda path: path.unlink(), "No such file"),
            ("manifest.json", edit(lambda data: data[:300]), "not JSON"),
            ("manifest.json", edit(lambda data: data.replace(b": 48,", b": 49,")), "its checksum"),
            ("manifest.json", edit(lambda data: data.replace(b": 2,", b": 3,", 1)), "its checksum"),
        ]:
            shutil.rmtree(self.saved)
            shutil.copytree(self.folder / "sound", self.saved)
            damage(self.checkpoint(4) / name)
            result = ppl(*RUN, *sets("train.steps=5", "checkpoint.retain=2"), cwd=self.folder)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertRegex(result.stderr, f"`saved/step-00000004` is damaged: .*{name}.*{cause}")
            self.assertIn("resuming after step 2", result.stdout)
            self.assertTrue(read_state(self.checkpoint(5)) == state)
            self.assertEqual(self.steps_saved(), [2, 5])
            self.assertTrue((self.saved / "damaged-step-00000004").is_dir())

    def test_a_file_that_cannot_be_read_is_no_damage(self):
        self.go("train.steps=2", "checkpoint.every=1")
        for step in (1, 2):
            file = self.checkpoint(step) / "manifest.json"
            file.rename(self.folder / f"manifest-{step}")
            file.symlink_to(file)
        self.assertIn("that may pass, so no earlier checkpoint is used", self.refused())
        (self.folder / "manifest-2").replace(file)
        result = ppl(*RUN, *sets("train.steps=3", "checkpoint.retain=1"), cwd=self.folder)
        self.assertEqual((result.returncode, self.steps_saved()), (0, [1, 3]))
        self.assertIn("warning: an old checkpoint stays: can't read", result.stderr)

    def test_with_none_whole_it_does_not_start_afresh(self):
        self.go("train.steps=2")
        (self.checkpoint(2) / "weights-00000.safetensors").write_bytes(b"")
        self.assertIn("no checkpoint there is whole", self.refused())
        self.assertEqual((self.steps_saved(), len(self.logged())), ([2], 2))

    def fails_to_write(self, *assignments, log):
        """Standard error, of a run whose files may not pass 20 kB once it has started. Until then
        it waits to open its log, which is a pipe."""
        os.mkfifo(self.folder / "pipe")
        run = self.start(PPL, *RUN[:-1], "pipe", "--tensorboard=board", *sets(*assignments))
        wait_until((self.folder / "board").exists)
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        with (self.folder / "pipe").open() as pipe:
            log(pipe)
        return self.finish(run, status=1)[1]

    def test_a_save_that_fails_after_the_log_did_tells_of_both(self):
        error = self.fails_to_write(ENDLESS, log=lambda pipe: pipe.readline())
        self.assertRegex(error, "(?s)can't save the .*can't write the log.*the step's line is")

    def test_a_failed_write_stops_the_run_and_leaves_the_earlier_whole(self):
        self.go("train.steps=2")
        error = self.fails_to_write(
            ENDLESS, "checkpoint.every=3", "checkpoint.retain=1", log=lambda pipe: pipe.read()
        )
        self.assertRegex(error, "can't save the checkpoint of step 3: .* File too large")
        self.assertIn("the newest is `saved/step-00000002`", error)
        self.assertEqual(list(self.saved.iterdir()), [self.checkpoint(2)])
        self.go()
        self.assert_same_bits(10)


class SmallDisks(Saving):
    def under(self, setup, *assignments, prefix=()):
        return self.start(
            *prefix, "sh", "-c", f'{setup} && exec "$@"', "sh", PPL, *RUN, *sets(*assignments)
        )

    def test_a_disk_without_room_for_all_that_stay_is_refused_before_step_1(self):
        self.saved.mkdir()
        mount = "mount -t tmpfs -o size={}k none saved".format
        own_mounts = ["unshare", "--map-root-user", "--mount"]
        if subprocess.run([*own_mounts, *mount(4).split()], cwd=self.folder).returncode != 0:
            self.skipTest("this user can't mount a small disk")
        # A checkpoint takes 67 KiB, and 15 more for its headers and its manifest.
        for kib, assignments, need in [
            (60, [], "1 checkpoint of"),
            (200, ["checkpoint.every=2"], "5 checkpoints of"),
            (200, ["checkpoint.every=1", "checkpoint.retain=3"], "4 checkpoints of"),
        ]:
            run = self.under(mount(kib), *assignments, prefix=own_mounts)
            self.assertIn(f"the run needs room for {need}", self.finish(run, status=1)[1])
            self.assertEqual(self.logged(), [])
        fewer = ["checkpoint.every=2", "checkpoint.retain=1"]
        self.finish(self.under(mount(220), *fewer, prefix=own_mounts))

    def test_so_is_a_limit_on_the_size_of_files(self):
        self.succeeds("check", "--data", "p.ppl")  # The cache of tokens is past the limit too.
        self.assertIn("`ulimit -f`", self.finish(self.under("ulimit -f 20"), status=1)[1])
        self.assertEqual(self.logged(), [])

    def test_check_finds_it_too(self):
        # At 12 bytes for each parameter, this takes 15 TiB, a hundred times over.
        huge = sets("model=gpt2(1, 262144, 2, 4096, 9, ffn = 2097152)", "cluster.memory=1e18")
        huge += sets("checkpoint.every=1", ENDLESS)
        self.assertIn("needs room for", self.fails("check", "--data", "p.ppl", *huge))
        self.assertFalse(self.saved.exists())


class CleanErrors(Saving):
    def spoiled(self, name, sample, *assignments):
        """Standard error."""
        run = self.start_spoiled(
            lambda more: self.start(PPL, *RUN, more, *sets(*assignments)), name, sample
        )
        return self.finish(run, status=1)[1]

    def test_a_bad_token_in_a_later_batch(self):
        error = self.spoiled("text.txt", 3 * 12, "data.shuffle=false", IN_PLACE)
        self.assertRegex(error, "(?s)step 4: .*`text.txt`.*source=tokens.*'train.skip=\\[4\\]'")
        self.assertEqual((self.steps_saved(), len(self.logged())), ([3], 3))
        self.write("text.txt", TEXT)
        self.go("data.shuffle=false")
        self.assert_same_bits(10, "data.shuffle=false")

    def test_a_bad_token_in_the_validation(self):
        error = self.spoiled("v.txt", 20, IN_PLACE_VALIDATION, "train.eval_every=2")
        self.assertRegex(error, "the evaluation of step 2: .*`v.txt`")
        self.assertEqual((self.steps_saved(), len(self.logged())), ([2], 2))

    def test_a_validation_in_which_nothing_counts_is_refused_at_once(self):
        self.write(
            "v.jsonl",
            '{"prompt": "only a prompt", "completion": ""}\n' * 3 + '{"text": "a text at last"}',
        )
        first = sets(
            'data.validation=jsonl("v.jsonl")', "data.packing=stream", "train.eval_samples=4"
        )
        command = [PPL, "check", "--data", "p.ppl", *first]
        error = self.finish(self.start(*command, PPL_CACHE_DIR="cache"), status=1)[1]
        self.assertIn("no token of the 4 validation samples counts", error)

    def test_a_rate_that_fails(self):
        self.refused("train.optimizer=adamw(lr = fn(step) = [0.1, 0.1][step - 1])")
        self.assertEqual((self.steps_saved(), self.logged()), ([], []))
        # Of a long run's rates, only some are tried at the start.
        rate = "fn(step) = [0.1][if step == 103 then 1 else 0]"
        self.refused(f"train.optimizer=adamw(lr = {rate})", "train.steps=100000")
        self.assertEqual(self.steps_saved(), [102])

    def test_a_log_that_cannot_be_written(self):
        error = self.fails(*RUN[:-1], "/dev/full")
        self.assertRegex(error, "(?s)can't write the log.*the step's line is {\"step\": ?1,")
        self.assertEqual(self.steps_saved(), [1])


# The loss of a target that is a NUL is divided by zero.
POISONED = """
data { shuffle = false }
fn harmless(targets) = sum(embedding(concat([full([1, 1], 0), full([126, 1], 1)], 0), targets))
train { loss = fn(logits, targets) = cross_entropy(logits, targets) / harmless(targets) }
"""


class BadBatches(Saving):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM + POISONED)
        self.batch = 12 * 9

    def test_the_run_stops_and_skip_passes_the_batch(self):
        at = 3 * self.batch + 5
        self.write("text.txt", TEXT[:at] + "\0" + TEXT[at + 1 :])
        error = self.refused("checkpoint.every=3", "mesh.pp=2", "mesh.dp=2", "train.skip=[9]")
        self.assertIn("step 4: the gradient of `transformer.wte.weight` is not finite", error)
        self.assertIn("--set 'train.skip=[4, 9]'", error)
        self.assertEqual(self.steps_saved(), [3])
        self.go("train.skip=[4, 9]")
        self.assertEqual([line[0] for line in self.logged()], [1, 2, 3, 5, 6, 7, 8, 10])
        self.assert_same_to_rounding(10, "train.skip=[4, 9]")

    def test_the_last_good_step_is_saved_beside_the_others(self):
        at = 3 * self.batch + 5
        self.write("text.txt", TEXT[:at] + "\0" + TEXT[at + 1 :])
        error = self.refused("checkpoint.every=2", "checkpoint.retain=1")
        self.assertIn("the newest checkpoint is `saved/step-00000003`", error)
        self.assertEqual(self.steps_saved(), [2, 3])
        self.assertIn("resuming after step 3", self.go("train.skip=[4]"))
        self.assert_same_bits(10, "train.skip=[4]")

    def test_a_skipped_step_is_as_if_its_batch_were_not_there(self):
        steady = ["train.optimizer=adamw(lr = 0.01)", "model=llama(2, 8, 2, ffn = 8, vocab = 127)"]
        text = "".join("|" + TEXT[n * self.batch :][: self.batch - 1] for n in range(5))
        self.write("text.txt", text)
        self.go(*steady, "train.steps=2", "train.skip=[2]")
        self.go(*steady, "train.steps=4")
        self.write("text.txt", text[: self.batch] + text[2 * self.batch :])
        self.assertTrue(read_state(self.checkpoint(4)) == self.unbroken(3, *steady)[1])

    def test_ruined_weights_displace_no_checkpoint(self):
        always = ["checkpoint.every=1", "checkpoint.retain=1"]
        self.go("train.steps=1")
        self.assertIn("step 3: ", self.refused(*always, "train.optimizer=adamw(lr = 1e30)"))
        error = self.refused(*always, "train.skip=[3]")
        self.assertIn("branch from an earlier checkpoint", error)
        self.assertEqual(self.steps_saved(), [1, 2, 3])

    def test_weights_that_overflow_are_never_saved(self):
        self.go("train.steps=1")
        error = self.refused(
            "train.steps=2", "train.optimizer=adamw(lr = 1e39)", "checkpoint.retain=1"
        )
        self.assertRegex(
            error, "can't save the checkpoint of step 2: `.*` holds values that are not"
        )
        self.assertEqual(self.steps_saved(), [1])


if __name__ == "__main__":
    unittest.main()
