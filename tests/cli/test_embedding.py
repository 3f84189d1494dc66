"""Programs that embed ppl, as processes: they are never ended, and ppl prints nothing in them."""

import re
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import PPL
from launching import Launching, wait_until

BIN = Path(PPL).parent
LIB = BIN.parent / "lib"
HOST = BIN / "embed_host"

SLOW = """\
model llama(layers = 2, dim = 2, heads = 1, ffn = 2, vocab = 4)
mesh { pp = 2 }
data { seq_len = 393216 }
train { steps = 1; global_batch = 1 }
"""


class Embedding(Launching):
    def test_the_example_learns(self):
        output, errors = self.finish(self.start(BIN / "embed_example"))
        first, _, last = map(float, re.findall(r"loss (.*)", output))
        self.assertLess(last, min(first, 0.5))
        self.assertEqual((len(output.splitlines()), errors), (5, ""))

    def test_the_library_exports_only_the_api(self):
        listed = subprocess.check_output(
            ["nm", "-DC", "--defined-only", LIB / "libppl.so"], text=True
        )
        self.assertIn("ppl::api::Run::step()", listed)
        self.assertEqual([line for line in listed.splitlines() if "ppl::api::" not in line], [])

    def test_a_run_that_stands_still_is_an_error_and_the_host_goes_on(self):
        output, errors = self.finish(self.start(HOST, self.write("slow.ppl", SLOW), 2))
        self.assertRegex(output, r"^(0 abandoned: rank \d waited 2 s for .+\n)\1$")
        self.assertEqual(errors, "")

    def test_no_signal_is_caught(self):
        ranks = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}
        host = self.start(HOST, "p.ppl", 600, **ranks)
        wait_until(lambda: list(self.folder.glob("ppl-*/*.run")))
        host.terminate()
        self.assertEqual(self.finish(host, status=-15), ("", ""))

    @unittest.skipUnless((LIB / "libppl_mpi.so").exists() and shutil.which("mpirun"), "no MPI")
    def test_a_team_trains_on_the_bits_of_threads(self):
        alone, _ = self.finish(self.start(HOST, "p.ppl", 600))
        output, errors = self.finish(self.start("mpirun", "-n", 3, HOST, "p.ppl", 600))
        self.assertEqual(errors, "")
        first = ("elsewhere: rank 1 failed", "failure: ranks 0 and 1 have different batches")
        for rank in range(3):
            refusal, *losses, weight = re.findall(f"^{rank} (.*)", output, re.MULTILINE)
            self.assertEqual(refusal, first[rank % 2])
            self.assertEqual(losses, re.findall("^0 (.*)", alone, re.MULTILINE)[:4])
            self.assertIn("the ranks are in several processes", weight)


if __name__ == "__main__":
    unittest.main()
