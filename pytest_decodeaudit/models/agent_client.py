"""An OpenAI client whose chat completions go to a function, and never to a network."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, NoReturn

from ..common.rows import Message
from ..errors import EvidenceError

# From a request's JSON to the assistant's message, and whether a token limit cut it.
Complete = Callable[[dict[str, Any]], tuple[Message, bool]]

_ADDRESS, _ROUTE = "http://agent.invalid/v1", "/v1/chat/completions"


def client_for(complete: Complete, refuse: Callable[[str], NoReturn], is_async: bool) -> Any:
    try:
        import openai
    except ImportError:
        raise EvidenceError('`client` needs pytest-decodeaudit with "[endpoint]".') from None
    # It is httpx or httpx2, as the version of openai has it.
    httpx = import_module(openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0])

    def respond(request: Any) -> Any:
        if (request.method, request.url.path) != ("POST", _ROUTE):
            refuse(f"its client serves chat completions alone, and not {request.url.path}.")
        body = json.loads(request.read())
        message, is_cut = complete(body)
        finish = "length" if is_cut else "tool_calls" if "tool_calls" in message else "stop"
        about = {"id": "chatcmpl-audit", "created": 0, "model": body.get("model")}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return httpx.Response(
                200, json=about | {"object": "chat.completion", "choices": [choice]}
            )
        about |= {"object": "chat.completion.chunk"}
        events = [json.dumps(about | {"choices": [one]}) for one in _chunks(message, finish)]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return httpx.Response(200, text=text, headers={"content-type": "text/event-stream"})

    kind, http = (
        (openai.AsyncOpenAI, httpx.AsyncClient) if is_async else (openai.OpenAI, httpx.Client)
    )
    local = http(transport=httpx.MockTransport(respond), trust_env=False)
    return kind(base_url=_ADDRESS, api_key="none", max_retries=0, http_client=local)


def _chunks(message: Message, finish: str) -> Iterator[Mapping[str, Any]]:
    delta = dict(message)
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": at, **one} for at, one in enumerate(delta["tool_calls"])]
    yield {"index": 0, "delta": delta, "finish_reason": None}
    yield {"index": 0, "delta": {}, "finish_reason": finish}
