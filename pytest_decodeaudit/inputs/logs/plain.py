"""A table with a completion in each row."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...common.missing_scores import REMEDY, score_columns, with_gaps_guarded
from ...common.rows import Fields, TextCells
from ...common.score_text import with_texts_guarded
from ...errors import InputError
from ...sources.completions import Completion, other_fields, plain_cells
from ..tables import Table
from .log import Log


def read_plain(table: Table) -> Log:
    completions = [_completion(place, record) for place, record in table.records]
    rows = [one.fields for one in completions]
    scores = {name: values for name, values in score_columns(rows) if values}
    notes = [
        f"{name} is missing in {len(completions) - len(values):,} of {len(completions):,} draws. "
        f"{REMEDY}"
        for name, values in scores.items()
        if len(values) < len(completions)
    ]
    guarded = zip(completions, with_gaps_guarded(rows), strict=True)
    completions = [replace(one, fields=row) for one, row in guarded]
    return Log("table", completions, scores=scores, notes=notes)


def _completion(place: str, record: Any) -> Completion:
    if not isinstance(record, Fields):
        raise InputError(f"{place} must be an object with a prompt and a completion.")
    cells, is_text = plain_cells(record), isinstance(record, TextCells)
    fields = TextCells(other_fields(cells)) if is_text else other_fields(cells)
    return Completion(place, cells, with_texts_guarded(fields, may_be_scores=is_text))
