"""The log of a run that resumes, and what stops a run."""

import fcntl
import json
import resource
import signal
import subprocess
import unittest

from harness import PPL
from launching import RUN, Launching, wait_until

SAVING = [*RUN[1:], "--set=mesh.pp=1", '--set=checkpoint.dir="saved"', "--log=log"]


class Log(Launching):
    def steps(self):
        return [json.loads(line)["step"] for line in (self.folder / "log").read_text().splitlines()]

    def test_a_resume_keeps_earlier_lines_and_drops_later_and_torn_ones(self):
        self.succeeds(*SAVING, "--set=train.steps=2")
        earlier = (self.folder / "log").read_text()
        for steps, rest in ((3, '{"step":3,"loss":1}\n{"step":4,"lo'), (4, '{"step":'), (5, "")):
            self.write("log", earlier + rest)
            self.succeeds(*SAVING, f"--set=train.steps={steps}")
            self.assertEqual(self.steps(), list(range(1, steps + 1)))
            before, earlier = earlier, (self.folder / "log").read_text()
            self.assertTrue(earlier.startswith(before))
            self.assertNotIn('"loss":1}', earlier)

        self.assertIn("nothing to do", self.succeeds(*SAVING, "--set=train.steps=2"))
        self.assertEqual((self.folder / "log").read_text(), earlier)
        self.succeeds(*RUN[1:], "--log=log", "--set=train.steps=1")
        self.assertEqual((self.steps(), self.text("log.2")), ([1], earlier))

    def text(self, name="log"):
        return (self.folder / name).read_text()

    def test_a_log_that_goes_on_is_not_copied_and_one_that_is_cut_is(self):
        self.succeeds(*SAVING, "--set=train.steps=1")
        self.write("log", "# A remark.\n" + self.text())
        self.assertNotIn("earlier log", self.succeeds(*SAVING, "--set=train.steps=2"))
        own = self.text()
        self.write("log", own + '{"step":3,"loss":1}\n')
        self.assertIn("kept as log.1", self.succeeds(*SAVING, "--set=train.steps=3"))
        self.assertEqual(self.text("log.1"), own + '{"step":3,"loss":1}\n')
        self.assertTrue(self.text().startswith(own))

    def test_another_runs_log_is_kept_and_not_joined(self):
        self.succeeds(*SAVING[:-1], "--set=train.steps=2")
        for step, length in ((3, 2), (4, 1), (5, 6)):
            other = [*RUN[1:], "--set=mesh.pp=1", "--set=train.seed=7", "--log=other"]
            self.succeeds(*other, f"--set=train.steps={length}")
            (self.folder / "other").chmod(0o600)
            (self.folder / "other").replace(self.folder / "log")
            before = self.text()
            self.succeeds(*SAVING, f"--set=train.steps={step}")
            self.assertEqual((self.text(f"log.{step - 2}"), self.steps()), (before, [step]))
            self.assertEqual((self.folder / "log").stat().st_mode & 0o777, 0o600)

    def test_a_run_that_is_still_going_keeps_its_file(self):
        with (self.folder / "log").open("a") as theirs:
            fcntl.flock(theirs, fcntl.LOCK_EX)
            self.succeeds(*SAVING, "--set=train.steps=1")
            theirs.write("theirs")
        self.assertEqual((self.text("log.1"), self.steps()), ("theirs", [1]))

    def test_a_line_that_doesnt_fit_is_taken_back(self):
        result = subprocess.run(
            [*RUN, "--log=log"],
            cwd=self.folder,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("can't write the log log: File too large", result.stderr)
        self.assertEqual(self.steps(), [1])

    def test_with_nothing_to_save_a_signal_ends_the_process(self):
        run = self.start(PPL, *RUN[1:], "--log=log", "--set=train.steps=1000000")
        wait_until((self.folder / "log").exists)
        run.terminate()
        self.finish(run, status=-signal.SIGTERM)


if __name__ == "__main__":
    unittest.main()
