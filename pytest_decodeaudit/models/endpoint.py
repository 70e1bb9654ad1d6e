"""Decisions from an OpenAI-compatible server."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..common.arrays import log
from ..errors import EvidenceError
from ..policy.readings import Reading
from ..policy.task import ASK_FOR_LABEL, Question
from . import replies
from .backend import Backend
from .chat_client import ChatClient
from .spec import ModelSpec

_REQUESTS = {
    "logprobs": ASK_FOR_LABEL,
    "stated": replies.ASK_FOR_STATED,
    "final": replies.ASK_FOR_FINAL,
}


class EndpointBackend(Backend["EndpointSource"]):
    replays_offline = True

    @cached_property
    def identity(self) -> dict[str, Any]:
        spec, defining = self.spec, {"readout", "top_logprobs", "max_tokens", "extra_body"}
        model = {"source": spec.source, "revision": spec.revision}
        return {"model": model, **spec.model_dump(include=defining)}

    def decisions(self) -> EndpointSource:
        return self.loaded()

    def _load(self) -> EndpointSource:
        return EndpointSource(self.spec, ChatClient(self.spec, self.setting))


class EndpointSource:
    def __init__(self, spec: ModelSpec, client: ChatClient) -> None:
        self.spec, self.client = spec, client

    def provenance(self) -> dict[str, Any]:
        spec = self.spec
        return {"source": spec.source, "revision": spec.revision, "server": self.client.server}

    def check(self, questions: Iterable[tuple[str, Question]]) -> None:
        """Only the server knows its context, and it refuses what exceeds it."""

    def read(self, questions: Sequence[Question]) -> list[Reading]:
        return [self._ask(question) for question in questions]

    def _ask(self, question: Question) -> Reading:
        spec, prompt, keys = self.spec, question.text(_REQUESTS[self.spec.readout]), question.labels
        settings: dict[str, Any] = {"temperature": 0, "max_tokens": spec.max_tokens}
        if spec.readout == "logprobs":
            # Some servers report log-probabilities after the temperature.
            settings = {
                "temperature": 1,
                "max_tokens": 1,
                "logprobs": True,
                "top_logprobs": spec.top_logprobs,
            }
        messages = question.messages(_REQUESTS[spec.readout])
        choice = self.client.exchange(
            {"model": spec.source, "messages": messages, **settings, **spec.extra_body}, self._check
        )
        if spec.readout == "logprobs":
            return _logprob_reading(prompt, keys, _top_logprobs(choice))
        text = _text(choice) if choice.get("finish_reason") == "stop" else ""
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
                f"{self.spec.endpoint} returned no log-probabilities. Enable them on the server, "
                'or set readout to "stated" or "final".'
            )


def _text(choice: Any) -> str:
    content = (choice.get("message") or {}).get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in content if block.get("type") == "text")


def _top_logprobs(choice: Any) -> list[tuple[str, float]]:
    steps = (choice.get("logprobs") or {}).get("content") or [{}]
    entries = steps[0].get("top_logprobs") or []
    listed = [(entry["token"], float(entry["logprob"])) for entry in entries]
    if not all(score <= 1e-6 for _, score in listed):
        raise ValueError("the top log-probabilities include one above 0")
    return listed


def _logprob_reading(prompt: str, keys: Sequence[str], listed: list[tuple[str, float]]) -> Reading:
    if not listed:
        return replies.invalid(prompt, "logprobs", len(keys))
    known = {key: max((s for token, s in listed if token == key), default=None) for key in keys}
    floor = min(score for _, score in listed)
    scores = [-math.inf if score is None else score for score in known.values()]
    ceilings = [floor if score is None else score for score in known.values()]
    vocabulary = {"label_mass": sum(map(math.exp, scores))}
    return Reading(prompt, "logprobs", scores, ceilings=ceilings, vocabulary=vocabulary)
