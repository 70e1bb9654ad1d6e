"""The options of multiple-choice rows, and which of them each row's answer names."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from ..common.rows import Fields, column_name
from ..common.validation import MAX_ACTIONS
from ..errors import InputError

_SHAPES = (
    'Give a JSON list such as ["yes", "no"], or objects with "text", and "label" or "correct".'
)


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()  # the row's own names for them, which its answer uses
    right: int | None = None  # the position of the right one, if the row marks it


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, default=str)


def default_option_columns(names: Collection[str]) -> str | list[str] | None:
    """The column `options` or `choices`, or else the columns A, B, ... None if that is unclear."""
    present = set(map(column_name, names))
    if lists := present & {"options", "choices"}:
        return lists.pop() if len(lists) == 1 else None
    letters = sorted(present & {*ascii_lowercase})
    has_no_gap = letters == list(ascii_lowercase[: len(letters)])
    return [letter.upper() for letter in letters] if len(letters) > 1 and has_no_gap else None


def read_options(place: str, row: Fields, columns: str | Sequence[str]) -> Options:
    """`columns` is one column that holds all options, or several that hold one each."""
    if isinstance(columns, str):
        options = _from_cell(f"{place}: {columns}", row.get(columns))
    else:
        options = _from_cell(f"{place}: {', '.join(columns)}", [row.get(name) for name in columns])
    texts = list(options.texts)
    while texts and not texts[-1] and options.right != len(texts) - 1:
        texts.pop()
    if not all(texts):
        raise InputError(
            f"{place}: option {texts.index('') + 1} is empty. Fill it or close the gap."
        )
    if not 2 <= len(texts) <= MAX_ACTIONS:
        raise InputError(
            f"{place} has {len(texts)} options, and needs 2 to {MAX_ACTIONS}. Fix the row, or "
            "check `options`."
        )
    return Options(tuple(texts), options.labels, options.right)


def _from_cell(subject: str, cell: Any) -> Options:
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, list) and not any(isinstance(option, dict) for option in cell):
        return Options(tuple(map(cell_text, cell)))
    if isinstance(cell, list) and all(isinstance(option, dict) for option in cell):
        by_key = {key: [option.get(key) for option in cell] for one in cell for key in one}
        return _from_lists(subject, Fields(by_key))
    if isinstance(cell, dict) and all(isinstance(member, list) for member in cell.values()):
        return _from_lists(subject, Fields(cell))
    if isinstance(cell, dict) and "".join(cell).lower() == ascii_lowercase[: len(cell)]:
        return Options(tuple(map(cell_text, cell.values())), tuple(cell))
    raise InputError(f"{subject} holds no list of options. {_SHAPES}")


def _from_lists(subject: str, lists: Fields) -> Options:
    """From parallel lists. Only the texts reach the model, since the rest may tell the answer."""
    texts, labels = lists.get("text", lists.get("choices")), lists.get("label", [])
    marks = lists.get("correct", lists.get("labels"))
    if texts is None or any(isinstance(text, dict) for text in texts):
        raise InputError(f"{subject} holds objects with {', '.join(lists)}. {_SHAPES}")
    if unequal := [one for one in (labels, marks) if one and len(one) != len(texts)]:
        raise InputError(f"{subject} has {len(texts)} options and {len(unequal[0])} labels.")
    if marks is not None and [mark for mark in marks if mark not in (0, None)] != [1]:
        raise InputError(
            f"{subject} must mark exactly one option as right, with 1 or true. If those marks "
            'are the options\' names, call them "label".'
        )
    right = None if marks is None else marks.index(1)
    return Options(tuple(map(cell_text, texts)), tuple(map(cell_text, labels)), right)


@dataclass(frozen=True)
class Answer:
    place: str
    text: str
    options: Options


def _position(offset: int) -> Callable[[str, Options], list[int]]:
    def read(answer: str, options: Options) -> list[int]:
        match = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", answer)
        return [int(match[1]) - offset] if match else []

    return read


def _letter(answer: str, options: Options) -> list[int]:
    match = re.fullmatch(r"\(?([a-z])[.)]?", answer.lower())
    return [ascii_lowercase.index(match[1])] if match else []


def _among(answer: str, texts: Sequence[str]) -> list[int]:
    exact = [at for at, text in enumerate(texts) if text == answer]
    return exact or [at for at, text in enumerate(texts) if text.lower() == answer.lower()]


_FORMATS: dict[str, Callable[[str, Options], list[int]]] = {
    "letter": _letter,
    "text": lambda answer, options: _among(answer, options.texts),
    "index0": _position(0),
    "index1": _position(1),
    "label": lambda answer, options: _among(answer, options.labels),
}


def _read_as(name: str, answers: Sequence[Answer]) -> list[int]:
    """The right options, up to the first answer that does not name one."""
    keys = []
    for answer in answers:
        found = _FORMATS[name](answer.text, answer.options)
        texts = answer.options.texts
        if not all(0 <= at < len(texts) for at in found) or len({texts[at] for at in found}) != 1:
            break
        keys.append(found[0])
    return keys


def answer_key(
    path: Path, answers: Sequence[Answer], formats: Iterable[str] | None
) -> tuple[list[int], list[str]]:
    """Each row's right option, and the formats that give that reading.

    All rows are read in one format. A wrong one would shift every answer, so formats that fit
    and disagree are refused.
    """
    readings = {name: _read_as(name, answers) for name in formats or _FORMATS}
    whole = {name: keys for name, keys in readings.items() if len(keys) == len(answers)}
    if "label" in whole:
        return whole["label"], ["label"]
    if not whole:
        closest = max(readings, key=lambda name: len(readings[name]))
        answer = answers[len(readings[closest])]
        raise InputError(
            f"{answer.place}: the answer {answer.text!r} does not name exactly one option as "
            f"{closest}. Give every row an answer, all as letters, all as numbers or all as the "
            "option's text."
        )
    if len(set(map(tuple, whole.values()))) > 1:
        raise InputError(
            f"{path}: the answers can be read as {' or as '.join(whole)}, with different results. "
            "Set `answer_format`; index0 counts from 0 and index1 from 1."
        )
    return next(iter(whole.values())), list(whole)
