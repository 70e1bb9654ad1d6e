"""Bounds on a mean, from rounds that each draw among the completions not yet seen.

Values Y lie in [0, 1]. Before a round, the leaves seen give hits H = sum(p Y) and misses
M = sum(p (1 - Y)), and u is unseen. For certain, the mean lies from H to H + u, over H + M + u.
If it is m, the round's draws have the mean

    r = m + (m M - (1 - m) H) / u

So each draw multiplies a wealth by (1 + (rho - 1) Y) / (1 + (rho - 1) r), which is then a fair bet.
Once the average over rho below 1 reaches 1 / alpha, the mean is below m; over rho above 1, above.
The bets are those of Waudby-Smith and Ramdas, on Des Raj's estimator.

Under a condition, a leaf that does not meet it adds to neither H nor M, and its Y is m.
Shapes: T rounds, L leaves, G means that are tested at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..common.arrays import Bools, Floats, Ints, log, log_sum_exp
from .intervals import SHARE, Estimator, Span

# rho - 1, of the bets that the mean is lower and that it is higher.
_STAKES = (
    np.array(
        [
            [0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99],
            [1.01, 1.025, 1.05, 1.1, 1.25, 1.5, 2, 4, 8, 16],
        ]
    )
    - 1
)
_BELOW_ONE, _NOT_WHOLE = 1 - 1e-12, math.nextafter(1, 0)
_GRID, _NARROWINGS = 33, 7


@dataclass(frozen=True, eq=False)
class Tally:
    hits: float = 0
    misses: float = 0
    unseen: float = 1
    # (5, T): H, M and u before each round, its draws, and those that do not meet the condition.
    rounds: Floats = field(default_factory=lambda: np.empty((5, 0)))
    # As `_STAKES`: the sum of log(1 + (rho - 1) Y) over the draws that meet it.
    gains: Floats = field(default_factory=lambda: np.zeros_like(_STAKES))

    def after(
        self, values: Floats, among: Bools, masses: Floats, draws: Ints, unseen: float
    ) -> Tally:
        """With one more round. Each array is (L,), and `unseen` is what that leaves."""
        before = [self.hits, self.misses, self.unseen, draws.sum(), draws[~among].sum()]
        values, masses = values[among], masses[among]
        return Tally(
            self.hits + float(masses @ values),
            self.misses + float(masses @ (1 - values)),
            unseen,
            np.column_stack([self.rounds, np.array(before, float)]),
            self.gains + (log(1 + _STAKES[..., None] * values) * draws[among]).sum(-1),
        )

    @property
    def certain(self) -> Span:
        total = self.hits + self.misses + self.unseen
        if not total:
            return SHARE
        lower, upper = self.hits / total, (self.hits + self.unseen) / total
        # A share that is not whole must not round to 1.
        upper = min(upper, _NOT_WHOLE) if self.misses else upper
        return min(lower, _NOT_WHOLE) if self.misses or self.unseen else lower, upper

    def refutes(self, means: Floats, alpha: float, is_upper: bool) -> Bools:
        """(G,) whether the mean lies below each of `means`; unless `is_upper`, above it."""
        hits, misses, unseen, draws, others = self.rounds
        stakes, m = _STAKES[int(not is_upper)], means[:, None]
        with np.errstate(over="ignore"):
            r = (m + (m * misses - (1 - m) * hits) / unseen).clip(0, _BELOW_ONE)
        logs = self.gains[int(not is_upper)] - draws @ np.log1p(stakes * r[..., None])
        logs += others.sum() * np.log1p(stakes * m.clip(max=_BELOW_ONE))
        return log_sum_exp(logs) >= math.log(len(stakes) / alpha)

    def bound(self, alpha: float, is_upper: bool, limit: float | None = None) -> float:
        """The furthest mean that is not refuted.

        Under a condition the wealth need not grow with m, so a `limit` is always tested itself.
        """
        inner, outer = self.certain if is_upper else self.certain[::-1]
        is_open = limit is not None and min(inner, outer) < limit < max(inner, outer)
        if limit is not None and is_open and not self.refutes(np.array([limit]), alpha, is_upper):
            inner = limit
        for _ in range(_NARROWINGS if inner != outer else 0):
            means = np.linspace(inner, outer, _GRID)
            last = np.flatnonzero(~self.refutes(means, alpha, is_upper)).max(initial=0)
            if last == _GRID - 1:
                break
            inner, outer = means[last : last + 2].tolist()
        return outer


@dataclass(frozen=True)
class TreeBounds:
    """From the tallies in which unknown leaves have their lowest and their highest values."""

    lowest: Tally
    highest: Tally
    limit: float | None = None

    def bounds(self, alpha: float, factor: float = 1) -> Span:
        """An `alpha` of 0 gives the certain ones."""
        if not alpha:
            return self.lowest.certain[0], self.highest.certain[1]
        lower = self.lowest.bound(alpha, False, self.limit)
        return lower, self.highest.bound(alpha, True, self.limit)


@dataclass(frozen=True)
class Snapped:
    """A bound that only rounding parts from the limit equals it."""

    estimator: Estimator
    limit: float
    tolerance: float

    def bounds(self, alpha: float, factor: float = 1) -> Span:
        lower, upper = (
            self.limit if abs(bound - self.limit) <= self.tolerance else bound
            for bound in self.estimator.bounds(alpha, factor)
        )
        return lower, upper


def leaf_weights(masses: Sequence[Floats], draws: Sequence[Ints], unseen: Floats) -> Floats:
    """(L,) weights w, for all rounds' leaves, such that sum(w Y) estimates the mean.

    That is the mean over draws of H + u Y, weighted by 1 / u^2. `unseen` is (T + 1,): u before each
    round, and after the last. Once that is 0, the weights are the leaves' own probabilities.
    """
    if not unseen[-1]:
        return np.concatenate(masses)
    before, sizes = unseen[:-1], np.array([one.sum() for one in draws])
    shares = (before[-1] / before) ** 2 * sizes
    shares /= shares.sum()
    later = np.append(shares[:0:-1].cumsum()[::-1], 0)
    own = shares * before / sizes
    return np.concatenate(
        [m * a + d * b for m, d, a, b in zip(masses, draws, later, own, strict=True)]
    )
