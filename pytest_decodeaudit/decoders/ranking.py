"""Logits sorted once, to be decoded under any number of decoders."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from .steps import Step, cut, inverse_temperature

_SHORT_AXIS = 32


class Ranking:
    """(..., W) logits in descending order, with ties ordered by token id."""

    def __init__(self, logits: Floats, ids: Ints, high_ids_first: bool = False) -> None:
        gaps = logits - logits.max(-1, keepdims=True)
        tie_order = np.broadcast_to(-ids if high_ids_first else ids, logits.shape)
        order = np.lexsort((tie_order, -gaps))
        places = np.empty_like(order)
        np.put_along_axis(places, order, np.arange(order.shape[-1]), -1)
        # Sums over a few actions are many times faster when that axis is outermost in memory.
        arrange = np.asfortranarray if logits.shape[-1] <= _SHORT_AXIS else np.asarray
        self.gaps: Floats = arrange(gaps)
        self.places: Ints = arrange(places)
        self.sorted_gaps: Floats = arrange(np.take_along_axis(gaps, order, -1))

    def count(self, steps: Sequence[Step], unlisted: Floats | None = None) -> Ints:
        """How many tokens survive. `unlisted` is the weight of all others at temperature 1."""
        rest = None if unlisted is None else lambda _: unlisted
        counts: Ints = np.asarray(cut(steps, self.sorted_gaps, np, rest).sum(-1))
        return counts

    def support(self, steps: Sequence[Step], unlisted: Floats | None = None) -> Bools:
        return self.places < self.count(steps, unlisted)[..., None]

    def probabilities(self, steps: Sequence[Step], unlisted: Floats | None = None) -> Floats:
        weights: Floats = np.exp(inverse_temperature(steps) * self.gaps)
        weights *= self.support(steps, unlisted)
        weights /= weights.sum(-1, keepdims=True)
        return weights

    def log_probabilities(self, steps: Sequence[Step]) -> Floats:
        scaled = np.where(self.support(steps), inverse_temperature(steps) * self.gaps, -np.inf)
        normalised: Floats = scaled - np.log(np.exp(scaled).sum(-1, keepdims=True))
        return normalised

    def tied_after(self, count: Ints | int) -> Bools:
        """Whether the token in place `count`, from 1, has the same logit as the next."""
        last = np.broadcast_to(np.asarray(count)[..., None] - 1, (*self.gaps.shape[:-1], 1))
        width = self.gaps.shape[-1]
        value = np.take_along_axis(self.sorted_gaps, np.minimum(last, width - 1), -1)
        tied: Bools = ((self.gaps == value) & (self.places > last) & (value > -np.inf)).any(-1)
        return tied
