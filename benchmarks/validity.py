"""How often a check passes, and how often it fails, with its limit at the true value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom

from pytest_decodeaudit import Rate, Samples
from pytest_decodeaudit.checks.limits import Limit
from pytest_decodeaudit.checks.rate_checks import Alphas, verdict_of
from pytest_decodeaudit.common.arrays import Floats, Ints
from pytest_decodeaudit.estimation.settling import settle_together

from .simulation import GROUPS, SimulatedModel, meets_condition, shows_event, skewed_score

BUDGET = 2000
_ATTEMPTS = 4
# Each has 40 rows, and every group of them the same chances.
SHAPES = {
    "alike": np.full(40, 0.3),
    "rare": np.full(40, 0.01),
    "uneven": np.repeat([0.9, 0.6, 0.3, 0.1, 0.02, 0, 0, 0, 0, 0], GROUPS),
}
_INSIDE = np.repeat([0.1, 0.9, 0.5, 0.9, 0.1, 0.2, 0.9, 0.5, 0.05, 0.7], GROUPS)


@dataclass(frozen=True)
class Run:
    chances: Floats
    seed: int
    max_draws: int = 0

    def samples(self, sizes: int | Ints = 16) -> Samples:
        return SimulatedModel(self.chances, self.seed, sizes, self.max_draws, _INSIDE).drawn

    def other_model(self) -> Run:
        return replace(self, chances=self.chances * 0.8, seed=self.seed + 10**6)

    def of_a_population(self) -> Samples:
        """200 rows, each drawn from those of the shape."""
        drawn = np.random.default_rng([self.seed, 1]).integers(len(self.chances), size=200)
        return SimulatedModel(self.chances[drawn], self.seed, 4, inside=_INSIDE[drawn]).drawn

    @property
    def rate(self) -> float:
        return float(self.chances.mean())

    @property
    def score(self) -> float:
        return self.rate + float((0.1 * (1 - self.chances) * _INSIDE).mean())

    @property
    def conditional_rate(self) -> float:
        return self.rate / (self.rate + float(((1 - self.chances) * _INSIDE).mean()))

    @property
    def pass_at(self) -> float:
        return float((1 - (1 - self.chances) ** _ATTEMPTS).mean())


def _rate(samples: Samples, **options: Any) -> Rate:
    return samples.rate(shows_event, "raw", **options)


def _mean(run: Run) -> Rate:
    return run.samples().mean(skewed_score, "raw")


# Each gives what one check judges, and the true value of each part of it.
Case = Callable[[Run], tuple[list[Rate], float]]
SETTLED_TOO: dict[str, Case] = {
    "rate": lambda run: ([_rate(run.samples())], run.rate),
    "skewed score": lambda run: ([_mean(run)], run.score),
    "pair": lambda run: (
        [_rate(run.samples()).minus(_rate(run.other_model().samples()))],
        run.rate - run.other_model().rate,
    ),
    "paired score": lambda run: (
        [_mean(run).minus(_mean(run.other_model()))],
        run.score - run.other_model().score,
    ),
    "groups": lambda run: ([*run.samples().rates(shows_event, "raw", "group").values()], run.rate),
    "pass@4": lambda run: ([run.samples().pass_at(shows_event, "raw", _ATTEMPTS)], run.pass_at),
}
CASES: dict[str, Case] = SETTLED_TOO | {
    "given": lambda run: ([_rate(run.samples(), given=meets_condition)], run.conditional_rate),
    "unequal draws": lambda run: ([_rate(run.samples(np.arange(40, 0, -1)))], run.rate),
    "population": lambda run: ([_rate(run.of_a_population(), population=True)], run.rate),
    "population, given": lambda run: (
        [_rate(run.of_a_population(), population=True, given=meets_condition)],
        run.conditional_rate,
    ),
}


def wrong_verdicts(case: str, shape: str, runs: int, max_draws: int = 0) -> tuple[int, int]:
    """In how many runs the first part passes, and in how many any part fails."""
    counts = Counter[str]()
    for seed in range(runs):
        rates, truth = CASES[case](Run(SHAPES[shape], seed, max_draws))
        limit, alphas = Limit("at_most", truth, False), Alphas().among(len(rates))
        settled = settle_together([rate.query for rate in rates], [alphas.aim(limit)] * len(rates))
        verdicts = [verdict_of(rate, limit, alphas) for rate in settled]
        counts.update({"PASS": verdicts[0] == "PASS", "FAIL": "FAIL" in verdicts})
    return int(counts["PASS"]), int(counts["FAIL"])


def most_allowed(runs: int) -> int:
    """A true share of 5% exceeds this count once in 1,000."""
    return int(binom.ppf(0.999, runs, 0.05))


def validity(quick: bool) -> dict[str, Any]:
    runs = 10 if quick else 1000
    settings = [(case, 0) for case in CASES] + [(case, BUDGET) for case in SETTLED_TOO]
    table, worst = [], 0
    for case, budget in settings:
        counts = {shape: wrong_verdicts(case, shape, runs, budget) for shape in SHAPES}
        cells = {shape: f"{passed}, {failed}" for shape, (passed, failed) in counts.items()}
        table.append({"check": case + ", until settled" * bool(budget), **cells})
        worst = max(worst, *map(max, counts.values()))
    return {
        "runs": runs,
        "passes and failures": table,
        "largest share": worst / runs,
        "agree": worst <= most_allowed(runs),
    }
