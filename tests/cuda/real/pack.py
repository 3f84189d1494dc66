"""Usage: pack.py FOLDER EXECUTABLE...

Fills FOLDER with all that tests/gpu needs on a machine that has only CUDA and PyTorch: the script,
and an archive of the executables, their libraries, the tests and the reference data in PPL_SHARED.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

SOURCES = [
    "programs/*.ppl",
    "tests/cli/harness.py",
    "tests/cli/traces.py",
    "tests/cuda/device/*.ppl",
    "tests/cuda/device/*.py",
    "tests/cuda/real/torch_baseline.py",
    "tests/programs/common/*",
    "tests/programs/same_bits.ppl",
    "tests/shared/reference.ppl",
]
SHARED = ["reference", "data/tinyshakespeare.txt"]

# The machine's own must serve, since its driver and NVIDIA's libraries use them too.
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def libraries_of(executable):
    listing = subprocess.check_output(["ldd", executable], text=True)
    found = re.findall(r"(\S+) => (/.*) \(0x", listing)
    return {name: path for name, path in found if not SYSTEM.match(name)}


def main(folder, executables):
    members = {}
    for executable in executables:
        members[f"bin/{Path(executable).name}"] = executable
        members |= {f"lib/{name}": path for name, path in libraries_of(executable).items()}
    for pattern in SOURCES:
        members |= {str(path.relative_to(ROOT)): path for path in sorted(ROOT.glob(pattern))}
    for name in SHARED:
        members[f"shared/{name}"] = Path(os.environ["PPL_SHARED"], name)

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "tests/gpu", folder)
    packed = folder / "files.tar.gz"
    with tarfile.open(packed, "w:gz", dereference=True, compresslevel=1) as archive:
        for name, path in members.items():
            archive.add(path, name)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
