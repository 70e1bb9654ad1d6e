"""What every reader makes of its file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common.rows import Fields
from ...errors import InputError
from ...sources.completions import Completion
from .settings import Settings


@dataclass(frozen=True)
class Log:
    kind: str  # such as "Inspect log"
    completions: list[Completion]
    model: str = ""
    # Each way in which its draws were made. A table has none, and may name decoders instead.
    settings: list[Settings] = field(default_factory=list)
    # The values of each of the tool's own scores, one for each row; of a table, for each draw.
    scores: dict[str, list[float]] = field(default_factory=dict)
    # Why it is not shown to hold a whole run, each with a remedy.
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    results_file: Path | None = None


class LoggedFields(Fields):
    """`withheld` says why a field that a detector may well expect is not there."""

    def __init__(self, fields: Mapping[str, Any], withheld: Mapping[str, str]) -> None:
        super().__init__((name, cell) for name, cell in fields.items() if name not in withheld)
        self._withheld = withheld

    def get(self, name: str, default: Any = None) -> Any:
        # A default would be taken for the score.
        if name in self._withheld:
            raise InputError(self._withheld[name])
        return super().get(name, default)


def is_no_score(value: Any) -> bool:
    """Tools mark what they could not score with null or NaN, which equals no number."""
    return value is None or (isinstance(value, float) and math.isnan(value))
