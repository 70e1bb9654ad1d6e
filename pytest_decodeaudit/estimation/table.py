"""Draws as a DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..common.rows import Fields, column_name, prompt_text
from ..sources.draws import Draws

if TYPE_CHECKING:
    import pandas as pd


def draws_table(draws: Draws, chosen: Sequence[int]) -> pd.DataFrame:
    import pandas as pd

    served, indices = draws.served(), draws.prompt_index[chosen].tolist()
    rows = None if draws.rows is None else [draws.rows[index] for index in indices]
    finishes = (
        None if draws.cut is None else ["length" if cut else "stop" for cut in draws.cut[chosen]]
    )
    fields = [row.fields for row in rows or []]
    if draws.fields is not None:
        fields = [draws.fields[at] for at in chosen]
    if finishes is not None and draws.failed is not None:
        finishes = [
            "error" if bad else f for f, bad in zip(finishes, draws.failed[chosen], strict=True)
        ]
    columns: dict[str, Any] = {
        "id": [index + 1 for index in indices] if rows is None else [row.id for row in rows],
        "prompt": indices if rows is None else [str(prompt_text(row.prompt)) for row in rows],
        "completion": [served.answers[at] for at in chosen],
        "reasoning": [served.thoughts[at] for at in chosen],
        "finish": finishes,
        "decoder": [draws.decoders[place].id for place in draws.drawn_by[chosen]],
    }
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
    return {name: [fields.get(name) for fields in rows] for name in map(str, names)}
