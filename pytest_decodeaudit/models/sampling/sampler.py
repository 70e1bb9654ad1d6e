"""Run a batch on a local model: encode its prompts, feed the engine, and spell what it drew."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from ...common.digests import digest
from ...common.rows import Params, Prompt
from ...errors import InputError
from ...sources.params import keyed
from ...sources.sample import Generation
from ...sources.thinking import opened_tag
from ...store.draws import STRIPE
from ..call_reader import CallReader
from ..constraints import mask_version
from ..detokenizer import Detokenizer
from ..request import Batch, Request
from .engine import Engine
from .requests import Completed, EngineRequest
from .runners import Runners

# A stored draw's tokens, and their log-probabilities when they were drawn.
Drawn = tuple[Sequence[int], Sequence[float]]


def generate(
    runners: Runners, batch: Batch, response_template: Any
) -> Iterator[tuple[Request, Generation]]:
    requests = iter(batch)
    if first := next(requests, None):
        sampler = _Sampler(runners, batch, first)
        sampler.prepare_for_calls(response_template)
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


class _Encoded(NamedTuple):
    ids: tuple[int, ...]
    opened_tag: str
    text: str | None  # kept if its reply may hold calls
    new_matcher: Callable[[], Any] | None


class _Sampler:
    def __init__(self, runners: Runners, batch: Batch, first: Request) -> None:
        causal, length = runners.model, first.max_new_tokens
        self._most, self._places = batch.most, {d.id: at for at, d in enumerate(batch.pool)}
        self._detokenizer = Detokenizer(causal.tokenizer, causal.stop_ids, first.stop)
        pool, shares = list(batch.pool), list(batch.pool.values())
        is_finished = self._detokenizer.is_finished
        self._engine = Engine(runners, pool, shares, batch.targets, length, is_finished)
        self._provenance: dict[str, Any] = {}
        self._causal, self._stop = causal, first.stop
        self._prompts = {
            digest(keyed(prompt, params)): self._encode(name, prompt, params, length)
            for name, (prompt, params) in batch.prompts.items()
        }
        self._is_masked = any(one.new_matcher for one in self._prompts.values())

    def _encode(self, name: str, prompt: Prompt, params: Params, room: int) -> _Encoded:
        prompter, new_matcher = self._causal.prompter, None
        text = prompter.render(prompt, name, params.get("tools"))
        ids = tuple(prompter.prompt_ids(text, not isinstance(prompt, str), room, name))
        opened = opened_tag(prompt, text)
        if "response_format" in params:
            if opened:
                raise InputError(
                    f"{name} begins inside a thought, which the mask of its `response_format` "
                    "would not let end. Turn thinking off in the model's `template_options`."
                )
            new_matcher = self._causal.grammars.matcher_for(params["response_format"], name)
        may_call = "tools" in params and params.get("tool_choice") != "none"
        return _Encoded(ids, opened, text if may_call else None, new_matcher)

    def prepare_for_calls(self, response_template: Any) -> None:
        """Refuse, before any draw, a model whose calls cannot be read."""
        causal = self._causal
        if any(one.text is not None for one in self._prompts.values()):
            self._reader = CallReader(causal.prompter, response_template)
            self._with_tags = Detokenizer(
                causal.tokenizer, causal.stop_ids, self._stop, shows_all=True
            )

    def run(self, requests: Iterable[EngineRequest]) -> Iterator[Completed]:
        engine, prompts = self._engine, {one.ids for one in self._prompts.values()}
        mask = {"mask": mask_version()} if self._is_masked else {}
        for completed in filter(None, engine.run(requests, prompts, self._most)):
            # This raises if the model's files have changed, so that nothing of theirs is stored.
            self._provenance = engine.model.provenance(batching=engine.batching, **mask)
            yield from completed

    def to_draw(self, requests: Iterable[Request]) -> Iterator[EngineRequest]:
        """Each draw has its own stretch of a generator's stream, so batching changes no draw."""
        shape = self._engine.max_new_tokens, 2
        for (stripe, decoder), group in groupby(requests, lambda r: (r.draw.stripe, r.decoder.id)):
            bits = np.random.PCG64(int(digest([stripe, decoder]), 16))
            generator, next_number = np.random.Generator(bits), stripe["stripe"] * STRIPE
            prompt, place = self._prompts[stripe["prompt"]], self._places[decoder]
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
        prompt, place = self._prompts[request.draw.prompt_digest], self._places[request.decoder.id]
        drawn: dict[str, Any] = {"tokens": tokens, "log_probabilities": when_drawn}
        return EngineRequest(
            prompt.ids, place, **drawn, new_matcher=prompt.new_matcher, tag=request
        )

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
        request: Request = completed.request.tag
        prompt = self._prompts[request.draw.prompt_digest]
        detokenizer = self._detokenizer if prompt.text is None else self._with_tags
        spelled = detokenizer.spell(prompt.ids, completed.tokens)
        reply = self.scored(completed, len(spelled.ends))._replace(
            text=spelled.completion,
            finish="stop" if spelled.stopped else "length",
            opened_tag=prompt.opened_tag,
            after_stop=spelled.after_stop,
            token_characters=[end - start for start, end in pairwise([0, *spelled.ends])],
        )
        return (
            reply
            if prompt.text is None
            else self._reader.read(reply, prompt.text, request.params["tools"])
        )
