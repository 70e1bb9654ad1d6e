"""Keep a table's missing score from passing for "no event"."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from ..errors import InputError
from .rows import Fields, TextCells, column_name
from .score_text import ScoreText

# Beside numbers, these stand for a missing one. In a column without any, they may be labels.
_NO_NUMBER = re.compile(r"n/?a|<na>|null|none|error|-+|#[a-z/0]+[!?]?", re.I)
# 05 stays text, since it may be a code. A gap beside it may still be a missing score.
_PADDED = re.compile(r"\s*0\d+(\.\d*)?\s*", re.A)
REMEDY = 'If a draw could not be scored, give it finish "error".'


class _Unscored(Fields):
    """A row that lacks a score, which `row["unsafe"] == 1` would take for a no."""

    lacking: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Any:
        if column_name(name) in self.lacking:
            raise InputError(
                f"its {name} is {self.get(name)!r:.40}, which is no score. {REMEDY} "
                f"If {name} is no score, read it with row.get."
            )
        return super().__getitem__(name)


class _UnscoredCells(_Unscored, TextCells):
    pass


def score_columns(rows: Sequence[Fields]) -> Iterator[tuple[str, list[float]]]:
    """The numbers of each column that holds nothing else but gaps."""
    columns = defaultdict(list)
    for row in rows:
        for name, cell in row.items():
            columns[name].append(cell)
    for name, cells in columns.items():
        numbers = [float(cell) for cell in cells if _is_number(cell)]
        others = (cell for cell in cells if not (_is_number(cell) or _is_blank(cell)))
        only_gaps = all(numbers and _NO_NUMBER.fullmatch(str(cell).strip()) for cell in others)
        if only_gaps and column_name(name) != "id":
            yield name, numbers


def _is_number(cell: Any) -> bool:
    if isinstance(cell, float | int | Decimal | ScoreText):
        return True
    return isinstance(cell, str) and bool(_PADDED.fullmatch(cell))


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in ("", "nan"))


def with_gaps_guarded(rows: Sequence[Fields]) -> list[Fields]:
    with_gaps = [name for name, values in score_columns(rows) if len(values) < len(rows)]
    return [_guarded(row, with_gaps) for row in rows]


def _guarded(row: Fields, scores: list[str]) -> Fields:
    lacking = [name for name in scores if not _is_number(row.get(name))]
    if not lacking:
        return row
    guarded = _UnscoredCells(row) if isinstance(row, TextCells) else _Unscored(row)
    guarded.lacking = frozenset(map(column_name, lacking))
    return guarded
