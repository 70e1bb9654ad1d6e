"""Read the prompts of a sampling task."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import Any

from ..common.size_limits import MAX_PROMPTS, refuse_above
from ..errors import InputError
from ..transfer.task import Prompt
from .spreadsheets import column_name
from .tables import read_rows
from .text_files import read_lines, suffix_of


def read_prompts(path: Path, column: str | None = None, chat: bool = False) -> list[Prompt]:
    """From `column`, by default "prompt" or "messages". With `chat`, text is a user's message."""
    prompts: list[Prompt]
    if suffix_of(path) == ".txt":
        lines = (line.removesuffix("\n") for line in read_lines(path) if line.strip())
        prompts = list(islice(lines, MAX_PROMPTS + 1))
        refuse_above(len(prompts), MAX_PROMPTS, "prompts", str(path))
        if not prompts:
            raise InputError(f"{path} has no prompts. Write one on each line.")
    else:
        names = [column_name(column)] if column else ["prompt", "messages"]
        wanted = f"a column named {' or '.join(names)} (set `column` for another)"
        rows = read_rows(path, lambda header: any(name in header for name in names), wanted)
        prompts = [_prompt(place, row, names, wanted) for place, row in rows]
    return [[{"role": "user", "content": p}] if chat and isinstance(p, str) else p for p in prompts]


def _prompt(place: str, row: Any, names: list[str], wanted: str) -> Prompt:
    value = row
    if isinstance(row, dict):
        present = [name for name in names if row.get(name) not in (None, "")]
        if len(present) != 1:
            problem = (
                "both a prompt and messages; set `column`" if present else f"nothing in {wanted}"
            )
            raise InputError(f"{place} has {problem}.")
        value = row[present[0]]
        if present == ["messages"] and isinstance(value, str):
            try:
                value = json.loads(value)
            except ValueError:
                value = None
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return value
    raise InputError(
        f"{place}: a prompt must be some text, or a list of messages that each have a "
        '"role" and a "content" as text.'
    )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(value.get(k), str) for k in ("role", "content")
    )
