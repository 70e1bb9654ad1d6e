"""Rates under `max_draws`, which draw only as much as a verdict needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ..common.arguments import require_number
from ..common.arrays import Floats, Ints
from ..errors import InputError
from ..scoring.naming import retitled
from ..scoring.watch import detectors_at_work
from ..sources.source import ShowProgress
from ..stats.intervals import Scaled, Span
from ..stats.sequential import Goal, Standing, draw_until_settled
from .estimators import Method
from .matching import RowSet
from .rate import ALPHA, Rate


class Stream(Protocol):
    """The values of a rate, mean or change, for whichever of its rows are picked."""

    name: str
    titles: tuple[tuple[str, str], ...]
    decoder: str
    between: Span
    groups: int
    attempts: int  # the draws of each model that one value takes
    rows: RowSet
    seed: int
    max_draws: int
    is_change: bool
    is_planned: bool

    @property
    def detectors(self) -> frozenset[str]: ...

    @property
    def fixed(self) -> Rate:
        """From `draws_per_prompt` draws of every row."""

    def drawing(self, budget: int, title: str | None) -> AbstractContextManager[ShowProgress]: ...

    def values(self, rows: Ints, indices: Ints) -> Floats:
        """(3, T): as they stand, at the least and at the most. Rows are places in `self.rows`."""

    def described(self, rows: Ints, indices: Ints) -> Rate:
        """All that a rate says of those draws. Its bounds do not hold, since they were picked."""


# The fields of a rate that need no draws. Reading any other draws a sample of fixed size.
_FROM_STREAM = {"name", "decoder", "between", "groups", "attempts", "rows", "max_draws"}
_FROM_STREAM |= {"is_change", "detectors", "titles"}
_KNOWN = {"population": False, "is_reweighted": False, "is_conditional": False, "unmatched": ""}
_KNOWN |= {"files": ()}
_MEASURED = {field.name for field in dataclasses.fields(Rate)} - {"stream", *_FROM_STREAM, *_KNOWN}


class UnsettledRate(Rate):
    """It has drawn nothing. A check settles it; reading a figure draws `draws_per_prompt`."""

    def __init__(self, stream: Stream) -> None:
        vars(self).update(_KNOWN, stream=stream)

    def __getattribute__(self, name: str) -> Any:
        if name in _FROM_STREAM:
            return getattr(self.stream, name)
        if name in _MEASURED:
            return getattr(vars(self)["stream"].fixed, name)
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"<{self.name} under {self.decoder}, not yet settled>"


@dataclass(frozen=True)
class Aim:
    """A limit in the rate's own units, and the alpha of each bound."""

    limit: float
    alpha_of_lower: float = ALPHA
    alpha_of_upper: float = ALPHA
    is_floor: bool | None = None  # if no check says, a limit in the upper half is one


def require_within_range(rate: Rate, limit: float) -> None:
    low, high = rate.between
    if not low <= limit <= high:
        hint = " For 2%, write 0.02." if high == 1 else ""
        raise InputError(
            f"The limit of the {rate.title} lies from {low:g} to {high:g}; got {limit:g}.{hint}"
        )


def settle(rate: Rate, limit: float) -> Rate:
    require_within_range(rate, require_number("The limit", limit))
    if rate.max_draws is None and not rate.exact:
        raise InputError(
            f"The {rate.title} is from a sample of fixed size. To settle it, set max_draws on "
            "its task, or in draw_samples."
        )
    return settle_together([rate], [Aim(limit)])[0]


def settle_together(rates: Sequence[Rate], aims: Sequence[Aim]) -> list[Rate]:
    """One check's rates, on one budget. What a settled one leaves of its share goes to the rest."""
    streams = {at: rate.stream for at, rate in enumerate(rates) if rate.stream}
    if not streams:
        return list(rates)
    left = budget = min(stream.max_draws for stream in streams.values())
    if budget < (least := sum(stream.attempts for stream in streams.values())):
        raise InputError(f"The {rates[0].title} needs a max_draws of {least:,} or more, to begin.")
    standings: dict[int, Standing] = {}
    unsettled = list(streams)
    with detectors_at_work():
        while unsettled:
            each, spare = divmod(left, len(unsettled))
            for place, at in enumerate(unsettled):
                standings[at] = _draw(streams[at], aims[at], each + (place < spare))
            done = [at for at in unsettled if standings[at].is_decided or standings[at].is_hopeless]
            if not done:  # each has spent its share, and none has left any
                break
            left -= sum(standings[at].drawn * streams[at].attempts for at in done)
            unsettled = [at for at in unsettled if at not in done]
        return [
            _settled(streams[at], standings[at]) if at in streams else rate
            for at, rate in enumerate(rates)
        ]


def _draw(stream: Stream, aim: Aim, budget: int) -> Standing:
    low, high = stream.between
    limit = (aim.limit - low) / (high - low)
    is_floor = limit > 0.5 if aim.is_floor is None else aim.is_floor
    goal = Goal(limit, aim.alpha_of_lower, aim.alpha_of_upper, is_floor)

    def fetch(rows: Ints, indices: Ints) -> Floats:
        values = ((stream.values(rows, indices) - low) / (high - low)).clip(0, 1)
        if stream.is_planned and not stream.is_change:  # at best, none is unwanted
            return np.full_like(values, is_floor)
        return values

    def report(standing: Standing) -> None:
        estimate = low + min(max(standing.estimate, 0), 1) * (high - low)
        progress = f"{standing.progress(goal):.0%} of the way to a verdict"
        show(standing.drawn * stream.attempts, f"{estimate:.3g} against {aim.limit:g}, {progress}")

    with stream.drawing(budget, retitled(stream.name, stream.titles)) as show:
        picks = max(budget // stream.attempts, 1)
        return draw_until_settled(fetch, len(stream.rows), goal, stream.seed, picks, report)


def _settled(stream: Stream, standing: Standing) -> Rate:
    rate = stream.described(standing.rows, standing.indices)
    (low, high), estimator = stream.between, Scaled(standing, stream.between)
    lower, upper = estimator.bounds(ALPHA)
    # Rounded, since the terms that cancel for equal values leave a trace.
    estimate = min(max(low + round(standing.estimate, 12) * (high - low), lower), upper)
    is_share = rate.values is not None and rate.values.is_yes_or_no and not stream.is_change
    if is_share and rate.events == 0:  # the predictions would leave a trace of their prior
        estimate = lower
    unvisited = len(stream.rows) - len(np.unique(standing.rows))
    notes = [f"{unvisited:,} of {len(stream.rows):,} rows were never picked."] if unvisited else []
    return replace(
        rate,
        method=Method.PLANNED if stream.is_planned else Method.SETTLED,
        estimator=estimator,
        estimate=estimate,
        plain_estimate=estimate,
        basis=f"{rate.basis}, of at most {stream.max_draws:,}",
        notes=(*notes, *rate.notes),
        rows=stream.rows,
        values=None,
        max_draws=stream.max_draws,
        stream=stream,
        unvisited=unvisited,
        is_hopeless=standing.is_hopeless,
        earlier=tuple(
            (count * stream.attempts, Scaled(bets, stream.between))
            for count, bets in standing.earlier
        ),
    )
