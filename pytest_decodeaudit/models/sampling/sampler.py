"""Run a batch on a local model: encode its prompts, feed the engine, and spell what it drew."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np

from ...common.digests import digest
from ...sources.sample import Generation
from ...sources.thinking import opened_tag
from ...store.draws import STRIPE
from ..detokenizer import Detokenizer
from ..request import Batch, Request
from .engine import Engine
from .requests import Completed, EngineRequest
from .runners import Runners

# A stored draw's tokens, and their log-probabilities when they were drawn.
Drawn = tuple[Sequence[int], Sequence[float]]


def generate(runners: Runners, batch: Batch) -> Iterator[tuple[Request, Generation]]:
    requests = iter(batch)
    if first := next(requests, None):
        sampler = _Sampler(runners, batch, first)
        for completed in sampler.run(sampler.to_draw(chain([first], requests))):
            yield completed.request.tag, sampler.generation(completed)


def rescore(
    runners: Runners, batch: Batch, drawn: Callable[[Request], Drawn]
) -> Iterator[tuple[Request, Generation]]:
    """Score stored draws for the batch's targets. The generations have tokens, and no text."""
    requests = iter(batch)
    if first := next(requests, None):
        sampler = _Sampler(runners, batch, first)
        stream = (sampler.to_rescore(one, *drawn(one)) for one in chain([first], requests))
        for completed in sampler.run(stream):
            yield completed.request.tag, sampler.scored(completed, len(completed.tokens))


class _Sampler:
    def __init__(self, runners: Runners, batch: Batch, first: Request) -> None:
        causal, length = runners.model, first.max_new_tokens
        self._most, self._places = batch.most, {d.id: at for at, d in enumerate(batch.pool)}
        self._detokenizer = Detokenizer(causal.tokenizer, causal.stop_ids, first.stop)
        pool, shares = list(batch.pool), list(batch.pool.values())
        is_finished = self._detokenizer.is_finished
        self._engine = Engine(runners, pool, shares, batch.targets, length, is_finished)
        self._provenance: dict[str, Any] = {}
        # Both by the prompt's digest.
        self._ids: dict[str, tuple[int, ...]] = {}
        self._opened_tags: dict[str, str] = {}
        for name, prompt in batch.prompts.items():
            text, key = causal.prompter.render(prompt, name), digest(prompt)
            is_chat = not isinstance(prompt, str)
            self._ids[key] = tuple(causal.prompter.prompt_ids(text, is_chat, length, name))
            self._opened_tags[key] = opened_tag(prompt, text)

    def run(self, requests: Iterable[EngineRequest]) -> Iterator[Completed]:
        engine = self._engine
        for completed in filter(None, engine.run(requests, {*self._ids.values()}, self._most)):
            # This raises if the model's files have changed, so that nothing of theirs is stored.
            self._provenance = engine.model.provenance(batching=engine.batching)
            yield from completed

    def to_draw(self, requests: Iterable[Request]) -> Iterator[EngineRequest]:
        """Each draw has its own stretch of a generator's stream, so batching changes no draw."""
        shape = self._engine.max_new_tokens, 2
        for (stripe, decoder), group in groupby(requests, lambda r: (r.draw.stripe, r.decoder.id)):
            bits = np.random.PCG64(int(digest([stripe, decoder]), 16))
            generator, next_number = np.random.Generator(bits), stripe["stripe"] * STRIPE
            ids, place = self._ids[stripe["prompt"]], self._places[decoder]
            for request in group:
                bits.advance((request.draw.number - next_number) * shape[0] * shape[1])
                next_number = request.draw.number + 1
                yield EngineRequest(ids, place, generator.random(shape), tag=request)

    def to_rescore(
        self, request: Request, tokens: Sequence[int], when_drawn: Sequence[float]
    ) -> EngineRequest:
        ids, place = self._ids[request.draw.prompt_digest], self._places[request.decoder.id]
        return EngineRequest(ids, place, tokens=tokens, log_probabilities=when_drawn, tag=request)

    def scored(self, completed: Completed, length: int) -> Generation:
        return Generation(
            "",
            "stop",
            tokens=completed.tokens[:length],
            log_probabilities=completed.log_probabilities[:length].tolist(),
            provenance=self._provenance,
            target_scores=completed.scores[..., :length],
        )

    def generation(self, completed: Completed) -> Generation:
        spelled = self._detokenizer.spell(completed.request.prompt, completed.tokens)
        return self.scored(completed, len(spelled.ends))._replace(
            text=spelled.completion,
            finish="stop" if spelled.stopped else "length",
            opened_tag=self._opened_tags[completed.request.tag.draw.prompt_digest],
            after_stop=spelled.after_stop,
            token_characters=[end - start for start, end in pairwise([0, *spelled.ends])],
        )
