"""Weigh a source's draws for a target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Ints
from ..decoders.decoder import Decoder
from ..sources.draws import Draws
from ..sources.source import Source
from ..stats.weights import StepScores, Weights
from . import caveats

_Blocks = Iterable[tuple[Ints, StepScores]]


@dataclass(frozen=True, eq=False)
class Weighed:
    draws: Draws
    weights: Weights
    notes: Sequence[str] = ()
    objection: str = ""


def weigh(
    source: Source, target: Decoder, draws: Draws, within: int | None, positions: Ints | None = None
) -> Weighed:
    """`draws` are all that speak for the target. With `positions`, only those are weighed."""
    total = len(draws)
    draws = draws if positions is None else draws.take(positions)
    count, steps = len(draws), min(within or draws.max_new_tokens, draws.max_new_tokens)
    if draws.are_from(target):
        return Weighed(draws, Weights.equal(count, steps))
    scores, notes = source.scores(target), []
    blocks = scores.blocks if positions is None else _among(scores.blocks, positions)
    weights = Weights.from_scores(blocks, count, steps)
    if within is None:
        notes += caveats.weighted_cut_notes(target, draws.cut, weights.values)
    if scores.disputed:
        notes.append(caveats.rescoring_note(scores, total))
    return Weighed(draws, weights, notes, caveats.rescoring_objection(scores, total))


def _among(blocks: _Blocks, positions: Ints) -> Iterator[tuple[Ints, StepScores]]:
    for held, scores in blocks:
        if (kept := np.isin(held, positions)).any():
            yield np.searchsorted(positions, held[kept]), StepScores(*scores.stacked()[:, kept])
