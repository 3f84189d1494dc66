"""The log of a run that resumes, and what stops a run."""

import json
import resource
import signal
import subprocess
import unittest

from harness import PPL
from launching import PROGRAM, RUN, Launching, wait_until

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
        self.assertEqual(self.steps(), [1])

    def test_no_input_is_overwritten(self):
        self.write("p.ppl", 'import "./more.ppl"\n' + PROGRAM + 'data { source = text("*.txt") }')
        self.write("more.ppl", "let more = 1")
        self.write("a.txt", "some words " * 20)
        self.succeeds(*SAVING, "--set=train.steps=1")
        for option, name in [
            ("--log", "a.txt"),
            ("--trace", "more.ppl"),
            ("--log", "saved/step-00000001/manifest.json"),
        ]:
            before = (self.folder / name).read_text()
            self.assertIn(f"{name} would overwrite the", self.fails(*SAVING[:-1], option, name))
            self.assertEqual((self.folder / name).read_text(), before)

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
