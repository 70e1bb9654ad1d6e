"""Where samples come from: a model's store, a plan, or arrays of logits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..common.arrays import Ints
from ..common.origin import Origin
from ..decoders.decoder import Decoder
from .draws import Draws
from .stored import StoredDetector
from .weights import StepScores


@dataclass(frozen=True)
class Scores:
    """A target's scores of a pool's draws, and how far rescoring bore the draws out."""

    blocks: Iterable[tuple[Ints, StepScores]]  # some draws' positions, and their scores
    outside_support: int = 0  # draws with a token that their decoder could not have drawn
    disputed: int = 0  # those, and draws whose log-probabilities moved beyond rounding


class Source(Protocol):
    origin: Origin
    is_pooled: bool
    cut_is_unknown: bool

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
        ask: Callable[[Sequence[int]], list[float]],
    ) -> list[float]:
        """A stored answer for each key. `ask` gives those at the places that have none."""
