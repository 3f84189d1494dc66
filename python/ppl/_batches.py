"""A step's samples, from Python's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Optional, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

IGNORED = -100  # A target that doesn't count in the loss.

Integers = Optional[NDArray[np.int32]]


@dataclass(frozen=True)
class Batch:
    """A row for each of the `global_batch` samples.

    Alone, `tokens` has `seq_len + 1` in a row, and each is the target of the one before it. With
    `targets`, both have `seq_len`. So has `documents`, in which a new number starts a document.
    """

    tokens: ArrayLike
    targets: ArrayLike | None = None
    documents: ArrayLike | None = None


BatchLike = Union[Batch, Mapping[str, ArrayLike], ArrayLike]


def flattened(name: str, rows: ArrayLike | None, shape: tuple[int, int]) -> Integers:
    if rows is None:
        return None
    array = np.asarray(rows)
    if array.dtype.kind not in "iu":
        raise TypeError(f"`{name}` takes integers, but was given {array.dtype.name}")
    if array.shape != shape:
        raise ValueError(f"`{name}` has shape {array.shape}, but the step needs {shape}")
    narrow = array.astype(np.int32, order="C")
    if (changed := np.argwhere(narrow != array)).size:
        row, column = changed[0]
        raise ValueError(f"`{name}[{row}, {column}]` is {array[row, column]}, which passes 32 bits")
    return narrow.ravel()


def fields_of(batch: BatchLike, samples: int, seq_len: int) -> tuple[Integers, Integers, Integers]:
    if isinstance(batch, Mapping):
        if "tokens" not in batch or batch.keys() - {"tokens", "targets", "documents"}:
            raise TypeError(
                f"a batch has `tokens`, and perhaps `targets` and `documents`, but not {[*batch]}"
            )
        batch = Batch(**batch)
    elif not isinstance(batch, Batch):
        batch = Batch(batch)
    return (
        flattened("tokens", np.asarray(batch.tokens), (samples, seq_len + (batch.targets is None))),
        flattened("targets", batch.targets, (samples, seq_len)),
        flattened("documents", batch.documents, (samples, seq_len)),
    )
