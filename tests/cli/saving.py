"""What the tests of checkpoints share. It reads them as docs/checkpoints.md says, without ppl."""

import json
import math
import os
import random
import shutil
import signal
import struct
import time

from harness import PPL
from launching import Launching, wait_until

# Dropout, a shuffle and a falling rate each depend on the step. The vocabulary and the sizes are
# odd, so that slices and shards end in padding. A large `eps` keeps Adam from magnifying rounding.
PROGRAM = """\
model gpt2(layers = 4, dim = 12, heads = 2, vocab = 127, positions = 9, ffn = 14, dropout = 0.1)
data { source = text("text.txt"); seq_len = 9 }
train {
  steps = 10
  global_batch = 12
  optimizer = adamw(lr = cosine(peak = 1e-2, floor = 1e-3, warmup = 2, steps = 900), eps = 1e-3)
}
checkpoint { dir = "saved" }
"""

# The same tokens, read in place and not through the cache.
IN_PLACE = 'data.source=tokens("text.txt", bits = 8)'
IN_PLACE_VALIDATION = 'data.validation=tokens("v.txt", bits = 8)'

TEXT = "".join(f"{n} times {n} is {n * n}. " for n in range(200))

RUN = ["run", "p.ppl", "--device", "cpu", "--log", "log.jsonl"]

# Sums in another order differ by about 1e-7, and a few steps of training multiply that.
ROUNDING = 2e-5
# For runs of hundreds of steps. At the program's own rate, two unbroken runs on different meshes
# drift 1e-4 apart in 200.
GENTLE = "train.optimizer=adamw(lr = cosine(peak = 1e-3, warmup = 2, steps = 900), eps = 1e-3)"


# A step then takes some 0.1 s of a core for each sample, in few kernels.
SLOW = ["model=llama(2, 64, 4, ffn = 8, vocab = 127)", "data.source=random_tokens()"]
SLOW += ["data.seq_len=2048"]


def sets(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


def read_tensors(path):
    """The header's entry for each tensor, with its bytes as `data`."""
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        name: entry | {"data": content[start:][slice(*entry["data_offsets"])]}
        for name, entry in header.items()
    }


def floats(data):
    return struct.unpack(f"<{len(data) // 4}f", data)


def list_tensors(manifest):
    """An entry as format 2 has them, for each weight and each tensor of state."""
    tensors = dict(manifest.get("state", {}))
    for path, weight in manifest["weights"].items():
        if manifest["format"] == 1:
            state = ["mean", "variance"] if weight["trained"] else []
            weight = weight | {"file": "weights", "dtype": "fp32", "state": state}
        tensors[path] = weight
        tensors |= {f"{path}:{name}": weight | {"file": "optimizer"} for name in weight["state"]}
    return tensors


