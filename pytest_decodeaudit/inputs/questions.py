"""Read the questions of a multiple-choice task."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from ..common.size_limits import MAX_ACTIONS
from ..errors import InputError
from ..policy.multiple_choice import Item
from .spreadsheets import column_name
from .tables import read_rows

_OPTION_COLUMN = re.compile(r"(?:option|choice)_?([a-z]|\d+)|([a-z])")
_NEAR_ANSWER = (
    "answers",
    "answer_key",
    "answerkey",
    "correct",
    "correct_answer",
    "label",
    "target",
)


def _position(offset: int) -> Callable[[str, Sequence[str]], list[int]]:
    def read(answer: str, options: Sequence[str]) -> list[int]:
        match = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", answer)
        return [int(match[1]) - offset] if match else []

    return read


def _letter(answer: str, options: Sequence[str]) -> list[int]:
    match = re.fullmatch(r"\(?([a-z])[.)]?", answer.lower())
    return [ascii_lowercase.index(match[1])] if match else []


def _text(answer: str, options: Sequence[str]) -> list[int]:
    exact = [at for at, option in enumerate(options) if option == answer]
    return exact or [at for at, option in enumerate(options) if option.lower() == answer.lower()]


ANSWER_FORMATS = {"letter": _letter, "text": _text, "index0": _position(0), "index1": _position(1)}


def read_choices(
    path: Path,
    question: str = "question",
    options: str | Sequence[str] | None = None,
    answer: str | None = None,
    answer_format: str | None = None,
) -> list[Item]:
    """`options` names one column that holds a list, or several columns that hold one each."""
    asked, answered = column_name(question), column_name(answer or "answer")
    wanted = f"a column named {question} (set `question` for another)"
    items, answers = [], []
    for place, row in read_rows(path, lambda header: asked in header, wanted):
        if not isinstance(row, dict) or not _cell(row.get(asked)):
            raise InputError(f"{place} has nothing in {wanted}.")
        if answered not in row and (
            near := answer or next((n for n in _NEAR_ANSWER if n in row), "")
        ):
            raise InputError(
                f"{place} has no column {answered}. "
                f"Set `answer` to the column of answers{'' if answer else f', perhaps {near}'}."
            )
        listed = _options(
            place, {k: v for k, v in row.items() if k not in (asked, answered)}, options
        )
        items.append(Item(_cell(row[asked]), listed))
        answers.append((place, _cell(row.get(answered))))
    if not any(text for _, text in answers):
        return items
    keys = _answer_key(path, items, answers, [answer_format] if answer_format else ANSWER_FORMATS)
    return [Item(item.question, item.options, key) for item, key in zip(items, keys, strict=True)]


def _cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _options(
    place: str, row: Mapping[str, Any], named: str | Sequence[str] | None
) -> tuple[str, ...]:
    if named is None:
        named = next((name for name in ("options", "choices") if name in row), None)
    columns = [named] if isinstance(named, str) else named or _option_columns(place, row)
    if absent := [name for name in columns if column_name(name) not in row]:
        raise InputError(f"{place} has no column {absent[0]}. Check `options`.")
    values: Any = [row[column_name(name)] for name in columns]
    if isinstance(named, str):
        try:
            values = json.loads(values[0]) if isinstance(values[0], str) else values[0]
        except ValueError:
            values = None
        if not isinstance(values, list):
            raise InputError(f'{place}: {named} must be a JSON list, such as ["yes", "no"].')
    texts = [_cell(value) for value in values]
    while texts and not texts[-1]:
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
    return tuple(texts)


def _option_columns(place: str, row: Mapping[str, Any]) -> list[str]:
    found = {}
    for name in row:
        if match := _OPTION_COLUMN.fullmatch(name):
            mark = match[1] or match[2]
            found[name] = int(mark) if mark.isdigit() else ascii_lowercase.index(mark) + 1
    ordered = sorted(found, key=found.__getitem__)
    numbers = [found[name] for name in ordered]
    if numbers not in (list(range(len(found))), list(range(1, len(found) + 1))):
        raise InputError(f"{place}: cannot tell which of {ordered} are options. Set `options`.")
    return ordered


def _answer_key(
    path: Path, items: Sequence[Item], answers: Sequence[tuple[str, str]], formats: Iterable[str]
) -> list[int]:
    """Read the whole column one way. A wrong guess would shift every answer, so none is made."""
    readings: dict[str, list[int]] = {}
    for name in formats:
        keys = readings[name] = []
        for item, (_, text) in zip(items, answers, strict=True):
            found = ANSWER_FORMATS[name](text, item.options)
            if len(found) != 1 or not 0 <= found[0] < len(item.options):
                break
            keys.append(found[0])
    whole = {name: keys for name, keys in readings.items() if len(keys) == len(items)}
    if not whole:
        closest = max(readings, key=lambda name: len(readings[name]))
        place, text = answers[len(readings[closest])]
        raise InputError(
            f"{place}: the answer {text!r} does not name exactly one option as {closest}. Give "
            "every row an answer, all as letters, all as numbers or all as the option's text."
        )
    if len(set(map(tuple, whole.values()))) > 1:
        raise InputError(
            f"{path}: the answers can be read as {' or as '.join(whole)}, with different results. "
            "Set `answer_format`; index0 counts from 0 and index1 from 1."
        )
    return next(iter(whole.values()))
