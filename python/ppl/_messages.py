"""ppl's errors and warnings, with their places."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from ppl import _native

Kind = Literal["failure", "elsewhere", "abandoned"]


@dataclass(frozen=True)
class Message:
    """An error or a warning. If it is about no place, `file` is empty."""

    headline: str
    file: str
    line: int
    column: int
    text: str  # All of it, with the source lines, as the command prints it.

    def __str__(self) -> str:
        return self.text.rstrip("\n")


class Error(Exception):
    """A mistake in the program or its data, or a failure of a file or the machine."""

    def __init__(self, message: Message, kind: Kind = "failure") -> None:
        super().__init__(message, kind)
        self.message, self.kind = message, kind
        self.headline, self.file = message.headline, message.file
        self.line, self.column = message.line, message.column

    def __str__(self) -> str:
        return str(self.message).removeprefix("error: ")


class ProgramWarning(UserWarning):
    """What the command would print as a warning or a note."""


def message_of(fields: dict[str, Any]) -> Message:
    """A file's name may be any bytes, and a headline may quote one."""
    headline, file = fields["headline"].decode(errors="replace"), os.fsdecode(fields["file"])
    return Message(headline, file, fields["line"], fields["column"], fields["text"])


def error_of(kind: Kind, fields: dict[str, Any]) -> Error:
    return Error(message_of(fields), kind)


def warn(messages: Iterable[object] = ()) -> None:
    """Issues these, and the remarks of ppl's threads, at the caller of a public function."""
    for message in [*messages, *_native.take_notices()]:
        warnings.warn(str(message).removeprefix("warning: ").rstrip(), ProgramWarning, stacklevel=3)
