"""A distribution stands for a choice, and no tolerance may hide a change of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..common.arrays import Floats
from .rules import TIERS
from .tally import Tally

FLIPPED = "choice flipped"
_SUM_TOLERANCE = 1e-6


def _numbers(value: Any) -> list[float] | None:
    values = list(value.values()) if isinstance(value, dict) else value
    return values if len(values) > 1 and set(map(type, values)) <= {float, int} else None


def is_distribution(value: Any) -> bool:
    values = _numbers(value)
    return values is not None and min(values) >= 0 and abs(sum(values) - 1) <= _SUM_TOLERANCE


def changed_shares(
    columns: Mapping[str, tuple[Sequence[Any], Sequence[Any]]], are_choices: bool
) -> tuple[list[int], list[dict[str, float]], list[dict[str, float]]]:
    """The rows of a table whose floats from 0 to 1 changed, and those floats now and then.

    Unless its name says that they `are_choices`, only rows in which they sum to 1.
    """
    names = [name for name, (_, accepted) in columns.items() if float in map(type, accepted)]
    if len(names) < 2 or all(columns[name][0] == columns[name][1] for name in names):
        return [], [], []
    now, then = (np.column_stack([_floats(columns[n][side]) for n in names]) for side in (0, 1))
    is_share = (then >= 0) & (then <= 1) & ~np.isnan(now)
    sums_to_one = np.abs(then.sum(1, where=is_share) - 1) <= _SUM_TOLERANCE
    rows = np.flatnonzero((is_share & (now != then)).any(1) & (sums_to_one | are_choices)).tolist()

    def shares(side: Floats) -> list[dict[str, float]]:
        return [
            dict(compress(zip(names, side[at].tolist(), strict=True), is_share[at])) for at in rows
        ]

    return rows, shares(now), shares(then)


def _floats(cells: Sequence[Any]) -> Floats:
    return np.array([cell if type(cell) is float else math.nan for cell in cells])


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
