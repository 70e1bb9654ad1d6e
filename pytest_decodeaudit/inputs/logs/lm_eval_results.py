"""How an lm-eval run was made: its results file, and what its backends make of the settings.

The backends are described as of lm-eval 0.4.13.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..text_files import read_json
from .settings import Settings

_SAMPLES_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(\.gz)?")
_HARMLESS = {
    *("until", "stop", "max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"),
    *("max_length", "do_sample", "skip_special_tokens", "spaces_between_special_tokens"),
}
_ENGINES = {
    **dict.fromkeys(("hf", "hf-auto", "huggingface"), "transformers"),
    **{"vllm": "vllm", "sglang": "sglang"},
}
_OPENAI_CLIENTS = ("local-", "openai-", "azure-openai-", "litellm")
_TAKEN_TO_REASON = re.compile("o1|o3|o4|5")
_VLLM_OBEYS_DO_SAMPLE = (0, 4, 10)


@dataclass(frozen=True)
class Results:
    """What a results file says of one task. It omits `model_args`, which may hold an API key."""

    path: Path | None = None
    model: str = ""
    backend: str = ""
    documents: int | None = None  # in the task, whatever --limit
    filters: tuple[str, ...] = ()
    repeats: int = 1
    used_cache: bool = False
    version: tuple[int, ...] = ()


def is_results(document: Any) -> bool:
    return isinstance(document, dict) and document.keys() >= {"results", "configs"}


def results_beside(samples: Path) -> Results:
    """The results of a samples file, found by the time in both names, as no hash links them."""
    if not (name := _SAMPLES_NAME.fullmatch(samples.name)):
        return Results()
    # With --output_path x.json, it is named x_<time>.json.
    found = sorted(samples.parent.glob(f"*_{name['time']}.json"))
    if not found:
        return Results()
    path, task = found[0], name["task"]
    document = read_json(path)
    try:
        filters = document["configs"][task].get("filter_list") or []
        documents = document.get("n-samples", {}).get(task, {}).get("original")
        return Results(
            path,
            _model(document),
            str(document["config"]["model"]),
            None if documents is None else int(documents),
            tuple(str(one["name"]) for one in filters),
            int(document["configs"][task].get("repeats") or 1),
            bool(document["config"].get("use_cache")),
            tuple(map(int, re.findall(r"\d+", str(document.get("lm_eval_version"))))),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} does not hold lm-eval's results of the task {task}. Put the file that was "
            f"written with {samples.name} in its place."
        ) from None


def _model(document: dict[str, Any]) -> str:
    arguments = document["config"].get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(pair.strip().partition("=")[::2] for pair in arguments.split(","))
    names = (arguments.get(key) for key in ("pretrained", "model", "peft"))
    return " with ".join(name for name in names if isinstance(name, str))


def may_be_cached(logged: Mapping[str, Any], results: Results) -> bool:
    """The cache's key names neither the model nor the repeat, and only do_sample bypasses it."""
    return results.used_cache and not logged.get("do_sample")


def may_lose_replies(results: Results) -> bool:
    """lm-eval's API clients log a reply that was filtered, or had no content, as an empty one."""
    return results.backend not in _ENGINES


def stated_settings(logged: Mapping[str, Any], results: Results) -> Settings:
    given, engine = dict(logged), _ENGINES.get(results.backend)
    is_server = results.backend.startswith(_OPENAI_CLIENTS)
    if is_server:
        # These never send do_sample, and always a seed.
        given = {"seed": True, **given, "do_sample": None}
    if results.backend.endswith("openai-chat-completions") and _TAKEN_TO_REASON.search(
        results.model
    ):
        given["temperature"] = 1  # whatever the log says
    if engine or is_server:
        given.setdefault("temperature", 0)
    return Settings.of(given, _HARMLESS, engine, _is_greedy(given, results))


def _is_greedy(given: Mapping[str, Any], results: Results) -> bool | None:
    temperature, engine = given.get("temperature"), _ENGINES.get(results.backend)
    if temperature == 0:
        return True
    if given.get("do_sample") is not False:
        return None if temperature is None else False
    # Backends and releases differ in whether do_sample=False overrides a temperature.
    obeys = engine == "vllm" and results.version >= _VLLM_OBEYS_DO_SAMPLE
    if not temperature or obeys or engine == "transformers":
        return True
    return False if engine == "sglang" else None
