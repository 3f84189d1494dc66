"""ppl beside the fastest of PyTorch's modes: speed, memory and the time to the first step."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from turns import BENCH, BUILD, MIB, Run, heading, rate, ratio, row, take_turns, train

SHARED = Path(os.environ.get("PPL_SHARED", BENCH.parents[1] / "shared"))
BASELINE = SHARED / "tools/torch_baseline.py"

# PyTorch's split backward fails on compiled blocks, so those take the interleaved schedule.
MODES = {
    "eager": [],
    "compiled": ["--compile"],
    "zbv": ["--pipeline=zbv"],
    "compiled, interleaved": ["--compile", "--pipeline=interleaved"],
}
ONE_RANK = [
    "mesh.pp=1",
    "pipeline.schedule=vpp",
    "pipeline.chunks=1",
    "pipeline.split_backward=false",
]
CORES = 2
STEPS = {"small": 4, "medium": 2}  # Timed, after one that isn't.


class Baseline:
    def __init__(self, python: str, size: str, precision: str) -> None:
        flags = [f"--model={size}", f"--precision={precision}", f"--steps={STEPS[size]}"]
        # Stock fp32 products go to MKL, which on AMD has half of oneDNN's speed.
        self.command = [python, str(BASELINE), *flags, *["--onednn"] * (precision == "fp32")]
        self.flops_per_token = 0.0

    def train(self, mode: str) -> Run:
        result = json.loads(subprocess.check_output([*self.command, *MODES[mode]]))
        self.flops_per_token = 1e9 * result["model_gflops"] / result["tokens_per_s"]
        return Run(result["tokens_per_s"], result["peak_rss_mb"] * MIB, result["first_step_s"])


def peak_flops(precision: str) -> float:
    """Of all the cores, at the fastest product that stays in the cache: ours, or oneDNN's."""
    line = subprocess.check_output(
        [BUILD / "bin/kernel_bench", f"small {precision} peak"], text=True
    )
    return CORES * 1e9 * max(map(float, re.findall(r"([\d.]+)(?: GFLOP/s|$)", line)))


def prepare(python: str) -> None:
    if not BASELINE.exists():
        sys.exit(f"error: the baseline is not at {BASELINE}; PPL_SHARED names its parent folder")
    if subprocess.call([python, "-c", "import torch"], stderr=subprocess.DEVNULL) != 0:
        sys.exit(f"error: {python} can't import torch; --python names one that can")
    subprocess.run(["cmake", "--build", BUILD, "-t", "kernel_bench"], check=True, stdout=sys.stderr)


def pytorch(options: argparse.Namespace) -> None:
    """Each mode runs once, and the fastest then takes turns with ppl."""
    prepare(options.python)
    starts, trials = [], []
    heading(
        *("Model", "Precision", "ppl, tokens/s", "PyTorch, tokens/s", "Its mode", "Ratio"),
        *(
            "Even stages, over balanced",
            "One rank of two threads, over two ranks",
            "Share of the peak",
        ),
    )
    for size in options.model:
        for precision in options.precision:
            baseline = Baseline(options.python, size, precision)
            tried = {mode: baseline.train(mode) for mode in MODES}
            best = max(tried, key=lambda mode: tried[mode].tokens_per_s)
            settings = [f'size="{size}"', f"train.precision={precision}"]
            ours = partial(train, "llama.ppl", *settings, f"train.steps={1 + STEPS[size]}")
            sides = [
                partial(ours, *ONE_RANK, threads=CORES),
                partial(ours, "pipeline.layers=even"),
                ours,
                partial(baseline.train, best),
            ]
            one, even, two, theirs = take_turns(sides, options.rounds)
            share = rate(two) * baseline.flops_per_token / peak_flops(precision)
            row(
                *(size, precision, f"{rate(two):.0f}", f"{rate(theirs):.0f}", best),
                *(ratio(two, theirs), ratio(even, two), ratio(one, two), f"{share:.0%}"),
            )

            eager = tried["eager"]
            held = [runs[0].resident_bytes / eager.resident_bytes for runs in (two, one)]
            first = statistics.median(run.first_step_seconds for run in two)
            sizes = [f"{eager.resident_bytes / MIB:.0f}", *(f"{share:.2f}" for share in held)]
            times = [f"{eager.first_step_seconds:.1f}", f"{first / eager.first_step_seconds:.2f}"]
            starts.append([size, precision, *sizes, *times])
            trials.append([size, precision, *(f"{run.tokens_per_s:.0f}" for run in tried.values())])

    heading(
        *("Model", "Precision", "Eager PyTorch's peak, MiB", "Two ranks, over that", "One rank"),
        *("Its first step ends at, s", "Two ranks, over that"),
    )
    for cells in starts:
        row(*cells)
    heading("Model", "Precision", *(f"PyTorch {mode}" for mode in MODES))
    for cells in trials:
        row(*cells)
