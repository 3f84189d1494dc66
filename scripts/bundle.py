"""Usage: bundle.py PREFIX PLATFORM FOLDER WHEEL...

Joins wheels that differ only in their Python, and adds the libraries that they link from the conda
environment at PREFIX, with their licenses. scripts/wheel calls it.

`auditwheel repair` would leave libstdc++ to the system, but conda-forge's libraries need a newer
one than manylinux has. A second libstdc++ in a process is safe only if it shares no symbol with the
first, which PyTorch uses. So the wheel's C++ symbols and their versions get names of their own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# Exceptions and ending threads must all go through one unwinder.
SYSTEM_LIBRARIES = {"libgcc_s.so.1"}

# Each new name is as long as the old, so no table of the file moves.
VERSIONS = {b"GLIBCXX_3.4": b"PPL_CXX_3.4", b"CXXABI_1.3": b"PPLABI_1.3"}

TERMINALS = ("alacritty", "dumb", "foot", "linux", "rxvt", "screen", "tmux", "vt100", "xterm")


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def join(wheels: list[Path], tree: Path) -> list[Path]:
    """Unpacks them over each other, and returns the binaries."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tree)
    (tree / "ppl/bin/ppl").chmod(0o755)
    return [tree / "ppl/bin/ppl", *tree.rglob("*.so")]


def linked_libraries(binaries: list[Path], prefix: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (/.*) \(0x", run("ldd", *binaries))
    paths = {name: Path(path).resolve() for name, path in found if name not in SYSTEM_LIBRARIES}
    return {name: path for name, path in paths.items() if path.is_relative_to(prefix)}


def defined_symbols(binary: Path) -> set[str]:
    listing = run("x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", binary)
    return set(re.findall(r"^\w+ [^A] ([^@\s]+)", listing, re.MULTILINE))


def private_name(library: str) -> str:
    return library.replace(".so", "-ppl.so", 1)


def isolate(binaries: list[Path], libraries: dict[str, Path], tree: Path) -> None:
    """Has the binaries load each other, and share no C++ symbol with anything else."""
    symbols = defined_symbols(libraries["libstdc++.so.6"])
    symbols |= {name for each in binaries for name in defined_symbols(each) if name[:2] == "_Z"}
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} ppl_{name}\n" for name in sorted(symbols))
        renames.flush()
        for binary in binaries:
            contents = binary.read_bytes()
            for old, new in VERSIONS.items():
                contents = contents.replace(old, new)
            binary.write_bytes(contents)
            run("patchelf", "--rename-dynamic-symbols", renames.name, binary)
            for needed in libraries.keys() & run("patchelf", "--print-needed", binary).split():
                run("patchelf", "--replace-needed", needed, private_name(needed), binary)
            folder = os.path.relpath(tree / "ppl/lib", binary.parent)
            # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
            run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{folder}", binary)


def licenses_of(package: dict[str, str], pattern: str) -> list[Path]:
    return [*Path(package["extracted_package_dir"], "info/licenses").glob(pattern)]


def copy_licenses(files: set[Path], prefix: Path, folder: Path) -> None:
    """Those of the packages that the files are from."""
    records = [json.loads(record.read_text()) for record in prefix.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    for package in records:
        if files.isdisjoint(prefix / name for name in package["files"]):
            continue
        own = folder / f"{package['name']}-{package['version']}"
        own.mkdir(parents=True)
        texts = licenses_of(package, "**/*")
        if "GCC-exception" in package["license"]:  # GCC's packages have the exception alone.
            texts += licenses_of(packages["binutils_impl_linux-64"], "COPYING3")
        texts += [prefix / name for name in package["files"] if name.startswith("share/licenses/")]
        texts = [text for text in texts if text.is_file()]
        if not texts:
            sys.exit(f"error: no license of {package['name']} is left: remove {prefix}, and retry")
        (own / "SPDX").write_text(package["license"] + "\n")
        for text in texts:
            shutil.copy(text, own)


def copy_terminals(prefix: Path, folder: Path) -> None:
    """For the REPL. This ncurses names its folders in hex, so it can't read a system's."""
    for entry in prefix.glob("share/terminfo/*/*"):
        if entry.name.startswith(TERMINALS):
            (letter := folder / f"{ord(entry.name[0]):02x}").mkdir(parents=True, exist_ok=True)
            shutil.copy(entry, letter)


def main(prefix: Path, platform: str, folder: Path, wheels: list[Path], tree: Path) -> None:
    binaries = join(wheels, tree)
    libraries = linked_libraries(binaries, prefix)
    for name, path in libraries.items():
        binaries.append(copy := tree / "ppl/lib" / private_name(name))
        run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", copy, path)
        run("patchelf", "--set-soname", copy.name, copy)
    isolate(binaries, libraries, tree)
    copy_terminals(prefix, tree / "ppl/terminfo")

    (metadata,) = tree.glob("*.dist-info")
    compiled_in = ["CLI/CLI.hpp", "hwy/highway.h", "nlohmann/json.hpp", "pybind11/pybind11.h"]
    files = {*libraries.values(), *(prefix / "include" / name for name in compiled_in)}
    files.add(prefix / "targets/x86_64-linux/lib/libcudart_static.a")
    copy_licenses(files, prefix, metadata / "licenses")

    # A name can pair only each Python with each ABI, so the tags do too. None is free-threaded.
    pythons = [wheel.name.split("-")[2] for wheel in wheels]
    tags = "".join(f"Tag: {python}-{abi}-{platform}\n" for python in pythons for abi in pythons)
    description = metadata / "WHEEL"
    description.write_text(re.sub(r"(Tag: .*\n)+", tags, description.read_text()))
    folder.mkdir(parents=True)
    run("wheel", "pack", tree, "--dest-dir", folder)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    prefix, platform, folder, *wheels = sys.argv[1:]
    with tempfile.TemporaryDirectory() as tree:
        main(Path(prefix).resolve(), platform, Path(folder), [*map(Path, wheels)], Path(tree))
