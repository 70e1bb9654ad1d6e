"""The immutable answer to a query: a value, its bounds, and all that it rests on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ..common.provenance import Origin
from ..common.reasons import Reason
from ..scoring.scores import Scores
from ..scoring.scoring import Coverage, ScoredSamples
from ..stats.intervals import ALPHA, Estimator, Span

_MAX_GROWTH = 1e6
_GROWTH_STEP = 1.05


class Method(StrEnum):
    EXACT = "exact"
    DIRECT = "direct draws, binomial"
    BETTING = "direct draws, betting"
    SETTLED = "drawn until settled"
    TREE = "drawn without repeats"
    UNPAIRED = "two rates, unpaired"
    REWEIGHTED = "reweighted, Fay-Feuer"
    NOTHING_COUNTS = "no draw counts"


@dataclass(frozen=True)
class Weighting:
    """What a reweighted estimate must show before its bounds count."""

    plain_estimate: float  # DecodeShift's: mean(w A), not self-normalised
    measured_ess: float
    predicted_ess: float
    decodeshift_ess: float
    supported: bool
    missing_mass: float
    in_pool: bool  # whether the decoder drew any of the samples itself
    disputes: tuple[Reason, ...]  # why rescoring cannot speak for these samples


@dataclass(frozen=True)
class Settling:
    """How drawing until settled ended."""

    max_draws: int
    unvisited: int  # rows that were never picked
    is_hopeless: bool  # no budget would settle it, for its unknown draws
    earlier: tuple[tuple[int, Estimator], ...]  # its bounds after so many draws


@dataclass(frozen=True)
class TreeCoverage:
    """What a tree leaves open, as shares of all the probability; of a change, the wider side's."""

    certain: Span  # the bounds that hold whatever the unseen completions are
    unseen: float
    cut: float
    unknown: float
    unvisited: int  # rows


@dataclass(frozen=True)
class Pairing:
    """The ids of the rows whose score rose and fell, largest change first."""

    gained: tuple[Any, ...]
    lost: tuple[Any, ...]
    is_by_row: bool = False  # the sides have unequal numbers of draws, so row means were paired


@dataclass(frozen=True, eq=False)
class Estimate:
    method: Method
    value: float | None
    estimator: Estimator
    draws: int
    events: int
    counted: int  # the scores that meet the query's condition
    ess: float  # infinite where there is no sampling error
    basis: tuple[Reason, ...] = ()  # the parts of a phrase such as "3 events in 400 draws"
    notes: tuple[Reason, ...] = ()
    origins: tuple[Origin, ...] = ()  # the models, tasks and files that it comes from
    scores: Scores | None = None  # of the decoder's own draws, which a pair joins
    scored: ScoredSamples | None = None
    weighting: Weighting | None = None
    settling: Settling | None = None
    tree: TreeCoverage | None = None
    sides: tuple[Estimate, ...] = ()  # of a change: the candidate's and the baseline's
    side_values: tuple[float, float] | None = None  # of a change: theirs, on the draws it uses
    pairing: Pairing | None = None  # of a change, unless it is unpaired

    def bounds(self, alpha: float = ALPHA, factor: float = 1) -> tuple[float, float]:
        """Both one-sided bounds, as they would be with `factor` times the draws."""
        return self.estimator.bounds(alpha, factor)

    @property
    def is_exact(self) -> bool:
        return self.ess == math.inf

    @property
    def coverages(self) -> list[Coverage]:
        """Its own, or those of its sides."""
        return [one.scored.coverage for one in self.sides or [self] if one.scored]

    @property
    def unknown(self) -> int:
        return sum(coverage.unknown for coverage in self.coverages)

    @property
    def unfinished(self) -> float:
        """The share of draws that were cut; of a change, the candidate's."""
        return next((one.cut / one.total for one in self.coverages), 0.0)

    @property
    def diagnostics(self) -> Weighting:
        """Its `weighting`, or what that comes to where every weight is 1."""
        sizes = (float(self.counted), float(self.draws), float(self.draws))
        return self.weighting or Weighting(self.value or 0.0, *sizes, True, 0.0, True, ())

    def draws_needed(self, is_settled: Callable[[float], bool], ess: float) -> int | None:
        """About how many draws reach `ess` and make `is_settled(factor)` true, at these figures."""
        too_few = enough = max(1.0, ess / self.ess) if self.ess else math.inf
        while enough < _MAX_GROWTH and not is_settled(enough):
            too_few, enough = enough, 2 * enough
        if enough >= _MAX_GROWTH:
            return None
        if enough == 1:
            return self.draws
        while too_few * _GROWTH_STEP < enough:
            middle = math.sqrt(too_few * enough)
            too_few, enough = (too_few, middle) if is_settled(middle) else (middle, enough)
        unit = 10 ** max(len(str(int(self.draws * enough))) - 2, 0)
        return int(math.ceil(self.draws * enough / unit) * unit)
