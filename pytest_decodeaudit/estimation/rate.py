"""The public face of a query and its estimate."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..common.current_run import logging_errors
from ..common.measures import SampledEstimate
from ..common.validation import require_number
from ..errors import InputError
from ..stats.intervals import ALPHA
from .estimate import Estimate
from .pairs import Change
from .query import Aim, NotDrawn, Query
from .settling import require_within_range, settle_together

_COMPARED = ("name", "decoder", "estimate", "lower", "upper", "events", "draws", "ess", "unknown")


class Rate:
    """A rate, mean or change under one decoder. `lower` and `upper` are one-sided 95% bounds.

    Under `max_draws` it draws nothing until a check settles it. Reading a figure before then
    draws `draws_per_prompt` of every row. Any other rate is worked out at once.

    In a pool, with weights w, events A and W = sum(w): `estimate` is sum(w A) / W, `measured_ess`
    is W^2 / sum(w^2), and `predicted_ess` comes from the logits. `supported` says whether the pool
    covers the decoder, and `missing_mass` bounds what it misses. `plain_estimate` and
    `decodeshift_ess` are DecodeShift's estimator and predictor. `unfinished` is the share of cut
    draws. Unknown draws move the bounds alone, and `estimate` takes them as they stand.
    """

    def __init__(self, query: Query, settled: Estimate | None = None) -> None:
        self.query, self._settled = query, settled
        if not query.is_sequential:
            with suppress(NotDrawn):
                query.fixed  # noqa: B018 - while its detector is still the one that was given

    @property
    @logging_errors()
    def result(self) -> Estimate:
        return self._settled or self.query.fixed

    @logging_errors()
    def minus(self, other: Rate) -> Rate:
        """The change from `other` to this, with their draws paired by row and index."""
        if not isinstance(other, Rate):
            raise InputError(f"A change is between two rates or two means; got {other!r:.80}.")
        return Rate(Change(self.query, other.query))

    @logging_errors()
    def settle(self, limit: float) -> Rate:
        """A new rate, drawn until its bounds exclude `limit` or `max_draws` are spent."""
        query = self.query
        require_within_range(query.measure, require_number("The limit", limit))
        if query.max_draws is None and not query.is_exact:
            raise InputError(
                f"The {query.measure.full_title} is from a sample of fixed size. To settle it, "
                "set max_draws on its task, or in draw_samples."
            )
        with suppress(NotDrawn):
            return Rate(query, settle_together([query], [Aim(limit)])[0])
        return self

    def bounds(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Both one-sided bounds, each of which is wrong with a chance of at most `alpha`."""
        return self._for_reading(self.result.bounds(alpha))

    def _for_reading(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """A check on a tree's bare figure would skip its loosened twin, so checks refuse that."""
        lower, upper = map(SampledEstimate, bounds) if self.query.is_tree else bounds
        return lower, upper

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The two-sided interval."""
        if not 0 < require_number("confidence", confidence) < 1:
            raise InputError(f"confidence must lie between 0 and 1; got {confidence}.")
        return self.bounds((1 - confidence) / 2)

    @property
    def name(self) -> str:
        return self.query.measure.name + self.query.measure.where

    @property
    def decoder(self) -> str:
        return self.query.measure.decoder

    @property
    def estimate(self) -> float | None:
        """None where the draws do not cover the decoder's support."""
        return None if self.result.value is None else self._marked(self.result.value)

    @property
    def plain_estimate(self) -> float:
        return self._marked(self.result.diagnostics.plain_estimate)

    def _marked(self, value: float) -> float:
        is_whole = not any(one.unknown or one.is_mostly_empty for one in self.result.coverages)
        is_certain = self.exact and is_whole and not self.query.is_tree
        return value if is_certain else SampledEstimate(value)

    @property
    def lower(self) -> float:
        return self.bounds()[0]

    @property
    def upper(self) -> float:
        return self.bounds()[1]

    @property
    def certain(self) -> tuple[float, float]:
        """Bounds that cannot be wrong. Only a tree or an exact rate has narrow ones."""
        if self.result.tree:
            return self._for_reading(self.result.tree.certain)
        return self.bounds() if self.exact else self.query.measure.between

    @property
    def unseen(self) -> float | None:
        """Of a tree: the probability of all the completions that it has not drawn."""
        if self.query.is_tree and self.exact:
            return 0.0
        return self.result.tree.unseen if self.result.tree else None

    @property
    def exact(self) -> bool:
        return self.result.is_exact

    @property
    def events(self) -> int:
        return self.result.events

    @property
    def draws(self) -> int:
        return self.result.draws

    @property
    def unknown(self) -> int:
        """The draws that count against either bound."""
        return self.result.unknown

    @property
    def unfinished(self) -> float:
        """The share of draws that max_new_tokens cut."""
        return self.result.unfinished

    @property
    def ess(self) -> float:
        return self.result.ess

    @property
    def measured_ess(self) -> float:
        return self.result.diagnostics.measured_ess

    @property
    def predicted_ess(self) -> float:
        return self.result.diagnostics.predicted_ess

    @property
    def decodeshift_ess(self) -> float:
        return self.result.diagnostics.decodeshift_ess

    @property
    def supported(self) -> bool:
        return self.result.diagnostics.supported

    @property
    def missing_mass(self) -> float:
        return self.result.diagnostics.missing_mass

    @property
    def notes(self) -> tuple[str, ...]:
        """What a report would say beside it."""
        return tuple(map(str, self.result.notes))

    @property
    def gained(self) -> tuple[Any, ...]:
        """Of a paired change: the ids of the rows that rose, largest change first."""
        return self.result.pairing.gained if self.result.pairing else ()

    @property
    def lost(self) -> tuple[Any, ...]:
        return self.result.pairing.lost if self.result.pairing else ()

    def _figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COMPARED}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rate) and self._figures() == other._figures()

    def __hash__(self) -> int:
        return hash((self.name, self.decoder))

    def __repr__(self) -> str:
        if not (self._settled or self.query.is_answered):
            return f"<{self.name} under {self.decoder}, not yet settled>"
        return f"Rate({', '.join(f'{name}={v!r}' for name, v in self._figures().items())})"
