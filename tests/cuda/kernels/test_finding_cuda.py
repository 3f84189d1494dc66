"""What cmake/Cuda.cmake decides when it can't use a toolkit. Arguments: cmake, a generator."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

MODULE = Path(__file__).parents[3] / "cmake/Cuda.cmake"
OLD = "echo 'Cuda compilation tools, release 11.8, V11.8.89'"
BROKEN = "echo 'unsupported GNU version' >&2; exit 1"


def configure(setting, nvcc):
    """Returns the status and the output, with a shell script for nvcc."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nvcc").write_text(f"#!/bin/sh\n{nvcc}\n")
        (folder / "nvcc").chmod(0o755)
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(probe NONE)\n"
            f'include("{MODULE}")\nmessage("with CUDA: ${{PPL_WITH_CUDA}}")\n'
        )
        options = [f"-DPPL_CUDA={setting}", f"-DCMAKE_CUDA_COMPILER={folder}/nvcc"]
        command = [sys.argv[1], "-G", sys.argv[2], "-S", name, "-B", f"{name}/build", *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


class FindingCuda(unittest.TestCase):
    def expect(self, setting, nvcc, status, *texts):
        found, output = configure(setting, nvcc)
        self.assertEqual(found, status, output)
        for text in texts:
            self.assertIn(text, output)

    def test_auto_goes_on_without_cuda_and_says_why(self):
        self.expect("AUTO", OLD, 0, "is CUDA 11.8", "with CUDA: OFF")
        self.expect("AUTO", BROKEN, 0, "unsupported GNU version", "with CUDA: OFF")

    def test_on_stops_and_says_why(self):
        self.expect("ON", BROKEN, 1, "PPL_CUDA is ON, but", "unsupported GNU version")

    def test_off_needs_no_toolkit(self):
        self.expect("OFF", BROKEN, 0, "with CUDA: OFF")

    def test_another_value_is_refused(self):
        self.expect("maybe", BROKEN, 1, "must be AUTO, ON or OFF")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
