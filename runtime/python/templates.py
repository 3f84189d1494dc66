"""Renders a chat template as transformers does: in Jinja's sandbox, with the same functions."""

from __future__ import annotations

import json
import traceback
from datetime import datetime
from typing import Any, NoReturn

import child
from child import Refusal

jinja2 = child.require("jinja2")
extensions = child.require("jinja2.ext")
sandbox = child.require("jinja2.sandbox")

MEMORY_GIB = 1
SECONDS_OF_A_RENDERING = 3


class Generation(extensions.Extension):  # type: ignore[name-defined]
    """Accepts transformers' `{% generation %}` blocks, which change no text."""

    tags = frozenset(["generation"])

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def refuse_file(name: str) -> NoReturn:
    raise jinja2.TemplateError(f"it asks for the file {json.dumps(name)}, and may read none")


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML, and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def make_environment() -> Any:
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[Generation, extensions.loopcontrols],
        loader=jinja2.FunctionLoader(refuse_file),
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    # The last known way out of the sandbox, which 3.1.6 closed. Distributions mend older versions.
    if environment.from_string("{{ ('{0.__class__}' | attr('format'))(1) }}").render():
        raise Refusal(f"needs a jinja2 with a sound sandbox: {child.how_to_install('jinja2')}")
    return environment


def explain(error: Exception) -> Refusal:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    cause = f"it takes over {MEMORY_GIB} GiB of memory" if isinstance(error, MemoryError) else error
    return Refusal(f"fails{f' in its line {line}' if line else ''}: {str(cause)[:1000]}")


class Template:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.source = source
        self.special_tokens = special_tokens
        environment = make_environment()
        child.limit_time(SECONDS_OF_A_RENDERING)
        try:
            self.compiled = environment.from_string(source)
        except Exception as error:
            raise explain(error) from None

    def render(self, messages: list[Any], variables: dict[str, Any], prompt: bool = False) -> str:
        """With `prompt`, the text ends in the header of the assistant's next turn."""
        context = {"tools": None, "documents": None, **self.special_tokens, **variables}
        context.update(messages=messages, add_generation_prompt=prompt)
        child.limit_time(SECONDS_OF_A_RENDERING)
        chunks, size = [], 0
        try:
            for chunk in self.compiled.generate(context):
                chunks.append(chunk)
                size += len(chunk)
                if size > child.MAX_LINE_BYTES:
                    raise_exception(f"the text passes the limit of {child.MAX_LINE_BYTES} bytes")
        except Exception as error:
            raise explain(error) from None
        return "".join(chunks)

    def attempt(self, messages: list[Any], variables: dict[str, Any], prompt: bool = False) -> str:
        """Empty if the template fails, as it may on messages that the user didn't write."""
        try:
            return self.render(messages, variables, prompt)
        except Refusal:
            return ""
