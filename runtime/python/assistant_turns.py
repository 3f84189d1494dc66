"""Finds the assistant's turns in the text that a chat template makes of a conversation.

Rendering one message after another won't do: templates drop earlier reasoning, or move the system
prompt to the last question, so the text of a conversation's start is not the start of its text.
Instead the whole is rendered once more, with a mark at the end of each field. Where the marks come
out tells where each message is, and a mark that doesn't come out tells that its field was dropped.
"""

from __future__ import annotations

import bisect
import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

from child import Refusal
from templates import Template

Message = dict[str, Any]

# Templates know reasoning by any of these names.
REASONING = ("reasoning_content", "thinking", "reasoning")
INLINE_REASONING = "<think>"  # As a field: the reasoning that the content itself has.
INDEX_DIGITS = 8


@dataclass(frozen=True)
class Field:
    """A text of a message, which can carry a mark."""

    message: int
    name: str
    call: int = 0  # Which of the `tool_calls`.


def text_of(content: Any) -> str:
    """Empty for what is neither a string nor a list of parts, such as a tool's result."""
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        return "".join(str(part["text"]) for part in content)
    return content if isinstance(content, str) else ""


def fields_of(messages: list[Message]) -> list[Field]:
    fields = []
    for i, message in enumerate(messages):
        for name in ("reasoning_content", "content"):
            if text_of(message.get(name, "")).strip():
                fields.append(Field(i, name))
        if message["role"] == "assistant" and isinstance(message["content"], str):
            thought = message["content"].rpartition("</think>")[0]
            if thought.rpartition("<think>")[2].strip():
                fields.append(Field(i, INLINE_REASONING))
        fields += [Field(i, "tool_calls", k) for k in range(len(message.get("tool_calls", [])))]
    return fields


def with_mark(value: Any, mark: str) -> Any:
    """The mark goes before any final space, which the template may trim."""
    if isinstance(value, str):
        body = value.rstrip()
        return body + mark + value[len(body) :]
    last = max(i for i, part in enumerate(value) if part["text"].strip())
    part = value[last] | {"text": with_mark(value[last]["text"], mark)}
    return [*value[:last], part, *value[last + 1 :]]


class Rendering:
    """A conversation's text, and where each of its fields ends there."""

    def __init__(self, template: Template, messages: list[Message], variables: Message) -> None:
        self.template = template
        self.messages = messages
        self.variables = variables
        self.text = template.render(messages, variables)
        # Digits pass through every filter. No end of these is also their start.
        self.stem = "90817263"
        while self.stem in self.text + str(messages):
            self.stem += "1"

        self.fields = fields_of(messages)
        self.marked = self.mark(self.fields)
        text, self.ends = self.render_marked(self.marked)
        if text != self.text:
            # The template tests the end of some field, which must then do without a mark.
            harmless = [
                f for f in self.fields if self.render_marked(self.mark([f]))[0] == self.text
            ]
            self.fields = harmless
            self.marked = self.mark(harmless)
            text, self.ends = self.render_marked(self.marked)
        if text != self.text:
            raise Refusal("writes the messages so that the assistant's turns can't be found")

    def mark(self, fields: list[Field]) -> list[Message]:
        numbers = {field: number for number, field in enumerate(self.fields)}
        marked = [dict(message) for message in self.messages]
        for field in fields:
            mark = f"{self.stem}{numbers[field]:0{INDEX_DIGITS}}"
            message = marked[field.message]
            if field.name == "tool_calls":
                calls = message["tool_calls"] = list(message["tool_calls"])
                function = calls[field.call]["function"]
                renamed = function | {"name": function["name"] + mark}
                calls[field.call] = calls[field.call] | {"function": renamed}
            elif field.name == INLINE_REASONING:
                thought, *rest = message["content"].rpartition("</think>")
                message["content"] = "".join([with_mark(thought, mark), *rest])
            else:
                names = REASONING if field.name in REASONING else [field.name]
                message.update(dict.fromkeys(names, with_mark(message[field.name], mark)))
        return marked

    def render_marked(
        self, messages: list[Message], prompt: bool = False
    ) -> tuple[str, dict[Field, int]]:
        """The text without its marks, and where each first was. A tool's name may recur."""
        text = self.template.attempt(messages, self.variables, prompt)
        parts = re.split(f"{self.stem}([0-9]{{{INDEX_DIGITS}}})", text)
        ends: dict[Field, int] = {}
        size = 0
        for before, number in zip(parts[:-1:2], parts[1::2]):
            size += len(before)
            ends.setdefault(self.fields[int(number)], size)
        return "".join(parts[::2]), ends

    def refuse_dropped_fields(self) -> None:
        """A template may drop the words beside a call, and what it shows only while it is new."""
        dropped = {}  # The last of each kind.
        for field in self.fields:
            message = self.messages[field.message]
            beside_call = field.name in ("content", INLINE_REASONING) and "tool_calls" in message
            if field not in self.ends and not beside_call:
                dropped[field.name, message["role"]] = field
        for (name, role), field in dropped.items():
            later = range(field.message, len(self.messages))
            turn = next((i for i in later if self.messages[i]["role"] == "assistant"), None)
            if turn is None:
                continue  # Nothing is trained after it.
            own = turn == field.message
            if field not in self.render_marked(self.marked[: turn + own], prompt=not own)[1]:
                raise Refusal(
                    f"leaves out `{name}` of message {field.message + 1} ({role}): use a template "
                    "that has it, or remove it with a `format`"
                )


