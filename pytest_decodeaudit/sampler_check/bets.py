"""Bounds on the witnesses' means, which hold whenever one stops.

For a constant bet b, and Z in [-1, 1] with conditional means m_t, the product of
(1 + b Z_t) exp(-b m_t) is a supermartingale. So it reaches 1 / a with a chance of at most a, and
so does an average of such products. The mirror image bounds the mean from above.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, log_sum_exp

_BETS = np.array([0.02, 0.05, 0.12, 0.3, 0.6])
_HALVINGS = 40


@dataclass(frozen=True, eq=False)
class Bets:
    count: int
    gains: Floats  # (witnesses, bets), the sums of log(1 + b Z)
    losses: Floats  # those of log(1 - b Z)

    @staticmethod
    def on(witnesses: Floats, unknown: int = 0) -> Bets:
        """`unknown` more steps count against either bound."""
        staked, worst = witnesses[..., None] * _BETS, unknown * np.log1p(-_BETS)
        gains, losses = (np.log1p(one).sum(0) + worst for one in (staked, -staked))
        return Bets(len(witnesses) + unknown, gains, losses)

    def __add__(self, other: Bets) -> Bets:
        return Bets(self.count + other.count, self.gains + other.gains, self.losses + other.losses)

    def lower(self, alpha: float) -> float:
        """Some witness's mean is above it. The wealth is averaged over them all."""
        bets = np.broadcast_to(_BETS, self.gains.shape).ravel()
        return max(float(self._most_refuted(self.gains.reshape(1, -1), bets, alpha)[0]), 0.0)

    def uppers(self, alpha: float) -> Floats:
        """One for each witness."""
        return -self._most_refuted(self.losses, _BETS, alpha)

    def _most_refuted(self, logs: Floats, bets: Floats, alpha: float) -> Floats:
        """For each row, the largest mean against which its average wealth reaches 1 / alpha."""
        low, high = np.full(len(logs), -1.0), np.ones(len(logs))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            wealth = log_sum_exp(logs - self.count * middle[:, None] * bets)
            is_refuted = wealth >= math.log(len(bets) / alpha)
            low, high = np.where(is_refuted, middle, low), np.where(is_refuted, high, middle)
        return low


def first_refutation(witnesses: Floats, mean: float, alpha: float) -> int:
    """How many tokens it took until some witness first showed more than `mean`."""
    logs = (np.log1p(witnesses[..., None] * _BETS) - _BETS * mean).cumsum(0)
    wealth = log_sum_exp(logs.reshape(len(witnesses), -1))
    return int((wealth >= math.log(logs[0].size / alpha)).argmax()) + 1
