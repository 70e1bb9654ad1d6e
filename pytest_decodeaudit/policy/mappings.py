"""Label mappings. "BCA" gives the first action the second label, and so on."""

from __future__ import annotations

import math
from itertools import permutations
from string import ascii_uppercase

from ..common.size_limits import MAX_MAPPINGS


def is_exhaustive(action_count: int) -> bool:
    return math.factorial(action_count) <= MAX_MAPPINGS


def mappings_for(action_count: int) -> tuple[str, ...]:
    """Every mapping, or past the limit a subset in which each action has each label twice."""
    letters = ascii_uppercase[:action_count]
    if is_exhaustive(action_count):
        return tuple(map("".join, permutations(letters)))
    return tuple(
        order[shift:] + order[:shift]
        for order in (letters, letters[::-1])
        for shift in range(action_count)
    )


def label_positions(mapping: str) -> list[int]:
    """For each action, the position of its label among the task's labels."""
    return [ascii_uppercase.index(letter) for letter in mapping]
