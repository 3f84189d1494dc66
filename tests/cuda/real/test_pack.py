"""Usage: test_pack.py EXECUTABLE...

The folder for tests/gpu is small, and all in it starts.
"""

import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path


class Pack(unittest.TestCase):
    folder: Path

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory(prefix="ppl-test-")
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        packer = Path(__file__).with_name("pack.py")
        subprocess.run([sys.executable, packer, cls.folder / "pack", *sys.argv[1:]], check=True)

    def gpu(self, *arguments, status):
        """The report. The script sees no GPU, whatever this machine has."""
        result = subprocess.run(
            [sys.executable, self.folder / "pack/gpu", *arguments],
            cwd=self.folder,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return (self.folder / "gpu-report.txt").read_text()

    def test_it_is_under_55_mib(self):
        files = list((self.folder / "pack").iterdir())
        self.assertLess(sum(path.stat().st_size for path in files), 55 << 20)

    def test_its_ppl_is_the_one_that_ships(self):
        archive = self.folder / "pack/files.tar.gz"
        packed = subprocess.check_output(["tar", "-xOf", archive, "--occurrence", "bin/ppl"])
        self.assertTrue(packed == Path(os.environ["PPL_BUILD"], "bin/ppl").read_bytes())

    def test_packed_documents_and_replicas_are_timed_in_a_rehearsal(self):
        (self.folder / "tests").symlink_to(Path(os.environ["PPL_BUILD"], "tests"))
        report = self.gpu("--rehearse", "gpt2_packed", "gpt2_dp", status=0)
        self.assertRegex(report, r"gpt2_packed +ok, [\d,]+ tokens.*\n.*gpt2_dp +ok, [\d,]+ tokens")

    def test_it_needs_only_the_c_and_cpp_libraries_of_the_machine(self):
        files = self.folder / "files"
        files.mkdir()
        subprocess.run(["tar", "-xf", self.folder / "pack/files.tar.gz", "-C", files], check=True)
        listing = subprocess.check_output(
            ["ldd", *(files / "bin").iterdir()], env={"LD_LIBRARY_PATH": files / "lib"}, text=True
        )
        outside = {
            name.split(".")[0]
            for name, path in re.findall(r"(\S+) => (.*)", listing)
            if not path.startswith(str(files))
        }
        self.assertLessEqual(outside, {"libc", "libm", "libgcc_s", "libstdc++"})

    def test_it_starts_the_reference_runs_on_the_cpu(self):
        self.assertIn("3 passed, 0 failed", self.gpu("cpu", status=0))

    def test_without_a_gpu_each_step_fails_and_the_next_still_runs(self):
        report = self.gpu("versions", "gpt2", "delays", status=1)
        self.assertEqual(report.count("error: there is no GPU to use"), 2, report)
        self.assertIn("gpus.count > 0", report)
        self.assertRegex(report, r"versions +FAILED.*\n.*gpt2 +FAILED.*\n.*delays +FAILED")

    def test_no_step_starts_once_the_time_is_up(self):
        report = self.gpu("cpu", "reference", "--seconds", "0.01", status=1)
        self.assertEqual(report.count("NO TIME was left"), 2)

    def run_steps(self, seconds, *steps, at_once=1):
        """The report. Each step is a name, a shell's command, and its other fields."""
        script = runpy.run_path(str(self.folder / "pack/gpu"))
        script["run_all"].__globals__["CHECKS_AT_ONCE"] = at_once
        made = [script["Step"](name, 60, ["sh", "-c", line], **more) for name, line, more in steps]
        script["run_all"](
            made, self.folder, self.folder / "report", time.monotonic() + seconds, False
        )
        return (self.folder / "report").read_text()

    def test_a_hang_is_ended_keeps_its_output_and_leaves_a_later_step_its_reserve(self):
        hang = "echo begun; sleep 600"
        timing = ("timing", "true", {"reserved_seconds": 3})
        said = self.run_steps(2, ("hang", hang, {}), ("next", hang, {}), timing)
        self.assertRegex(said, r"hang +TIMED OUT\n.*next +NO TIME.*\n.*timing +ok")
        self.assertIn("sleep 600\nbegun\n", said)

    def test_checks_run_side_by_side_and_a_timing_alone(self):
        said = self.run_steps(
            20,
            ("first", "until [ -e begun ]; do sleep 0.02; done; sleep 0.2; touch ended", {}),
            ("second", "touch begun", {}),
            ("timing", "[ -e ended ]", {"alone": True}),
            at_once=3,
        )
        self.assertRegex(said, r"first +ok\n.*second +ok\n.*timing +ok")

    def test_a_step_fails_unless_it_says_what_it_must(self):
        must = {"must_say": "passed"}
        said = self.run_steps(20, ("silent", "true", must), ("sound", "echo passed", must))
        self.assertRegex(said, r"silent +FAILED to say `passed`\n.*sound +ok")

    def test_the_report_tells_of_a_step_while_it_runs(self):
        watch = "echo begun; until grep -qx begun report; do sleep 0.05; done; cp report seen"
        self.run_steps(20, ("done", "true", {}), ("busy", watch, {}), ("later", "true", {}))
        seen = (self.folder / "seen").read_text()
        self.assertRegex(seen, r"done +ok\n.*busy +running\n.*later +not started")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
