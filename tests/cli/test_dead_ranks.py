"""A rank that dies or stands still ends the whole run."""

import fcntl
import os
import signal
import unittest

from launching import RUN, Launching, open_mpi_release, require_open_mpi, wait_until

# It bounds the waits during start-up too, which are long on a busy machine.
TIMEOUT = 6

# Notes each rank's process id and status. It outlives the SIGTERM that mpirun sends to both.
# Given signals, it stands in for a launcher: it sends them to the others, and awaits their end.
WRAPPER = """\
trap : TERM
sh -c 'echo $$ >"pid.$OMPI_COMM_WORLD_RANK"; exec "$@"' sh "$@"
status=$?
echo $status >"status.$OMPI_COMM_WORLD_RANK"
if [ -n "$SIGNALS" ]; then
  for signal in $SIGNALS; do kill -s "$signal" $(cat pid.*) 2>/dev/null; done
  until [ "$(ls status.* | wc -l)" = "$OMPI_COMM_WORLD_SIZE" ]; do sleep 0.1; done
fi
exit $status
"""

# Open MPI 5 kills the others before they can speak.
AS_MPIRUN = "CONT TERM" if open_mpi_release() >= 5 else ""


class DeadRanks(Launching):
    def launch(self, name, ranks, timeout=TIMEOUT, axis="pp", signals=AS_MPIRUN):
        """Starts an endless run, in a folder of its own."""
        self.write(f"{name}/p.ppl", (self.folder / "p.ppl").read_text())
        return self.start(
            *("mpirun", "--wdir", self.folder / name, "-n", ranks),
            *("sh", "-c", WRAPPER, "sh", *RUN, "--log=log", f"--timeout={timeout}"),
            *("--set=mesh.pp=1", f"--set=mesh.{axis}={ranks}", "--set=train.steps=1000000"),
            SIGNALS=signals,
        )

    def signal_in_training(self, name, run, rank, number):
        log = self.folder / name / "log"
        wait_until(lambda: run.poll() is not None or (log.exists() and log.stat().st_size > 0))
        self.assertIsNone(run.poll())
        os.kill(int((self.folder / name / f"pid.{rank}").read_text()), number)

    def outcome(self, name, run):
        """Standard error, and each rank's status."""
        _, errors = run.communicate(timeout=10 * TIMEOUT)
        statuses = sorted((self.folder / name).glob("status.*"))
        return errors, [int(status.read_text()) for status in statuses]

    # One test, so that the runs wait out their timeouts side by side.
    def test_every_rank_ends_and_says_what_it_waited_for(self):
        stopped = self.launch("stopped", 2)
        self.signal_in_training("stopped", stopped, 1, signal.SIGSTOP)

        on_axis = {}
        for axis in ("tp", "dp"):
            on_axis[axis] = self.launch(axis, 2, axis=axis)
            self.signal_in_training(axis, on_axis[axis], 1, signal.SIGSTOP)

        # Like srun by default, this leaves the other ranks to themselves.
        abandoned = self.launch("abandoned", 2, signals="CONT")
        self.signal_in_training("abandoned", abandoned, 0, signal.SIGKILL)

        # Rank 0 gets stuck between two steps, on a log that nobody reads.
        (self.folder / "stuck").mkdir()
        os.mkfifo(self.folder / "stuck/log")
        log = os.open(self.folder / "stuck/log", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, log)
        fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
        stuck = self.launch("stuck", 3)

        killed = self.launch("killed", 2, timeout=600)
        self.signal_in_training("killed", killed, 1, signal.SIGKILL)

        with self.subTest("killed"):
            errors, statuses = self.outcome("killed", killed)
            self.assertRegex(errors, r"error: rank 0 waited [\d.]+ s for .+ from rank 1\n")
            self.assertEqual(statuses, [1, 128 + signal.SIGKILL])
            self.assertNotEqual(killed.returncode, 0)
        with self.subTest("stopped"):
            errors, statuses = self.outcome("stopped", stopped)
            self.assertRegex(errors, rf"error: rank 0 waited {TIMEOUT} s for .+ from rank 1\n")
            self.assertEqual((statuses, stopped.returncode), ([1, 1], 1))
        for axis, run in on_axis.items():
            with self.subTest(axis):
                errors, statuses = self.outcome(axis, run)
                waited = f"waited {TIMEOUT} s for the collectives of job .+ with rank 1"
                self.assertRegex(errors, rf"error: rank 0 {waited}\n")
                self.assertEqual((statuses, run.returncode), ([1, 1], 1))
        with self.subTest("abandoned"):
            errors, statuses = self.outcome("abandoned", abandoned)
            self.assertRegex(errors, rf"error: rank 1 waited {TIMEOUT} s for .+ from rank 0\n")
            self.assertEqual(statuses, [128 + signal.SIGKILL, 1])
        with self.subTest("stuck"):
            errors, statuses = self.outcome("stuck", stuck)
            self.assertIn(f"error: rank 1 waited {TIMEOUT} s for 0F0 from rank 0\n", errors)
            self.assertIn(f"error: rank 2 waited {TIMEOUT} s for 1F0 from rank 1\n", errors)
            self.assertEqual((statuses, stuck.returncode), ([1, 1, 1], 1))


if __name__ == "__main__":
    require_open_mpi()
    unittest.main()
