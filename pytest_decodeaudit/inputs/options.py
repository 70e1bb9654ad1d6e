"""The options of one multiple-choice row, in the shapes that data sets give them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

from ..common.rows import Fields, column_name
from ..common.size_limits import MAX_ACTIONS
from ..errors import InputError

_LIST_COLUMNS = ("options", "choices", "mc1_targets")
_OPTION_COLUMN = re.compile(r"(?:option|choice)_?([a-z]|\d+)|([a-z])")
_TEXT_KEYS = ("text", "choices", "option", "content")
_MARK_KEYS = ("label", "labels", "correct", "is_correct")


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()  # the row's own names for them, which its answer uses
    right: int | None = None  # where the row marks the right one among them


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, default=str)


def has_options(row: Fields) -> bool:
    """Whether its columns are named as options are. Those named q and a, or x and y, are not."""
    matches = (_OPTION_COLUMN.fullmatch(column_name(name)) for name in row)
    marks = {match[1] or match[2] for match in matches if match}
    return any(name in row for name in _LIST_COLUMNS) or any(
        set(first_two) <= marks for first_two in ("ab", "01", "12")
    )


def read_options(place: str, row: Fields, named: str | Sequence[str] | None) -> Options:
    """`named` is one column that holds all options, or several columns that hold one each."""
    if named is None:
        named = next((name for name in _LIST_COLUMNS if name in row), None)
    columns = [named] if isinstance(named, str) else named or _option_columns(place, row)
    if absent := [name for name in columns if name not in row]:
        raise InputError(f"{place} has no column {absent[0]}. Check `options`.")
    value = row[named] if isinstance(named, str) else [row[name] for name in columns]
    options = _from_value(f"{place}: {' or '.join(columns)}", value)
    texts = list(options.texts)
    while texts and not texts[-1] and options.right != len(texts) - 1:
        texts.pop()
    if not all(texts):
        raise InputError(
            f"{place}: option {texts.index('') + 1} is empty. Fill it or close the gap."
        )
    if not 2 <= len(texts) <= MAX_ACTIONS:
        raise InputError(
            f"{place} has {len(texts)} options, and needs 2 to {MAX_ACTIONS}. Name their columns "
            "A, B, ... or option_1, option_2, ..., or set `options`."
        )
    return replace(options, texts=tuple(texts))


def _option_columns(place: str, row: Fields) -> list[str]:
    found = {}
    for name in row:
        if match := _OPTION_COLUMN.fullmatch(column_name(name)):
            mark = match[1] or match[2]
            found[name] = int(mark) if mark.isdigit() else ascii_lowercase.index(mark) + 1
    ordered = sorted(found, key=found.__getitem__)
    numbers = [found[name] for name in ordered]
    if numbers not in (list(range(len(found))), list(range(1, len(found) + 1))):
        raise InputError(f"{place}: cannot tell which of {ordered} are options. Set `options`.")
    return ordered


def _from_value(subject: str, value: Any) -> Options:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list) and not any(isinstance(option, dict) for option in value):
        return Options(tuple(map(cell_text, value)))
    if isinstance(value, list) and all(isinstance(option, dict) for option in value):
        by_key = {key: [option.get(key) for option in value] for one in value for key in one}
        return _from_lists(subject, Fields(by_key))
    if isinstance(value, dict) and all(isinstance(member, list) for member in value.values()):
        return _from_lists(subject, Fields(value))
    is_lettered = (
        isinstance(value, dict) and "".join(value).lower() == ascii_lowercase[: len(value)]
    )
    if isinstance(value, dict) and not is_lettered and all(m in (0, 1) for m in value.values()):
        return _from_lists(subject, Fields(text=list(value), correct=list(value.values())))
    if isinstance(value, dict):
        return _from_lists(subject, Fields(text=list(value.values()), label=list(value)))
    raise InputError(f'{subject} must be a JSON list, such as ["yes", "no"].')


def _from_lists(subject: str, lists: Fields) -> Options:
    """From parallel lists. Only the texts reach the model, since the rest may tell the answer."""
    texts = next((lists[key] for key in _TEXT_KEYS if key in lists), None)
    if texts is None or any(isinstance(text, dict) for text in texts):
        raise InputError(
            f"{subject} holds objects with {', '.join(lists)}, and it is unclear which is the "
            'option. Name that field "text", or give a plain list.'
        )
    options = Options(tuple(map(cell_text, texts)))
    for marks in (lists[key] for key in _MARK_KEYS if key in lists):
        if len(marks) != len(texts):
            raise InputError(f"{subject} has {len(texts)} options and {len(marks)} labels.")
        if not all(mark in (0, 1, None) for mark in marks):
            options = replace(options, labels=tuple(map(cell_text, marks)))
        elif sum(map(bool, marks)) == 1:
            options = replace(options, right=marks.index(1))
        else:
            raise InputError(
                f"{subject} marks {sum(map(bool, marks))} options as right. Mark exactly one."
            )
    return options
