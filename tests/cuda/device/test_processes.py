"""NCCL between processes. These tests run on the stand-in and on real GPUs alike.

PPL_DEVICE_TESTS names the executable that holds transport_test.cpp.
"""

import contextlib
import os
import subprocess
import tempfile
import time
import unittest

from gpu_harness import ON_STAND_IN, OnGpus, mesh, one_gpu, settings
from harness import PPL

PATIENCE_SECONDS = 60  # Only keeps a hang from stopping the other tests.


class Processes(OnGpus):
    def variables_of(self, rank):
        return {}

    def start(self, count, command):
        """Starts the ranks as torchrun would. `command` gets the folder in which they meet."""
        rendezvous = tempfile.mkdtemp(dir=self.folder)
        common = os.environ | {
            "WORLD_SIZE": str(count),
            "NCCL_SOCKET_IFNAME": "lo",
            "PPL_TEST_RENDEZVOUS": rendezvous,
            "PPL_STANDIN_FOLDER": tempfile.mkdtemp(dir=self.folder),
        }
        ranks = []
        for rank in range(count):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "PPL_STANDIN_SEED": str(rank)}
            with open(self.folder / f"rank{rank}.txt", "w") as output:
                process = subprocess.Popen(
                    command(rendezvous),
                    cwd=self.folder,
                    env=common | own | self.variables_of(rank),
                    stdout=output,
                    stderr=output,
                )
            self.addCleanup(process.wait)
            self.addCleanup(process.kill)
            ranks.append(process)
        return ranks

    def start_training(self, count, *arguments):
        run = self.run_arguments(*settings(f"mesh.pp={count}"), *arguments)
        return self.start(count, lambda folder: [PPL, *run, "--rendezvous", folder])

    def finish(self, ranks, status=0):
        """What they all printed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in ranks:
                process.wait(PATIENCE_SECONDS)
        statuses = [process.poll() for process in ranks]
        said = "".join(path.read_text() for path in sorted(self.folder.glob("rank*.txt")))
        self.assertEqual(statuses, [status] * len(ranks), said)
        return said

    def assert_bits_of_one_rank(self, *counts):
        tied = settings("chosen=gpt2_")
        expected = self.curve(*tied, *settings("mesh.pp=1"))
        for count in counts:
            (self.folder / "log.jsonl").unlink()
            interleaved = settings("pipeline.chunks=2", "pipeline.split_backward=true")
            self.finish(self.start_training(count, *tied, *interleaved))
            self.assertEqual(self.logged(), expected, f"{count} processes")

    def assert_bits_of_threads(self, count, ranks):
        """For groups of two, whose sums have only one order."""
        options = ranks + settings("train.steps=2", "pipeline.split_backward=true")
        expected = self.curve(*options)
        (self.folder / "log.jsonl").unlink()
        run = self.run_arguments(*options)
        self.finish(self.start(count, lambda folder: [PPL, *run, "--rendezvous", folder]))
        self.assertEqual(self.logged(), expected, ranks)

    def assert_transport_works(self, count):
        tag = "[small_messages]" if ON_STAND_IN or count > 2 else "[large_messages]"
        said = self.finish(self.start(count, lambda _: [os.environ["PPL_DEVICE_TESTS"], tag]))
        self.assertEqual(said.count("All tests passed"), count, said)


class OnOneGpu(Processes):
    """NCCL takes each process for a host of its own, and links them by sockets."""

    def setUp(self):
        super().setUp()
        hidden = one_gpu()
        hidden.start()
        self.addCleanup(hidden.stop)

    def variables_of(self, rank):
        return {"NCCL_HOSTID": f"ppl-test-{rank}", "NCCL_NET": "Socket"}

    def test_processes_give_the_bits_of_one_rank(self):
        self.assert_bits_of_one_rank(2, 4)

    def test_a_mesh_gives_the_bits_of_threads(self):
        self.assert_bits_of_threads(4, mesh(dp=2, tp=2, sequence_parallel=True, zero=3))
        self.assert_bits_of_threads(4, mesh(dp=2, pp=2, zero=1))

    def test_every_call_of_the_transport(self):
        for count in (2, 4):
            self.assert_transport_works(count)

    def test_a_killed_rank_ends_the_other(self):
        timeout = "4" if ON_STAND_IN else "15"  # A real start-up must fit in it too.
        ranks = self.start_training(2, *settings("train.steps=100000"), "--timeout", timeout)
        log = self.folder / "log.jsonl"
        while ranks[0].poll() is None and not (log.exists() and log.stat().st_size > 0):
            time.sleep(0.02)
        ranks[1].kill()
        # Over sockets NCCL may notice at once, before the rank has waited at all.
        named = "rank 0 (waited .* from rank 1|failed.* (from|to|with) rank 1 failed)"
        self.assertRegex(self.finish(ranks[:1], status=1), named)
        self.assertTrue(self.logged(), "it never trained")


class OnTwoGpus(Processes):
    def test_processes_give_the_bits_of_one_rank(self):
        self.assert_bits_of_one_rank(2)

    def test_a_mesh_gives_the_bits_of_threads(self):
        self.assert_bits_of_threads(2, mesh(tp=2))
        self.assert_bits_of_threads(2, mesh(dp=2, zero=2))

    def test_every_call_of_the_transport(self):
        self.assert_transport_works(2)

    def test_processes_write_one_trace(self):
        self.finish(self.start_training(2, "--trace", "t.json"))
        self.assertEqual(self.traced(4).jobs(1, 4)[:2], ["1F0", "1B0"])

    def test_two_processes_on_one_gpu_are_refused(self):
        with one_gpu():
            self.assertIn("would share a GPU", self.finish(self.start_training(2), status=1))


if __name__ == "__main__":
    unittest.main()
