"""Decisions from an OpenAI-compatible server. Each exchange is saved as it ends."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..common.arrays import log
from ..errors import EvidenceError, InputError
from ..policy.readings import Reading
from ..policy.task import ASK_FOR_LABEL, Question
from ..store.files import Record
from ..store.folder import Store
from . import replies
from .spec import ModelSpec

_REQUESTS = {
    "logprobs": ASK_FOR_LABEL,
    "stated": replies.ASK_FOR_STATED,
    "final": replies.ASK_FOR_FINAL,
}


class EndpointSource:
    def __init__(self, spec: ModelSpec, store: Store, folder_name: str) -> None:
        self.spec, self.store, self.folder_name = spec, store, folder_name
        self._server = ""

    def provenance(self) -> dict[str, Any]:
        spec = self.spec
        return {"source": spec.source, "revision": spec.revision, "server": self._server}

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
        choice = self._exchange(
            {"model": spec.source, "messages": messages, **settings, **spec.extra_body}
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

    def _exchange(self, body: dict[str, Any]) -> Any:
        key = {"revision": self.spec.revision, "request": body}
        path = self.store.path(self.folder_name, "exchange", key, ".json")
        path = path.parent / "exchanges" / path.name
        record = self.store.find(path, "exchange", key)
        if record is None:
            if self.store.offline:
                raise EvidenceError(
                    f"No saved exchange has this request body ({path}), so the prompt or a setting "
                    "changed. Run once without --audit-offline to ask the server."
                )
            choice, server = self._request(body)
            record = Record("exchange", key, {"server": server}, self.store.run, choice)
            record.write(path)
        self._server = record.provenance["server"]
        return record.content

    @cached_property
    def _key(self) -> str:
        name = self.spec.api_key_env
        if name and not os.environ.get(name):
            raise InputError(
                "The variable that api_key_env names is not set. Export the key there."
            )
        return os.environ[name] if name else ""

    @cached_property
    def _client(self) -> Any:
        try:
            import openai
        except ImportError:
            raise EvidenceError('Endpoints need pytest-decodeaudit with "[endpoint]".') from None
        spec = self.spec
        # With no key given, the client would send OPENAI_API_KEY to whatever server this is.
        return openai.OpenAI(
            base_url=spec.endpoint,
            api_key=self._key or "none",
            timeout=spec.timeout,
            max_retries=spec.retries,
        )

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _request(self, body: dict[str, Any]) -> tuple[Any, str]:
        __tracebackhide__ = True
        create = self._client.chat.completions.with_raw_response.create
        try:
            answer = json.loads(
                create(model=body["model"], messages=body["messages"], extra_body=body).content
            )
            choice = json.loads(self._redact(json.dumps(answer["choices"][0])))
            listed = self.spec.readout != "logprobs" or _top_logprobs(choice) or not _text(choice)
        except Exception as error:
            raise EvidenceError(
                f"{self.spec.endpoint} gave no answer: {self._redact(repr(error)):.300}. Finished "
                "exchanges are saved. Check the server, then run again to resume."
            ) from None
        if not listed:
            raise EvidenceError(
                f"{self.spec.endpoint} returned no log-probabilities. Enable them on the server, "
                'or set readout to "stated" or "final".'
            )
        return choice, self._redact(str(answer.get("system_fingerprint") or "unknown"))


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
