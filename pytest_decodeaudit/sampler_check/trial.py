"""Hear rounds of draws until the claim is refuted, or its rivals are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from .alternatives import Alternatives
from .bets import Bets
from .outcome import ALPHA
from .token_statistics import TokenStatistics

DRAWS_PER_ROUND = 32
_MOST_LOST = 0.1
_HOPELESSLY_LOST = 0.5
# With no claim to judge, so many are enough to tell common settings apart.
_TOKENS_FOR_A_FIT = 3000
_FEWEST_FOR_A_FIT = 300


class End(Enum):
    REFUTED = auto()
    CONFIRMED = auto()
    TOO_CERTAIN = auto()  # no rival differed on these tokens
    TOO_MANY_LOST = auto()
    OUT_OF_TOKENS = auto()
    NO_CLAIM = auto()


@dataclass(frozen=True, eq=False)
class Round:
    statistics: TokenStatistics | None  # None if every draw was lost
    lost: int = 0
    # A draw may be lost for what it held. So all the tokens that it could have had are unknown.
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
    """`alpha` is the chance of a wrong pass that is allowed."""
    nothing = np.empty((0, 1 if alternatives.is_greedy else len(alternatives.rivals)))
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
            bets += Bets.on(part.witnesses)
        is_last = tokens == max_tokens or lost > _HOPELESSLY_LOST * draws
        if alternatives.claim.is_opaque:
            if is_last or tokens >= _TOKENS_FOR_A_FIT:
                end = _end_with_no_claim(tokens, lost / draws)
        elif bets.lower(ALPHA) > tolerance:
            end = End.REFUTED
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
