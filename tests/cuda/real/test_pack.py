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

    def test_it_does_not_need_the_wait_of_libstdcxx_12(self):
        for executable in sys.argv[1:]:
            symbols = subprocess.check_output(["objdump", "-T", executable], text=True)
            self.assertNotRegex(symbols, r"GLIBCXX_3\.4\.30\W+_ZNSt18condition_variable4wait")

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

    def test_hangs_leave_a_later_step_its_reserve(self):
        script = runpy.run_path(str(self.folder / "pack/gpu"))
        hang = script["Step"]("hang", 60, ["sleep", "600"])
        timing = script["Step"]("timing", 60, ["true"], reserved_seconds=3)
        with open(self.folder / "report", "w") as report:
            steps = [hang, hang, timing]
            script["run_all"](steps, self.folder, report, time.monotonic() + 4, False)
        said = (self.folder / "report").read_text()
        self.assertRegex(said, r"hang +TIMED OUT\n.*hang +NO TIME.*\n.*timing +ok")

    def test_a_step_that_hangs_is_ended_and_keeps_its_output(self):
        script = runpy.run_path(str(self.folder / "pack/gpu"))
        step = script["Step"]("hang", 1, ["sh", "-c", "echo begun; sleep 600"])
        self.assertEqual(script["execute"](step, self.folder, 1), ("TIMED OUT", "begun\n"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
