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


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows in the order of `PolicyTask.questions`. Arrays have one leading entry per row."""

    readout: Readout
    prompts: list[str]
    input_ids: list[list[int]]
    arrays: dict[str, Any]

    @staticmethod
    def pack(readings: Sequence[Reading], legal: Bools) -> Readings:
        """Spread each reading over all actions, given the (rows, A) mask of the legal ones."""
        scores: Floats = np.full(legal.shape, -np.inf)
        ceilings = scores.copy()
        token_ids: Ints = np.full(legal.shape, -1)
        native = np.full(len(readings), -1)
        for row, (reading, mask) in enumerate(zip(readings, legal, strict=True)):
            scores[row, mask] = reading.scores
            ceilings[row, mask] = reading.ceilings or reading.scores
            # Without token ids, a tie goes to the first action.
            token_ids[row, mask] = reading.token_ids or range(len(reading.scores))
            if reading.native_choice is not None:
                native[row] = mask.nonzero()[0][reading.native_choice]
        arrays = {
            "scores": scores,
            "ceilings": ceilings,
            "token_ids": token_ids,
            "invalid": np.array([reading.invalid for reading in readings]),
            "native_choice": native,
        }
        for name in set.intersection(*(set(reading.vocabulary) for reading in readings)):
            arrays[name] = np.array([reading.vocabulary[name] for reading in readings])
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


def _weakest(readouts: Sequence[Readout]) -> Readout:
    return max(readouts, key=_STRONGEST_FIRST.index)
