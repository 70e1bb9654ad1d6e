"""A source that can draw more: a model with its task."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ..common.arrays import Ints
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..sampler_check.outcome import SamplerCheck
from ..scoring.scorer import Recall
from ..sources.rounds import Round
from ..sources.source import SampleSet, Source
from ..sources.task import PromptTask
from .query import ShowProgress

NO_SERVER = "The sampler check is for a server's samples. Name one in the marker's `models`."


class ModelSource(Source):
    task: PromptTask
    has_logits = False
    recall: Recall | None = None  # keeps the answers of stored detectors

    @abstractmethod
    def is_exact(self, target: Decoder) -> bool:
        """Whether one draw of a row stands for all, as that of a local model's greedy does."""

    @abstractmethod
    def draws_per_row(self, target: Decoder) -> Mapping[Decoder, int]:
        """How many of each row `samples(target)` has from each decoder."""

    @abstractmethod
    def samples_at(self, target: Decoder, rows: Ints, indices: Ints) -> SampleSet:
        """Those draws of those rows, in that order."""

    @abstractmethod
    def drawing(
        self, target: Decoder, budget: int, title: str | None
    ) -> AbstractContextManager[ShowProgress]:
        """For the time that one check picks draws. Without a title, no progress is shown."""

    def rounds(self, target: Decoder, rows: Ints, slack: float, budget: int) -> Iterator[Round]:
        """If its task is a tree: the whole rounds of these rows that fit the budget, as asked for.

        With `slack`, they are those of the target's loosened twin.
        """
        raise NotImplementedError

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck:
        raise InputError(NO_SERVER)