@dataclass(frozen=True)
class Endings:
    """How a template ends the assistant's turns."""

    tokens: re.Pattern[str]  # All the added ones.
    stops: set[str]
    of_a_call: str | None  # Other tokens come before it, around the arguments.


class Turns:
    """Each turn runs from where a prompt for it would end, through the token that ends it."""

    def __init__(self, rendering: Rendering, endings: Endings) -> None:
        self.rendering = rendering
        self.text = rendering.text
        self.endings = endings
        self.fields = sorted(rendering.ends, key=rendering.ends.__getitem__)
        self.places = [rendering.ends[field] for field in self.fields]
        # Of each message that has a mark, the last.
        self.last = {field.message: field for field in self.fields}
        # By a role: the text from the end of such a message to the end of a prompt, and how much
        # of that must be found for it to serve again.
        self.headers: dict[str, tuple[str, int]] = {}

    def span(self, index: int) -> tuple[int, int, str]:
        """Its start, its end and the token there."""
        start = self.start(index)
        words_end = self.rendering.ends[self.last[index]] if index in self.last else start
        following = bisect.bisect_right(self.places, words_end)
        inside = self.fields[bisect.bisect_right(self.places, start) : following]
        if other := next((field for field in inside if field.message > index), None):
            raise Refusal(
                f"writes message {other.message + 1} inside the turn of message {index + 1}: give "
                "the words beside a call a message of their own"
            )
        limit = self.places[following] if following < len(self.places) else len(self.text)
        found = list(self.endings.tokens.finditer(self.text, words_end, limit))
        if not found:
            tail = json.dumps(self.text[words_end:limit][:60], ensure_ascii=False)
            raise Refusal(
                f"follows the assistant's turn with {tail}, which holds no special token of the "
                "tokenizer, so the model would not learn to stop: name a template that ends each "
                "turn with one, with `tokenizer(DIR, template = FILE)`"
            )
        stops = [token for token in found if token[0] in self.endings.stops]
        if calls := self.rendering.messages[index].get("tool_calls"):
            ending = self.endings.of_a_call or ""
            quoted = json.dumps(calls[-1], ensure_ascii=False).count(ending)
            stops = [token for token in found if token[0] == ending][quoted:] or stops
        stop = (stops or found)[0]
        return min(start, words_end), stop.end(), stop[0]

    def end_of_match(self, other: str, begin: int) -> int:
        """How far the text agrees with the other from there on."""
        pairs = zip(other, self.text[begin : begin + len(other)])
        return begin + sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def start(self, index: int) -> int:
        rendering = self.rendering
        before = next((self.last[i] for i in reversed(range(index)) if i in self.last), None)
        anchor = rendering.ends[before] if before else 0
        role = rendering.messages[index - 1]["role"] if index - 1 in self.last else ""
        header, enough = self.headers.get(role, (None, 0))
        if header is None or not role or self.end_of_match(header, anchor) < anchor + enough:
            prompt, ends = rendering.render_marked(rendering.marked[:index], prompt=True)
            if not prompt or (before and before not in ends):
                return self.first_word(index) or self.refuse(index)
            earlier, header = header, prompt[ends[before] if before else 0 :]
            found = self.end_of_match(header, anchor) - anchor
            self.headers[role] = header, found if header == earlier else len(header)

        # A prompt may go on where a past turn doesn't, as with an opening <think>.
        start = self.end_of_match(header, anchor)
        first_word = self.first_word(index) or start
        if start < anchor + len(header):
            return min(start, first_word)
        prompts = "add_generation_prompt" in rendering.template.source
        return first_word if not prompts and self.text[start:first_word].strip() else start

    def first_word(self, index: int) -> int | None:
        """Where the message's content starts, if it comes first, and is written as it is."""
        ends = self.rendering.ends
        end = ends.get(Field(index, "content"))
        words = text_of(self.rendering.messages[index]["content"]).strip()
        if end is None or not self.text.endswith(words, 0, end):
            return None
        others = (Field(index, "reasoning_content"), Field(index, "tool_calls"))
        return None if any(ends.get(field, end) < end for field in others) else end - len(words)

    def refuse(self, index: int) -> int:
        raise Refusal(f"writes no prompt for message {index + 1}, so its start can't be found")
