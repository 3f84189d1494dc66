"""Turns a Parquet file into lines of JSON.

The parent opens the file, and hands it over as descriptor 3. Each reply is a row, as the list of
one object, and an empty list ends the file.
"""

import json
import os
import sys
from typing import Any

import child

MEMORY_GIB = 8
SECONDS_OF_A_BATCH = 60
ROWS_OF_A_BATCH = 64


def without_absent_fields(value: Any) -> Any:
    """A column of records has every field that any of them has, with null where one lacks it."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)  # A map comes as its pairs.
    if isinstance(value, dict):
        return {key: without_absent_fields(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_absent_fields(item) for item in value]
    return value


def spelled(value: Any) -> Any:
    """What JSON has no form for. Bytes that aren't text become a value that is no string."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"bytes": len(value)}


def send_rows(parquet: Any) -> None:
    with open(3, "rb") as stream:
        file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        for batch in file.iter_batches(ROWS_OF_A_BATCH, use_threads=False):
            for row in batch.to_pylist():
                fields = {name: without_absent_fields(value) for name, value in row.items()}
                line = json.dumps([fields], ensure_ascii=False, default=spelled)
                sys.stdout.buffer.write(line.encode() + b"\n")
            child.limit_time(SECONDS_OF_A_BATCH)


def main() -> None:
    # These would reserve memory for each core, which counts against the limit.
    os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system", OPENBLAS_NUM_THREADS="1")
    parquet = child.require("pyarrow.parquet")
    child.limit_memory(MEMORY_GIB)
    child.limit_time(SECONDS_OF_A_BATCH)
    try:
        send_rows(parquet)
        child.reply([])
    except MemoryError:
        child.reply({"error": f"takes over {MEMORY_GIB} GiB of memory"})
    except Exception as error:
        child.reply({"error": f"fails: {error}"})
