"""Programs, and the search for their best settings."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from ppl import _native
from ppl._calls import TIMEOUT_SECONDS, AnyPath, Device, interruptible, need
from ppl._messages import warn
from ppl._plan import Plan


class Program:
    """A program's text, and values to set in it.

    It is read and compiled anew for each plan or run, so those find its mistakes. The methods that
    change it return it, so that calls can be chained.
    """

    def __init__(self, native: _native.Program) -> None:
        if not isinstance(native, _native.Program):
            raise TypeError("make a program with `Program.from_file` or `Program.from_text`")
        self._native = native

    @classmethod
    def from_file(cls, path: AnyPath) -> Program:
        """A relative path starts at the working directory of this call."""
        return cls(_native.Program.from_file(os.fspath(path)))

    @classmethod
    def from_text(cls, text: str, name: AnyPath = "program") -> Program:
        """Errors call it `name`, and its relative paths start at that name's folder."""
        need("text", text, str, "a string")
        return cls(_native.Program.from_text(text, os.fspath(name)))

    def copy(self) -> Program:
        return Program(self._native.copy())

    __copy__ = copy

    def set(self, name: str, value: SupportsFloat | AnyPath | None) -> Program:
        """Gives a value to a setting or a top-level `let`. A string is never read as code."""
        need("name", name, str, "a string")
        if value is None or isinstance(value, (bool, np.bool_)):
            self._native.set_expression(name, str(value).lower())
        elif isinstance(value, numbers.Integral):
            self._native.set_expression(name, str(int(value)))
        elif isinstance(value, numbers.Real):
            self._native.set_float(name, float(value))
        elif isinstance(value, (str, os.PathLike)):
            self._native.set_text(name, os.fsencode(value))
        else:
            raise TypeError(
                f"`{name}` can't be set to {type(value).__name__}; `set_expression` takes any code"
            )
        return self

    def set_expression(self, name: str, code: str) -> Program:
        """The same with code, as `--set` takes it: "zb_h1", "80GiB" or "adamw(lr = 1e-3)"."""
        need("name", name, str, "a string")
        need("code", code, str, "a string")
        self._native.set_expression(name, code)
        return self

    def append(self, blocks: str) -> Program:
        """Adds text to the program's end, such as the blocks that `tune` finds."""
        need("blocks", blocks, str, "a string")
        self._native.append(blocks)
        return self

    def take_batches_from_host(self) -> Program:
        """Replaces `data.source` by the batches that `Run.step` will be given."""
        self._native.take_batches_from_host()
        return self

    def plan(self, *, device: Device = "auto", threads: int | None = None) -> Plan:
        """Opens no data or weights. A plan that doesn't fit is returned too."""
        plan = self._plan(_native.Program.plan, device, threads)
        warn(plan.warnings)
        return plan

    def check(
        self, *, data: bool = False, device: Device = "auto", threads: int | None = None
    ) -> Plan:
        """Also requires that the plan fits, and checks the weights, and if asked the data."""
        method = _native.Program.check_data if data else _native.Program.check
        plan = self._plan(method, device, threads)
        warn(plan.warnings)
        return plan

    def _plan(
        self,
        method: Callable[[_native.Program, _native.Setup], dict[str, Any]],
        device: Device,
        threads: int | None,
    ) -> Plan:
        options = device, threads, TIMEOUT_SECONDS
        own, setup = snapshot(self), _native.Setup(*options)
        return Plan(interruptible(setup, lambda: method(own, setup)), own, options)


def snapshot(program: Program) -> _native.Program:
    """A copy, which no other thread changes while the library reads it."""
    need("program", program, Program, "a ppl.Program")
    return program._native.copy()


@dataclass(frozen=True)
class Tuning:
    """A way to run a program, and what its plan says."""

    summary: str
    blocks: str  # For `Program.append`.
    step_seconds: float
    peak_bytes: int
    mfu: float
    fits: bool


def tune(
    program: Program, ranks: int, *, device: Device = "auto", threads: int | None = None
) -> list[Tuning]:
    """The best plan for that many ranks, and then its alternatives. What `set` has set stays.

    If no plan fits, it is only the one that needs the least memory.
    """
    own, setup = snapshot(program), _native.Setup(device, threads, TIMEOUT_SECONDS)
    return [
        Tuning(**each) for each in interruptible(setup, lambda: _native.tune(own, ranks, setup))
    ]
