"""Training, step by step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppl import _native
from ppl._batches import BatchLike, fields_of
from ppl._calls import TIMEOUT_SECONDS, AnyPath, Device, Result, interruptible
from ppl._messages import Error, message_of, warn
from ppl._plan import Plan
from ppl._program import Program, snapshot
from ppl._team import Team, place_of


@dataclass(frozen=True)
class Step:
    """A line of the log. A step in `train.skip` has only its number."""

    step: int
    loss: float
    grad_norm: float
    lr: float
    seconds: float
    tokens_per_s: float
    val_loss: float | None
    skipped: bool
    metrics: dict[str, float]

    def values(self) -> dict[str, float]:
        """What it measured, by the log's names, as loggers take it."""
        names = ("loss", "grad_norm", "lr", "seconds", "tokens_per_s", "val_loss")
        own = {name: value for name in names if (value := getattr(self, name)) is not None}
        return {} if self.skipped else own | self.metrics


class Weights(Mapping[str, NDArray[np.float32]]):
    """Each is read when it is asked for: whole, in fp32, and as a copy."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __iter__(self) -> Iterator[str]:
        return iter(self._run._paths)

    def __len__(self) -> int:
        return len(self._run._paths)

    def __contains__(self, path: object) -> bool:
        return path in self._run._paths

    def __getitem__(self, path: str) -> NDArray[np.float32]:
        if path not in self:
            raise KeyError(path)
        weight = self._run._call(lambda own: own.weight(path))
        return np.asarray(weight, np.float32).reshape(weight.shape)


class Run:
    """A program in training. Making one takes all its memory, and resumes from `checkpoint.dir`.

    Iterating over it takes the steps that are left. `batches` then has one for each step from the
    first, in place of `data.source`, so a run that resumes passes over those that it has seen.
    """

    def __init__(
        self,
        program: Program,
        batches: Iterable[BatchLike] | None = None,
        *,
        device: Device = "auto",
        threads: int | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        team: Team | None = None,
        log: AnyPath | None = None,
        tensorboard: AnyPath | None = None,
        trace: AnyPath | None = None,
        trace_steps: int | None = None,
    ) -> None:
        own, place = snapshot(program), place_of(team, (device, threads, timeout_seconds))
        self._batches = None if batches is None else iter(batches)
        self._batch: BatchLike | None = None
        self._drawn = 0
        if batches is not None:
            own.take_batches_from_host()

        def start() -> _native.Run:
            with place.lock:
                files = log, tensorboard, trace, trace_steps
                return _native.Run(own, place.setup, place.team, files)

        self._native, self._lock = interruptible(place.setup, start), place.lock
        self._is_open, self._is_alone = True, team is None or team.size == 1
        facts = self._native.facts()
        self._paths: list[str] = facts["weight_paths"]
        self.plan = Plan(facts["plan"], own, place.options)
        self.steps: int = facts["steps"]  # Of the whole run.
        self.saves: bool = facts["saves"]  # Whether `checkpoint.dir` is set.
        self.notes: list[str] = facts["notes"]  # After a resume: from where, and what changed.
        self.warnings = [message_of(each) for each in facts["warnings"]]
        warn([*self.plan.warnings, *self.warnings])

    @property
    def steps_taken(self) -> int:
        """With those before a resume."""
        return self._call(_native.Run.steps_taken)

    @property
    def done(self) -> bool:
        return self._call(_native.Run.done)

    @property
    def weights(self) -> Weights:
        """By their paths, such as "model.layers.0.mlp.up_proj.weight"."""
        return Weights(self)

    def step(self, batch: BatchLike | None = None) -> Step:
        """Takes the next step. A batch that is refused changes nothing."""
        if batch is None:
            line = self._call(_native.Run.step)
        else:
            fields = fields_of(batch, self.plan.global_batch, self.plan.seq_len)
            line = self._call(lambda own: own.step_on(*fields))
        warn()
        return Step(**line)

    def __iter__(self) -> Iterator[Step]:
        """If Ctrl-C or the end of the batches cuts it short, it saves."""
        try:
            while not self.done:
                if self._batches is not None and not self._draw(self._batches):
                    warn([f"the batches ended after {self.steps_taken} of {self.steps} steps"])
                    self._save_if_set()
                    return
                yield self.step(self._batch)
        except KeyboardInterrupt:
            self._save_if_alone()
            raise

    def save(self) -> Path | None:
        """Waits until `checkpoint.dir` has the last step, and returns that checkpoint."""
        return self._call(_native.Run.save)

    def close(self) -> None:
        """Gives back the memory, and saves nothing."""
        with self._lock:
            self._is_open = False
            self._native.close(False)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Saves, and closes."""
        try:
            if error is None:
                self._save_if_set()
            else:
                with contextlib.suppress(Error):  # A step that has failed can't be saved.
                    self._save_if_alone()
        finally:
            self.close()

    def _call(self, method: Callable[[_native.Run], Result]) -> Result:
        with self._lock:
            if not self._is_open:
                raise ValueError("the run is closed")
            return method(self._native)

    def _draw(self, batches: Iterator[BatchLike]) -> bool:
        """Goes on to the next step's batch, if there is one. It stays until a step has taken it."""
        while self._drawn <= self.steps_taken:
            try:
                self._batch = next(batches)
            except StopIteration:
                return False
            self._drawn += 1
        return True

    def _save_if_set(self) -> None:
        if self.saves and self._is_open:
            self.save()

    def _save_if_alone(self) -> None:
        """Other processes would have to save too, and may not know."""
        if self._is_alone:
            self._save_if_set()
