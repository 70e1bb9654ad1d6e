"""What the engine is asked for, and what it gives back, both in token ids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...common.arrays import Floats

Tokens = Sequence[int]


@dataclass(frozen=True, eq=False)
class EngineRequest:
    """Give `uniforms` to draw a completion, or `tokens` to rescore one."""

    prompt: tuple[int, ...]
    drawn_by: int = 0  # a place in the pool
    uniforms: Floats = field(default_factory=lambda: np.empty((0, 2)))  # (max_new_tokens, 2)
    tokens: Tokens | None = None
    log_probabilities: Sequence[float] = ()  # of `tokens`, when they were drawn
    new_matcher: Callable[[], Any] | None = None  # of the grammar that constrains it
    tag: Any = None  # for the caller to know it by


@dataclass(frozen=True, eq=False)
class Completed:
    request: EngineRequest
    tokens: list[int]
    log_probabilities: Floats  # (T,) under the decoder that drew it; -inf outside its support
    scores: Floats  # (targets, 4, T), the fields of StepScores
