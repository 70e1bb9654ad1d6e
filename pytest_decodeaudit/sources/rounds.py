"""What drawing without repeats gives: rounds of completions that were not seen before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..common.arrays import Floats, Ints
from .source import SampleSet


@dataclass(frozen=True, eq=False)
class Round:
    leaves: SampleSet  # L of them, with their `probabilities`
    draws: Ints  # (L,) how many of the round's draws gave each
    unseen: Floats  # (L,) the probability that each one's row has left after the round


def all_leaves(rounds: Sequence[Round]) -> SampleSet:
    sets = [one.leaves for one in rounds]
    row_index = np.concatenate([one.row_index for one in sets])
    return replace(
        sets[0],
        samples=[sample for one in sets for sample in one],
        row_index=row_index,
        drawn_by=np.zeros_like(row_index),
        probabilities=np.concatenate([np.asarray(one.probabilities) for one in sets]),
    )
