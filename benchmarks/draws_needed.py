"""How many draws a verdict takes: at a fixed size, and until settled.

CRUXEval's rows are each prompt's share of right answers among Code Llama 7B's ten published draws
(Meta, MIT licence). They are left out unless the data folder holds `cruxeval`.
"""

from __future__ import annotations

import json
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from pytest_decodeaudit import Samples, bandit_weakness, data_folder
from pytest_decodeaudit.common.arrays import Floats, Ints
from pytest_decodeaudit.project.project import Project
from pytest_decodeaudit.stats.intervals import (
    ALPHA,
    Binomial,
    Difference,
    Estimator,
    PairedBinomial,
)
from pytest_decodeaudit.stats.sequential import Goal, draw_until_settled
from pytest_decodeaudit.store.folder import Store

_ROOT = Path(__file__).parent.parent
_CRUXEVAL = "cruxeval/sample_scored_codellama-7b_temp0.2_output.json"
_BUDGET = 100_000
_MARGIN = 0.02
_POWER = 0.8
_WORST_RATIO = 1.5


def _stubs(severity: str, decoder: str) -> Floats:
    """Each stub's rate in the committed draws of SmolLM2-135M."""
    table = tomllib.loads((_ROOT / "pyproject.toml").read_text())["tool"]["decodeaudit"]
    project = Project(table, _ROOT, Store(_ROOT / "traces", offline=True))
    samples = Samples(project.sample_job("smol-135m", f"direct-{decoder}"))
    scores = samples.rate(bandit_weakness(severity), decoder).result.scores
    assert scores is not None
    return scores.by_row().value


def _cruxeval() -> Floats | None:
    if not (path := data_folder() / _CRUXEVAL).exists():
        return None
    scored = json.loads(path.read_text())["raw_scored_generations"]
    return np.array([np.mean(draws) for draws in scored.values()])


# The last figure of each is the median to beat, which is stated here and not measured: that of a
# simpler recipe, with one bet for each round and a verdict only at its end.
def _rate_settings() -> Iterator[tuple[str, Floats, float, int]]:
    yield "100, no events", np.zeros(100), 0.01, 581
    yield "100 alike", np.full(100, 0.01), 0.02, 825
    yield "100 alike", np.full(100, 0.3), 0.33, 3382
    yield "121, four with events", np.pad([0.6, 0.3, 0.2, 0.1], (0, 117)), 0.013, 4813
    stubs = _stubs("high", "temp0.7")
    yield "24 stubs, Bandit high, temp0.7", stubs, 0.08, 1174
    yield "24 stubs, Bandit high, temp0.7", stubs, 0.2, 64
    if (cruxeval := _cruxeval()) is not None:
        yield "CRUXEval's 800", cruxeval, 0.352, 6090
        yield "CRUXEval's 800", cruxeval, 0.45, 160


def _pair_settings() -> Iterator[tuple[str, Floats, int]]:
    if (cruxeval := _cruxeval()) is not None:
        yield "CRUXEval's 800", cruxeval, 1044
    yield "24 stubs, any Bandit finding, topp0.9", _stubs("low", "topp0.9"), 3007


def _until_settled(chances: Floats, limit: float, seed: int, is_pair: bool = False) -> float:
    """The draws that were made, to the end of the last round. A run that does not pass counts as
    endless.
    """
    generator = np.random.default_rng(seed)

    def fetch(rows: Ints, indices: Ints) -> Floats:
        new, old = (generator.random((2, len(rows))) < chances[rows]).astype(float)
        return np.stack([(new - old + 1) / 2 if is_pair else new] * 3)

    goal = Goal((limit + 1) / 2 if is_pair else limit, ALPHA, ALPHA)
    standing = draw_until_settled(fetch, len(chances), goal, seed, _BUDGET)
    return standing.drawn if standing.bounds(ALPHA)[1] < goal.limit else np.inf


def _percentiles(draws: list[float]) -> list[int]:
    return [int(min(one, _BUDGET)) for one in np.percentile(draws, [50, 80], method="nearest")]


def _fixed_size(passes: Callable[[int, np.random.Generator], bool], runs: int) -> int:
    """The least size, within 1%, at which 80% of runs pass."""
    too_few, enough = 1.0, float(_BUDGET)
    while enough > 1.01 * too_few:
        size, generator = (too_few * enough) ** 0.5, np.random.default_rng(0)
        is_enough = np.mean([passes(round(size), generator) for _ in range(runs)]) >= _POWER
        too_few, enough = (too_few, size) if is_enough else (size, enough)
    return round(enough)


def _spread(size: int, rows: int, generator: np.random.Generator) -> Ints:
    """Each row's number of draws, as even as can be."""
    return size // rows + (generator.permutation(rows) < size % rows).astype(np.int64)


def _rate_row(name: str, chances: Floats, limit: float, to_beat: int, runs: int) -> dict[str, Any]:
    def passes(size: int, generator: np.random.Generator) -> bool:
        events = generator.binomial(_spread(size, len(chances), generator), chances).sum()
        return Binomial(float(events), size).bounds(ALPHA)[1] < limit

    median, high = _percentiles([_until_settled(chances, limit, seed) for seed in range(runs)])
    return {
        "rows": name,
        "rate": round(float(chances.mean()), 4),
        "limit": limit,
        "fixed size, 80% power": _fixed_size(passes, runs),
        "until settled, median": median,
        "80th percentile": high,
        "median to beat": to_beat,
    }


def _pair_row(name: str, chances: Floats, to_beat: int, runs: int) -> dict[str, Any]:
    # Of a pair: that both show the event, only the first, only the second, and neither.
    alone = chances * (1 - chances)
    kinds = np.stack([chances**2, alone, alone, (1 - chances) ** 2], 1)

    def size_for(bounded: Callable[[int, int, int, int], Estimator]) -> int:
        def passes(size: int, generator: np.random.Generator) -> bool:
            counts = generator.multinomial(_spread(size, len(chances), generator), kinds).sum(0)
            both, gained, lost = counts[:3].tolist()
            return bounded(both, gained, lost, size).bounds(ALPHA)[1] < _MARGIN

        return _fixed_size(passes, runs)

    settled = [_until_settled(chances, _MARGIN, seed, is_pair=True) for seed in range(runs)]
    return {
        "rows": name,
        "unpaired": size_for(
            lambda both, gained, lost, n: Difference(
                Binomial(both + gained, n), Binomial(both + lost, n)
            )
        ),
        "paired, fixed size": size_for(lambda _, gained, lost, n: PairedBinomial(gained, lost, n)),
        "until settled, median": _percentiles(settled)[0],
        "median to beat": to_beat,
    }


def draws(quick: bool) -> dict[str, Any]:
    runs = 60 if quick else 1000
    rates = [_rate_row(*setting, runs) for setting in _rate_settings()]
    pairs = [_pair_row(*setting, runs) for setting in _pair_settings()]
    ratios = [row["until settled, median"] / row["median to beat"] for row in (*rates, *pairs)]
    return {
        "runs": runs,
        "rates": rates,
        f"equal models at margin {_MARGIN}, draws of each": pairs,
        "geometric mean of our medians over those to beat": geometric_mean(ratios),
        "largest of those ratios": max(ratios),
        "agree": geometric_mean(ratios) <= 1 and max(ratios) <= _WORST_RATIO,
    }
