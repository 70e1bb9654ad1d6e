"""What a model answered, one row per state and mapping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..common.arrays import Bools, Floats, Ints

# logits:        the labels' true logits
# logprobs:      the labels' log-probabilities, which are logits less an unknown constant
# probabilities: a distribution over whole answers, with no single token behind it
# choice:        one answer, and no distribution
Readout = Literal["logits", "logprobs", "probabilities", "choice"]
_STRONGEST_FIRST: tuple[Readout, ...] = ("logits", "logprobs", "probabilities", "choice")
TOP_LOGITS = 256
MAX_SPELLINGS = 4


@dataclass(frozen=True)
class Reading:
    """One answer. The per-label fields follow the question's legal labels."""

    prompt: str
    readout: Readout
    scores: Sequence[float]
    token_ids: Sequence[int] | None = None
    input_ids: Sequence[int] = ()
    # Where a score is unknown it is -inf, and this holds the most that it can be.
    ceilings: Sequence[float] | None = None
    invalid: bool = False
    native_choice: int | None = None
    # label_mass, label_rank, log_normaliser, top_logits and top_ids, as far as the source knows.
    vocabulary: Mapping[str, Any] = field(default_factory=dict)
    # Where several tokens spell one label, the scores that its own is the sum of.
    spellings: Sequence[Sequence[float]] | None = None


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows in the order of `PolicyTask.questions`. Arrays have one leading entry per row."""

    readout: Readout
    prompts: list[str]
    input_ids: list[list[int]]
    arrays: dict[str, Any]

    @staticmethod
    def pack(
        readings: Sequence[Reading], legal: Bools, printed: Sequence[Sequence[int]] | None = None
    ) -> Readings:
        """Spread each reading over all actions, given the (rows, A) mask of the legal ones.

        `printed` has each row's actions in the order of its labels, if that is not their own.
        """
        scores: Floats = np.full(legal.shape, -np.inf)
        ceilings = scores.copy()
        token_ids: Ints = np.full(legal.shape, -1)
        native = np.full(len(readings), -1)
        orders = [mask.nonzero()[0].tolist() for mask in legal] if printed is None else printed
        for row, (reading, actions) in enumerate(zip(readings, map(list, orders), strict=True)):
            scores[row, actions] = reading.scores
            ceilings[row, actions] = reading.ceilings or reading.scores
            # Without token ids, a tie goes to the option that is printed first.
            token_ids[row, actions] = reading.token_ids or range(len(reading.scores))
            if reading.native_choice is not None:
                native[row] = actions[reading.native_choice]
        arrays = {
            "scores": scores,
            "ceilings": ceilings,
            "token_ids": token_ids,
            "invalid": np.array([reading.invalid for reading in readings]),
            "native_choice": native,
        }
        for name in set.intersection(*(set(reading.vocabulary) for reading in readings)):
            arrays[name] = np.array([reading.vocabulary[name] for reading in readings])
        if any(reading.readout == "logprobs" for reading in readings):
            arrays["spellings"] = _spellings(readings, orders, scores)
        return Readings(
            _weakest([reading.readout for reading in readings]),
            [reading.prompt for reading in readings],
            [list(reading.input_ids) for reading in readings],
            arrays,
        )

    @staticmethod
    def join(parts: Sequence[Readings]) -> Readings:
        shared = set.intersection(*(set(part.arrays) for part in parts))
        return Readings(
            _weakest([part.readout for part in parts]),
            [prompt for part in parts for prompt in part.prompts],
            [ids for part in parts for ids in part.input_ids],
            {name: np.concatenate([part.arrays[name] for part in parts]) for name in shared},
        )

    def take(self, rows: Ints) -> Readings:
        return Readings(
            self.readout,
            [self.prompts[row] for row in rows],
            [self.input_ids[row] for row in rows],
            {name: array[rows] for name, array in self.arrays.items()},
        )


def _spellings(
    readings: Sequence[Reading], orders: Sequence[Sequence[int]], scores: Floats
) -> Floats:
    """(rows, A, MAX_SPELLINGS) scores of tokens, largest first. The last holds any further ones."""
    spellings = np.full((*scores.shape, MAX_SPELLINGS), -np.inf)
    spellings[..., 0] = scores
    for row, reading in enumerate(readings):
        for action, listed in zip(orders[row], reading.spellings or (), strict=False):
            ranked = sorted(listed, reverse=True) + [-np.inf] * MAX_SPELLINGS
            rest = np.logaddexp.reduce(ranked[MAX_SPELLINGS - 1 :])
            spellings[row, action] = [*ranked[: MAX_SPELLINGS - 1], rest]
    return spellings


def _weakest(readouts: Sequence[Readout]) -> Readout:
    return max(readouts, key=_STRONGEST_FIRST.index)
