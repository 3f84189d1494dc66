"""Trains a program with the Python module, and prints its tokens a second by the caller's clock."""

import statistics
import sys
import time
from itertools import pairwise

import ppl

if __name__ == "__main__":
    program = ppl.Program.from_file(sys.argv[1]).set_expression("train.precision", sys.argv[2])
    run = ppl.Run(program, device="cpu", threads=1)
    ends = [time.monotonic() for _ in run]
    seconds = statistics.median(end - start for start, end in pairwise(ends))
    print(run.plan.global_batch * run.plan.seq_len / seconds, 0)
