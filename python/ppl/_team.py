"""The processes of a launcher."""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass

from ppl import _native
from ppl._calls import TIMEOUT_SECONDS, AnyPath, Device, Options, need
from ppl._messages import Error, warn


class Team:
    """The processes that mpirun, srun or torchrun started, each of which is one rank.

    With no launcher it is just this one. All make the same calls in the same order.
    """

    def __init__(
        self,
        rendezvous: AnyPath | None = None,
        *,
        device: Device = "auto",
        threads: int | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        self._options = device, threads, timeout_seconds
        self._native = _native.Team(_native.Setup(*self._options), rendezvous)
        self._lock = threading.RLock()
        self.rank, self.size, self.launched = self._native.place()

    def __enter__(self) -> Team:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Waits for the others, unless they can't know that this process has failed."""
        # A launcher ends all processes when one exits, perhaps before this one's traceback.
        if self.size > 1 and isinstance(error, Error) and error.kind != "elsewhere":
            print(error.message, file=sys.stderr, flush=True)
        with self._lock:
            self._native.close(error is not None and not isinstance(error, Error))
        warn()


@dataclass(frozen=True)
class Place:
    """Where a model's ranks are. Its lock keeps two threads from calling them at once."""

    options: Options
    setup: _native.Setup
    team: _native.Team | None
    lock: threading.RLock


def place_of(team: Team | None, options: Options) -> Place:
    if team is None:
        return Place(options, _native.Setup(*options), None, threading.RLock())
    need("team", team, Team, "a ppl.Team")
    if options != ("auto", None, TIMEOUT_SECONDS):
        raise ValueError("with a `team`, give `device`, `threads` and `timeout_seconds` to that")
    return Place(team._options, _native.Setup(*team._options), team._native, team._lock)
