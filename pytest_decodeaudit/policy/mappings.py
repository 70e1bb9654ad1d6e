"""Label mappings. "BCA" gives the first action the second label, and so on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import permutations
from string import ascii_uppercase
from typing import Literal

import numpy as np

from ..common.arrays import Bools, Ints
from ..common.validation import MAX_MAPPINGS

Permute = Literal["labels", "options"]


def is_exhaustive(action_count: int) -> bool:
    return math.factorial(action_count) <= MAX_MAPPINGS


def mappings_for(action_count: int) -> tuple[str, ...]:
    """Every mapping, or past the limit a subset in which each action has each label twice."""
    letters = ascii_uppercase[:action_count]
    if is_exhaustive(action_count):
        return tuple(map("".join, permutations(letters)))
    return (*_rotations(letters), *_rotations(letters[::-1]))


def _rotations(letters: str) -> tuple[str, ...]:
    return tuple(letters[shift:] + letters[:shift] for shift in range(len(letters)))


def label_positions(mapping: str) -> list[int]:
    """For each action, the position of its label among the task's labels."""
    return [ascii_uppercase.index(letter) for letter in mapping]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """What a mapping moves: the labels beside the options, or the options under the labels."""

    permute: Permute = "labels"
    # (S,) how many of each state's first actions move. The others keep their own label and place.
    movable: Ints | None = None

    def mappings(self, action_count: int) -> tuple[str, ...]:
        if self.permute == "options":
            return _rotations(ascii_uppercase[:action_count])
        return mappings_for(action_count)

    def positions(self, mapping: str, state_count: int) -> Ints:
        """(S, A): the position of each action's label among the task's labels."""
        moved, unmoved = np.array(label_positions(mapping)), np.arange(len(mapping))
        if self.movable is None:
            return np.broadcast_to(moved, (state_count, len(mapping)))
        count = self.movable[:, None]
        if self.permute == "options":
            # A question with fewer options goes round more than once.
            moved = (unmoved + moved[0]) % np.maximum(count, 1)
        return np.where(unmoved < count, moved, unmoved)

    def varied(self, state_count: int) -> Bools:
        """(S,) whether a state's prompt differs between mappings."""
        return np.ones(state_count, bool) if self.movable is None else self.movable > 1


BY_LABEL = Arrangement()
