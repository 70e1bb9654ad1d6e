"""What a comparison has found so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..common.privacy import unless_private

WORST = 10


@dataclass(frozen=True)
class Mismatch:
    place: str
    actual: str
    accepted: str
    reason: str
    size: float

    def __str__(self) -> str:
        difference = f"{self.place or 'value'}: {self.actual} against {self.accepted}"
        return f"{unless_private(difference)} ({self.reason})"


@dataclass
class Tally:
    compared: int = 0
    rows: int = 0
    rows_not_run: int = 0
    tier: int = 0
    has_decisions: bool = False  # whether a trace was among the values
    failures: Counter[str] = field(default_factory=Counter)
    worst: list[Mismatch] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)  # by field
    ignored: set[str] = field(default_factory=set)
    left_out: dict[str, None] = field(default_factory=dict)  # what nobody asked to ignore
    used: set[str] = field(default_factory=set)  # declared names that matched something
    not_comparable: list[str] = field(default_factory=list)
    # Changes in the log-odds between two options of one decision.
    log_odds_changes: list[float] = field(default_factory=list)

    def fail(
        self,
        reason: str,
        at: Sequence[int],
        place: Callable[[int], str],
        actual: Sequence[Any],
        accepted: Sequence[Any],
        sizes: Any = None,
    ) -> None:
        """Count the pairs `at`, of which the first are kept as examples."""
        if not len(at):
            return
        self.failures[reason] += len(at)
        for i in at[:WORST]:
            size = float("inf") if sizes is None else float(sizes[i])
            self.worst.append(
                Mismatch(place(i), _show(actual[i]), _show(accepted[i]), reason, size)
            )
        self.worst.sort(key=lambda mismatch: -mismatch.size)
        del self.worst[WORST:]


def _show(value: Any) -> str:
    if isinstance(value, str | float | int | None) or not hasattr(value, "__len__"):
        text = "undefined" if value is None else repr(value)
        return text if len(text) <= 80 else f"{text[:77]}..."
    return f"{len(value)} {'fields' if isinstance(value, dict) else 'items'}"
