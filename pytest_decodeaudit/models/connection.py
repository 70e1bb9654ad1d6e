"""Post to an OpenAI-compatible server, and try again where that may help. Threads share one."""

from __future__ import annotations

import json
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from ..common.privacy import unless_private
from ..errors import AuditError, EvidenceError
from .credentials import Secrets, api_key
from .spec import ModelSpec

Read = TypeVar("Read")

UNKNOWN = "unknown"
_RATE_LIMITED = 429
_WORTH_ANOTHER_TRY = (408, 409, _RATE_LIMITED)
_INTERRUPTED = ("abort", "error", "server_interrupted")
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 8.0, 120.0
_OPENAI_HOST = "api.openai.com"
_IF_IT_MAY_PASS = "Check the server; to wait out a longer outage, raise `retries`."
_ADVICE: dict[int | None, str] = {
    **dict.fromkeys(
        (400, 413, 422), "Change what it objects to, such as a prompt that is too long."
    ),
    **dict.fromkeys((401, 403), "Check the key, whose variable `api_key_env` must name."),
    404: "Check `source`, and `endpoint`, which mostly ends in /v1.",
}


class Unavailable(EvidenceError):
    """Every try failed, in a way that may pass."""


class Refused(EvidenceError):
    """The server will not take this request."""


class Withheld(Refused):
    """The server made a reply, and kept it back because of what it holds."""


@dataclass(frozen=True)
class Answer(Generic[Read]):
    content: Read
    # Whether an earlier try failed after the server may have begun to draw.
    was_retried: bool


@dataclass(frozen=True)
class _Failure:
    words: str
    status: int | None = None
    asked_wait: float | None = None
    may_quote: bool = True  # a prompt or a completion


