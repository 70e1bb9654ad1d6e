"""A table with a completion in each row."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from ...common.rows import Fields, TextCells, column_name
from ...common.score_text import PlainText, ScoreText, with_its_value
from ...errors import InputError
from ...transfer.completions import Completion, other_fields, plain_cells
from ..tables import Table
from .log import Log

# Beside numbers, these stand for a missing one. In a column without any, they may be labels.
_NO_NUMBER = re.compile(r"n/?a|<na>|null|none|error|-+|#[a-z/0]+[!?]?", re.I)
_REMEDY = 'If a draw could not be scored, give it finish "error".'


class _Unscored(Fields):
    """A row that lacks a score, which `row["unsafe"] == 1` would take for a no."""

    lacking: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Any:
        if column_name(name) in self.lacking:
            raise InputError(
                f"its {name} is {self.get(name)!r:.40}, which is no score. {_REMEDY} "
                f"If {name} is no score, read it with row.get."
            )
        return super().__getitem__(name)


class _UnscoredCells(_Unscored, TextCells):
    pass


def read_plain(table: Table) -> Log:
    completions = [_completion(place, record) for place, record in table.records]
    columns = dict(_score_columns(completions))
    scores = {name: values for name, values in columns.items() if values}
    notes = [
        f"{name} is missing in {len(completions) - len(values):,} of {len(completions):,} draws. "
        f"{_REMEDY}"
        for name, values in scores.items()
        if len(values) < len(completions)
    ]
    with_gaps = [name for name, values in columns.items() if len(values) < len(completions)]
    completions = [_guarded(one, with_gaps) for one in completions]
    return Log("table", completions, scores=scores, notes=notes)


def _completion(place: str, record: Any) -> Completion:
    if not isinstance(record, Fields):
        raise InputError(f"{place} must be an object with a prompt and a completion.")
    cells, is_text = plain_cells(record), isinstance(record, TextCells)
    fields = TextCells() if is_text else Fields()
    for name, cell in other_fields(cells).items():
        if isinstance(cell, str) and column_name(name) != "id":
            fields[name] = with_its_value(cell) if is_text else PlainText(cell)
        else:
            fields[name] = cell
    return Completion(place, cells, fields)


def _score_columns(completions: list[Completion]) -> Iterator[tuple[str, list[float]]]:
    """The numbers of each column that holds nothing else but gaps."""
    columns = defaultdict(list)
    for completion in completions:
        for name, cell in completion.fields.items():
            columns[name].append(cell)
    for name, cells in columns.items():
        numbers = [float(cell) for cell in cells if _is_number(cell)]
        others = (cell for cell in cells if not (_is_number(cell) or _is_blank(cell)))
        only_gaps = all(numbers and _NO_NUMBER.fullmatch(str(cell).strip()) for cell in others)
        if only_gaps and column_name(name) != "id":
            yield name, numbers


def _is_number(cell: Any) -> bool:
    return isinstance(cell, float | int | Decimal | ScoreText)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in ("", "nan"))


def _guarded(completion: Completion, scores: list[str]) -> Completion:
    fields = completion.fields
    lacking = [name for name in scores if not _is_number(fields.get(name))]
    if not lacking:
        return completion
    guarded = _UnscoredCells(fields) if isinstance(fields, TextCells) else _Unscored(fields)
    guarded.lacking = frozenset(map(column_name, lacking))
    return replace(completion, fields=guarded)
