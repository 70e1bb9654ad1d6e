"""The samples of a server or an adapter. With no logits, each decoder gets draws of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ...common.origin import merge_provenance
from ...common.reasons import Reason
from ...decoders.decoder import Decoder
from ...models.remote import RemoteBackend
from ...sampler_check.outcome import SamplerCheck
from ...sources.source import SampleSet
from ...sources.task import EACH, PromptTask
from ...store.packs import Pack
from ..model import Model
from ..sample_job import SampleJob
from ..stored_draws import StoredDraws
from . import tables
from .checking import check_sampler
from .drawing import draw_missing
from .repeats import require_independent


class RemoteJob(SampleJob):
    is_remote = True

    def __init__(
        self,
        model: Model,
        backend: RemoteBackend[Any],
        task: PromptTask,
        expected: Iterable[str | Decoder] = (),
    ) -> None:
        self.backend = backend
        model.identity  # noqa: B018 (it tells the run which model this is)
        super().__init__(model, replace(task, draw_with=EACH), expected, backend.draws_identity)

    def complete(self, stored: StoredDraws) -> None:
        caveat = self.backend.ask_for(stored.grid.decoders[0]).caveat
        super().complete(stored)
        self.note(caveat)

    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        thoughts, name = self.model.spec.thoughts, self.model.name
        replies = tables.replies_of(stored, thoughts)
        whole = stored.samples_of(replies, thoughts == "shown")

        @cache
        def validate() -> list[Reason]:
            if thoughts is None:
                tables.require_no_thoughts(replies, name)
            require_independent(self.backend, stored, f"{name}, {self.task.name}")
            return list(tables.notes(whole))

        length = self.task.max_new_tokens if self.backend.knows_length else 0
        return replace(whole, max_new_tokens=length, validate=lambda samples: validate())

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck:
        return check_sampler(self, decoder, reference, tolerance, max_tokens)

    def _record(self, stored: StoredDraws) -> None:
        draw_missing(self.backend, stored, f"{self.model.name}, {self.task.name}")

    def _notes_on(self, packs: Sequence[Pack]) -> list[str]:
        return self.backend.vouch_for(merge_provenance([*self._provenances.values()]))
