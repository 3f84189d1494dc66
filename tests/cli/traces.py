"""Reads the file of `ppl run --trace`, and holds it to the rules of Chrome's trace format."""

import json
import re
from collections import defaultdict
from typing import NamedTuple


class Slice(NamedTuple):
    """Its times are whole nanoseconds."""

    name: str
    start: int
    end: int
    args: dict


def nanoseconds(microseconds):
    return round(1000 * microseconds)


class Trace:
    """`tracks` has each track's slices, by the names of its group and its own."""

    def __init__(self, text):
        self.document = json.loads(text)
        events = defaultdict(list)
        for event in self.document["traceEvents"]:
            events[event["ph"]].append(event)
        assert set(events) <= set("MXCsf"), set(events)
        self.counters = events["C"]

        names = {(e["name"], e["pid"], e["tid"]): e["args"].get("name") for e in events["M"]}

        def track_of(event):
            pid = event["pid"]
            return names["process_name", pid, pid], names["thread_name", pid, event["tid"]]

        self.tracks = defaultdict(list)
        for event in events["X"]:
            assert event["ts"] >= 0 and event["dur"] >= 0, event
            start = nanoseconds(event["ts"])
            end = start + nanoseconds(event["dur"])
            self.tracks[track_of(event)].append(Slice(event["name"], start, end, event["args"]))
        for slices in self.tracks.values():
            check_nesting(slices)

        def bound(event):
            time = nanoseconds(event["ts"])
            around = [s for s in self.tracks[track_of(event)] if s.start < time < s.end]
            return max(around, key=lambda s: s.start)

        starts = {event["id"]: event for event in events["s"]}
        assert len(starts) == len(events["s"]) == len(events["f"])
        self.arrows = [(bound(starts[event["id"]]), bound(event)) for event in events["f"]]

    def steps(self, group="measured"):
        return [int(s.name.removeprefix("step ")) for s in self.tracks[group, "steps"]]

    def of_rank(self, rank, step, group="measured"):
        (slices,) = (
            slices
            for (owner, name), slices in self.tracks.items()
            if owner == group and re.fullmatch(rf"rank {rank}( \(.*\))?", name)
        )
        return sorted((s for s in slices if s.args["step"] == step), key=lambda s: s.start)

    def jobs(self, rank, step, group="measured"):
        """The names of those that a schedule lists, in the order in which they ran."""
        names = [s.name for s in self.of_rank(rank, step, group)]
        return [name for name in names if re.fullmatch(r"\d+[FBIW]\d+", name)]

    def links(self, name):
        return self.tracks["messages and collectives", name]


def check_nesting(slices):
    ends: list[int] = []
    for piece in sorted(slices, key=lambda s: (s.start, -s.end)):
        while ends and ends[-1] <= piece.start:
            ends.pop()
        assert not ends or piece.end <= ends[-1], f"{piece} sticks out of the slice around it"
        ends.append(piece.end)
