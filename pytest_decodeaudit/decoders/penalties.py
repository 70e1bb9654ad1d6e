"""Penalties on tokens already seen. They act on true logits, before every other step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..common.arrays import Floats, Ints
from .steps import spell


@dataclass(frozen=True)
class History:
    """Which earlier tokens an engine counts."""

    prompt: bool
    window: int | None = None

    def __str__(self) -> str:
        if self.window:
            return f"last {self.window} tokens"
        return "prompt and output" if self.prompt else "output only"

    def select(self, tokens: Any, prompt_length: int) -> Any:
        """The counted part of (..., prompt + output) token ids."""
        counted = tokens if self.prompt else tokens[..., prompt_length:]
        return counted[..., -self.window :] if self.window else counted


@dataclass(frozen=True)
class Penalty:
    kind: Literal["rep", "freq", "pres"]
    value: float
    history: History

    def __str__(self) -> str:
        return f"{self.kind}{spell(self.value)} ({self.history})"

    @property
    def only_lowers(self) -> bool:
        return self.value >= (1 if self.kind == "rep" else 0)

    def apply(self, logits: Any, counts: Any, xp: Any) -> Any:
        """Penalise `logits`, given how often each token was seen; numpy or torch as `xp`."""
        if self.kind == "freq":
            return logits - self.value * counts
        if self.kind == "pres":
            return xp.where(counts > 0, logits - self.value, logits)
        scaled = xp.where(logits > 0, logits / self.value, logits * self.value)
        return xp.where(counts > 0, scaled, logits)


def penalise(
    penalties: Sequence[Penalty], logits: Floats, ids: Ints, tokens: Ints, prompt_length: int
) -> Floats:
    """Apply `penalties` to the logits of `ids`, after the 1-D `tokens` of prompt and output."""
    for penalty in penalties:
        seen = np.sort(penalty.history.select(tokens, prompt_length))
        counts = np.searchsorted(seen, ids, "right") - np.searchsorted(seen, ids, "left")
        logits = penalty.apply(logits, counts, np)
    return logits
