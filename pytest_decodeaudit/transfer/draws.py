"""Completions, and the per-step figures that reweighting them needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..common.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Draws:
    """N completions of at most L tokens. A stop token counts in the length."""

    tokens: Ints  # (N, L)
    lengths: Ints
    prompt_index: Ints
    drawn_by: Ints  # position in the pool
    prompts: Sequence[str] | None = None
    # The text that each token adds, so that a prefix can be read without the tokenizer.
    pieces: Sequence[Sequence[str]] | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    def shown(self, within: int | None = None) -> tuple[list[Any], list[Any]]:
        """Each prompt and completion as a detector sees them: text, or else index and token ids."""
        indices = self.prompt_index.tolist()
        if self.prompts is None or self.pieces is None:
            rows = zip(self.tokens.tolist(), self.lengths, strict=True)
            return indices, [tuple(row[:length][:within]) for row, length in rows]
        return [self.prompts[i] for i in indices], ["".join(row[:within]) for row in self.pieces]


@dataclass(frozen=True, eq=False)
class StepScores:
    """(N, L) logs for a target q against the pool's next-token distribution p."""

    ratio: Floats  # q/p of the drawn token
    spread: Floats  # sum of q^2/p over p's support; the Renyi divergence D2 if nothing is missing
    largest: Floats  # the largest q/p over p's support
    missing: Floats  # q's mass outside p's support

    @staticmethod
    def neutral(count: int, length: int) -> StepScores:
        """The scores of steps that change nothing, as after a completion has ended."""
        ratio, spread, largest = np.zeros((3, count, length))
        return StepScores(ratio, spread, largest, np.full((count, length), -np.inf))

    def stacked(self) -> Floats:
        return np.stack([getattr(self, field.name) for field in fields(self)])
