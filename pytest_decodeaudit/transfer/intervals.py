"""Confidence bounds. Each takes one tail's probability, and a factor on the sample size."""

from __future__ import annotations

from dataclasses import dataclass

from scipy.special import betaincinv, gammaincinv


def gamma_quantile(level: float, mean: float, variance: float) -> float:
    if mean <= 0 or variance <= 1e-30 * mean * mean:
        return max(mean, 0.0)
    return float(gammaincinv(mean * mean / variance, level)) * variance / mean


@dataclass(frozen=True)
class Exact:
    """No sampling error: a greedy rate, or [0, 1] where nothing is known."""

    lower: float
    upper: float

    def bounds(self, tail: float, factor: float = 1) -> tuple[float, float]:
        return self.lower, self.upper


@dataclass(frozen=True)
class Binomial:
    """Clopper-Pearson bounds for draws from the target itself."""

    events: float
    draws: float

    def bounds(self, tail: float, factor: float = 1) -> tuple[float, float]:
        hits, misses = self.events * factor, (self.draws - self.events) * factor
        lower = float(betaincinv(hits, misses + 1, tail)) if hits else 0.0
        upper = float(betaincinv(hits + 1, misses, 1 - tail)) if misses else 1.0
        return lower, upper


@dataclass(frozen=True)
class FayFeuer:
    """Gamma bounds for weighted events, with one imaginary event as heavy as the reach."""

    estimate: float  # sum(w A) / W
    variance: float  # sum(w^2 A) / W^2
    imaginary: float  # reach / W
    mean_weight: float  # W / N
    missing_mass: float

    def bounds(self, tail: float, factor: float = 1) -> tuple[float, float]:
        y, v, m = self.estimate, self.variance / factor, min(self.imaginary, 1e100) / factor
        upper = min(1.0, gamma_quantile(1 - tail, y + m, v + m * m))
        lower = min(1.0, self.mean_weight) * gamma_quantile(tail, y, v)
        return lower, upper * (1 - self.missing_mass) + self.missing_mass


@dataclass(frozen=True)
class Bracket:
    """Where some draws are unknown: the estimators if none of them is an event, and if all are."""

    lowest: Estimator
    highest: Estimator

    def bounds(self, tail: float, factor: float = 1) -> tuple[float, float]:
        return self.lowest.bounds(tail, factor)[0], self.highest.bounds(tail, factor)[1]


@dataclass(frozen=True)
class BestCase:
    """For a plan: the lower bound if every direct draw is an event, and the upper if none is."""

    draws: int

    def bounds(self, tail: float, factor: float = 1) -> tuple[float, float]:
        upper = Binomial(0, self.draws).bounds(tail, factor)[1]
        return 1 - upper, upper


Estimator = Exact | Binomial | FayFeuer | Bracket | BestCase
