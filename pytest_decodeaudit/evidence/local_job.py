"""The samples of a model that runs on this machine, whose draws can be scored for any decoder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..decoders.decoder import Decoder
from ..decoders.shipped import is_server
from ..models.generation_config import stop_ids
from ..sources.source import Rescoring, SampleSet
from ..sources.task import PromptTask
from ..store.packs import Pack
from .model import Model
from .sample_job import SampleJob
from .stored_draws import StoredDraws
from .stored_scores import StoredScores

if TYPE_CHECKING:
    from .sampler import Sampler

_VERSION_1_NOTE = (
    "Some draws are of format version 1, and cannot be checked for hidden thinking tags, a "
    "tokenizer's own EOS or a template's date. If the model thinks aloud or has either of the "
    "others, run with --audit-refresh."
)

_NO_STOP_NOTE = (
    "The model ships no eos_token_id, so transformers and the reference decoders run on past the "
    'end of a reply. To end it, add "eos_token_id" to generation_config.json, or give the task '
    '`stop = "<the text of its EOS token>"`.'
)


class LocalJob(SampleJob):
    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()):
        self.backend = model.local("Sampling")
        own = [decoder for decoder in expected if not is_server(decoder)]
        super().__init__(model, task, own, model.identity | {"stop_ids": self.backend.stop_key})

    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        samples = stored.samples_for(target, self.model.spec.thoughts == "shown")
        return replace(samples, rescore=self._rescore)

    def _rescore(self, target: Decoder) -> Rescoring:
        tokens, stored = self.fetch(target).tokens, self._stored_scores
        assert tokens is not None
        if len(stored.where(target).missing()):
            self.require_online("scores for", target)
            unscored = [t for t in self.targets(target) if len(stored.where(t).missing())]
            self._sampler(stored.draws, unscored).rescore(stored, target)
        self._rely_on(stored.where(target).packs())
        return stored.read(target, tokens.lengths)

    @cached_property
    def _stored_scores(self) -> StoredScores:
        return StoredScores(self._complete_draws(None))

    def _record(self, stored: StoredDraws) -> None:
        is_the_pool = self.is_pooled and not stored.grid.decoders[0].is_greedy
        self._sampler(stored, self.targets() if is_the_pool else []).draw()

    def _sampler(self, draws: StoredDraws, targets: Sequence[Decoder]) -> Sampler:
        # A pair draws from two models by turns.
        local = self.backend.loaded(beside_another=bool(self.task.max_draws))
        from .sampler import Sampler

        return Sampler(local, f"{self.model.name}, {self.task.name}", draws, targets)

    def _notes_on(self, packs: Sequence[Pack]) -> Iterator[str]:
        if any(pack.version == 1 for pack in packs):
            yield _VERSION_1_NOTE
        shipped = (pack.provenance.get("generation_config") for pack in packs)
        if not self.task.stop and any(one is not None and not stop_ids(one) for one in shipped):
            yield _NO_STOP_NOTE
