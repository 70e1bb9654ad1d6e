"""Where samples come from: a model's store, a plan, a table, or arrays of logits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from ..common.arrays import Ints
from ..common.origin import Origin
from ..common.rows import Fields, Row
from ..decoders.decoder import Decoder
from ..sampler_check.outcome import SamplerCheck
from ..scoring.stored import StoredDetector
from ..stats.weights import StepScores
from .draws import Draws

# A detector's value for a draw, and the flags of `unread.Gap`.
Reply = tuple[float, int]
# Told of the draws so far, and of how the verdict stands.
ShowProgress = Callable[[int, str], None]


@dataclass(frozen=True)
class Scores:
    """A target's scores of a pool's draws, and how far rescoring bore the draws out."""

    blocks: Iterable[tuple[Ints, StepScores]]  # some draws' positions, and their scores
    outside_support: int = 0  # draws with a token that their decoder could not have drawn
    disputed: int = 0  # those, and draws whose log-probabilities moved beyond rounding


class OnDemand(Protocol):
    """Gives whichever draws a check picks, under `max_draws`."""

    rows: Sequence[Row]
    seed: int
    max_draws: int
    is_planned: bool

    def draws_at(self, target: Decoder, rows: Ints, indices: Ints) -> Draws:
        """Those draws of those rows, in that order."""

    def drawing(
        self, target: Decoder, budget: int, title: str | None
    ) -> AbstractContextManager[ShowProgress]:
        """For the time that one check draws. Without a title, no progress is shown."""


class Remote(Protocol):
    """A server or an adapter, which draws out of our sight."""

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck: ...


class Source(Protocol):
    origin: Origin
    is_pooled: bool
    cut_is_unknown: bool
    # Whether others made the draws, so that greedy may vary and rows may be missing.
    is_imported: bool

    @property
    def on_demand(self) -> OnDemand | None: ...

    @property
    def remote(self) -> Remote | None: ...

    def fields(self, target: Decoder) -> Sequence[Fields]:
        """Those of each row, or of each of the target's draws if draws have their own."""

    def drawn_with(self) -> tuple[Decoder, ...]: ...

    def resolve(self, decoder: str | Decoder) -> Decoder: ...

    def provenance(self) -> dict[str, Any]:
        """That of the draws given so far."""

    def draws(self, target: Decoder | None) -> Draws:
        """The draws that speak for `target`, ended where it would stop; for None, the pool's."""

    def scores(self, target: Decoder) -> Scores: ...

    def recall(
        self,
        detector: StoredDetector,
        keys: Sequence[str],
        ask: Callable[[Sequence[int]], list[Reply]],
    ) -> list[Reply]:
        """A stored answer for each key. `ask` gives those at the places that have none."""


def decodes_exactly(source: Source, target: Decoder) -> bool:
    """Whether one draw stands for all. Greedy replies that others make can vary."""
    return target.is_greedy and not source.is_imported and source.remote is None
