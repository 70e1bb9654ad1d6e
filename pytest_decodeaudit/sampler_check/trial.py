"""Sample until the claimed decoder, or every alternative, is rejected.

Each token gives a statistic Z in [-1, 1] for each alternative. With a constant bet b, and m_t the
mean of Z_t given the tokens before it,

    W_t = prod over s <= t of (1 + b Z_s) exp(-b m_s)

is a supermartingale. By Ville's inequality it ever reaches 1 / alpha with a chance of at most
alpha, and so does an average of such products. That gives a lower bound on the average m_t which
holds at any stopping time. The same with -Z gives an upper bound.

Shapes: T tokens, A alternatives, B bets.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..common.arrays import Floats, log_sum_exp
from .alternatives import Alternatives
from .outcome import ALPHA
from .token_statistics import TokenStatistics

DRAWS_PER_ROUND = 32
# Shares of lost draws: above the first nothing passes, and above the second sampling stops.
_MOST_LOST = 0.1
_HOPELESSLY_LOST = 0.5
# With no claim to test, this many tokens tell common settings apart.
_TOKENS_FOR_A_FIT = 3000
_FEWEST_FOR_A_FIT = 300
_BETS = np.array([0.02, 0.05, 0.12, 0.3, 0.6])
_HALVINGS = 40


@dataclass(frozen=True, eq=False)
class Bets:
    """The log-wealth of each bet on each alternative's statistic, after `count` tokens."""

    count: int
    gains: Floats  # (A, B), the sum of log(1 + b Z)
    losses: Floats  # (A, B), the sum of log(1 - b Z)

    @staticmethod
    def on(values: Floats, unknown: int = 0) -> Bets:
        """`values` is (T, A). Each of `unknown` more tokens counts as the worst for a bound."""
        staked, worst = values[..., None] * _BETS, unknown * np.log1p(-_BETS)
        gains, losses = (np.log1p(one).sum(0) + worst for one in (staked, -staked))
        return Bets(len(values) + unknown, gains, losses)

    def __add__(self, other: Bets) -> Bets:
        return Bets(self.count + other.count, self.gains + other.gains, self.losses + other.losses)

    def lower(self, alpha: float) -> float:
        """A lower bound on the largest of the A means, from the wealth averaged over (A, B)."""
        bets = np.broadcast_to(_BETS, self.gains.shape).ravel()
        return max(float(self._largest_rejected(self.gains.reshape(1, -1), bets, alpha)[0]), 0.0)

    def uppers(self, alpha: float) -> Floats:
        """(A,), an upper bound on each mean, from the wealth averaged over its bets."""
        return -self._largest_rejected(self.losses, _BETS, alpha)

    def _largest_rejected(self, logs: Floats, bets: Floats, alpha: float) -> Floats:
        """(R,) from `logs` (R, K) and `bets` (K,), by bisection: for each row, the largest m with

        mean over k of exp(logs[k] - count * bets[k] * m) >= 1 / alpha.
        """
        low, high = np.full(len(logs), -1.0), np.ones(len(logs))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            wealth = log_sum_exp(logs - self.count * middle[:, None] * bets)
            is_rejected = wealth >= math.log(len(bets) / alpha)
            low, high = np.where(is_rejected, middle, low), np.where(is_rejected, high, middle)
        return low


def first_rejection(values: Floats, mean: float, alpha: float) -> int:
    """The number of tokens, of (T, A) `values`, after which `Bets.lower` passed `mean`."""
    logs = (np.log1p(values[..., None] * _BETS) - _BETS * mean).cumsum(0)
    wealth = log_sum_exp(logs.reshape(len(values), -1))
    return int((wealth >= math.log(logs[0].size / alpha)).argmax()) + 1


class End(Enum):
    """Why sampling stopped."""

    REJECTED = auto()  # the server is further than the tolerance from the claim
    CONFIRMED = auto()  # every alternative beyond the tolerance is rejected
    TOO_CERTAIN = auto()  # no alternative is beyond the tolerance on these tokens
    TOO_MANY_LOST = auto()
    OUT_OF_TOKENS = auto()
    NO_CLAIM = auto()


@dataclass(frozen=True, eq=False)
class Round:
    statistics: TokenStatistics | None  # None if every draw was lost
    lost: int = 0
    # The most tokens in a draw. One may be lost for what it said, so all of them count as unknown.
    length: int = 1


@dataclass(frozen=True, eq=False)
class Trial:
    end: End
    statistics: TokenStatistics | None  # None if every draw was lost
    bets: Bets
    draws: int
    lost: int


def run_trial(
    alternatives: Alternatives,
    rounds: Iterator[Round],
    tolerance: float,
    max_tokens: int,
    alpha: float = ALPHA,
) -> Trial:
    """`alpha` bounds the chance of a wrong pass. That of a wrong failure is always `ALPHA`."""
    nothing = np.empty((0, 1 if alternatives.is_greedy else len(alternatives.decoders)))
    parts, bets, end = list[TokenStatistics](), Bets.on(nothing), None
    tokens = draws = lost = 0
    while end is None:
        one, room = next(rounds), max_tokens - tokens
        draws += DRAWS_PER_ROUND
        lost += one.lost
        bets += Bets.on(nothing, one.lost * one.length)
        is_whole = one.statistics is None or len(one.statistics) <= room
        if one.statistics is not None:
            parts.append(part := one.statistics.first(room))
            tokens += len(part)
            bets += Bets.on(part.values)
        is_last = tokens == max_tokens or lost > _HOPELESSLY_LOST * draws
        if alternatives.claim.is_opaque:
            if is_last or tokens >= _TOKENS_FOR_A_FIT:
                end = _end_with_no_claim(tokens, lost / draws)
        elif bets.lower(ALPHA) > tolerance:
            end = End.REJECTED
        elif lost > _MOST_LOST * draws:
            end = End.TOO_MANY_LOST if is_last else None
        elif is_whole and bets.uppers(alpha).max() < tolerance:
            furthest = np.concatenate([part.distances for part in parts]).mean(0).max()
            end = End.CONFIRMED if furthest > tolerance else End.TOO_CERTAIN
        elif is_last:
            end = End.OUT_OF_TOKENS
    return Trial(end, TokenStatistics.joined(parts) if parts else None, bets, draws, lost)


def _end_with_no_claim(tokens: int, share_lost: float) -> End:
    if share_lost > _MOST_LOST:
        return End.TOO_MANY_LOST
    return End.NO_CLAIM if tokens >= _FEWEST_FOR_A_FIT else End.OUT_OF_TOKENS
