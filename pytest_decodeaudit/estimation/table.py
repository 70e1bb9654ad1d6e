"""Samples as a DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..common.rows import Fields, column_name
from ..sources.source import SampleSet

if TYPE_CHECKING:
    import pandas as pd


def samples_table(samples: SampleSet) -> pd.DataFrame:
    import pandas as pd

    indices, has_rows = samples.row_index.tolist(), samples.rows is not None
    prompts = {row: samples.prompt(row) for row in set(indices)}
    columns: dict[str, Any] = {
        "id": [sample.row.id for sample in samples],
        "prompt": [str(prompts[row]) for row in indices] if has_rows else indices,
        "completion": [sample.completion for sample in samples],
        "reasoning": [sample.reasoning for sample in samples],
        "finish": [sample.finish for sample in samples] if has_rows else None,
        "decoder": [sample.decoder.id for sample in samples],
    }
    if samples.has_call_column or any("tools" in one.row.params or one.calls for one in samples):
        columns["calls"] = [list(sample.calls) for sample in samples]
    if any(sample.ending for sample in samples):
        columns["messages"] = [sample.messages for sample in samples]
        columns["state"] = [sample.ending and sample.ending.state for sample in samples]
    if samples.probabilities is not None:
        columns["probability"] = samples.probabilities
    fields = [sample.row.fields for sample in samples]
    for name, cells in _field_columns(fields).items():
        is_all_text = all(isinstance(cell, str) for cell in cells)
        if column_name(name) == "id" or (is_all_text and cells == columns.get(column_name(name))):
            continue
        # As objects, since Arrow's strings refuse a field that holds half a character.
        is_text = any(isinstance(cell, str) for cell in cells)
        column = pd.Series(cells, dtype=object) if is_text else cells
        columns[f"row.{name}" if name in columns else name] = column
    return pd.DataFrame(columns)


def _field_columns(rows: Sequence[Fields]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for fields in rows for name in fields)
    # Fields.get, since a row's own `get` refuses a column that a detector could misread.
    return {name: [Fields.get(fields, name) for fields in rows] for name in map(str, names)}
