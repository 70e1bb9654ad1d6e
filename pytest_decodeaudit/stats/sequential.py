"""A sequential test: draw values in [0, 1] in rounds, until their mean is on one side of a limit.

Each round picks rows at random, turns their values into unbiased estimates of the mean over all
rows (see `predictions`), and bets on those in both directions (see `betting`). It stops once a
wealth reaches 1 / alpha. An unknown draw counts as the worst value for each bet.

The picks depend only on the seed and on the values seen. So a cached run replays, and a larger
budget continues the same sequence at no cost in confidence. Shapes: T picks, S stakes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..common.arrays import Bools, Floats, Ints, log_sum_exp, numbered_within
from ..common.digests import digest
from .betting import Wealth
from .predictions import Prediction, pick_chances

FIRST_ROUND = 32
_GROWTH = 8  # a later round adds an eighth to the draws so far
_KEPT_PER_ROUND = 4  # points of history, for plotting the bounds
# Giving up costs no confidence, but should be rare where more draws would have helped.
HOPELESS_ALPHA = 1e-3
# A check that cannot pass blocks either way. It keeps drawing only while its draws suggest a
# failure, or one by this margin is possible: ruling out any at a limit of 1e-4 takes 70,000 draws.
_CLEAR_FAILURE = 0.02
# Extra log-wealth, so that a bound found by root-finding lies past the limit despite rounding.
_CLEARANCE = 1e-7

# From (T,) rows and (T,) indices among each row's draws, to (3, T): each draw's observed, lowest
# and highest value. The three differ only for an unknown draw.
Fetch = Callable[[Ints, Ints], Floats]


@dataclass(frozen=True)
class Goal:
    limit: float
    alpha_of_lower: float
    alpha_of_upper: float
    is_floor: bool = False


@dataclass(frozen=True, eq=False)
class BothBets:
    below: Wealth  # bets that the mean is below the limit, on the highest values
    above: Wealth  # bets that it is above, on 1 minus the lowest values

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        return 1 - self.above.upper(alpha, factor), self.below.upper(alpha, factor)


@dataclass(frozen=True, eq=False)
class Standing(BothBets):
    """The state of the test after T picks."""

    rows: Ints  # (T,)
    indices: Ints  # (T,), among each row's draws
    total: float  # the sum of the unbiased estimates
    earlier: tuple[tuple[int, BothBets], ...]  # (picks so far, the bets then), a few per round
    is_decided: bool = False
    is_hopeless: bool = False  # unknown draws rule out a verdict, whatever the budget
    drawn: int = 0  # T, plus the last round's draws after the verdict

    @property
    def estimate(self) -> float:
        return self.total / len(self.rows)

    def progress(self, goal: Goal) -> float:
        """From 0 to 1: log(wealth) / log(1 / alpha), for the nearer verdict."""
        upper = self.below.log_total / -math.log(goal.alpha_of_upper)
        lower = self.above.log_total / -math.log(goal.alpha_of_lower)
        return min(max(upper, lower, 0), 1)


def round_size(drawn: int) -> int:
    return max(FIRST_ROUND, drawn // _GROWTH)


def draw_until_settled(
    fetch: Fetch,
    row_count: int,
    goal: Goal,
    seed: int,
    budget: int,
    on_round: Callable[[Standing], None] = lambda standing: None,
) -> Standing:
    generator = np.random.default_rng(int(digest(["picks", seed]), 16))
    rows, values, total = np.zeros(0, np.int64), np.zeros((3, 0)), 0.0
    below, above = Wealth.start(goal.limit), Wealth.start(1 - goal.limit)
    # These count unknown draws in their own favour. If one wins, the other side cannot.
    maybe_below, maybe_above = Wealth.start(goal.limit), Wealth.start(1 - goal.limit)
    history: list[tuple[int, BothBets]] = []
    while True:
        least, most = (Prediction.of(rows, seen, row_count) for seen in values[1:])
        chances = pick_chances(least.variances + most.variances)
        size = round_size(len(rows))
        picks = _pick(chances, generator.random(size))[: budget - len(rows)]
        earlier, rows = len(rows), np.append(rows, picks)
        indices = numbered_within(rows)
        new = fetch(picks, indices[earlier:])
        values = np.append(values, new, axis=1)

        at_least, at_most = (
            _Round(p, chances, picks, v) for p, v in ((least, new[1]), (most, new[2]))
        )
        falling, rising = at_most.bet_below(below), at_least.bet_above(above)
        decides = _reaches(falling, goal.alpha_of_upper) | _reaches(rising, goal.alpha_of_lower)
        # The verdict is taken at the first draw that gives it, in the order of the picks.
        last = int(decides.argmax()) if decides.any() else len(picks) - 1
        history += [
            (earlier + at + 1, BothBets(_after(below, falling, at), _after(above, rising, at)))
            for at in range(0, last, size // _KEPT_PER_ROUND)
        ]
        below, above = _after(below, falling, last), _after(above, rising, last)
        maybe_below = _after(maybe_below, at_least.bet_below(maybe_below), last)
        maybe_above = _after(maybe_above, at_most.bet_above(maybe_above), last)
        total += float(most.unbiased(picks, new[0], chances)[: last + 1].sum())

        used = earlier + last + 1
        standing = Standing(
            below,
            above,
            rows[:used],
            indices[:used],
            total,
            tuple(history),
            is_decided=bool(decides.any()),
            is_hopeless=not decides.any() and _is_hopeless(goal, maybe_below, maybe_above, values),
            drawn=len(rows),
        )
        on_round(standing)
        if standing.is_decided or standing.is_hopeless or len(rows) == budget:
            return standing


def _is_hopeless(goal: Goal, maybe_below: Wealth, maybe_above: Wealth, values: Floats) -> bool:
    """Whether unknown draws rule out a pass, and no failure is in sight."""
    no_pass, no_failure = (
        (maybe_below, maybe_above) if goal.is_floor else (maybe_above, maybe_below)
    )
    least, most = values[1:].mean(axis=1)
    margin = _CLEAR_FAILURE if least < most and least <= goal.limit <= most else 0
    evidence = min(no_pass.log_total, no_failure.log_against(no_failure.limit + margin))
    return evidence > -math.log(HOPELESS_ALPHA)


@dataclass(frozen=True, eq=False)
class _Round:
    """A round's (T,) picks and values, with the prediction and the chances fixed before it.

    Its bets return `Wealth.paths`, two arrays of (T, S).
    """

    prediction: Prediction
    chances: Floats
    picks: Ints
    values: Floats

    def bet_below(self, wealth: Wealth) -> tuple[Floats, Floats]:
        return wealth.paths(self._unbiased, float(self._if_every_row_gave(1).max()))

    def bet_above(self, wealth: Wealth) -> tuple[Floats, Floats]:
        return wealth.paths(1 - self._unbiased, 1 - float(self._if_every_row_gave(0).min()))

    @property
    def _unbiased(self) -> Floats:
        return self.prediction.unbiased(self.picks, self.values, self.chances)

    def _if_every_row_gave(self, value: float) -> Floats:
        return self.prediction.unbiased(np.arange(len(self.chances)), value, self.chances)


def _pick(chances: Floats, uniforms: Floats) -> Ints:
    """Inverse-CDF sampling, so that checks with similar chances share most of their draws."""
    return np.searchsorted(chances.cumsum()[:-1], uniforms, side="right")


def _reaches(paths: tuple[Floats, Floats], alpha: float) -> Bools:
    """(T,), whether the total wealth is above 1 / alpha after each pick."""
    return log_sum_exp(paths[0]) > _CLEARANCE - math.log(alpha)


def _after(wealth: Wealth, paths: tuple[Floats, Floats], step: int) -> Wealth:
    return replace(wealth, logs=paths[0][step], bets=paths[1][step])
