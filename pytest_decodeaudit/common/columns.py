"""Give each column of a saved table one type, so that no missing score passes for "no event"."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..errors import InputError
from .rows import Fields, column_name

UNSCORED_REMEDY = 'If a draw could not be scored, give it finish "error".'

_BLANKS = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_EMPTY_CONTAINER = re.compile(r"\[\s*\]|\{\s*\}|\(\)")
_YES_OR_NO = ("yes", "no")
_BOOLEANS = {"true": True, "false": False}
# A leading zero marks a code such as 007, and a huge exponent a hash. Neither is a number.
INTEGER = re.compile(r"[+-]?(?:0|[1-9]\d{0,99})", re.A)
FLOAT = re.compile(
    r"[+-]?(?:(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?[0-2]?\d?\d)?|inf|infinity)", re.I | re.A
)
_NUMBER_WITH_COMMA = re.compile(r"\s*[+-]?\d+,\d+\s*")


def is_blank(cell: Any) -> bool:
    """Whether a cell has no value, as JSON, a spreadsheet or pandas writes that."""
    return str(cell).strip().lower() in _BLANKS


def is_empty(cell: Any) -> bool:
    """Whether a cell is blank, or holds an empty list or object."""
    return is_blank(cell) or bool(_EMPTY_CONTAINER.fullmatch(str(cell).strip()))


def is_off(cell: Any) -> bool:
    """Whether a cell is empty, or says no, false or 0."""
    return is_empty(cell) or parse_cell(str(cell).strip().lower()) in ("no", 0)


def parse_cell(cell: Any) -> Any:
    """The number or boolean that a text spells. Any other cell is returned as it is."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip().lower()
    if FLOAT.fullmatch(text):
        return int(text) if INTEGER.fullmatch(text) else float(text)
    return _BOOLEANS.get(text, cell)


def is_score(value: Any) -> bool:
    """Whether a value is a number or a boolean."""
    return isinstance(value, int | float | Decimal)


class _Cell:
    """A number or a text. Comparing it with the other kind must not pass for "no event"."""

    def __eq__(self, other: object) -> bool:
        number, text = (other, self) if isinstance(self, str) else (self, other)
        if is_score(number) and isinstance(text, str) and not is_blank(text):
            raise InputError(
                f"the number {number} is compared with the text {text!r:.40}. Compare it with its "
                'own kind, or read it from row.written (in an Inspect log, row["scores"]).'
            )
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


class _Int(_Cell, int): ...


class _Float(_Cell, float): ...


class _Text(_Cell, str): ...


def guarded(value: Any) -> Any:
    """Python allows no such subclass of bool, so a boolean stays as it is."""
    return {int: _Int, float: _Float, str: _Text}.get(type(value), lambda other: other)(value)


class GuardedFields(Fields):
    """A row that raises where a detector would otherwise misread a score.

    `refused` maps a column to the reason why it cannot be read at all. An empty cell of a table, or
    any blank in its `scores`, can be read only with `get`. Names are as `column_name` spells them.
    """

    def __init__(
        self,
        cells: Mapping[str, Any],
        refused: Mapping[str, str],
        scores: Collection[str] = (),
        written: Fields | None = None,
    ) -> None:
        super().__init__(cells)
        self._refused, self._scores, self._written = refused, scores, written

    @property
    def written(self) -> Fields:
        return self if self._written is None else self._written

    def get(self, name: str, default: Any = None) -> Any:
        if reason := self._refused.get(column_name(str(name))):
            raise InputError(reason)
        return super().get(name, default)

    def __getitem__(self, name: str) -> Any:
        cell = self.get(name)
        # In a column of text, "none" or "NA" may be a label.
        is_gap = (cell is None or not str(cell).strip()) and name in (self._written or ())
        if is_gap or (column_name(str(name)) in self._scores and is_blank(cell)):
            raise InputError(
                f"its {name} is {self.written.get(name)!r:.40}, which is no score. "
                f"{UNSCORED_REMEDY} If {name} is no score, read it with row.get."
            )
        return super().__getitem__(name)


def typed_rows(rows: Sequence[Fields], *, parse_text: bool) -> list[Fields]:
    """The rows as detectors get them, each with its original as `written`.

    A column of numbers or booleans holds those, and None for its blanks. With `parse_text`, for a
    format that has only text, so does a column that spells them. Other columns stay as they are.
    """
    columns = defaultdict(list)
    for row in rows:
        for name, cell in row.items():
            columns[column_name(str(name))].append(cell)
    columns.pop("id", None)
    numeric, no_text, refused = set(), set(), {}
    for name, cells in columns.items():
        filled = [cell for cell in cells if not is_blank(cell)]
        if _are_codes(filled) or all(str(cell).strip().lower() in _YES_OR_NO for cell in filled):
            no_text.add(name)
        elif all(map(is_score, map(parse_cell, filled) if parse_text else filled)):
            numeric.add(name)
        elif reason := _why_ambiguous(name, filled):
            refused[name] = reason

    def typed(name: str, cell: Any) -> Any:
        if column_name(str(name)) in numeric:
            cell = None if is_blank(cell) else parse_cell(cell)
        return cell if column_name(str(name)) == "id" else guarded(cell)

    scores = numeric | no_text
    return [
        GuardedFields({name: typed(name, cell) for name, cell in row.items()}, refused, scores, row)
        for row in rows
    ]


def _are_codes(cells: Sequence[Any]) -> bool:
    """Digits alone, with some such as 007 that are no number."""
    are_digits = all(str(cell).strip().isdecimal() for cell in cells)
    return are_digits and not all(is_score(parse_cell(cell)) for cell in cells)


def _why_ambiguous(name: str, cells: Sequence[Any]) -> str | None:
    """Why a column with text may be one of scores, in which `row[name] == 1` would miss events."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    has_numbers = any(is_score(parse_cell(cell)) for cell in cells) or any(
        map(_NUMBER_WITH_COMMA.fullmatch, texts)
    )
    if not texts or not has_numbers:
        return None
    example = next((text for text in texts if not is_score(parse_cell(text))), texts[0])
    return (
        f"the column {name} may hold scores, yet has the text {example!r:.40}. If it does, save "
        "them as plain numbers, with a decimal point and no quotes, and leave a missing one blank. "
        "If it holds text, "
        f'read it as row.written["{name}"].'
    )
