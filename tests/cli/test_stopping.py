"""A run saves before whatever ends it, and by the clock in case nothing warns of that."""

import json
import os
import pty
import signal
import subprocess
import time
import unittest

from harness import PATIENCE_SECONDS, PPL
from launching import end, wait_until
from saving import RUN, SLOW, Saving, sets

ENDLESS = "train.steps=1000000"
WARNINGS = ["TERM", "INT", "QUIT", "HUP", "PIPE", "USR1", "USR2", "XCPU", "ALRM", "PWR"]


class Stopping(Saving):
    def go_on(self):
        self.wait_for_steps(len(self.logged()) + 2)

    def assert_all_is_saved(self):
        self.assertEqual(self.steps_saved()[-1], len(self.logged()))

    def printing_to(self, descriptor):
        command = [PPL, *RUN, *sets(ENDLESS)]
        run = subprocess.Popen(command, cwd=self.folder, stdout=descriptor, stderr=descriptor)
        self.addCleanup(end, run)
        os.close(descriptor)
        return run


class Signals(Stopping):
    def test_each_that_warns_of_an_end_saves_first(self):
        for name in WARNINGS:
            run = self.start("env", "--default-signal", PPL, *RUN, *sets(ENDLESS, "mesh.pp=2"))
            self.go_on()
            run.send_signal(signal.Signals[f"SIG{name}"])
            self.assertIn("the same command resumes", self.finish(run)[0])
            self.assert_all_is_saved()
        steps = len(self.logged()) + 2
        self.go(f"train.steps={steps}")
        self.assert_same_bits(steps)

    def test_a_long_step_is_dropped(self):
        run = self.start(PPL, *RUN, *sets(ENDLESS, *SLOW, "train.global_batch=6", "mesh.tp=2"))
        self.wait_for_steps(1)
        run.terminate()
        self.assertIn("stopped after step 1 of", self.finish(run)[0])
        self.assert_all_is_saved()

    def test_under_nohup_a_hangup_ends_nothing(self):
        run = self.start("nohup", PPL, *RUN, *sets(ENDLESS))
        self.go_on()
        run.send_signal(signal.SIGHUP)
        self.wait_for_steps(len(self.logged()) + 5)
        self.assertEqual(self.steps_saved(), [])


class Output(Stopping):
    def test_a_closed_pipe(self):
        reader, writer = os.pipe()
        run = self.printing_to(writer)
        self.go_on()
        os.close(reader)
        self.assertEqual(run.wait(PATIENCE_SECONDS), 0)
        self.assert_all_is_saved()

    def test_a_terminal_that_is_gone_leaves_it_to_the_hangup(self):
        screen, terminal = pty.openpty()
        run = self.printing_to(terminal)
        self.go_on()
        os.close(screen)
        self.wait_for_steps(len(self.logged()) + 5)
        run.terminate()
        self.assertEqual(run.wait(PATIENCE_SECONDS), 0)
        self.assert_all_is_saved()

    def test_a_full_disk(self):
        run = self.start("sh", "-c", 'exec "$@" >/dev/full', "sh", PPL, *RUN)
        self.assertIn("and saved `saved/step-00000001`", self.finish(run, status=1)[1])

    def test_a_run_that_will_save_nothing_says_so_first(self):
        remark = "the weights will not be saved"
        self.assertRegex(self.go("checkpoint.dir=none", "train.steps=1"), f"(?s){remark}.*step 1/1")
        self.assertNotIn(remark, self.go("train.steps=1"))


class Evaluations(Stopping):
    def lines(self, name="log.jsonl"):
        lines = map(json.loads, (self.folder / name).read_text().splitlines())
        return [(line["step"], line["loss"], line.get("val_loss")) for line in lines]

    def test_the_resumed_run_computes_what_a_signal_cut_short(self):
        validation = ["data.validation=random_tokens()", "train.eval_every=2"]
        for step, steps in ((2, 3), (5, 5)):
            options = [*validation, f"train.steps={steps}"]
            endless = ["train.eval_samples=2000000000", f"train.eval_every={step}"]
            run = self.start(PPL, *RUN, *sets(*options, *endless))
            self.wait_for_steps(step - 1)
            time.sleep(0.3)
            run.terminate()
            self.assertIn("the same command resumes", self.finish(run)[0])
            self.assertEqual((self.steps_saved()[-1], self.lines()[-1][::2]), (step, (step, None)))

            self.succeeds(*RUN, "--trace=trace.json", *sets(*options))
            self.unbroken(steps, *validation)
            self.assertEqual([line[0] for line in self.lines()], list(range(1, steps + 1)))
            self.assertIsNotNone(self.lines()[step - 1][2])
            self.assertEqual(self.lines()[step - 1 :], self.lines("unbroken.jsonl")[step - 1 :])
            self.assertIn("nothing to do", self.go(*options))
        self.assertFalse((self.folder / "log.jsonl.1").exists())


class Clock(Stopping):
    ALWAYS = "checkpoint.every_minutes=1e-9"

    def test_a_killed_run_resumes_from_an_interim_checkpoint(self):
        run = self.start(PPL, *RUN, *sets(ENDLESS, "checkpoint.every_minutes=0.001"))
        wait_until(self.steps_saved)
        run.kill()
        self.finish(run, status=-signal.SIGKILL)
        steps = self.steps_saved()[-1] + 1
        self.assertIn(f"resuming after step {steps - 1}", self.go(f"train.steps={steps}"))
        self.assert_same_bits(steps)

    def test_the_newest_two_stay_and_displace_no_other(self):
        self.go("train.steps=1")
        self.go(self.ALWAYS, "checkpoint.every=4")
        self.assertEqual(self.steps_saved(), [1, 4, 7, 8, 9, 10])
        self.go(self.ALWAYS, "train.steps=12")
        self.assertEqual(self.steps_saved(), [1, 4, 8, 9, 10, 11, 12])

    def test_retain_counts_them_with_the_others(self):
        self.go(self.ALWAYS, "checkpoint.retain=4")
        self.assertEqual(self.steps_saved(), [7, 8, 9, 10])

    def test_the_run_says_how_often_it_saves(self):
        for setting, often in [
            ("checkpoint.every=none", "about every 15 min, and at the end"),
            ("checkpoint.every=4", "every 4 steps, and at the end"),
            ("checkpoint.every_minutes=0", "at the end"),
        ]:
            output = self.go(setting, f"train.steps={len(self.logged()) + 1}")
            self.assertRegex(output, f"\nsaving +{often}, in saved\n")


if __name__ == "__main__":
    unittest.main()
