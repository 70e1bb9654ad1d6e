"""Confidence bounds. Each takes alpha, one side's error rate, and a factor on the sample size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from scipy.special import betaincinv, gammaincinv

ALPHA = 0.05
# The lowest and the highest value that something can have.
Span = tuple[float, float]
SHARE: Span = (0.0, 1.0)


class Estimator(Protocol):
    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]: ...


def gamma_quantile(level: float, mean: float, variance: float) -> float:
    if mean <= 0 or variance <= 1e-30 * mean * mean:
        return max(mean, 0.0)
    return float(gammaincinv(mean * mean / variance, level)) * variance / mean


@dataclass(frozen=True)
class Exact:
    """No sampling error: a greedy rate, or [0, 1] where nothing is known."""

    lower: float
    upper: float

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        return self.lower, self.upper


@dataclass(frozen=True)
class Binomial:
    """Clopper-Pearson bounds for draws from the target itself.

    They hold on unlike rows too (Hoeffding, 1956), but for one event or one miss. That may be
    one row's own chance, so Markov's inequality bounds it.
    """

    events: float
    draws: float

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        hits, misses = self.events * factor, (self.draws - self.events) * factor
        lower = float(betaincinv(hits, misses + 1, alpha)) if hits else 0.0
        upper = float(betaincinv(hits + 1, misses, 1 - alpha)) if misses else 1.0
        if hits == 1:
            lower = alpha / (hits + misses)
        if misses == 1:
            upper = 1 - alpha / (hits + misses)
        return lower, upper


@dataclass(frozen=True)
class PairedBinomial:
    """The share of pairs that gained the event, less the share that lost it."""

    gained: int
    lost: int
    pairs: int

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        shares = (Binomial(count, self.pairs) for count in (self.gained, self.lost))
        return Difference(*shares).bounds(alpha, factor)


@dataclass(frozen=True)
class Difference:
    """Each side gets half of alpha, which holds however they depend on each other."""

    new: Estimator
    old: Estimator

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        new, old = (side.bounds(alpha / 2, factor) for side in (self.new, self.old))
        return new[0] - old[1], new[1] - old[0]


@dataclass(frozen=True)
class Scaled:
    """Bounds on values that were scaled from `between` to [0, 1]."""

    estimator: Estimator
    between: Span

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        (lower, upper), (low, high) = self.estimator.bounds(alpha, factor), self.between
        return low + lower * (high - low), low + upper * (high - low)


@dataclass(frozen=True)
class Complement:
    estimator: Estimator

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        lower, upper = self.estimator.bounds(alpha, factor)
        return 1 - upper, 1 - lower


@dataclass(frozen=True)
class Holding:
    """Bounds that are widened to hold an estimate which was made in another way."""

    estimator: Estimator
    estimate: float

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        lower, upper = self.estimator.bounds(alpha, factor)
        return min(lower, self.estimate), max(upper, self.estimate)


@dataclass(frozen=True)
class FayFeuer:
    """Gamma bounds for weighted events, with one imaginary event as heavy as the reach."""

    estimate: float  # sum(w A) / W
    variance: float  # sum(w^2 A) / W^2
    imaginary: float  # reach / W
    seen: float  # how much of the target's mass the draws account for; without `given`, W / N
    missing_mass: float

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        y, v, m = self.estimate, self.variance / factor, min(self.imaginary, 1e100) / factor
        upper = min(1.0, gamma_quantile(1 - alpha, y + m, v + m * m))
        lower = min(1.0, self.seen) * gamma_quantile(alpha, y, v)
        return lower, upper * (1 - self.missing_mass) + self.missing_mass


@dataclass(frozen=True)
class WithComplement:
    """Gamma bounds are tight for rare events alone, so a common one is bounded by its absence."""

    event: FayFeuer
    absence: FayFeuer

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        event, absence = (side.bounds(alpha, factor) for side in (self.event, self.absence))
        return max(event[0], 1 - absence[1]), min(event[1], 1 - absence[0])


@dataclass(frozen=True)
class Bracket:
    """Where some draws are unknown: the estimators if none of them is an event, and if all are."""

    lowest: Estimator
    highest: Estimator

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        return self.lowest.bounds(alpha, factor)[0], self.highest.bounds(alpha, factor)[1]
