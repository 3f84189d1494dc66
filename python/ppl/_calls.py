"""What the calls into the library share."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, Optional, TypeVar, Union

from ppl import _native

Device = Literal["auto", "cpu", "cuda"]
AnyPath = Union[str, os.PathLike[str]]
Options = tuple[Device, Optional[int], float]  # With the threads, and the timeout.
Result = TypeVar("Result")

TIMEOUT_SECONDS = 600.0


def interruptible(setup: _native.Setup, call: Callable[[], Result]) -> Result:
    """Makes the call on another thread, so that this one can hear Ctrl-C and end it."""
    setup.interrupt(False)
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(call).result()
        except KeyboardInterrupt:
            setup.interrupt(True)
            raise


def need(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` takes {wanted}, but was given {type(value).__name__}")
