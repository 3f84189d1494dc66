"""What every child process of ppl needs: its line to the parent, and its limits.

The parent writes JSON values to standard input, and reads them from standard output, one on each
line. A reply of the form {"error": TEXT} is a refusal that the user should see.
"""

import importlib
import json
import resource
import shlex
import signal
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# The parent's limit on a line of JSON.
MAX_LINE_BYTES = 1 << 26


class Refusal(Exception):
    """Its text completes a sentence of the parent's."""


def requests() -> Iterator[Any]:
    return map(json.loads, sys.stdin.buffer)


def reply(value: Any) -> None:
    sys.stdout.buffer.write(json.dumps(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def how_to_install(package: str) -> str:
    command = shlex.join([sys.executable, "-m", "pip", "install", "--upgrade", package])
    return f"run `{command}`, or set PPL_PYTHON to a Python that has it"


def require(module: str) -> ModuleType:
    """Imports it, or else tells the parent how to get it, and exits."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        reply({"error": f"needs Python's {package} ({error}): {how_to_install(package)}"})
        sys.exit()


def limit_memory(gibibytes: int) -> None:
    """Past the limit, an allocation raises MemoryError."""
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = gibibytes << 30
    if most == resource.RLIM_INFINITY or wanted < most:
        resource.setrlimit(resource.RLIMIT_DATA, (wanted, wanted))


def limit_time(seconds: float) -> None:
    """SIGPROF ends the process after that much more processor time, even inside a library."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
