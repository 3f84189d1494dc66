"""Starts ranks as processes, which talk through shared memory."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

from harness import PATIENCE_SECONDS, PPL, ROOT, Scratch

PROGRAM = """\
model gpt2(layers = 6, dim = 24, heads = 2, vocab = 256, positions = 64, dropout = 0.1)
mesh { pp = 3 }
data { source = random_tokens(); seq_len = 64 }
train { steps = 4; global_batch = 8; micro_batch = 2; optimizer = adamw(lr = 1e-2) }
"""

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_ras": "^slurm",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Containers often forbid the others.
    "OMPI_MCA_oob_tcp_if_include": "lo",
    # Open MPI 5 has other names for its launcher's settings.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_ras": "^slurm",
}

RUN = [PPL, "run", "p.ppl", "--device", "cpu"]
TWO_NODES = ROOT / "tests/cli/two_nodes"


def open_mpi_release():
    """Its major version, or 0 if it is absent."""
    try:
        version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
    except FileNotFoundError:
        return 0
    found = re.search(r"Open MPI\) (\d+)", version)
    return int(found[1]) if found else 0


def require_open_mpi():
    if not open_mpi_release():
        print("skipped: these tests need Open MPI's mpirun")
        sys.exit(77)


def unlike(*commands):
    """mpirun's arguments for a command on each rank. Its own `:` crashes Open MPI 5.0.7."""
    cases = (f"{rank}) exec {shlex.join(map(str, each))} ;;" for rank, each in enumerate(commands))
    return [
        "-n",
        len(commands),
        "sh",
        "-c",
        f"case $OMPI_COMM_WORLD_RANK in {' '.join(cases)} esac",
    ]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


def end(process):
    """mpirun takes its ranks with it only if it is asked to end."""
    if process.poll() is None:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=PATIENCE_SECONDS)


class Launching(Scratch):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)

    def start(self, *command, **variables):
        # Open MPI leaks, in modules that it has unloaded by the end.
        if command[0] in ("mpirun", TWO_NODES):
            variables["LSAN_OPTIONS"] = "detect_leaks=0"
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | OPEN_MPI | {"TMPDIR": str(self.folder), "TERM": "xterm"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(end, process)
        return process

    def finish(self, process, status=0):
        """Standard output and standard error."""
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
        self.assertEqual(process.returncode, status, output + errors)
        self.assertNotIn("internal error", errors)
        return output, errors

    def assert_bits_of_threads(self, log, *options):
        lines = [json.loads(line) for line in (self.folder / log).read_text().splitlines()]
        by_threads = self.train(*RUN[2:], *options)
        self.assertEqual(
            *([(s["step"], s["loss"], s["grad_norm"]) for s in run] for run in (lines, by_threads))
        )
