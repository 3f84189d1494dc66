"""A plan, and its views."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ppl import _native
from ppl._calls import Options, Result, interruptible
from ppl._messages import Error, Message, message_of

WIDTH = 100


@dataclass(frozen=True)
class Memory:
    """Bytes on one device. `peak` is the sum of the next five, and `host` is what it offloads."""

    peak: int
    weights: int
    gradients: int
    optimizer: int
    activations: int
    workspace: int
    host: int


@dataclass(frozen=True)
class Rank:
    """A place in the pipeline."""

    jobs: list[str]
    memory: Memory


@dataclass(frozen=True)
class Stage:
    rank: int
    layers: list[int]


@dataclass(frozen=True, repr=False)
class View:
    """What a flag of `ppl plan` prints: as text, and as the value that it has with `--json`."""

    text: str
    value: Any

    def __repr__(self) -> str:
        return self.text.rstrip("\n")


class Plan:
    """One training step, as the compiler laid it out. In a notebook it draws its timeline."""

    def __init__(self, fields: dict[str, Any], program: _native.Program, options: Options) -> None:
        self.record: dict[str, Any] = json.loads(fields["json"])  # All of `ppl plan --json`.
        self.summary: str = fields["summary"]
        self.csv: str = fields["csv"]
        self.warnings: list[Message] = [message_of(each) for each in fields["warnings"]]

        self.vocabulary: int = fields["vocabulary"]
        self.global_batch: int = fields["global_batch"]
        self.seq_len: int = fields["seq_len"]
        self.ep: int = fields["ep"]
        self.step_error: float = fields["step_error"]

        record = self.record
        self.parameters: int = record["parameters"]
        self.active_parameters: int = record["active_parameters"]
        self.microbatches: int = record["microbatches"]
        self.dp: int = record["mesh"]["dp"]
        self.cp: int = record["mesh"]["cp"]
        self.tp: int = record["mesh"]["tp"]
        self.pp: int = record["mesh"]["pp"]
        self.step_seconds: float = record["step_seconds"]
        self.worst_step_seconds: float = record["worst_step_seconds"]
        self.tokens_per_s: float = record["tokens_per_s"]
        self.bubble: float = record["bubble"]
        self.mfu: float = record["mfu"]
        self.fits: bool = record["fits"]
        self.stages = [Stage(each["rank"], each["layers"]) for each in record["stages"]]
        self.ranks = [Rank(each["jobs"], Memory(**each["memory"])) for each in record["ranks"]]

        self._program, self._setup = program, _native.Setup(*options)
        self._inspection: _native.Inspection | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return self.summary.rstrip("\n")

    def _repr_svg_(self) -> str:
        return self.svg()

    def svg(self) -> str:
        """The timeline, as a picture."""
        return self._ask(_native.Inspection.svg)

    def html(self) -> str:
        """A page with the timeline, memory over time, and each job's details."""
        return self._ask(_native.Inspection.html)

    def timeline(
        self, start: str | None = None, end: str | None = None, width: int = WIDTH
    ) -> View:
        """Each rank's jobs in time. A bound is a job, or a time such as "250ms"."""
        return self._view("timeline", width, {"from": start, "to": end})

    def memory(
        self,
        rank: int | None = None,
        by: Literal["tensor", "module", "line"] | None = None,
        width: int = WIDTH,
    ) -> View:
        """A rank's memory at its peak; by default, the fullest rank's."""
        return self._view("memory", width, {"rank": rank, "by": by})

    def ops(self, job: str, width: int = WIDTH) -> View:
        """The ops of a job, such as "0F0", with their shapes and layouts."""
        return self._view("ops", width, {"job": job})

    def kept(self, width: int = WIDTH) -> View:
        """What each `keep` rule matched."""
        return self._view("kept", width, {})

    def why(self, job: str, width: int = WIDTH) -> View:
        """Why a job starts no earlier."""
        return self._view("why", width, {"job": job})

    def waits(self, width: int = WIDTH) -> View:
        """The longest waits, and each rank's idle time."""
        return self._view("waits", width, {})

    def critical_path(self, width: int = WIDTH) -> View:
        """The chain of jobs that makes the step's time."""
        return self._view("critical_path", width, {})

    def graph(self, after: str, match: str | None = None, width: int = WIDTH) -> View:
        """The graph after a pass, or those of its nodes whose names have the text `match`."""
        return self._view("graph", width, {"after": after, "match": match})

    def compare(self, other: str, width: int = WIDTH) -> View:
        """This plan beside the one that also has these blocks, or beside a file's."""
        text, value = self._ask(lambda own: own.compare(other, width))
        return View(text, json.loads(value))

    def _view(self, name: str, width: int, arguments: dict[str, object]) -> View:
        words = {key: str(value) for key, value in arguments.items() if value is not None}
        text, value = self._ask(lambda own: own.view(name, words, width))
        return View(text, json.loads(value))

    def _ask(self, question: Callable[[_native.Inspection], Result]) -> Result:
        def answer() -> Result:
            with self._lock:
                self._inspection = self._inspection or self._inspect()
                return question(self._inspection)

        return interruptible(self._setup, answer)

    def _inspect(self) -> _native.Inspection:
        """A compiled plan is large, so it is made again for the few that are looked into."""
        inspection = _native.Inspection(self._program, self._setup)
        again = inspection.plan()
        if (again["csv"], json.loads(again["json"])["step_seconds"]) != (
            self.csv,
            self.step_seconds,
        ):
            headline = "the program's files have changed since it was planned"
            raise Error(Message(headline, "", 0, 0, headline))
        return inspection
