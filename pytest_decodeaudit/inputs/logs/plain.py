"""A table with a completion in each row."""

from __future__ import annotations

from collections import defaultdict

from ...common.rows import Fields, TextCells, column_name
from ...common.score_text import ScoreText, with_its_value
from ...errors import InputError
from ...transfer.completions import Completion, other_fields, plain_cells
from ..tables import Table
from .log import Log


def read_plain(table: Table) -> Log:
    completions = []
    for place, record in table.records:
        if not isinstance(record, Fields):
            raise InputError(f"{place} must be an object with a prompt and a completion.")
        cells = plain_cells(record)
        fields = other_fields(cells)
        if isinstance(record, TextCells):
            fields = TextCells(
                (name, cell if column_name(name) == "id" else with_its_value(cell))
                for name, cell in fields.items()
            )
        completions.append(Completion(place, cells, fields))
    scores = _numeric_columns(completions)
    notes = [
        f"{name} is blank in {len(completions) - len(values):,} of {len(completions):,} draws, "
        'where it equals no number. If those could not be scored, give them finish "error".'
        for name, values in scores.items()
        if len(values) < len(completions)
    ]
    return Log("table", completions, scores=scores, notes=notes)


def _numeric_columns(completions: list[Completion]) -> dict[str, list[float]]:
    columns = defaultdict(list)
    for completion in completions:
        for name, cell in completion.fields.items():
            if cell is not None and cell != "":
                columns[name].append(cell)
    return {
        name: list(map(float, cells))
        for name, cells in columns.items()
        if column_name(name) != "id" and all(isinstance(c, float | int | ScoreText) for c in cells)
    }
