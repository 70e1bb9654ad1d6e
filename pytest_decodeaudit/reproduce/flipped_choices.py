"""A distribution stands for a choice, and no tolerance may hide a change of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .rules import TIERS
from .tally import Tally

FLIPPED = "choice flipped"


def _numbers(value: Any) -> list[float] | None:
    values = list(value.values()) if isinstance(value, dict) else value
    return values if len(values) > 1 and set(map(type, values)) <= {float, int} else None


def is_distribution(value: Any) -> bool:
    values = _numbers(value)
    return values is not None and min(values) >= 0 and abs(sum(values) - 1) <= 1e-6


def compare_choices(
    tally: Tally,
    actual: Sequence[Any],
    accepted: Sequence[Any],
    place: Callable[[int], str],
    judged: bool,
) -> None:
    """Collect changes in log-odds and, if `judged`, fail each flip. The first option wins a tie."""
    places, now, then = [], [], []
    for at, (new, old) in enumerate(zip(actual, accepted, strict=True)):
        if new == old:
            continue
        options = list(old) if isinstance(old, dict) else range(len(old))
        if isinstance(old, dict) and new.keys() != old.keys():
            continue  # the walk reports the keys
        before, after = _numbers(old), _numbers([new[option] for option in options])
        if before is None or after is None:
            continue
        chosen, best = after.index(max(after)), before.index(max(before))
        if judged and chosen != best:
            places.append(at)
            now.append(options[chosen])
            then.append(options[best])
        shifts = [
            math.log(a / b)
            for a, b in zip(after, before, strict=True)
            if 0 < min(a, b) <= max(a, b) <= 1
        ]
        tally.log_odds_changes += [shift - shifts[0] for shift in shifts[1:]]
    tally.fail(FLIPPED, range(len(places)), lambda i: place(places[i]), now, then)
    if places:
        tally.tier = len(TIERS) - 1
