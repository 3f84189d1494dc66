"""Plans and runs pipeline-parallel training of transformers. docs/python.md is the manual."""

import os
import sys
from importlib.metadata import version
from importlib.util import find_spec

from ppl._batches import IGNORED, Batch
from ppl._messages import Error, Message, ProgramWarning
from ppl._plan import Memory, Plan, Rank, Stage, View
from ppl._program import Program, Tuning, tune
from ppl._run import Run, Step
from ppl._team import Team
from ppl._trained import Exported, Generation, Token, Validation, evaluate, export, generate

__all__ = [
    "IGNORED",
    "Batch",
    "Error",
    "Exported",
    "Generation",
    "Memory",
    "Message",
    "Plan",
    "Program",
    "ProgramWarning",
    "Rank",
    "Run",
    "Stage",
    "Step",
    "Team",
    "Token",
    "Tuning",
    "Validation",
    "View",
    "evaluate",
    "export",
    "generate",
    "tune",
]
__version__ = version("ppl-train")

# This Python has the packages that chat templates and Parquet need.
os.environ.setdefault("PPL_PYTHON", sys.executable)
if (_nvidia := find_spec("nvidia")) and _nvidia.submodule_search_locations:
    os.environ.setdefault("PPL_NVIDIA_WHEELS", os.pathsep.join(_nvidia.submodule_search_locations))
