"""Hear rounds of draws until the claim is refuted, or its rivals are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from .bets import Bets
from .outcome import TAIL
from .rivals import Lineup
from .witnesses import Testimony

DRAWS_PER_ROUND = 32
# A draw may be lost for what it held, and so bias the others. One unknown step stands for that,
# which is fair only while they are few.
_MOST_LOST = 0.1
_HOPELESSLY_LOST = 0.5
# With no claim to judge, so many are enough to tell common settings apart.
_TOKENS_FOR_A_FIT = 3000


class End(Enum):
    REFUTED = auto()
    CONFIRMED = auto()
    TOO_CERTAIN = auto()  # no rival differed on these tokens
    TOO_MANY_LOST = auto()
    OUT_OF_TOKENS = auto()
    NO_CLAIM = auto()


@dataclass(frozen=True, eq=False)
class Round:
    testimony: Testimony | None  # None if every draw was lost
    lost: int = 0


@dataclass(frozen=True, eq=False)
class Trial:
    end: End
    testimony: Testimony | None
    bets: Bets | None
    draws: int
    lost: int


def run_trial(
    lineup: Lineup, rounds: Iterable[Round], tolerance: float, max_tokens: int, tail: float = TAIL
) -> Trial:
    """`tail` is the chance of a wrong pass that is allowed. `rounds` must not run out."""
    parts: list[Testimony] = []
    draws = lost = 0
    for one in rounds:
        draws, lost = draws + DRAWS_PER_ROUND, lost + one.lost
        parts += filter(None, [one.testimony])
        if not parts:
            return Trial(End.TOO_MANY_LOST, None, None, draws, lost)
        parts = [Testimony.joined(parts)]
        testimony = parts[0].first(max_tokens)
        bets, is_whole = Bets.on(testimony.witnesses, lost), len(testimony) == len(parts[0])
        is_last, end = len(testimony) == max_tokens, None
        if lineup.claim.is_opaque:
            end = End.NO_CLAIM if is_last or len(testimony) >= _TOKENS_FOR_A_FIT else None
        elif bets.lower(TAIL) > tolerance:
            end = End.REFUTED
        elif lost > _MOST_LOST * draws:
            end = End.TOO_MANY_LOST if is_last else None
        elif is_whole and bets.uppers(tail).max() < tolerance:
            has_a_far_rival = testimony.distances.mean(0).max() > tolerance
            end = End.CONFIRMED if has_a_far_rival else End.TOO_CERTAIN
        elif is_last:
            end = End.OUT_OF_TOKENS
        if end is None and lost > _HOPELESSLY_LOST * draws:
            end = End.TOO_MANY_LOST
        if end is not None:
            return Trial(end, testimony, bets, draws, lost)
    raise AssertionError("the rounds ran out")
