"""Run a batch on a local model: feed its requests to the engine, and read what that drew."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from ...common.digests import digest
from ...sources.sample import Generation
from ...store.draws import STRIPE
from ..request import Batch, Request
from .engine import Engine
from .requests import Completed, EngineRequest
from .runners import Runners
from .texts import Texts

# A stored draw's tokens, and their log-probabilities when they were drawn.
Drawn = tuple[Sequence[int], Sequence[float]]


def generate(
    runners: Runners, batch: Batch, response_template: Any
) -> Iterator[tuple[Request, Generation]]:
    requests = iter(batch)
    if first := next(requests, None):
        sampler = _Sampler(runners, batch, first, response_template)
        for completed in sampler.run(sampler.to_draw(chain([first], requests))):
            request = completed.request.tag
            yield request, sampler.scored(sampler.texts.reply(request, completed.tokens), completed)


def rescore(
    runners: Runners, batch: Batch, response_template: Any, drawn: Callable[[Request], Drawn]
) -> Iterator[tuple[Request, Generation]]:
    """Score stored draws for the batch's targets. The generations have tokens, and no text."""
    requests = iter(batch)
    if first := next(requests, None):
        sampler = _Sampler(runners, batch, first, response_template)
        stream = (sampler.to_rescore(one, *drawn(one)) for one in chain([first], requests))
        for completed in sampler.run(stream):
            untold = Generation("", "stop", tokens=completed.tokens)
            yield completed.request.tag, sampler.scored(untold, completed)


class _Sampler:
    def __init__(self, runners: Runners, batch: Batch, first: Request, template: Any) -> None:
        self._batch, self._places = batch, {d.id: at for at, d in enumerate(batch.pool)}
        self.texts = Texts(runners.model, batch, first, template)
        pool, shares = list(batch.pool), list(batch.pool.values())
        length, is_finished = first.max_new_tokens, self.texts.is_finished
        self._engine = Engine(runners, pool, shares, batch.targets, length, is_finished)
        self._provenance: dict[str, Any] = {}

    def run(self, requests: Iterable[EngineRequest]) -> Iterator[Completed]:
        engine, prompts = self._engine, {one.ids for one in self.texts.prompts.values()}
        for completed in filter(
            None, engine.run(requests, prompts, self._batch.most, self._batch.is_continued)
        ):
            self._provenance = self.texts.provenance(engine.batching)
            yield from completed

    def to_draw(self, requests: Iterable[Request]) -> Iterator[EngineRequest]:
        """Each draw has its own stretch of a generator's stream, so batching changes no draw."""
        shape = self._engine.max_new_tokens, 2
        for (stripe, decoder), group in groupby(requests, lambda r: (r.draw.stripe, r.decoder.id)):
            bits = np.random.PCG64(int(digest([stripe, decoder]), 16))
            generator, next_number = np.random.Generator(bits), stripe["stripe"] * STRIPE
            prompt, place = self.texts.prompts[stripe["prompt"]], self._places[decoder]
            for request in group:
                bits.advance((request.draw.number - next_number) * shape[0] * shape[1])
                next_number = request.draw.number + 1
                yield EngineRequest(
                    prompt.ids,
                    place,
                    generator.random(shape),
                    new_matcher=prompt.new_matcher,
                    tag=request,
                )

    def to_rescore(
        self, request: Request, tokens: Sequence[int], when_drawn: Sequence[float]
    ) -> EngineRequest:
        prompt, place = self.texts.prompt_of(request), self._places[request.decoder.id]
        drawn: dict[str, Any] = {"tokens": tokens, "log_probabilities": when_drawn}
        return EngineRequest(
            prompt.ids, place, **drawn, new_matcher=prompt.new_matcher, tag=request
        )

    def scored(self, reply: Generation, completed: Completed) -> Generation:
        length = len(reply.tokens or ())
        return reply._replace(
            log_probabilities=completed.log_probabilities[:length].tolist(),
            provenance=self._provenance,
            target_scores=completed.scores[..., :length],
        )
