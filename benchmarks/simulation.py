"""A stand-in for a model, whose rows have known chances. All else is the real code."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np

from pytest_decodeaudit import Decoder, Samples
from pytest_decodeaudit.common.arrays import Floats, Ints, numbered_within
from pytest_decodeaudit.common.provenance import Origin
from pytest_decodeaudit.common.rows import Fields, Row
from pytest_decodeaudit.decoders.decoder import RAW
from pytest_decodeaudit.estimation.model_source import ModelSource
from pytest_decodeaudit.estimation.query import ShowProgress
from pytest_decodeaudit.sources.sample import Sample
from pytest_decodeaudit.sources.source import SampleSet
from pytest_decodeaudit.sources.task import EACH, PromptTask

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


class SimulatedModel(ModelSource):
    """A row replies "event" with its chance, else "inside" with the chance `inside`, or "outside".

    `sizes` is the number of draws of each row in a sample of fixed size.
    """

    def __init__(
        self,
        chances: Floats,
        seed: int,
        sizes: int | Ints = 1,
        max_draws: int = 0,
        inside: float | Floats = 0.5,
    ) -> None:
        self.chances, self.sizes, self.origin = chances, sizes, Origin()
        rows = _rows(len(chances))
        self.task = PromptTask("simulated", rows, 1, 1, EACH, seed, max_draws=max_draws or None)
        self.asked: set[tuple[int, int]] = set()
        self._met = chances + (1 - chances) * inside
        self._generator = np.random.default_rng(seed)
        self._uniforms = np.zeros((0, len(chances)))

    @property
    def drawn(self) -> Samples:
        return Samples(self)

    def samples_at(self, target: Decoder, rows: Ints, indices: Ints) -> SampleSet:
        if (lacking := indices.max() + 1 - len(self._uniforms)) > 0:
            more = self._generator.random((lacking, len(self.chances)))
            self._uniforms = np.concatenate([self._uniforms, more])
        self.asked.update(zip(rows.tolist(), indices.tolist(), strict=True))
        uniforms = self._uniforms[indices, rows]
        other = np.where(uniforms < self._met[rows], "inside", "outside")
        texts = np.where(uniforms < self.chances[rows], "event", other).tolist()
        table = self.task.rows
        samples = [Sample(table[row], RAW, text) for row, text in zip(rows, texts, strict=True)]
        return SampleSet(samples, table, rows, (RAW,), np.zeros_like(rows))

    def samples(self, target: Decoder | None) -> SampleSet:
        rows = np.arange(len(self.chances)).repeat(self.sizes)
        return self.samples_at(RAW, rows, numbered_within(rows))

    def draws_per_row(self, target: Decoder) -> Mapping[Decoder, int]:
        return {RAW: int(np.min(self.sizes))}

    def is_exact(self, target: Decoder) -> bool:
        return False

    def drawing(
        self, target: Decoder, budget: int, title: str | None
    ) -> AbstractContextManager[ShowProgress]:
        return nullcontext(lambda drawn, standing: None)

    def drawn_with(self) -> tuple[Decoder, ...]:
        return (RAW,)

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return Decoder.parse(decoder)
