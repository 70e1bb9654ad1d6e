"""An event's rate under one decoder, with its bounds and diagnostics."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ..common.arguments import require_number
from ..common.arrays import Floats, Ints
from ..errors import InputError
from .estimators import Method
from .intervals import Estimator
from .weights import MIN_ESS

TAIL = 0.05
_MAX_GROWTH = 1e6


@dataclass(frozen=True)
class Example:
    """A prompt that adds much to a rate, and one of its completions that shows the event."""

    index: int
    rate: float
    prompt: str
    completion: str
    file: str
    prompt_key: str = ""  # picks the prompt out of a file that holds many


@dataclass(frozen=True, eq=False)
class RowSums:
    """For each row: the sum of its draws' weights, and of weight times outcome."""

    prompt_index: Ints
    weights: Floats
    values: Floats


@dataclass(frozen=True)
class Rate:
    """`lower` and `upper` are one-sided 95% bounds. Without support there is no `estimate`."""

    name: str
    decoder: str
    method: Method
    estimator: Estimator = field(repr=False)
    estimate: float | None
    plain_estimate: float  # DecodeShift's: mean(w A), not self-normalised
    events: int
    draws: int
    ess: float  # what the screen judges
    measured_ess: float
    predicted_ess: float
    decodeshift_ess: float
    supported: bool = True
    missing_mass: float = 0.0
    attempts: int = 1
    # Why these draws cannot speak for the decoder, whatever the bounds say.
    objection: str = ""
    notes: tuple[str, ...] = ()
    worst_prompts: tuple[Example, ...] = field(default=(), repr=False)
    unfinished: float = 0.0  # the share of draws that max_new_tokens cut
    unknown: int = 0  # draws that count against either bound
    unread: int = 0  # those of them that hold code which could not be read
    coverage: str = ""  # says how many draws were cut, unanswered or empty
    in_pool: bool = False  # whether the decoder drew any of the draws itself
    # Fingerprints of its detectors, before and after they ran, since one may fill a cache.
    detectors: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    by_row: RowSums | None = field(default=None, repr=False, compare=False)

    def bounds(self, tail: float = TAIL, factor: float = 1) -> tuple[float, float]:
        """Both one-sided bounds, as they would be with `factor` times the draws."""
        lower, upper = self.estimator.bounds(tail, factor)
        # By concavity this bounds the mean over prompts. The lower bound holds as it is.
        return lower, upper if self.attempts == 1 else 1 - (1 - upper) ** self.attempts

    @property
    def lower(self) -> float:
        return self.bounds()[0]

    @property
    def upper(self) -> float:
        return self.bounds()[1]

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The two-sided interval."""
        if not 0 < require_number("confidence", confidence) < 1:
            raise InputError(f"confidence must lie between 0 and 1; got {confidence}.")
        return self.bounds((1 - confidence) / 2)

    @property
    def exact(self) -> bool:
        return self.ess == math.inf

    def draws_needed(self, settled: Callable[[float], bool], ess: float = MIN_ESS) -> int | None:
        """About how many draws reach `ess` and make `settled(factor)` true, if the figures hold."""
        factor = max(1.0, ess / self.ess) if self.ess else math.inf
        while factor < _MAX_GROWTH:
            if settled(factor):
                if factor == 1:
                    return self.draws
                unit = 10 ** max(len(str(int(self.draws * factor))) - 2, 0)
                return int(math.ceil(self.draws * factor / unit) * unit)
            factor *= 1.05
        return None
