"""The samples of a model that runs on this machine, whose draws can be scored for any decoder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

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

_NO_STOP_NOTE = (
    "The model ships no eos_token_id, so transformers and the reference decoders run on past the "
    'end of a reply. To end it, add "eos_token_id" to generation_config.json, or give the task '
    '`stop = "<the text of its EOS token>"`.'
)


class LocalJob(SampleJob):
    def __init__(self, model: Model, task: PromptTask, expected: Iterable[str | Decoder] = ()):
        super().__init__(model, task, [one for one in expected if not is_server(one)])

    def _read(self, stored: StoredDraws, target: Decoder | None) -> SampleSet:
        samples = stored.samples_with_tokens(target, self.model.spec.thoughts == "shown")
        return replace(samples, rescore=self._rescore)

    def _rescore(self, target: Decoder) -> Rescoring:
        tokens, stored = self.fetch(target).tokens, self._stored_scores
        assert tokens is not None
        if len(stored.where(target).missing()):
            self.require_online("scores for", target)
            unscored = [t for t in self.targets(target) if len(stored.where(t).missing())]
            stored.rescore_missing(target, unscored)
        self._rely_on(stored.where(target).packs())
        return stored.read(target, tokens.lengths)

    @cached_property
    def _stored_scores(self) -> StoredScores:
        return StoredScores(self.cache, self._complete_draws(None))

    def _notes_on(self, packs: Sequence[Pack]) -> Iterator[str]:
        yield from super()._notes_on(packs)
        shipped = (pack.provenance.get("generation_config") for pack in packs)
        if not self.task.stop and any(one is not None and not stop_ids(one) for one in shipped):
            yield _NO_STOP_NOTE
