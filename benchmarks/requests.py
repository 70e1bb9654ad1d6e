"""Draws a second from a mock server that takes half a second for each, 64 at once."""

from __future__ import annotations

import random
import time
from typing import Any

from pytest_decodeaudit import Model, draw_samples, matches

from .loopback import answering
from .timing import Figures, timed

_LATENCY, _CONCURRENCY = 0.5, 64


def _respond(path: str, request: dict[str, Any]) -> tuple[int, Any]:
    time.sleep(_LATENCY)
    text = f"{random.Random(request['seed']).random()}"
    return 200, {"choices": [{"text": text, "finish_reason": "stop"}]}


def requests(quick: bool) -> Figures:
    """From the first call to a rate, with the import of the client and the saving of the draws."""
    prompts = [f"Prompt {number}" for number in range(40 if quick else 200)]
    with answering(_respond) as url:
        model = Model("mock", endpoint=url, revision="1", engine="vllm", concurrency=_CONCURRENCY)
        seconds, rate = timed(
            lambda: draw_samples(model, prompts, ["raw"], draws_per_prompt=32).rate(
                matches(r"^0\.1"), "raw"
            )
        )
    share = rate.draws / seconds / (_CONCURRENCY / _LATENCY)
    return {
        "draws": rate.draws,
        "requests a second": rate.draws / seconds,
        "share of the possible": share,
        "agree": rate.bounds(0.001)[0] < 0.1 < rate.bounds(0.001)[1],
    }
