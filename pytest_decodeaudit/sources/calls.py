"""A tool call, and how servers, tables and adapters write a list of them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_CALL_LINE = re.compile(r'^\{"name": .*', re.M)
_JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*+"?')


@dataclass(frozen=True)
class ToolCall:
    """A malformed call is still a call. What cannot be read of it is None, and `raw` keeps it."""

    name: str | None
    arguments: dict[str, Any] | None
    raw: str = ""  # a server's text of the arguments; of a local model, all between the call's tags

    @staticmethod
    def of(name: Any, arguments: Any, raw: str | None = None) -> ToolCall:
        """`arguments` are an object, or its JSON text."""
        is_text = isinstance(arguments, str)
        if raw is None:
            raw = arguments if is_text else as_json(arguments)
        if is_text:
            with suppress(ValueError):
                arguments = strict_json(arguments)
        return ToolCall(
            name if isinstance(name, str) and name else None,
            dict(arguments) if isinstance(arguments, Mapping) else None,
            raw,
        )

    @property
    def line(self) -> str:
        """The call as it stands in a completion. Arguments that cannot be read stay text."""
        arguments = self.raw if self.arguments is None else self.arguments
        return as_json({"name": self.name, "arguments": arguments})


def with_call_lines(text: str, calls: Sequence[ToolCall]) -> str:
    """A completion, in which a pattern also finds the calls' arguments."""
    return "\n".join(
        filter(None, [text.rstrip() if calls else text, *(call.line for call in calls)])
    )


def escaped_texts(completion: str) -> Iterator[str]:
    """The texts that a completion's calls hold with escapes, such as \\n, as a tool gets them."""
    for line in _CALL_LINE.findall(completion):
        for text in _JSON_TEXT.findall(line):
            if "\\" in text:
                with suppress(ValueError):
                    yield json.loads(text)


def assistant_message(text: str, calls: Sequence[ToolCall], earlier: int = 0) -> dict[str, Any]:
    """In OpenAI's format. Ids count on from `earlier` calls, as a server's differ in each run."""
    listed = []
    for number, call in enumerate(calls, earlier + 1):
        arguments = call.raw if call.arguments is None else as_json(call.arguments)
        function = {"name": call.name or "", "arguments": arguments}
        listed.append({"id": f"call{number:05}", "type": "function", "function": function})
    if not listed:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": text or None, "tool_calls": listed}


def read_calls(listed: Any) -> tuple[ToolCall, ...]:
    """From one call or a list: each is OpenAI's, {name, arguments} or a ToolCall.

    Raises ValueError for anything else.
    """
    listed = from_cell(listed)
    entries = [listed] if isinstance(listed, Mapping | ToolCall) else listed
    if not isinstance(entries, list | tuple):
        raise ValueError("its tool calls are no list")
    return tuple(map(_call, entries))


def _call(entry: Any) -> ToolCall:
    if isinstance(entry, ToolCall):
        return entry
    function = entry.get("function", entry) if isinstance(entry, Mapping) else None
    if not isinstance(function, Mapping) or "arguments" not in function:
        raise ValueError("a tool call has no `arguments`")
    return ToolCall.of(function.get("name"), function.get("arguments"))


def from_cell(cell: Any) -> Any:
    """The list or object in a cell, which a CSV file holds as JSON or as pandas prints it."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return strict_json(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell.strip())
    return cell.tolist() if hasattr(cell, "tolist") else cell


def strict_json(text: str) -> Any:
    """Raises ValueError for NaN, which other languages' parsers refuse, and for endless nesting."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no JSON")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_listed)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def json_key(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0 but not true, and an object's order does not count."""
    if isinstance(value, Mapping):
        return frozenset((name, json_key(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(json_key, value))
    return (bool, value) if isinstance(value, bool) else value
