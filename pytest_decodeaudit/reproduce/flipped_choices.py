"""A distribution stands for a choice, and no tolerance may hide a change of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..common.arrays import Bools, Floats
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


def compare_choices_of_rows(
    tally: Tally,
    columns: Mapping[str, tuple[Sequence[Any], Sequence[Any]]],
    place: Callable[[int], str],
    are_choices: bool,
) -> None:
    """`columns` has the actual and the accepted cells. A row's options are its floats from 0 to 1.

    They must sum to 1, unless the table's name says that its rows `are_choices`. Then the largest
    of all a row's floats must stay the same too.
    """
    floats = {name: sides for name, sides in columns.items() if float in map(type, sides[1])}
    if len(floats) < 2 or all(actual == accepted for actual, accepted in floats.values()):
        return
    now = np.column_stack([_floats(actual) for actual, _ in floats.values()])
    then = np.column_stack([_floats(accepted) for _, accepted in floats.values()])

    def compare(is_option: Bools, is_choice: Bools) -> None:
        rows = np.flatnonzero(is_choice & (is_option & (now != then)).any(1)).tolist()
        actual, accepted = (
            [
                dict(compress(zip(floats, side[at].tolist(), strict=True), is_option[at]))
                for at in rows
            ]
            for side in (now, then)
        )
        compare_choices(tally, actual, accepted, lambda i: place(rows[i]), judged=True)

    is_float = ~np.isnan(now) & ~np.isnan(then)
    is_share = is_float & (then >= 0) & (then <= 1)
    sums_to_one = np.abs(then.sum(1, where=is_share) - 1) <= _SUM_TOLERANCE
    compare(is_share, sums_to_one | are_choices)
    if are_choices:
        # They may be logarithms or percentages.
        compare(is_float, (is_float != is_share).any(1))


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
