"""A rate, mean or change under one decoder, with its bounds and diagnostics."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..common.arguments import require_number
from ..common.arrays import Floats, Ints
from ..common.current_run import remembering_errors
from ..common.measures import SampledEstimate
from ..common.sample_file import SampleFile
from ..errors import InputError
from ..scoring.naming import retitled
from ..stats.intervals import SHARE, Estimator, Span
from ..stats.weights import MIN_ESS
from .estimators import Method
from .judged_draws import JudgedDraws
from .matching import RowSet
from .values import Values

if TYPE_CHECKING:
    from .settling import Stream

ALPHA = 0.05
_MAX_GROWTH = 1e6
_GROWTH_STEP = 1.05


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


def _detail(default: Any = None) -> Any:
    return field(default=default, repr=False, compare=False)


@dataclass(frozen=True)
class Rate:
    """`lower` and `upper` are one-sided 95% bounds. Without support there is no `estimate`."""

    name: str
    decoder: str
    method: Method
    estimator: Estimator = field(repr=False, compare=False)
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
    unread: int = 0  # those of them that a detector could not read
    thinking: int = 0  # those of them that ended inside their thought
    failed: int = 0  # those of them whose reply is missing, or was filtered
    is_mostly_empty: bool = _detail(False)  # half or more of its replies are
    coverage: str = ""  # says how many draws were cut, unanswered or empty
    in_pool: bool = False  # whether the decoder drew any of the draws itself
    # Fingerprints of its detectors, before and after they ran, since one may fill a cache.
    detectors: frozenset[str] = _detail(frozenset())
    by_row: RowSums | None = _detail()
    between: Span = SHARE
    population: bool = False  # whether the bounds treat the prompts as a sample too
    basis: str = ""  # what it rests on, such as "3 events in 400 draws"
    remedy: str = _detail("")  # what would narrow its bounds, if more draws would not
    is_score: bool = _detail(False)
    is_reweighted: bool = _detail(False)
    is_conditional: bool = _detail(False)
    groups: int = _detail(1)  # how many groups it is one of
    rows: RowSet | None = _detail()
    files: tuple[SampleFile, ...] = _detail(())  # that its draws were loaded from
    values: Values | None = _detail()  # of the decoder's own draws, in a sample of fixed size
    judged: JudgedDraws | None = _detail()  # a change has those of its sides
    titles: tuple[tuple[str, str], ...] = _detail(())  # see `Query.titles`

    # Of a change: the candidate and the baseline, and the ids of the rows that rose and fell.
    is_change: bool = _detail(False)
    is_paired: bool = _detail(False)
    sides: tuple[Rate, ...] = _detail(())
    gained: tuple[Any, ...] = field(default=(), repr=False)
    lost: tuple[Any, ...] = field(default=(), repr=False)
    unmatched: str = _detail("")  # why its rows could not be paired

    # Under max_draws.
    max_draws: int | None = _detail()
    stream: Stream | None = _detail()
    unvisited: int = _detail(0)  # rows that were never picked
    is_hopeless: bool = _detail(False)  # no budget would settle it, for its unknown draws
    earlier: tuple[tuple[int, Estimator], ...] = _detail(())  # its bounds after so many draws

    def __post_init__(self) -> None:
        for name in ("estimate", "plain_estimate"):
            if (value := getattr(self, name)) is not None and not self.exact:
                object.__setattr__(self, name, SampledEstimate(value))

    def bounds(self, alpha: float = ALPHA, factor: float = 1) -> tuple[float, float]:
        """Both one-sided bounds, as they would be with `factor` times the draws."""
        return self.estimator.bounds(alpha, factor)

    @property
    def title(self) -> str:
        """Its name for a reader."""
        return retitled(self.name, self.titles)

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

    @remembering_errors()
    def minus(self, other: Rate) -> Rate:
        """The change from `other` to this, with their draws paired by row and index."""
        from .pairs import paired_change  # it builds rates itself, as does the next

        return paired_change(self, other)

    @remembering_errors()
    def settle(self, limit: float) -> Rate:
        """A new rate, drawn until its bounds exclude `limit` or `max_draws` are spent."""
        from .settling import settle

        return settle(self, limit)

    def draws_needed(self, settled: Callable[[float], bool], ess: float = MIN_ESS) -> int | None:
        """About how many draws reach `ess` and make `settled(factor)` true, if the figures hold."""
        too_few = enough = max(1.0, ess / self.ess) if self.ess else math.inf
        while enough < _MAX_GROWTH and not settled(enough):
            too_few, enough = enough, 2 * enough
        if enough >= _MAX_GROWTH:
            return None
        if enough == 1:
            return self.draws
        while too_few * _GROWTH_STEP < enough:
            middle = math.sqrt(too_few * enough)
            too_few, enough = (too_few, middle) if settled(middle) else (middle, enough)
        unit = 10 ** max(len(str(int(self.draws * enough))) - 2, 0)
        return int(math.ceil(self.draws * enough / unit) * unit)


def rate_of_values(name: str, decoder: str, values: Values, draws: int, **more: Any) -> Rate:
    """The bounds that `values` give, which come from that many direct draws."""
    estimate, count = values.estimate, float(values.among.sum())
    ess = len(values.counts) if values.population else count
    fields: dict[str, Any] = {
        "method": values.method,
        "estimator": values.estimator,
        "estimate": estimate,
        "plain_estimate": estimate or 0.0,
        "events": int((values.figures[0] != 0).sum()) if values.is_yes_or_no else 0,
        "ess": math.inf if values.method is Method.EXACT else float(ess) if count else 0.0,
        "measured_ess": count,
        "predicted_ess": float(draws),
        "decodeshift_ess": float(draws),
        "between": values.between,
        "population": values.population,
        "in_pool": True,
        "values": values,
    }
    return Rate(name, decoder, draws=draws, **fields | more)
