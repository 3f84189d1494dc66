"""Ranks on two nodes, which are network namespaces."""

import sys
import unittest

from harness import PATIENCE_SECONDS
from launching import RUN, TWO_NODES, Launching, require_open_mpi


class TwoNodes(Launching):
    def test_tcp_gives_the_bits_of_threads(self):
        options = ["--set=pipeline.chunks=2", "--set=pipeline.split_backward=true"]
        run = self.start(TWO_NODES, "-n", 3, *RUN, *options, "--log=tcp.jsonl")
        output, errors = run.communicate(timeout=PATIENCE_SECONDS)
        if run.returncode == 77:
            self.skipTest(output.strip())
        self.assertEqual(run.returncode, 0, output + errors)
        self.assert_bits_of_threads("tcp.jsonl", *options)

        # Rank 2 is alone on the second node. For each sample, rank 1 sends it the activations of
        # two stages, and rank 0 one gradient.
        steps, samples, activation_bytes = 4, 8, 64 * 24 * 4
        self.assertGreater(int(output.split()[-1]), steps * samples * 3 * activation_bytes)


if __name__ == "__main__":
    require_open_mpi()
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if result.skipped else 0)
