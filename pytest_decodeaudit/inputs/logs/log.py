"""What every reader makes of its file, and the reader of plain tables."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common.columns import UNSCORED_REMEDY, is_score, typed_rows
from ...common.rows import Fields, TextCells, column_name
from ...errors import InputError
from ...sources.completions import TableLine, other_fields, plain_cells
from ..tables import Table
from .settings import Settings


@dataclass(frozen=True)
class Log:
    kind: str  # such as "Inspect log"
    completions: list[TableLine]
    model: str = ""
    # Each way in which its draws were made. A table has none, and may name decoders instead.
    settings: list[Settings] = field(default_factory=list)
    # The values of each of the tool's own scores, one for each row; of a table, for each draw.
    scores: dict[str, list[float]] = field(default_factory=dict)
    # Why it is not shown to hold a whole run, each with a remedy.
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    results_file: Path | None = None


def read_plain(table: Table) -> Log:
    """A table with a completion in each row."""
    for place, record in table.records:
        if not isinstance(record, Fields):
            raise InputError(f"{place} must be an object with a prompt and a completion.")
    is_text = isinstance(table.records[0][1], TextCells)
    records = [plain_cells(record) for _, record in table.records]
    written = [TextCells(other_fields(r)) if is_text else other_fields(r) for r in records]
    rows = typed_rows(written, parse_text=is_text)
    completions = [
        TableLine(place, record, row)
        for (place, _), record, row in zip(table.records, records, rows, strict=True)
    ]
    scores = _score_columns(rows)
    notes = [
        f"{name} is missing in {len(rows) - len(values):,} of {len(rows):,} draws. "
        f"{UNSCORED_REMEDY}"
        for name, values in scores.items()
        if len(values) < len(rows)
    ]
    return Log("table", completions, scores=scores, notes=notes)


def _score_columns(rows: Iterable[Fields]) -> dict[str, list[float]]:
    columns = defaultdict(list)
    for row in rows:
        for name, cell in row.items():
            if cell is not None and column_name(name) != "id":
                columns[name].append(cell)
    return {n: list(map(float, cells)) for n, cells in columns.items() if all(map(is_score, cells))}


def mixed_scores(draws: Iterable[Mapping[str, Any]], remedy: str) -> dict[str, str]:
    """Why to refuse each score that is a number in some draws and text in others.

    Text such as "timeout" equals no number, and so would pass for "no event".
    """
    numeric, texts = set(), {}
    for scores in draws:
        for path, value in _entries(scores):
            if isinstance(value, str):
                texts[path] = value
            elif is_score(value):
                numeric.add(path)
    return {
        column_name(name): f"the score {'.'.join(path)} is a number in some draws, and text such "
        f"as {text!r:.40} in others. {remedy}"
        for path, text in texts.items()
        if path in numeric
        for name in (path[0], ".".join(path))
    }


def _entries(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each single value within dicts and lists of scores, with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, one in value.items():
            yield from _entries(one, (*path, str(key)))
    elif isinstance(value, list):
        for one in value:
            yield from _entries(one, path)
    else:
        yield path, value


def is_no_score(value: Any) -> bool:
    """Tools mark what they could not score with null or NaN, which equals no number."""
    return value is None or (isinstance(value, float) and math.isnan(value))
