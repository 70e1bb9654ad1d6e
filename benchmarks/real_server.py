"""A real server of SmolLM2-135M, named smol: its rates beside local ones, and the sampler check.

Set SERVER_URL and SERVER_ENGINE, and perhaps QUANTISED_URL.
benchmarks/README.md says how to start one.
"""

from __future__ import annotations

import os
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import fisher_exact

from pytest_decodeaudit import Model, SamplerCheck, draw_samples, matches
from pytest_decodeaudit.commands.probe import PROMPTS

from .loopback import Respond, answering, forward

Edit = Callable[[dict[str, Any]], dict[str, Any]]

_CHATS = [[{"role": "user", "content": text}] for text in PROMPTS]
_OPENINGS = ["My favourite animal is the", "The old man opened the door and", "Last summer we"]
_PATTERNS = [r"\bthe\b", ",", r"\.", r"\b(I|my|we)\b", r"\w{9}", r"\band\b"]
_CUT = "temp0.7+topp0.9"


def _proxy(url: str, edit: Edit) -> Respond:
    return lambda path, request: forward(url, path, edit(request))


def _without(name: str) -> Edit:
    return lambda request: {field: value for field, value in request.items() if field != name}


_PROXIES: list[tuple[str, str, Edit]] = [
    ("nothing else", "raw", dict),
    ("nothing else", _CUT, dict),
    ("a hidden top-k 50", "raw", lambda request: request | {"top_k": 50}),
    ("a temperature 0.1 higher", "raw", lambda request: request | {"temperature": 1.1}),
    ("top-p off", _CUT, lambda request: request | {"top_p": 1}),
    ("no temperature", _CUT, _without("temperature")),
]


def _local() -> Model:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    return Model(**project["tool"]["decodeaudit"]["models"]["smol-135m"])


def _server() -> tuple[str, str]:
    if not {"SERVER_URL", "SERVER_ENGINE"} <= os.environ.keys():
        sys.exit(__doc__)
    return os.environ["SERVER_URL"], os.environ["SERVER_ENGINE"]


def _served(url: str, engine: str | None) -> Model:
    return Model("smol", endpoint=url, revision="1", engine=engine, timeout=900, concurrency=32)


def server_rates(quick: bool) -> dict[str, Any]:
    (url, engine), size = _server(), 8 if quick else 128
    decoder, rows = f"{engine}:temp0.9", list[dict[str, Any]]()
    both = [
        draw_samples(model, _OPENINGS, draw_with="each", draws_per_prompt=size, max_new_tokens=10)
        for model in (_served(url, engine), _local())
    ]
    for pattern in _PATTERNS:
        served, local = (samples.rate(matches(pattern), decoder) for samples in both)
        counts = np.array([[rate.events, rate.draws - rate.events] for rate in (served, local)])
        chance = float(fisher_exact(counts).pvalue)
        rows.append(
            {"pattern": pattern, "served": served.events, "local": local.events, "p": chance}
        )
    agree = min(row["p"] for row in rows) > 0.05 / len(rows)
    return {"decoder": decoder, "draws": size * len(_OPENINGS), "events": rows, "agree": agree}


def server_check(quick: bool) -> dict[str, Any]:
    (url, engine), reference = _server(), _local()
    rows, agree = [], True

    def check(fault: str, claim: str, server: Model, expected: str) -> None:
        nonlocal agree
        samples = draw_samples(server, _CHATS, draw_with="each", max_new_tokens=60)
        found: SamplerCheck = samples.sampler_check(claim, reference, max_tokens=8000)
        print(f"{fault}: {found}", file=sys.stderr, flush=True)
        agree &= found.verdict == expected
        rows.append(
            {
                "the server uses": fault,
                "claim": claim,
                "verdict": found.verdict,
                "distance": round(found.distance, 3),
                "tokens": found.tokens,
                "first refuted at": found.first_refuted_at,
                "best fit": found.best_fit if found.fits else "none",
            }
        )

    for fault, claim, edit in _PROXIES[1:3] if quick else _PROXIES:
        with answering(_proxy(url, edit)) as proxy:
            check(fault, claim, _served(proxy, engine), "PASS" if edit is dict else "FAIL")
    if quantised := os.environ.get("QUANTISED_URL"):
        check("4-bit weights", "raw", _served(quantised, engine), "FAIL")
    return {"engine": engine, "checks": rows, "agree": agree}
