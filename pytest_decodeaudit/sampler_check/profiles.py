"""Binned next-token logits: a likely token has its own column, and unlikely ones share a bin.

Dozens of decoders can then be run on every step, whatever the size of the vocabulary.
Shapes: T steps, W columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..common.arrays import Floats, Ints
from ..decoders.steps import Greedy, MinP, Step, Temperature, TopK, TopP

_LEAST_WEIGHT = 1e-200


@dataclass(frozen=True, eq=False)
class Profile:
    logits: Floats  # (T, W); a bin has the mean of its tokens, and -inf if it is empty
    sizes: Floats  # (T, W), the number of tokens in each column
    drawn: Ints  # (T,), the column of the token that was drawn

    def __len__(self) -> int:
        return len(self.drawn)

    @staticmethod
    def joined(parts: Sequence[Profile]) -> Profile:
        fields = ("logits", "sizes", "drawn")
        return Profile(*(np.concatenate([getattr(p, name) for p in parts]) for name in fields))

    def first(self, count: int) -> Profile:
        return Profile(self.logits[:count], self.sizes[:count], self.drawn[:count])

    def of_drawn(self, values: Floats) -> Floats:
        """(T,) from (T, W): each step's value in the column of its drawn token."""
        return values[np.arange(len(self)), self.drawn]

    @cached_property
    def centred(self) -> Floats:
        """(T, W), each logit minus the largest of its step."""
        centred: Floats = self.logits - self.logits.max(1, keepdims=True)
        return centred

    def condensed(self, alone: int, bins: int, depth: float, cuts: Floats | None = None) -> Profile:
        """A profile of `alone + bins` columns: the `alone` likeliest, unsorted, and then bins.

        A logit that is d below the least of those goes to bin floor(bins * sqrt(d / depth)), or
        the last. `cuts` (T, any) are logits that no bin may straddle.
        """
        steps, columns = self.logits.shape
        padding = (0, 0), (0, max(alone - columns, 0))
        logits, sizes = (
            np.pad(self.logits, padding, constant_values=-np.inf),
            np.pad(self.sizes, padding),
        )
        top = np.argpartition(logits, -alone, 1)[:, -alone:]
        edge = np.take_along_axis(logits, top, 1).min(1, keepdims=True)
        is_possible = logits > -np.inf
        finite = np.where(is_possible, logits, 0)
        places = (np.sqrt(((edge - finite) / depth).clip(0, 1)) * bins).astype(np.int64)
        if cuts is not None:
            for step, cut in zip(*np.nonzero(cuts < edge), strict=True):
                places[step] += finite[step] < cuts[step, cut]
        places = alone + places.clip(max=bins - 1)
        np.put_along_axis(places, top, np.arange(alone), 1)
        cells = (places + np.arange(steps)[:, None] * (alone + bins)).ravel()
        sizes = sizes * is_possible
        counts, sums = (
            np.bincount(cells, one.ravel(), steps * (alone + bins)).reshape(steps, -1)
            for one in (sizes, sizes * finite)
        )
        means = np.divide(sums, counts, out=np.full(counts.shape, -np.inf), where=counts > 0)
        return Profile(means, counts.astype(float), places[np.arange(steps), self.drawn])

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-self.logits, 1, kind="stable")

    @cached_property
    def ranked(self) -> Profile:
        """The same profile with centred logits, and its columns sorted likeliest first."""
        logits, sizes = (
            np.take_along_axis(one, self._order, 1) for one in (self.centred, self.sizes)
        )
        return Profile(logits, sizes, (self._order == self.drawn[:, None]).argmax(1))

    def masses(self, steps: Sequence[Step]) -> Floats:
        """(T, W), the probability of each column under a decoder's steps."""
        masses = np.empty(self.logits.shape)
        np.put_along_axis(masses, self._order, ranked_masses(self.ranked, steps), 1)
        return masses


def min_p_offsets(steps: Sequence[Step]) -> Iterator[float]:
    """Where each min-p cuts, relative to the largest logit: temperature so far * log(min_p)."""
    temperature = 1.0
    for step in steps:
        if isinstance(step, Temperature):
            temperature *= step.value
        elif isinstance(step, MinP):
            yield temperature * step.log_threshold


def ranked_masses(ranked: Profile, steps: Sequence[Step]) -> Floats:
    """(T, W), proportional to kept * exp(logit / temperature), for a ranked profile.

    `kept` counts a column's tokens that survive the cuts, which may be only some of them.
    Otherwise this follows `decoders.steps.cut`.
    """
    logits, kept, inverse_temp = ranked.logits, ranked.sizes, 1.0
    for step in steps:
        if isinstance(step, Temperature):
            inverse_temp /= step.value
        elif isinstance(step, MinP):
            kept = kept * (inverse_temp * logits >= step.log_threshold)
        elif isinstance(step, TopP):
            each = np.maximum(np.exp(inverse_temp * logits), _LEAST_WEIGHT)
            through = (each * kept).cumsum(1)
            room = step.threshold * through[:, -1:] - (through - each * kept)
            kept = np.ceil(room / each).clip(0, kept)
        else:
            count = 1 if isinstance(step, Greedy) else step.value
            within = (count - (kept.cumsum(1) - kept)).clip(0, kept)
            if isinstance(step, TopK) and step.keeps_ties:
                last = np.where(within > 0, logits, 0).min(1, keepdims=True)
                within = kept * (logits >= last)
            kept = within
    masses: Floats = np.exp(inverse_temp * logits) * kept
    masses /= masses.sum(1, keepdims=True)
    return masses
