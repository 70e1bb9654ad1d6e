"""The samples of a server or an adapter. With no logits, each decoder gets draws of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ...common.origin import merge_provenance
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...models.remote import RemoteBackend
from ...sampler_check.outcome import SamplerCheck
from ...sources.draws import Draws
from ...sources.source import Scores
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
    def __init__(
        self,
        model: Model,
        backend: RemoteBackend[Any],
        task: PromptTask,
        expected: Iterable[str | Decoder] = (),
    ) -> None:
        self.backend, self.remote = backend, self
        model.identity  # noqa: B018 (it tells the run which model this is)
        super().__init__(model, replace(task, draw_with=EACH), expected, backend.draws_identity)

    def complete(self, stored: StoredDraws) -> None:
        caveat = self.backend.ask_for(stored.grid.decoders[0]).caveat
        super().complete(stored)
        self.note(caveat)

    def table_of(self, stored: StoredDraws, target: Decoder | None) -> Draws:
        draws = tables.remote_table(stored, self.backend.knows_length)
        draws = draws.declared(self.model.spec.thoughts, self.model.name, bool(self.task.stop))
        return replace(draws, vouch=cache(partial(self._vouch, stored, draws)))

    def _vouch(self, stored: StoredDraws, draws: Draws) -> list[str]:
        require_independent(self.backend, stored, f"{self.model.name}, {self.task.name}")
        return [*tables.notes(draws)]

    def scores(self, target: Decoder) -> Scores:
        raise EvidenceError(f"{self.model.name} gives no logits, so nothing can be reweighted.")

    def sampler_check(
        self, decoder: Decoder, reference: Any, tolerance: float, max_tokens: int
    ) -> SamplerCheck:
        return check_sampler(self, decoder, reference, tolerance, max_tokens)

    def _record(self, stored: StoredDraws) -> None:
        draw_missing(self.backend, stored, f"{self.model.name}, {self.task.name}")

    def _notes_on(self, packs: Sequence[Pack]) -> list[str]:
        return self.backend.vouch_for(merge_provenance([*self._provenances.values()]))
