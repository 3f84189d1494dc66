"""Turns conversations into text, and says which of it the assistant wrote.

The first request is the tokenizer: its `templates` by name, its `special_tokens` as templates see
them, all its `added_tokens`, and the `stops` among them that its folder names. Each further request
has a `template`'s name, `messages`, which of them are `trained`, and other `variables`. Its reply
has the text's `parts`, of which every second counts in the loss, and the `stops` that end those.
"""

import contextlib
import json
import re
from typing import Any

import child
from assistant_turns import REASONING, Message, Rendering, Turns, text_of
from child import Refusal
from templates import MEMORY_GIB, Template

QUESTION = {"role": "user", "content": "Which?"}
ANSWER = "That one."


class Chats:
    """One template, and what trial conversations show of it."""

    def __init__(self, name: str, tokenizer: dict[str, Any]) -> None:
        self.template = Template(tokenizer["templates"][name], tokenizer["special_tokens"])
        tokens = sorted(filter(str.strip, tokenizer["added_tokens"]), key=len, reverse=True)
        self.tokens = re.compile("|".join(map(re.escape, tokens)) or "(?!)")

        after_answer = self.try_answer(content=ANSWER).partition(ANSWER)[2]
        self.stops = {*tokenizer["stops"], *self.tokens.findall(after_answer)[:1]}

        parts = [{"type": "text", "text": ANSWER}]
        text = self.template.attempt([QUESTION | {"content": parts}], {})
        self.takes_parts = ANSWER in text and str(parts[0]) not in text

        # OpenAI's arguments are JSON in a string, which `tojson` would quote a second time.
        function = {"name": "pick", "arguments": '{"which": 1}'}
        call = {"id": "call12345", "type": "function", "function": function}
        self.takes_json = function["arguments"] in self.try_answer(content="", tool_calls=[call])

    def try_answer(self, **fields: Any) -> str:
        return self.template.attempt([QUESTION, {"role": "assistant", **fields}], {})

    def adapt(self, message: Message) -> Message:
        """Puts the message in the form that the template was written for."""
        if message["role"] == "developer" and "developer" not in self.template.source:
            message["role"] = "system"
        if not self.takes_parts:
            message["content"] = text_of(message["content"])
        if "reasoning_content" in message:
            message.update(dict.fromkeys(REASONING, message["reasoning_content"]))
        for call in [] if self.takes_json else message.get("tool_calls", []):
            function = call["function"]
            if isinstance(function.get("arguments"), str):
                with contextlib.suppress(ValueError):  # Some tools take plain text, such as code.
                    function["arguments"] = json.loads(function["arguments"] or "{}")
        return message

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

        turns = Turns(rendering, self.tokens, self.stops)
        parts, stops, done = [], [], 0
        for index in request["trained"]:
            start, end, stop = turns.span(index)
            start = max(start, done)
            parts += [rendering.text[done:start], rendering.text[start:end]]
            stops.append(stop)
            done = max(end, done)
        return {"parts": [*parts, rendering.text[done:]], "stops": sorted(set(stops))}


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
            child.reply(chats[name].split(request))
        except Refusal as refusal:
            child.reply({"error": str(refusal)})
        except MemoryError:
            child.reply({"error": f"takes over {MEMORY_GIB} GiB of memory"})
