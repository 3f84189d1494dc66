"""Checkpoints of runs whose ranks are processes."""

import json
import os
import resource
import shutil
import signal
import unittest

from harness import PPL, SANITIZED
from launching import open_mpi_release, require_open_mpi, unlike, wait_until
from saving import IN_PLACE, IN_PLACE_VALIDATION, RUN, SLOW, TEXT, Saving, sets
from test_pretrained import LLAMA, safetensors, tensor, weights

ENDLESS = "train.steps=1000000"


class Processes(Saving):
    def launch(self, ranks, *assignments, last_in=".", options=()):
        """The last rank runs in the folder `last_in`."""
        run = [PPL, *RUN, *options, *sets(*assignments)]
        noted = ["sh", "-c", 'cd "$0"; echo $$ >last.pid; exec "$@"', last_in, *run]
        return self.start("mpirun", *unlike(*[run] * (ranks - 1), noted))

    def last_rank(self):
        return int((self.folder / "last.pid").read_text())

    def test_processes_and_threads_resume_each_other(self):
        self.go("train.steps=3", "mesh.pp=4", "checkpoint.every=2")
        (self.checkpoint(3) / "weights-00003.safetensors").write_bytes(b"")
        output, errors = self.finish(
            self.launch(3, "mesh.pp=3", "train.steps=7", "checkpoint.every=1")
        )
        self.assertEqual(errors.count("`saved/step-00000003` is damaged"), 1)
        self.assertEqual(output.count("resuming after step 2"), 1)
        self.assertEqual(self.steps_saved(), [2, 3, 4, 5, 6, 7])
        self.go()
        self.assert_same_bits(10)

    def test_a_signal_to_one_rank_stops_all_at_one_step(self):
        run = self.launch(4, ENDLESS, "mesh.pp=2", "mesh.dp=2", "mesh.zero=1")
        self.wait_for_steps(2)
        os.kill(self.last_rank(), signal.SIGTERM)
        self.finish(run)
        self.assertEqual(self.steps_saved(), [len(self.logged())])
        self.assert_same_bits(len(self.logged()), "mesh.dp=2", "mesh.zero=1")

    @unittest.skipIf(SANITIZED, "mpirun leaves only a second")
    @unittest.skipIf(open_mpi_release() >= 5, "this mpirun leaves its ranks no time")
    def test_sigterm_to_mpirun_saves_without_waiting_for_the_step(self):
        run = self.launch(2, ENDLESS, "mesh.pp=2", *SLOW, "train.global_batch=24")
        self.wait_for_steps(1)
        run.terminate()
        self.finish(run, status=1)
        self.assertEqual(self.steps_saved(), [len(self.logged())])

    def test_all_agree_on_the_steps_that_the_clock_saves(self):
        run = self.launch(3, ENDLESS, "mesh.pp=3", "checkpoint.every_minutes=0.001")
        wait_until(lambda: len(self.steps_saved()) > 1)
        run.send_signal(signal.SIGUSR1)
        self.finish(run)
        for step in self.steps_saved()[:-1]:
            self.assertTrue(self.manifest(step)["interim"])
        shutil.rmtree(self.checkpoint(self.steps_saved()[-1]))
        steps = self.steps_saved()[-1] + 1
        self.go(f"train.steps={steps}")
        self.assert_same_bits(steps)

    def test_one_rank_that_cannot_write_stops_all(self):
        self.go("train.steps=1")
        # Open MPI's shared memory is a file too, so the limit comes once the ranks have started.
        run = self.launch(2, ENDLESS, "mesh.pp=2", "checkpoint.every=5", "checkpoint.retain=1")
        self.wait_for_steps(2)
        resource.prlimit(self.last_rank(), resource.RLIMIT_FSIZE, (1000, 1000))
        errors = self.finish(run, status=1)[1]
        self.assertEqual(errors.count("can't save the checkpoint of step"), 1)
        self.assertIn("-00001.safetensors`: File too large", errors)
        self.assertEqual(len(list(self.saved.iterdir())), 1)
        steps = self.steps_saved()[0] + 1
        self.go(f"train.steps={steps}")
        self.assert_same_bits(steps)

    def test_a_batch_that_one_rank_cannot_read_updates_none(self):
        mesh = ["mesh.dp=2", "data.shuffle=false", IN_PLACE]
        run = self.start_spoiled(
            lambda more: self.launch(2, *mesh, options=[more]), "text.txt", 3 * 12 + 1
        )
        self.assertEqual(self.finish(run, status=1)[1].count("error: step 4: "), 1)
        self.write("text.txt", TEXT)
        self.assert_same_bits(3, *mesh)

    def test_an_evaluation_that_one_rank_cannot_read_stops_all(self):
        mesh = ["mesh.dp=2", IN_PLACE_VALIDATION, "train.eval_every=2"]
        run = self.start_spoiled(lambda more: self.launch(2, *mesh, options=[more]), "v.txt", 21)
        self.assertEqual(self.finish(run, status=1)[1].count("the evaluation of step 2: "), 1)
        self.assertEqual((self.steps_saved(), len(self.logged())), ([2], 2))

    def test_a_log_that_cannot_be_written_stops_a_traced_run(self):
        run = [PPL, *RUN[:-1], "/dev/full", "--trace=t.json", *sets("mesh.pp=2")]
        errors = self.finish(self.start("mpirun", "-np", 2, *run), status=1)[1]
        self.assertEqual(errors.count("can't write the log"), 1)
        self.assertEqual(self.steps_saved(), [2])

    def test_ranks_that_see_other_folders_are_refused(self):
        self.write("node/p.ppl", (self.folder / "p.ppl").read_text())
        errors = self.finish(self.launch(2, "mesh.pp=2", last_in="node"), status=1)[1]
        self.assertEqual(errors.count("ranks 0 and 1 see different folders at `saved`"), 1)

    def test_ranks_that_read_other_weights_are_refused(self):
        other = {"model.norm.weight": tensor("other", [LLAMA["hidden_size"]])}
        for folder, tensors in ((".", weights(LLAMA)), ("node", weights(LLAMA) | other)):
            self.write(f"{folder}/p.ppl", (self.folder / "p.ppl").read_text())
            self.write(f"{folder}/text.txt", TEXT)
            self.write(f"{folder}/m/config.json", json.dumps(LLAMA))
            self.write(f"{folder}/m/model.safetensors", safetensors(tensors))
        options = ["mesh.pp=2", 'model=pretrained("m")', "checkpoint.dir=none"]
        errors = self.finish(self.launch(2, *options, last_in="node"), status=1)[1]
        self.assertEqual(errors.count("ranks 0 and 1 have different pretrained weights"), 1)


if __name__ == "__main__":
    require_open_mpi()
    unittest.main()
