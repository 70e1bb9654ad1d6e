"""One HTTP request, with a deadline and a largest reply. It follows no redirect."""

from __future__ import annotations

import json
import logging
import threading
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..errors import EvidenceError
from .credentials import api_key
from .spec import ModelSpec

LARGEST_REPLY = 32 * 2**20  # bytes, after decompression
_OPENAI_HOST = "api.openai.com"
_THREAD = "decodeaudit request"
# By name, since the classes are httpx's or httpx2's, as the version of openai has it.
_BEFORE_SENDING = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")


class NoResponse(Exception):
    def __init__(self, words: str, was_sent: bool = True) -> None:
        super().__init__(words)
        self.was_sent = was_sent


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    text: str


class Transport:
    def __init__(self, spec: ModelSpec) -> None:
        try:
            import openai
        except ImportError:
            raise EvidenceError('Endpoints need pytest-decodeaudit with "[endpoint]".') from None
        key, self._timeout = api_key(spec) or "none", spec.timeout
        # Connecting gives up before the deadline, so that such a request is known to be unsent.
        timeout = openai.Timeout(spec.timeout, connect=spec.timeout / 2)
        host = urlsplit(spec.address).hostname
        # A proxy of the environment's would get the prompts that are meant for this machine.
        options: dict[str, Any] = {"follow_redirects": False, "trust_env": host != "127.0.0.1"}
        self._client: Any = openai.DefaultHttpxClient(timeout=timeout, **options)
        weakref.finalize(self, self._client.close)
        headers = self._client.headers
        if host == _OPENAI_HOST:  # OPENAI_* variables are for it alone
            own = openai.OpenAI(api_key=key, http_client=self._client).default_headers
            headers.update({name: value for name, value in own.items() if isinstance(value, str)})
        headers.update(dict.fromkeys(("Accept", "Content-Type"), "application/json"))
        headers["Authorization"] = f"Bearer {key}"
        for name in ("httpx", "httpx2"):  # they log each URL, whose path may hold a key
            logging.getLogger(name).addFilter(_is_of_another_thread)

    def send(self, url: str, body: Mapping[str, Any] | None) -> Response:
        """A post, or with no body a get."""
        __tracebackhide__ = True
        content, future = None if body is None else json.dumps(body), Future[Response]()
        deadline = time.monotonic() + self._timeout

        def work() -> None:
            try:
                future.set_result(self._receive(url, content, deadline))
            except Exception as error:
                was_sent = type(error).__name__ not in _BEFORE_SENDING
                future.set_exception(NoResponse(str(error) or type(error).__name__, was_sent))

        # The client's own timeout starts anew with each byte, so another thread must keep time.
        threading.Thread(target=work, name=_THREAD, daemon=True).start()
        try:
            return future.result(self._timeout)
        except TimeoutError:
            raise NoResponse(self._too_late) from None

    @property
    def _too_late(self) -> str:
        return f"it timed out (`timeout` is {self._timeout:g} s)"

    def _receive(self, url: str, content: str | None, deadline: float) -> Response:
        received = bytearray()
        with self._client.stream("POST" if content else "GET", url, content=content) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > LARGEST_REPLY:
                    raise NoResponse(f"its reply is over {LARGEST_REPLY >> 20} MiB")
                if time.monotonic() > deadline:
                    raise NoResponse(self._too_late)
        return Response(response.status_code, response.headers, received.decode(errors="replace"))


def _is_of_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD
