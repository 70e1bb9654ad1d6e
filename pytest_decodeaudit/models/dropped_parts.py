"""Refuse a chat template that leaves out tools, earlier calls or their results without a word."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..common.rows import Message
from ..errors import AuditError, InputError

Chat = tuple[Sequence[Message], Any]  # its messages and its tools


def rendered_whole(render: Callable[..., str], chat: Chat, subject: str, source: str) -> str:
    """The chat's text. A part that can be changed with no effect on it was dropped."""
    text = render(*chat)
    for what, changed in _with_a_part_changed(*chat):
        is_dropped = False
        with suppress(AuditError):  # a template that fails without that part does read it
            is_dropped = render(*changed) == text
        if is_dropped:
            raise InputError(
                f"{subject}: the chat template of {source} drops {what}, so the model would not "
                "see them. Audit a model whose template writes them."
            )
    return text


def involves_tools(messages: Sequence[Message], tools: Any) -> bool:
    return any(_with_a_part_changed(messages, tools))


def _with_a_part_changed(messages: Sequence[Message], tools: Any) -> Iterator[tuple[str, Chat]]:
    if tools:
        first, *others = tools
        renamed = {**first, "function": {**first["function"], "name": "_"}}
        yield "its tools", (messages, [renamed, *others])
    if any(message.get("tool_calls") for message in messages):
        bare = [{k: v for k, v in m.items() if k != "tool_calls"} for m in messages]
        spoken = [m | {"content": m.get("content") or ""} for m in bare]
        yield "its earlier tool calls", (spoken, tools)
    if any(message["role"] == "tool" for message in messages):
        other = {"content": "\N{REPLACEMENT CHARACTER}"}
        blank = [{**m, **other} if m["role"] == "tool" else m for m in messages]
        yield "its tools' results", (blank, tools)
