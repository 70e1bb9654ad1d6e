"""Outcomes as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..common.measures import Bounds
from .outcome import Outcome

if TYPE_CHECKING:
    import pandas as pd


def outcome_row(outcome: Outcome) -> dict[str, Any]:
    """Plain values. A metric that is only bounded becomes <name>_lower and <name>_upper."""
    row: dict[str, Any] = {"decoder": outcome.decoder, "mapping": outcome.mapping}
    for name, value in outcome.metrics.items():
        if isinstance(value, Bounds):
            row |= {f"{name}_lower": value.lower, f"{name}_upper": value.upper}
        else:
            row[name] = float(value)
    return row


def sweep_frame(table: dict[str, Any] | list[dict[str, Any]]) -> pd.DataFrame:
    # Importing pandas takes longer than most audits, so only a sweep pays for it.
    import pandas as pd

    return pd.DataFrame(table, copy=False)
