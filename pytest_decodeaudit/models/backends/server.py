"""Decisions and completions from an OpenAI-compatible server."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...common.arrays import log
from ...common.provenance import FAULT
from ...common.rows import Params, Prompt
from ...decoders.decoder import Decoder
from ...errors import EvidenceError
from ...policy.readings import Reading
from ...policy.task import ASK_FOR_LABEL, Question
from ...sources.sample import Generation, finish_of
from ...store.files import Record
from .. import replies
from ..backend import Ability, Backend, LoadingBackend, Setting
from ..chat_client import ChatClient, require_deployed
from ..connection import MOST_FAILURES, UNKNOWN, Refused, Unavailable
from ..parallel import in_parallel
from ..request import Batch, Request
from ..server_completions import ServerCompletions
from ..server_replies import read_message, require_the_model
from ..spec import ModelSpec

_REQUESTS = {
    "logprobs": ASK_FOR_LABEL,
    "stated": replies.ASK_FOR_STATED,
    "final": replies.ASK_FOR_FINAL,
}


# Servers list a token that has no probability at this, or lower.
_NO_PROBABILITY = -9999
# What float32 rounding can hide beside a probability of 1.
_LEAST_MASS = 1e-7
_DRAWS_AT_ONCE = 8


class ServerBackend(LoadingBackend["ServerDecisions"]):
    kind = "endpoint"
    keys = Backend.keys | {
        *("endpoint", "readout", "api_key_env", "top_logprobs", "max_tokens", "extra_body"),
        *("timeout", "retries", "engine", "runner", "reference", "concurrency", "answers_as"),
    }
    abilities = frozenset({Ability.DECISIONS, Ability.COMPLETIONS})
    replays_offline = True

    def __init__(self, spec: ModelSpec, setting: Setting) -> None:
        super().__init__(spec, setting)
        self.concurrency = spec.concurrency or _DRAWS_AT_ONCE
        self.may_give_ids = spec.engine not in ("ollama", "openai")

    @staticmethod
    def serves(spec: ModelSpec) -> bool:
        return bool(spec.endpoint)

    @cached_property
    def identity(self) -> dict[str, Any]:
        spec, defining = self.spec, {"readout", "top_logprobs", "max_tokens"}
        model = {"source": spec.source, "revision": spec.revision, **self.setting.twin_key}
        extra_body = self._completions.connection.secrets.public_body
        return {"model": model, **spec.model_dump(include=defining), "extra_body": extra_body}

    @property
    def draws_identity(self) -> dict[str, Any]:
        # Servers that differ only in readout get no twin_key, so readout must stay in this key.
        kept = {name: self.identity[name] for name in ("model", "readout", "extra_body")}
        return kept | {"engine": self.spec.engine}

    @cached_property
    def _completions(self) -> ServerCompletions:
        return ServerCompletions(self.spec)

    def check_decoder(self, decoder: Decoder) -> str:
        return self._completions.ask_for(decoder).note

    def check_params(self, prompt: Prompt, params: Params, decoder: Decoder) -> None:
        self._completions.check_params(prompt, params)

    def generate(self, batch: Batch) -> Iterator[tuple[Request, Generation]]:
        """A request whose tries are spent is put aside, for as long as others get through."""
        require_deployed(self.spec, self.setting)
        stated = {"source": self.spec.source, "revision": self.spec.revision}
        stated |= {"engine": self.spec.engine} if self.spec.engine else {}
        failures = 0

        def complete(request: Request) -> Generation | None:
            nonlocal failures
            try:
                reply = self._completions.complete(request)
            except (Refused, Unavailable) as error:
                failures += 1 + self.spec.retries
                if isinstance(error, Unavailable) and failures < MOST_FAILURES:
                    return None
                raise type(error)(f"{request.name}: {error}".removeprefix(": ")) from None
            failures = 0
            return reply._replace(provenance=stated | dict(reply.provenance))

        while batch.most:
            aside = []
            for request, reply in in_parallel(complete, batch, min(self.concurrency, batch.most)):
                if reply is None:
                    aside.append(request)
                else:
                    yield request, reply
            batch = Batch(aside, len(aside))

    def check_provenance(self, provenance: Mapping[str, Any]) -> list[str]:
        require_the_model(self.spec, provenance.get("served_model", UNKNOWN))
        faults = provenance[FAULT].split(" | ") if FAULT in provenance else []
        return [
            f"Some replies are unknown, as {fault}. Once that is fixed, run with --audit-refresh."
            for fault in faults
        ]

    def decisions(self) -> ServerDecisions:
        return self.loaded()

    def is_current(self, readings: Record) -> bool:
        """A later run may have put them together from the exchanges of an earlier deployment."""
        runs = str(readings.provenance.get("run", "")).split(" | ")
        return all(run.startswith(self.setting.store.since) for run in runs)

    def saved_decisions(self) -> ServerDecisions | None:
        if self.spec.readout != "logprobs":
            return None
        offline = replace(self.setting, store=replace(self.setting.store, offline=True))
        return ServerDecisions(self.spec, ChatClient(self.spec, offline))

    def _load(self) -> ServerDecisions:
        return ServerDecisions(self.spec, ChatClient(self.spec, self.setting))


class ServerDecisions:
    def __init__(self, spec: ModelSpec, client: ChatClient) -> None:
        self.spec, self.client = spec, client

    def provenance(self) -> dict[str, Any]:
        """That of the replies last read."""
        spec = self.spec
        return {"source": spec.source, "revision": spec.revision, **self.client.provenance}

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Only the server knows its context. Its reply shows whether it cut a prompt."""

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        choices = self.client.exchange(list(map(self._body, questions)), self._check)
        return list(map(self._reading, questions, choices))

    def _body(self, question: Question) -> dict[str, Any]:
        spec = self.spec
        settings: dict[str, Any] = {"temperature": 0, "max_tokens": spec.max_tokens}
        if spec.readout == "logprobs":
            # Some servers report log-probabilities after the temperature.
            settings = {
                "temperature": 1,
                "max_tokens": 1,
                "logprobs": True,
                "top_logprobs": spec.top_logprobs,
            }
        if "max_completion_tokens" in spec.extra_body:  # servers that need it refuse the other
            del settings["max_tokens"]
        messages = question.messages(_REQUESTS[spec.readout])
        return {"model": spec.source, "messages": messages, **settings}

    def _reading(self, question: Question, choice: Any) -> Reading:
        spec, prompt, keys = self.spec, question.text(_REQUESTS[self.spec.readout]), question.labels
        finish = finish_of(choice.get("finish_reason"))
        if spec.readout == "logprobs":
            listed = [] if finish == "error" else _top_logprobs(choice)
            return _logprob_reading(prompt, keys, listed, _sampled_token(choice))
        text = _text(choice) if finish == "stop" else ""
        if spec.readout == "final":
            key = replies.final_choice(text, keys)
            if key is None:
                return replies.invalid(prompt, "choice", len(keys))
            return replies.certain(prompt, keys.index(key), len(keys))
        if (stated := replies.stated_probabilities(text, keys)) is None:
            return replies.invalid(prompt, "probabilities", len(keys))
        return Reading(prompt, "probabilities", log(np.array(stated)).tolist())

    def _check(self, choice: Any) -> None:
        if self.spec.readout == "logprobs" and not _top_logprobs(choice) and _text(choice):
            raise EvidenceError(
                f"{self.spec.address} returned no log-probabilities. Enable them on the server, "
                'or set readout to "stated" or "final".'
            )


