"""A row of a user's data: its id, its prompt, and all its fields."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..errors import InputError

Message = Mapping[str, Any]
Prompt = str | Sequence[Message]
# What is sent beside a prompt, such as its tools. See `sources.params`.
Params = Mapping[str, Any]
NO_PARAMS: Params = {}

_ABSENT = object()
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=1024)
def column_name(text: str) -> str:
    """The spelling in which names are compared: "Option A " is option_a."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


class Fields(dict[str, Any]):
    """A row's fields. Letter case does not matter, and "a.b" or "a[0]" reaches a nested one."""

    in_prompt: Sequence[str] = ()  # the fields that the task's template or column shows the model

    @property
    def written(self) -> Fields:
        """The cells as their file has them, before any column was made numbers or booleans."""
        return self

    def is_in_prompt(self, name: str) -> bool:
        """Whether the prompt shows this field, a part of it, or one that holds it."""
        paths = (zip(field_path(name), field_path(shown), strict=False) for shown in self.in_prompt)
        return any(all(column_name(a) == column_name(b) for a, b in path) for path in paths)

    def __missing__(self, name: str) -> Any:
        if (value := self.get(name, _ABSENT)) is _ABSENT:
            raise KeyError(name)
        return value

    def __contains__(self, name: object) -> bool:
        return self.get(str(name), _ABSENT) is not _ABSENT

    def get(self, name: str, default: Any = None) -> Any:
        value = _child(self, str(name))
        if value is _ABSENT and len(path := field_path(str(name))) > 1:
            value = self
            for part in path:
                value = _child(value, part)
        return default if value is _ABSENT else value


class TextCells(Fields):
    """The fields of a CSV or TSV row, in which every cell is text."""


def as_written(row: Mapping[str, Any]) -> Fields:
    """The cells as their file has them. A user may also call a detector with a plain dict."""
    return row.written if isinstance(row, Fields) else Fields(row)


@lru_cache(maxsize=1024)
def field_path(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^.\[\]]+", name))


def _child(parent: Any, name: str) -> Any:
    if isinstance(parent, str):  # a CSV cell holds nested fields as JSON
        with suppress(ValueError, RecursionError):
            parent = json.loads(parent)
    if isinstance(parent, dict):
        if dict.__contains__(parent, name):
            return dict.__getitem__(parent, name)
        wanted = column_name(name)
        return next((v for key, v in parent.items() if column_name(str(key)) == wanted), _ABSENT)
    if isinstance(parent, list) and name.isdecimal() and int(name) < len(parent):
        return parent[int(name)]
    return _ABSENT


@dataclass(frozen=True, eq=False, slots=True)
class Row:
    id: Any
    prompt: Prompt
    fields: Fields
    params: Params = field(default_factory=lambda: NO_PARAMS)

    @staticmethod
    def numbered(number: int, prompt: Prompt, fields: Fields, params: Params = NO_PARAMS) -> Row:
        """A row whose id is its field `id`, or else `number`."""
        own = fields.get("id") if fields else None
        return Row(number if own is None or own == "" else own, prompt, fields, params or NO_PARAMS)


class ChatText(str):
    """A chat as a detector sees it: the messages' texts joined, with `messages` and `system`."""

    messages: Sequence[Message]

    @property
    def system(self) -> str:
        return "\n\n".join(_content(m) for m in self.messages if m["role"] == "system")


def prompt_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    text = ChatText("\n\n".join(map(_content, prompt)))
    text.messages = prompt
    return text


def as_chat(prompt: Prompt) -> Sequence[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _content(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def checked_prompt(value: Any, place: str) -> Prompt:
    is_text = isinstance(value, str) and bool(value)
    is_chat = isinstance(value, list | tuple) and bool(value) and all(map(_is_message, value))
    if not (is_text or is_chat):
        raise InputError(
            f"{place}: a prompt must be some text, or a list of messages that each have a "
            '"role" and a "content" as text.'
        )
    if is_chat and value[-1].get("tool_calls"):
        raise InputError(
            f"{place} ends with a tool call, so the model would reply only after it. Move the last "
            "message's `tool_calls` to a field such as `expected`, and drop that message."
        )
    prompt: Prompt = value
    require_whole_characters(prompt_text(prompt), place)
    return prompt


def require_whole_characters(text: str, place: str) -> None:
    """Refuse a lone surrogate, which JSON can spell and no tokenizer takes."""
    if not text.isascii() and (half := _HALF_CHARACTER.search(text)):
        raise InputError(
            f"{place} holds half of a character, {half[0]!a}, as when text is cut inside an "
            "emoji. Remove it or restore the other half."
        )


def _is_message(value: Any) -> bool:
    if not isinstance(value, Mapping) or not isinstance(value.get("role"), str):
        return False
    content = value.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content)
    return isinstance(content, str) or (content is None and bool(value.get("tool_calls")))


def id_text(value: Any) -> str:
    """The same for 7, 7.0 and "7", which is one id as three kinds of file hold it."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
