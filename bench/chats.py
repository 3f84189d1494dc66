"""Chat fine-tuning beside transformers, and how preparing chats grows with their number."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from against_pytorch import BASELINE, prepare
from turns import BENCH, PPL, Run, command, heading, rate, ratio, row, take_turns

PROGRAM = "../programs/chat_finetune.ppl"
FOLDER = BENCH.parent / "models/SmolLM2-135M-Instruct"
EPOCHS = 2
# transformers' examples in a step and in each pass, and whether it is tuned. ppl's step holds 15.
PEERS = {
    "As installed, in batches of 16": (16, 16, False),
    "Tuned, in batches of 16": (16, 16, True),
    "Tuned, in 4 passes of 4": (16, 4, True),
}


def run_ppl() -> Run:
    """Counted tokens a second, over the steps after the first."""
    settings = ("checkpoint.dir=none", f"train.epochs={EPOCHS}")
    show = [str(PPL), "data", str(BENCH / PROGRAM), *(f"--set={each}" for each in settings)]
    samples = subprocess.check_output([*show, "--json"]).splitlines()
    counted = [sum(target != -100 for target in json.loads(line)["targets"]) for line in samples]
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as log:
        arguments = [*command("run", PROGRAM, settings), "--log", log.name]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        seconds = [json.loads(line)["seconds"] for line in log]
    batch = json.loads(subprocess.check_output([*command("plan", PROGRAM, settings), "--json"]))
    size = batch["microbatches"]
    tokens = sum(counted[i % len(counted)] for i in range(size, size * len(seconds)))
    return Run(tokens / sum(seconds[1:]), 0, 0)


def run_transformers(python: str, batch: int, micro_batch: int, tuned: bool) -> Run:
    arguments = [FOLDER, BENCH.parent / "programs/chats.jsonl", EPOCHS, batch, micro_batch]
    arguments += [BASELINE] * tuned
    script = [python, str(BENCH / "transformers_chats.py"), *map(str, arguments)]
    return Run(float(subprocess.check_output(script)), 0, 0)


def require_model() -> None:
    if not FOLDER.exists():
        sys.exit("error: download the model first, as the top of programs/chat_finetune.ppl shows")


def chats(options: argparse.Namespace) -> None:
    require_model()
    prepare(options.python)
    peers = [partial(run_transformers, options.python, *sizes) for sizes in PEERS.values()]
    ours, *theirs = take_turns([run_ppl, *peers], options.rounds)
    heading("transformers", "ppl, counted tokens/s", "transformers'", "Ratio")
    for name, runs in zip(PEERS, theirs, strict=True):
        row(name, f"{rate(ours):.1f}", f"{rate(runs):.1f}", ratio(ours, runs))


def write_like_alpaca(path: Path, count: int) -> None:
    """Questions of about 20 words, and answers of about 50 with a long tail."""
    draw = random.Random(0)
    words = (BENCH.parent / "docs/data.md").read_text().split()
    words = [word for word in words if word.isalpha()]

    def text(mean_log: float, spread: float) -> str:
        size = min(1 + int(draw.lognormvariate(mean_log, spread)), 900)
        return " ".join(draw.choices(words, k=size))

    with path.open("w") as file:
        for _ in range(count):
            print(json.dumps({"instruction": text(2.8, 0.6), "output": text(3.5, 1)}), file=file)


def preparing(_: argparse.Namespace) -> None:
    require_model()
    heading("Examples", "To prepare, s", "Again, from the cache, s", "Resident, MiB", "Padding")
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            write_like_alpaca(Path(folder, "rows.jsonl"), count)
            settings = [f'--set=chats="{folder}/rows.jsonl"', "--set=data.seq_len=2048"]
            arguments = [str(PPL), "data", str(BENCH / PROGRAM), "--samples=0", *settings]
            seconds = []
            for _turn in range(2):
                start = time.monotonic()
                variables = os.environ | {"PPL_CACHE_DIR": folder}
                process = subprocess.Popen(arguments, stdout=subprocess.PIPE, env=variables)
                said = process.stdout.read().decode() if process.stdout else ""
                usage = os.wait4(process.pid, 0)[2]
                seconds.append(f"{time.monotonic() - start:.2f}")
            padding = said[said.index("(") + 1 : said.index(")")]
            row(str(count), *seconds, f"{usage.ru_maxrss / 1024:.1f}", padding)