def _text(choice: Any) -> str:
    return read_message(choice.get("message") or {})[0] or ""


def _first_step(choice: Any) -> Any:
    return ((choice.get("logprobs") or {}).get("content") or [{}])[0]


def _sampled_token(choice: Any) -> str:
    return str(_first_step(choice).get("token") or _text(choice))


def _top_logprobs(choice: Any) -> list[tuple[str, float]]:
    entries = _first_step(choice).get("top_logprobs") or []
    listed = [(e["token"], float(e["logprob"])) for e in entries if e["logprob"] is not None]
    if not all(score <= 1e-6 for _, score in listed):
        raise ValueError("the top log-probabilities include one above 0")
    return [(token, score) for token, score in listed if score > _NO_PROBABILITY]


def _logprob_reading(
    prompt: str, keys: Sequence[str], listed: list[tuple[str, float]], sampled: str
) -> Reading:
    if not listed:
        return replies.invalid(prompt, "logprobs", len(keys))
    spellings = [[s for token, s in listed if token.strip() == key.strip()] for key in keys]
    scores = [float(np.logaddexp.reduce(found, initial=-math.inf)) for found in spellings]
    stray = _out_of_rank(listed, sampled)
    most = _most_for_unlisted(listed, stray)
    ceilings = [score if found else most for score, found in zip(scores, spellings, strict=True)]
    for at, key in enumerate(keys):
        # An odd spelling that is listed only since it was sampled tells nothing of the usual one.
        is_odd = stray and stray[0] != key and stray[0].strip() == key.strip()
        if stray and is_odd and spellings[at] == [stray[1]]:
            ceilings[at] = float(np.logaddexp(scores[at], most))
    mass = {"label_mass": sum(map(math.exp, scores))}
    return Reading(
        prompt, "logprobs", scores, ceilings=ceilings, vocabulary=mass, spellings=spellings
    )


def _out_of_rank(listed: list[tuple[str, float]], sampled: str) -> tuple[str, float] | None:
    """vLLM lists the sampled token first, however unlikely. It may then be no top token at all."""
    least = min(listed, key=lambda entry: entry[1])
    return least if least == listed[0] or least[0] == sampled else None


def _most_for_unlisted(listed: list[tuple[str, float]], stray: tuple[str, float] | None) -> float:
    if ranked := [entry[1] for entry in listed if entry is not stray]:
        return min(ranked)
    return math.log(max(-math.expm1(listed[0][1]), _LEAST_MASS))
