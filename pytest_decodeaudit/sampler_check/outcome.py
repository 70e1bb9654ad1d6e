"""The result of a sampler check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

TOLERANCE = 0.03
MAX_TOKENS = 20_000
ALPHA = 0.05

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]


@dataclass(frozen=True)
class SamplerCheck:
    """A distance is the total variation between next-token distributions, averaged over tokens."""

    decoder: str
    tolerance: float
    verdict: Verdict
    message: str
    remedy: str = ""
    details: tuple[str, ...] = ()
    distance: float = 0.0  # a 95% lower bound on the server's distance from the decoder
    tokens: int = 0
    draws: int = 0
    first_refuted_at: int | None = None  # the tokens after which a failure first showed
    best_fit: str | None = None  # the id of the likeliest decoder
    fits: bool = False  # whether `best_fit` explains the tokens
    # Points of (tokens so far, `distance`, the largest upper bound among the alternatives).
    progress: tuple[tuple[int, float, float], ...] = field(default=(), repr=False)
    # Repeats the check at another alpha, and draws more tokens if needed.
    at_alpha: Callable[[float], SamplerCheck] | None = field(
        default=None, repr=False, compare=False
    )

    def __bool__(self) -> bool:
        """So that `assert check` cannot pass on a failure."""
        return self.verdict == "PASS"

    def __str__(self) -> str:
        lines = [f"{self.verdict} {self.message}", *self.details, self.remedy]
        return "\n  ".join(filter(None, lines))
