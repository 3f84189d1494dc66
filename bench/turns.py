"""Runs ppl's programs, and compares runs that take turns."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
PPL = BUILD / "bin/ppl"
MIB = 1 << 20


@dataclass(frozen=True)
class Run:
    tokens_per_s: float  # The median over the steps after the first.
    resident_bytes: int  # At the peak.
    first_step_seconds: float  # From the start of the process.
    step_seconds: float = 0  # A median too.


def command(verb: str, program: str, settings: Sequence[str], threads: int = 1) -> list[str]:
    flags = ["--device=cpu", f"--threads={threads}", *(f"--set={each}" for each in settings)]
    return [str(PPL), verb, str(BENCH / program), *flags]


def plan(program: str, *settings: str) -> Any:
    return json.loads(subprocess.check_output([*command("plan", program, settings), "--json"]))


def train(program: str, *settings: str, threads: int = 1) -> Run:
    with NamedTemporaryFile("r", suffix=".jsonl") as log:
        arguments = [*command("run", program, settings, threads), "--log", log.name]
        start = time.monotonic()
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)
        ends = [time.monotonic() for line in process.stdout or () if line.startswith("step ")]
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"error: this run failed: {' '.join(arguments)}")
        steps = [json.loads(line) for line in log]
    speed, seconds = (
        statistics.median(step[field] for step in steps[1:])
        for field in ("tokens_per_s", "seconds")
    )
    return Run(speed, usage.ru_maxrss * 1024, ends[-len(steps)] - start, seconds)


def take_turns(sides: Sequence[Callable[[], Run]], rounds: int) -> list[tuple[Run, ...]]:
    """The runs of each side."""
    return list(zip(*([side() for side in sides] for _ in range(rounds)), strict=True))


def rate(runs: Iterable[Run]) -> float:
    return statistics.median(run.tokens_per_s for run in runs)


def ratio(ours: Iterable[Run], theirs: Iterable[Run]) -> str:
    """The median and the range over the turns."""
    ratios = [a.tokens_per_s / b.tokens_per_s for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare(ours: Callable[[], Run], theirs: Callable[[], Run], rounds: int) -> list[str]:
    a, b = take_turns([ours, theirs], rounds)
    return [f"{rate(a):.0f}", f"{rate(b):.0f}", ratio(a, b)]


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))
