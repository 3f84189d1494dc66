"""Turns conversations into text, and says which of it the assistant wrote.

The first request is the tokenizer: its `templates` by name, its `special_tokens` as templates see
them, all its `added_tokens`, and the `stops` among them that its folder names. Each further request
has a `template`'s name, `messages`, which of them are `trained`, and other `variables`. Its reply
has the text's `parts`, of which every second counts in the loss, and the `stops` that end those.
A request may instead have a user's `question`, and its one part is the prompt for the answer.
"""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

import child
from assistant_turns import REASONING, Endings, Message, Rendering, Turns, text_of
from child import Refusal
from templates import MEMORY_GIB, Template

WORDS = "That one."
QUESTION = {"role": "user", "content": "Which?"}
ANSWER = {"role": "assistant", "content": WORDS}
ARGUMENTS = {"which": WORDS}


def calling(arguments: Any, content: str | None = "") -> Message:
    function = {"name": "pick_one", "arguments": arguments}
    call = {"id": "call12345", "type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def ending_with(role: str, content: Any) -> list[Message]:
    """A short conversation that has such a message."""
    message = {"role": role, "content": content}
    if role == "tool":
        return [QUESTION, calling({}), message | {"tool_call_id": "call12345"}]
    return {"user": [message], "assistant": [QUESTION, message]}.get(role, [message, QUESTION])


class Chats:
    """One template, and what trial conversations show of the forms that it was written for."""

    def __init__(self, name: str, tokenizer: dict[str, Any]) -> None:
        self.template = Template(tokenizer["templates"][name], tokenizer["special_tokens"])
        tokens = sorted(filter(str.strip, tokenizer["added_tokens"]), key=len, reverse=True)
        self.tokens = re.compile("|".join(map(re.escape, tokens)) or "(?!)")

        part = {"type": "text", "text": WORDS}
        self.takes_parts = {
            role
            for role in ["system", "developer", "user", "assistant", "tool"]
            if WORDS in (text := self.trial(*ending_with(role, [part])))
            and not any(spelled in text for spelled in [str(part), json.dumps(part)])
        }
        self.takes_values = json.dumps(ARGUMENTS) in self.trial(*ending_with("tool", ARGUMENTS))
        # Some templates know a call by its content being null.
        forms = [ARGUMENTS, json.dumps(ARGUMENTS)]
        with_words = any("pick_one" in self.trial(QUESTION, calling(form)) for form in forms)
        self.no_words = "" if with_words else None
        # OpenAI's arguments are JSON in a string, which `tojson` would quote a second time.
        as_record, as_json = (calling(form, self.no_words) for form in forms)
        self.takes_json = json.dumps(ARGUMENTS) in self.trial(QUESTION, as_json)
        text = self.trial(QUESTION, as_record)
        self.takes_records = WORDS in text and str(ARGUMENTS) not in text
        call = as_json if self.takes_json else as_record
        after_call = self.tokens.findall(self.trial(QUESTION, call).partition(WORDS)[2])

        # A turn ends at its first token, unless more lead straight on to a stop of the folder's.
        between = self.tokens_after_answer(QUESTION, ANSWER, QUESTION)
        stops = set(tokenizer["stops"])
        if not stops.intersection(between):
            stops.update(between[:1])
        self.stops = {stop for stop in stops if stop in tokens}
        of_a_call = [token for token in after_call if token in stops] or after_call[-1:]
        self.endings = Endings(self.tokens, stops, next(iter(of_a_call), None))
        # A model writes the newest turn, so it must not stop at what ends only earlier ones.
        last = self.tokens_after_answer(QUESTION, ANSWER)
        self.ends_of_the_past = set(between[:1]) - set(last) if last else set()

    def trial(self, *messages: Message) -> str:
        return self.template.attempt(list(messages), {})

    def tokens_after_answer(self, *messages: Message) -> list[str]:
        """The first, and those that follow it with no text between."""
        text = self.trial(*messages).partition(WORDS)[2]
        tokens = []
        token = self.tokens.search(text)
        while token:
            tokens.append(token[0])
            token = self.tokens.match(text, token.end())
        return tokens

    def adapt(self, message: Message) -> Message:
        """Puts the message in the form that the template was written for."""
        if message["role"] == "developer" and "developer" not in self.template.source:
            message["role"] = "system"
        if message["role"] not in self.takes_parts:
            message["content"] = text_of(message["content"])
        if "tool_result" in message:
            value = message.pop("tool_result")
            message["content"] = (
                value if self.takes_values else json.dumps(value, ensure_ascii=False)
            )
        if "reasoning_content" in message:
            message.update(dict.fromkeys(REASONING, message["reasoning_content"]))
        calls = message.get("tool_calls", [])
        if calls and not message["content"] and self.endings.of_a_call:
            message["content"] = self.no_words
        for function in (call["function"] for call in calls):
            arguments = function.get("arguments")
            if isinstance(arguments, str) and not self.takes_json:
                with contextlib.suppress(ValueError):  # Some tools take plain text, such as code.
                    function["arguments"] = json.loads(arguments or "{}")
            elif isinstance(arguments, dict) and self.takes_json and not self.takes_records:
                function["arguments"] = json.dumps(arguments, ensure_ascii=False)
        return message

    def prompt(self, question: str) -> dict[str, list[str]]:
        message = self.adapt({"role": "user", "content": question})
        return {
            "parts": [self.template.render([message], {}, prompt=True)],
            "stops": sorted(self.stops - self.ends_of_the_past),
        }

    def split(self, request: dict[str, Any]) -> dict[str, list[str]]:
        messages = [self.adapt(message) for message in request["messages"]]
        variables = request["variables"]
        rendering = Rendering(self.template, messages, variables)
        rendering.refuse_dropped_fields()
        for name in variables.keys() & {"tools", "documents"}:
            if self.template.attempt(messages, variables | {name: None}) == rendering.text:
                raise Refusal(
                    f"leaves out `{name}`: use a template that has them, or remove them with a "
                    "`format`"
                )

        turns = Turns(rendering, self.endings)
        parts, stops, done = [], set(), 0
        for index in request["trained"]:
            start, end, stop = turns.span(index)
            start = max(start, done)
            parts += [rendering.text[done:start], rendering.text[start:end]]
            stops.add(stop)
            done = max(end, done)
        return {
            "parts": [*parts, rendering.text[done:]],
            "stops": sorted(stops - self.ends_of_the_past),
        }


def main() -> None:
    child.limit_memory(MEMORY_GIB)
    requests = child.requests()
    tokenizer = next(requests)
    chats: dict[str, Chats] = {}
    for request in requests:
        try:
            name = request["template"]
            if name not in chats:
                chats[name] = Chats(name, tokenizer)
            own, question = chats[name], request.get("question")
            child.reply(own.split(request) if question is None else own.prompt(question))
        except Refusal as refusal:
            child.reply({"error": str(refusal)})
        except MemoryError:
            child.reply({"error": f"takes over {MEMORY_GIB} GiB of memory"})
