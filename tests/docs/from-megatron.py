"""docs/from-megatron.md reads the token files that docs/data.md does."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).with_name("data.py")))