def read_state(folder):
    """The bytes of each weight and of its state, put together from their shards."""
    manifest = json.loads((folder / "manifest.json").read_text())
    files = {name: read_tensors(folder / name) for name in manifest["files"]}
    state = {}
    for name, tensor in list_tensors(manifest).items():
        size = 2 if tensor["dtype"] == "bf16" else 4
        row, run, ranks = size * tensor["row"], size * tensor["run"], tensor["ranks"]
        blocks, in_block = tensor.get("blocks", 1), math.ceil(row / run)
        each = len(ranks) // blocks // in_block
        shards = [files[f"{tensor['file']}-{rank:05}.safetensors"][name]["data"] for rank in ranks]
        slices = [b"".join(shards[i : i + each]) for i in range(0, len(shards), each)]
        state[name] = b"".join(
            b"".join(part[run * r : run * (r + 1)] for part in slices[b : b + in_block])[:row]
            for b in range(0, len(slices), in_block)
            for r in range(math.prod(tensor["shape"]) // blocks // tensor["row"])
        )
    return state


def draw_pipeline(draw):
    schedule = draw.choice(["gpipe", "one_f_one_b", "vpp", "looped_bfs", "zb_h1", "zb_v"])
    chunks = {"vpp": draw.choice([1, 2]), "looped_bfs": 2, "zb_v": 2}.get(schedule, 1)
    split = schedule.startswith("zb") or draw.random() < 0.5
    return sets(
        f"mesh.pp={draw.choice([1, 2] if chunks == 2 else [1, 2, 3, 4])}",
        f"pipeline.schedule={schedule}",
        f"pipeline.chunks={chunks}",
        f"pipeline.split_backward={json.dumps(split)}",
    )


def draw_mesh(draw):
    return draw_pipeline(draw) + sets(
        f"mesh.dp={draw.choice([1, 2, 3])}",
        f"mesh.tp={draw.choice([1, 2])}",
        f"mesh.zero={draw.randrange(4)}",
        GENTLE,
    )


class Saving(Launching):
    def setUp(self):
        super().setUp()
        self.write("p.ppl", PROGRAM)
        self.write("text.txt", TEXT)
        self.saved = self.folder / "saved"

    def go(self, *assignments):
        """Standard output, of a run that succeeds and warns of nothing."""
        return self.succeeds(*RUN, *sets(*assignments))

    def refused(self, *assignments):
        return self.fails(*RUN, *sets(*assignments))

    def logged(self, name="log.jsonl"):
        """The step, loss, gradient norm and rate of each whole line."""
        path = self.folder / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(s["step"], s["loss"], s["grad_norm"], s["lr"]) for s in map(json.loads, lines)]

    def steps_saved(self):
        return sorted(int(path.name[5:]) for path in self.saved.glob("step-*"))

    def checkpoint(self, step, folder="saved"):
        return self.folder / folder / f"step-{step:08}"

    def manifest(self, step):
        return json.loads((self.checkpoint(step) / "manifest.json").read_text())

    def start_spoiled(self, start, name, sample):
        """Starts a run whose file `name` gets a token outside the vocabulary, in that sample, once
        the run has checked it. Until then the run waits to open its log, which is a pipe."""
        self.write(name, TEXT)
        log = self.folder / "log.jsonl"
        os.mkfifo(log)
        run = start("--tensorboard=board")
        wait_until((self.folder / "board").exists)
        with (self.folder / name).open("r+b") as file:
            file.seek(9 * sample + 5)
            file.write(b"\xff")
        lines = log.read_text()
        log.unlink()
        log.write_text(lines)
        return run

    def unbroken(self, steps, *assignments):
        """The log and the last state of a run on one rank."""
        own = sets(f"train.steps={steps}", 'checkpoint.dir="unbroken"', *assignments)
        shutil.rmtree(self.folder / "unbroken", ignore_errors=True)
        self.succeeds(*RUN[:-1], "unbroken.jsonl", *own)
        return self.logged("unbroken.jsonl"), read_state(self.checkpoint(steps, "unbroken"))

    def assert_same_bits(self, steps, *assignments):
        log, state = self.unbroken(steps, *assignments)
        self.assertEqual(self.logged(), log)
        self.assertTrue(read_state(self.checkpoint(steps)) == state)

    def assert_same_to_rounding(self, steps, *assignments):
        """Returns the largest relative differences, in the log and in the state."""
        log, state = self.unbroken(steps, *assignments)
        self.assertEqual([line[::3] for line in self.logged()], [line[::3] for line in log])
        pairs = zip(self.logged(), log, strict=True)
        in_log = max(abs(own[i] / other[i] - 1) for own, other in pairs for i in (1, 2))
        own = read_state(self.checkpoint(steps))
        self.assertEqual(own.keys(), state.keys())
        in_state = 0.0
        for name in state:
            values = list(zip(floats(own[name]), floats(state[name]), strict=True))
            largest = max(abs(b) for _, b in values)
            in_state = max(in_state, max(abs(a - b) for a, b in values) / largest)
        self.assertLess(in_log, ROUNDING)
        self.assertLess(in_state, 10 * ROUNDING)  # Each element counts here, and not their sum.
        return in_log, in_state

    def kill_often(self, kills, draw_plan, seed):
        """Kills runs that save every step, and then lets one end. Returns its last step, and how
        many kills left a draft behind."""
        draw = random.Random(seed)
        always = sets("checkpoint.every=1", "checkpoint.retain=2")
        drafts = 0
        for _ in range(kills):
            lines = len(self.logged()) + draw.choice([0, 1, 2, 2, 3, 3, 4])
            run = self.start(PPL, *RUN, *always, *draw_plan(draw), *sets("train.steps=1000000"))
            starting = lines == len(self.logged())
            while len(self.logged()) < lines and run.poll() is None:
                time.sleep(0.001)
            time.sleep(draw.uniform(0, 0.1 if starting else 0.01))
            run.kill()
            self.assertEqual(self.finish(run, status=-signal.SIGKILL)[1], "")
            drafts += any(self.saved.glob(".ppl-draft-*"))
        steps = len(self.logged()) + 3
        self.succeeds(*RUN, *always, *draw_plan(draw), *sets(f"train.steps={steps}"))
        names = sorted(path.name for path in self.saved.iterdir())
        self.assertEqual(names, [self.checkpoint(step).name for step in (steps - 1, steps)])
        return steps, drafts

    def wait_for_steps(self, count):
        wait_until(lambda: len(self.logged()) >= count)
