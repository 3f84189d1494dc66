"""Evaluating, sampling and exporting the newest checkpoint."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ppl import _native
from ppl._calls import TIMEOUT_SECONDS, AnyPath, Device, interruptible, need
from ppl._messages import message_of, warn
from ppl._program import Program, snapshot
from ppl._team import Team, place_of


@dataclass(frozen=True)
class Validation:
    """The means over `data.validation`."""

    step: int  # Of the checkpoint, or 0 for the starting weights.
    values: dict[str, float]  # "val_loss", and "val_NAME" for each metric.


def evaluate(
    program: Program,
    *,
    device: Device = "auto",
    threads: int | None = None,
    timeout_seconds: float = TIMEOUT_SECONDS,
    team: Team | None = None,
) -> Validation:
    """Takes the weights of the newest checkpoint, or else the starting ones."""
    own, place = snapshot(program), place_of(team, (device, threads, timeout_seconds))

    def call() -> tuple[int, dict[str, float], list[dict[str, Any]]]:
        with place.lock:
            return _native.evaluate(own, place.setup, place.team)

    step, values, warnings = interruptible(place.setup, call)
    warn(map(message_of, warnings))
    return Validation(step, values)


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # Whole characters, so the start of one may wait for the next token.


class Generation(Iterator[Token]):
    """The tokens with which the model goes on. With `chat`, the prompt is a user's message."""

    def __init__(
        self,
        program: Program,
        prompt: str,
        *,
        chat: bool = False,
        tokens: int | None = None,
        temperature: float = 0,
        top_p: float = 1,
        seed: int = 0,
        device: Device = "auto",
        threads: int | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        team: Team | None = None,
    ) -> None:
        need("prompt", prompt, str, "a string")
        own, place = snapshot(program), place_of(team, (device, threads, timeout_seconds))

        def start() -> _native.Generation:
            with place.lock:
                fields = prompt, chat, tokens, temperature, top_p, seed
                return _native.Generation(own, place.setup, place.team, fields)

        self._native, self._lock = interruptible(place.setup, start), place.lock
        warn(map(message_of, self._native.warnings()))

    def __next__(self) -> Token:
        with self._lock:
            token = self._native.next()
        if token is None:
            raise StopIteration
        return Token(*token)


def generate(program: Program, prompt: str, **options: Any) -> str:
    """The whole text of a `Generation` with these options."""
    return "".join(token.text for token in Generation(program, prompt, **options))


@dataclass(frozen=True)
class Exported:
    checkpoint: Path
    step: int
    files: list[str]


def export(
    program: Program,
    folder: AnyPath,
    *,
    checkpoint: AnyPath | None = None,
    precision: Literal["fp32", "bf16"] = "fp32",
    shard_bytes: int = 5_000_000_000,
    tokenizer: AnyPath | None = None,
    adapter: bool = False,
    same_model: bool = False,
) -> Exported:
    """Writes the newest checkpoint as a Hugging Face folder, as `ppl export` does."""
    if precision not in ("fp32", "bf16"):
        raise ValueError(f'`precision` takes "fp32" or "bf16", but was given {precision!r}')
    request = folder, checkpoint, precision == "bf16", shard_bytes, tokenizer, adapter, same_model
    source, step, files, warnings = _native.export_model(snapshot(program), request)
    warn(map(message_of, warnings))
    return Exported(source, step, files)
