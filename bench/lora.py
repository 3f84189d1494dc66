"""LoRA on SmolLM2-135M beside peft."""

import argparse
import subprocess
import sys
from functools import partial

from against_pytorch import BASELINE
from turns import BENCH, MIB, Run, heading, rate, ratio, row, take_turns, train

FOLDER = BENCH.parent / "models/SmolLM2-135M"
MICRO_BATCH = 4  # peft's. It is the whole batch.


def run_peft(python: str, precision: str, tuned: bool) -> Run:
    arguments = [BENCH / "peft_lora.py", FOLDER, precision, MICRO_BATCH, *[BASELINE] * tuned]
    speed, resident = subprocess.check_output([python, *map(str, arguments)]).split()
    return Run(float(speed), int(resident), 0)


def lora(options: argparse.Namespace) -> None:
    if not FOLDER.exists():
        sys.exit(f"error: first, hf download HuggingFaceTB/{FOLDER.name} --local-dir {FOLDER}")
    heading("Precision", "peft", "ppl, tokens/s", "peft's", "Ratio", "ppl, MiB", "peft's")
    for precision in options.precision:
        sides = [partial(train, "lora.ppl", f"train.precision={precision}")]
        sides += [partial(run_peft, options.python, precision, tuned) for tuned in (False, True)]
        ours, *theirs = take_turns(sides, options.rounds)
        for name, runs in zip(("As installed", "Tuned"), theirs, strict=True):
            rates = (f"{rate(side):.0f}" for side in (ours, runs))
            sizes = (f"{side[0].resident_bytes / MIB:.0f}" for side in (ours, runs))
            row(precision, name, *rates, ratio(ours, runs), *sizes)
