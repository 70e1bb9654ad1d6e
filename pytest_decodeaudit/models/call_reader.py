"""Read a local model's tool calls out of its reply, by a response template of transformers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import InputError
from ..sources.calls import ToolCall, read_calls, strict_json
from ..sources.sample import Generation
from ..sources.thinking import split_thought
from .prompting import Prompter

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
# Hermes' format, which Qwen, Granite and SmolLM3 write too.
_TAGGED_JSON = {
    "start_anchor_pattern": r"\Z",
    "fields": {"tool_calls": {"open": _OPEN, "close": _CLOSE}, "content": {}},
}
_THOUGHTS = ("thinking", "reasoning", "reasoning_content")
_NAME = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"\\]+)"')

_TOOL = {"name": "look_up", "description": "Look up a word.", "parameters": {"type": "object"}}
_WORD = "zyzzyva"
_CALL = {"name": "look_up", "arguments": {"word": _WORD}}
_ASKED = [{"role": "user", "content": "What does it mean?"}]


class CallReader:
    """By the user's `template`, or else the tokenizer's, or else for `<tool_call>` tags."""

    def __init__(self, prompter: Prompter, template: Mapping[str, Any] | None) -> None:
        self._tokenizer, self._source = prompter.tokenizer, prompter.spec.source
        self._stated = template or getattr(self._tokenizer, "response_template", None)
        self._unparsed = _with_calls_as_text(self._stated or _TAGGED_JSON, self._source)
        self._reads_thoughts = not self._unparsed["fields"].keys().isdisjoint(_THOUGHTS)
        specials = sorted(self._tokenizer.all_special_tokens, key=len, reverse=True)
        added = getattr(self._tokenizer, "added_tokens_decoder", {}).values()
        specials += [token.content for token in added if token.special]
        self._special = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        self._require_readable(prompter)

    def _require_readable(self, prompter: Prompter) -> None:
        """Have the chat template write a call, and see that it is read back."""
        tools = [{"type": "function", "function": _TOOL}]
        try:
            for template in filter(None, (self._stated, self._unparsed)):
                self._tokenizer.parse_response("", schema=template, prefix="")
        except ValueError as error:
            if "fields missing" not in str(error):
                raise InputError(f"The response_template of {self._source}: {error}.") from None
        prompt, reply = prompter.example_call(_ASKED, _CALL, tools)
        if _WORD in reply:
            calls = self.read(Generation(reply, "stop"), prompt, tools).calls
            is_readable = any({"name": c.name, "arguments": c.arguments} == _CALL for c in calls)
        else:
            is_readable = bool(self._stated) or _OPEN in str(self._tokenizer.chat_template)
        if not is_readable:
            how = "its response_template says" if self._stated else f"JSON in {_OPEN} tags"
            raise InputError(
                f"The tool calls of {self._source} cannot be read: its chat template does not "
                f"write them as {how}. Give the model a `response_template` that reads them, or "
                "audit it on its server."
            )

    def read(self, reply: Generation, prompt: str, tools: Any) -> Generation:
        """Part the calls from the text. That has its special tokens, as tags may be among them."""
        answer = (
            reply.text if self._reads_thoughts else split_thought(reply.text, reply.opened_tag)[1]
        )
        if answer is None:  # a call within a thought is no call
            return reply
        prefix = prompt if self._stated else ""
        parts = self._tokenizer.parse_response(answer, schema=self._unparsed, prefix=prefix)
        raws = [part["raw"] for part in parts.get("tool_calls", ())]
        calls = tuple(map(_tagged_json, raws))
        if self._stated and raws:
            calls = self._by_the_template(answer, prefix, tools, raws)
        thought = "".join(str(parts.get(name) or "") for name in _THOUGHTS)
        text = self._special.sub("", str(parts.get("content") or ""))
        if reply.after_stop and calls and calls[-1].arguments is None:
            reply = reply._replace(finish="length")  # a stop string cut the call
        if self._reads_thoughts:
            return reply._replace(text=text, reasoning=thought, opened_tag="", calls=calls)
        return reply._replace(text=reply.text.removesuffix(answer) + text, calls=calls)

    def _by_the_template(
        self, answer: str, prefix: str, tools: Any, raws: Sequence[str]
    ) -> tuple[ToolCall, ...]:
        """Unless it reads a call for each of `raws`, nothing is known of any."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            whole = self._tokenizer.parse_response(answer, self._stated, prefix=prefix, tools=tools)
            if len(calls := read_calls(_flat(whole["tool_calls"]))) >= len(raws):
                return calls
        return tuple(ToolCall(None, None, raw) for raw in raws)


def _with_calls_as_text(template: Any, source: str) -> dict[str, Any]:
    """transformers raises on a malformed call, so a first pass only finds where the calls lie."""
    fields = template.get("fields") if isinstance(template, Mapping) else None
    if not (
        isinstance(fields, Mapping)
        and all(isinstance(fields.get(n), Mapping) for n in ("content", "tool_calls"))
    ):
        raise InputError(
            f"The response_template of {source} needs the `fields` content and tool_calls."
        )
    edges = {k: v for k, v in fields["tool_calls"].items() if k.startswith(("open", "close"))}
    calls = edges | {"repeats": True, "transform": {"raw": "{content}"}}
    # Text on both sides of a call counts, where the default would keep only the last.
    content = {"repeats": True, "join": "\n", **fields["content"]}
    optional = {name: {**field, "optional": True} for name, field in fields.items()}
    return {**template, "fields": optional | {"tool_calls": calls, "content": content}}


def _flat(calls: Any) -> list[Any]:
    """One pair of tags may hold a list of calls."""
    return [c for one in calls for c in _flat(one)] if isinstance(calls, list) else [calls]


def _tagged_json(raw: str) -> ToolCall:
    with suppress(ValueError):
        if isinstance(call := strict_json(raw), dict):
            arguments = call.get("arguments")
            return ToolCall.of(
                call.get("name"), arguments if isinstance(arguments, dict) else None, raw
            )
    # With a second name in it, it may be two calls, and neither name speaks for it.
    named = _NAME.match(raw) if raw.count('"name"') == 1 else None
    return ToolCall(named[1] if named else None, None, raw)