class Connection:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.secrets = spec, Secrets(spec)
        self._client: Any = None
        self._lock = threading.Lock()
        self._successes, self._paused_until = 0, 0.0

    def occasion(self) -> dict[str, str]:
        return {
            "recorded": datetime.now(UTC).date().isoformat(),
            # Without the path, in which some gateways take a key.
            "address": urlsplit(str(self.spec.endpoint)).netloc,
        }

    def post(self, path: str, body: Mapping[str, Any], read: Callable[[Any], Read]) -> Answer[Read]:
        """What `read` makes of the reply's JSON. A reply that it cannot read is asked for again."""
        __tracebackhide__ = True
        tries_left, was_retried = self.spec.retries, False
        attempt = 0
        while True:
            time.sleep(max(self._paused_until - time.monotonic(), 0))
            successes = self._successes
            if isinstance(outcome := self._try(path, body, read, was_retried), Answer):
                self._successes += 1
                return outcome
            wait, attempt = outcome.asked_wait or _backoff(attempt), attempt + 1
            if outcome.status == _RATE_LIMITED:
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
            else:
                was_retried = True
            if tries_left == 0:
                raise Unavailable(self._no_answer(outcome))
            time.sleep(wait)
            # While others get through, a rate limit only means that it is not our turn.
            if outcome.status != _RATE_LIMITED or successes == self._successes:
                tries_left -= 1

    def listed_models(self) -> dict[str, str]:
        """The name of each model that the server offers, and its `owned_by`."""
        client = self._opened()
        import openai

        try:
            reply = self.secrets.hidden_in_reply(json.loads(client.get("/models", cast_to=str)))
            return {str(model["id"]): str(model.get("owned_by")) for model in reply["data"]}
        except (openai.APIError, ValueError, LookupError, TypeError) as error:
            words = " ".join(self.secrets.hidden_in_error(str(error)).split()).rstrip(".")
            raise Unavailable(f"{self.spec.endpoint} listed no models: {words:.200}.") from None

    def _try(
        self, path: str, body: Mapping[str, Any], read: Callable[[Any], Read], was_retried: bool
    ) -> Answer[Read] | _Failure:
        __tracebackhide__ = True
        client = self._opened()
        import openai

        text = ""
        try:
            text = client.post(path, body=body, cast_to=str)
            reply = self.secrets.hidden_in_reply(json.loads(text))
            if any(map(_is_withheld, _errors_in(reply))):
                raise Withheld(self._no_answer(_Failure(text)))
            return Answer(read(reply), was_retried)
        except AuditError:
            raise
        except openai.APIStatusError as error:
            response, status = error.response, error.status_code
            failure = _Failure(f"HTTP {status}, {response.text}", status, _asked_wait(response))
            if _is_withheld(error.body):
                raise Withheld(self._no_answer(failure)) from None
            if status < 500 and status not in _WORTH_ANOTHER_TRY:
                raise Refused(self._no_answer(failure)) from None
            return failure
        except openai.APIConnectionError as error:
            return _Failure(f"{error} {error.__cause__ or ''}", may_quote=False)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            return _Failure(f"{error}, in {text}" if type(error) is ValueError else f"{text!s}")

    def _no_answer(self, failure: _Failure) -> str:
        words = " ".join(self.secrets.hidden_in_error(failure.words).split()) or "an empty reply"
        if failure.may_quote:
            words = unless_private(words, f"HTTP {failure.status or 200}, ")
        return (
            f"{self.spec.endpoint} gave no answer: {words.rstrip('.'):.400}. "
            f"{_ADVICE.get(failure.status, _IF_IT_MAY_PASS)} Finished exchanges are saved, so "
            "the next run resumes."
        )

    def _opened(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = _open_client(self.spec)
                weakref.finalize(self, self._client.close)
        return self._client


def first_choice(reply: Any) -> Any:
    """Raises ValueError unless the server saw the request through."""
    if not isinstance(reply, dict) or reply.get("error") or not reply.get("choices"):
        raise ValueError("no choices")
    choice = reply["choices"][0]
    if choice.get("finish_reason") in _INTERRUPTED or choice.get("error"):
        raise ValueError(f"it was interrupted ({choice.get('finish_reason')})")
    return choice


def _errors_in(reply: Any) -> list[Any]:
    """Some gateways report one with the status 200."""
    parts = [reply, *(reply.get("choices") or ())] if isinstance(reply, dict) else []
    return [part.get("error") for part in parts if isinstance(part, dict)]


def _is_withheld(error: Any) -> bool:
    """A content filter's doing; or llama.cpp's, which cannot deliver a broken character."""
    if not isinstance(error, dict):
        return False
    is_unparsed = str(error.get("message")).startswith("Failed to parse input at pos")
    return is_unparsed or error.get("code") == "content_filter"


def _backoff(attempt: int) -> float:
    return min(_FIRST_WAIT * 2.0 ** min(attempt, 10), _LONGEST_WAIT) * random.uniform(0.75, 1)


def _asked_wait(response: Any) -> float | None:
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if (seconds := float(response.headers[name]) * unit) > 0:
                return min(seconds, _LONGEST_ASKED_WAIT)
    return None


def _open_client(spec: ModelSpec) -> Any:
    """The client reads keys and headers from the environment, which are meant for OpenAI alone."""
    try:
        import openai
    except ImportError:
        raise EvidenceError('Endpoints need pytest-decodeaudit with "[endpoint]".') from None
    key = api_key(spec) or "none"
    headers: dict[str, Any] = {}
    if urlsplit(str(spec.endpoint)).hostname != _OPENAI_HOST:
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], openai.Omit())
        headers = {name: omit for name, omit in headers.items() if name.lower() != "authorization"}
    return openai.OpenAI(
        base_url=spec.endpoint,
        api_key=key,
        timeout=spec.timeout,
        max_retries=0,
        # The one that it would make itself prints an error when Python exits.
        http_client=openai.DefaultHttpxClient(),
        default_headers=headers | {"Authorization": f"Bearer {key}"},
    )
