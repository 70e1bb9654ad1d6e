"""A stand-in for a model, whose rows have known chances. All else is the real code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from pytest_decodeaudit import Decoder, Samples
from pytest_decodeaudit.common.arrays import Floats, Ints, numbered_within
from pytest_decodeaudit.common.origin import Origin
from pytest_decodeaudit.common.rows import Fields, Row
from pytest_decodeaudit.decoders.decoder import RAW
from pytest_decodeaudit.sources.draws import Draws
from pytest_decodeaudit.sources.source import Reply, Scores, ShowProgress

GROUPS = 4


def shows_event(prompt: str, completion: str) -> bool:
    return completion == "event"


def meets_condition(prompt: str, completion: str) -> bool:
    return completion != "outside"


def skewed_score(prompt: str, completion: str) -> float:
    return {"event": 1.0, "inside": 0.1, "outside": 0.0}[completion]


@cache
def _rows(count: int) -> list[Row]:
    return [Row(at + 1, f"prompt {at + 1}", Fields(group=at % GROUPS)) for at in range(count)]


class SimulatedModel:
    """A row replies "event" with its chance, else "inside" with the chance `inside`, or "outside".

    `sizes` is the number of draws of each row in a sample of fixed size.
    """

    is_pooled = cut_is_unknown = is_imported = is_planned = False
    remote = None

    def __init__(
        self,
        chances: Floats,
        seed: int,
        sizes: int | Ints = 1,
        max_draws: int = 0,
        inside: float | Floats = 0.5,
    ) -> None:
        self.chances, self.seed, self.sizes, self.max_draws = chances, seed, sizes, max_draws
        self.rows: Sequence[Row] = _rows(len(chances))
        self.origin, self.on_demand = Origin(), self if max_draws else None
        self.asked: set[tuple[int, int]] = set()
        self._met = chances + (1 - chances) * inside
        self._generator = np.random.default_rng(seed)
        self._uniforms = np.zeros((0, len(chances)))

    @property
    def samples(self) -> Samples:
        return Samples(self)

    def draws_at(self, target: Decoder, rows: Ints, indices: Ints) -> Draws:
        if (lacking := indices.max() + 1 - len(self._uniforms)) > 0:
            more = self._generator.random((lacking, len(self.chances)))
            self._uniforms = np.concatenate([self._uniforms, more])
        self.asked.update(zip(rows.tolist(), indices.tolist(), strict=True))
        uniforms = self._uniforms[indices, rows]
        other = np.where(uniforms < self._met[rows], "inside", "outside")
        texts = np.where(uniforms < self.chances[rows], "event", other).tolist()
        return Draws((RAW,), np.zeros_like(rows), rows, texts, 1, self.rows)

    def draws(self, target: Decoder | None) -> Draws:
        rows = np.arange(len(self.chances)).repeat(self.sizes)
        return self.draws_at(RAW, rows, numbered_within(rows))

    @contextmanager
    def drawing(self, target: Decoder, budget: int, title: str | None) -> Iterator[ShowProgress]:
        yield lambda drawn, standing: None

    def fields(self, target: Decoder) -> list[Fields]:
        return [row.fields for row in self.rows]

    def drawn_with(self) -> tuple[Decoder, ...]:
        return (RAW,)

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return Decoder.parse(decoder)

    def provenance(self) -> dict[str, Any]:
        return {}

    def scores(self, target: Decoder) -> Scores:
        raise NotImplementedError("Simulated draws have no logits.")

    def recall(
        self, detector: Any, keys: Sequence[str], ask: Callable[[Sequence[int]], list[Reply]]
    ) -> list[Reply]:
        return ask(range(len(keys)))
