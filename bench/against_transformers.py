"""LoRA beside peft; a small Gemma 3, experts and generation beside transformers."""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from against_pytorch import BASELINE
from turns import BENCH, MIB, Run, command, compare, heading, rate, ratio, row, take_turns, train

TOKENS = 64


def smollm2() -> Path:
    folder = BENCH.parent / "models/SmolLM2-135M"
    if not folder.exists():
        sys.exit(f"error: first, hf download HuggingFaceTB/{folder.name} --local-dir {folder}")
    return folder


def run_peer(python: str, script: object, *arguments: object) -> Run:
    output = subprocess.check_output([python, BENCH / str(script), *map(str, arguments)])
    speed, resident = output.split()
    return Run(float(speed), int(resident), 0)


def compare_training(options: argparse.Namespace, program: str, *script: object) -> None:
    heading("Precision", "Peer", "ppl, tokens/s", "Peer's", "Ratio", "ppl, MiB", "Peer's")
    for precision in options.precision:
        peer = partial(run_peer, options.python, *script, precision)
        own = partial(train, program, f"train.precision={precision}")
        ours, *theirs = take_turns([own, peer, partial(peer, BASELINE)], options.rounds)
        for name, runs in zip(("As installed", "Tuned"), theirs, strict=True):
            rates = (f"{rate(side):.0f}" for side in (ours, runs))
            sizes = (f"{side[0].resident_bytes / MIB:.0f}" for side in (ours, runs))
            row(precision, name, *rates, ratio(ours, runs), *sizes)


def lora(options: argparse.Namespace) -> None:
    compare_training(options, "lora.ppl", "peft_lora.py", smollm2())


def gemma(options: argparse.Namespace) -> None:
    workload = json.dumps({"batch": 2, "seq_len": 2048})
    compare_training(options, "gemma3.ppl", "transformers_train.py", BENCH / "gemma3", workload)


def experts(options: argparse.Namespace) -> None:
    """transformers' third mode, `batched_mm`, copies an expert's weights for each token."""
    heading("Precision", "Peer", "ppl, tokens/s", "Peer's", "Ratio")
    for precision in options.precision:
        own = partial(train, "experts.ppl", f"train.precision={precision}", threads=2)
        peers = {"ppl, dense": partial(own, "dense=true")}
        for mode in ("eager", "grouped_mm"):
            workload = {"batch": 32, "seq_len": 256, "options": {"experts_implementation": mode}}
            arguments = "transformers_train.py", BENCH / "experts", json.dumps(workload), precision
            peers[f"`{mode}`"] = partial(run_peer, options.python, *arguments)
            peers[f"`{mode}`, tuned"] = partial(run_peer, options.python, *arguments, BASELINE)
        ours, *theirs = take_turns([own, *peers.values()], options.rounds)
        for name, runs in zip(peers, theirs, strict=True):
            row(precision, name, f"{rate(ours):.0f}", f"{rate(runs):.0f}", ratio(ours, runs))


def generate(precision: str, prompt: str) -> Run:
    """The rate of the tokens after the first, from when their text arrives."""
    arguments = command("generate", "generation.ppl", [f"train.precision={precision}"], threads=2)
    arguments += ["--prompt", prompt, "--tokens", str(TOKENS)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.fileno()
        times = [time.monotonic() for _ in iter(lambda: os.read(output, 4096), b"")]
    if process.returncode != 0 or len(times) < TOKENS // 2:
        sys.exit("error: ppl failed, or ended its text early")
    return Run((TOKENS - 1) / (times[-1] - times[0]), 0, 0)


def generation(options: argparse.Namespace) -> None:
    """The model goes on with a prompt that repeats itself, so no token ends the text."""
    heading("Precision", "Prompt's tokens", "ppl, tokens/s", "transformers'", "Ratio")
    for precision in options.precision:
        for length in (16, 2048):
            prompt = " one two three four" * (length // 4)
            arguments = "transformers_generate.py", smollm2(), precision, prompt, TOKENS
            sides = (
                partial(generate, precision, prompt),
                partial(run_peer, options.python, *arguments),
            )
            row(precision, str(length), *compare(*sides, options.rounds))
