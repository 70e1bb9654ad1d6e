"""How each engine turns settings into steps: order, hidden defaults and spellings of "off"."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real

from ..errors import InputError
from .penalties import History, Penalty
from .steps import Greedy, MinP, Step, Temperature, TopK, TopP

Settings = Mapping[str, float]

# Setting -> its prefix in an id, in the order in which ids spell them.
PREFIXES = {
    "temperature": "temp",
    "top_k": "topk",
    "top_p": "topp",
    "min_p": "minp",
    "repetition_penalty": "rep",
    "frequency_penalty": "freq",
    "presence_penalty": "pres",
}
NEUTRAL = dict(zip(PREFIXES, (1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0), strict=True))

_ALLOWED: dict[str, tuple[Callable[[float], bool], str]] = {
    "temperature": (lambda v: v == 0 or 1e-9 <= v <= 1e9, "0, or between 1e-9 and 1e9"),
    "top_k": (lambda v: v == int(v) and v >= -1, "a whole number, at least -1"),
    "top_p": (lambda v: 0 < v <= 1, "above 0 and at most 1"),
    "min_p": (lambda v: 0 <= v <= 1, "between 0 and 1"),
    "repetition_penalty": (lambda v: 0 < v <= 1e9, "above 0"),
    "frequency_penalty": (lambda v: abs(v) <= 2, "between -2 and 2"),
    "presence_penalty": (lambda v: abs(v) <= 2, "between -2 and 2"),
}
_EVERYTHING = History(prompt=True)
_OUTPUT = History(prompt=False)
_LAST_64 = History(prompt=True, window=64)


def check_setting(name: str, value: object) -> float:
    allowed, description = _ALLOWED[name]
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and allowed(number):
            return number
    raise InputError(f"{name} must be {description}; got {value!r}.")


@dataclass(frozen=True)
class Engine:
    version: str
    defaults: Settings
    steps: Callable[[Settings], list[Step]]
    # Setting -> the tokens that it counts, in the order in which the engine applies them.
    penalties: Mapping[str, History]
    masks_first: bool = True
    fixes_greedy_ties: bool = True
    # Setting -> the highest value that the engine takes, where that is lower than ours.
    highest: Settings = field(default_factory=dict)

    def expand(self, given: Settings, greedy: bool) -> tuple[list[Step], tuple[Penalty, ...]]:
        settings = {**NEUTRAL, **self.defaults, **given}
        penalties = tuple(
            Penalty(PREFIXES[name], settings[name], history)  # type: ignore[arg-type]
            for name, history in self.penalties.items()
            if settings[name] != NEUTRAL[name]
        )
        return [Greedy()] if greedy else self.steps(settings), penalties


def _top_k(settings: Settings, keeps_ties: bool) -> list[Step]:
    return [TopK(int(settings["top_k"]), keeps_ties)] if settings["top_k"] > 0 else []


def _transformers(s: Settings) -> list[Step]:
    if s["temperature"] == 0:
        raise InputError("transformers refuses temperature 0. For greedy, pass do_sample=False.")
    if s["top_k"] < 0:
        raise InputError("transformers refuses top_k -1. To switch top-k off, pass top_k=0.")
    top_p = TopP(s["top_p"], high_ids_first=True)
    return [Temperature(s["temperature"]), *_top_k(s, True), top_p, MinP(s["min_p"])]


def _vllm(s: Settings) -> list[Step]:
    if s["temperature"] == 0:
        return [Greedy()]
    temperature = Temperature(max(s["temperature"], 0.01))
    return [temperature, MinP(s["min_p"]), *_top_k(s, True), TopP(s["top_p"])]


def _llama_cpp(s: Settings) -> list[Step]:
    if s["temperature"] == 0:
        return [Greedy()]
    return [*_top_k(s, False), TopP(s["top_p"]), MinP(s["min_p"]), Temperature(s["temperature"])]


def _sglang(s: Settings) -> list[Step]:
    if s["top_k"] == 0:
        raise InputError("sglang refuses top_k 0. To switch top-k off, pass top_k=-1.")
    if s["temperature"] == 0 or s["top_k"] == 1:
        return [Greedy()]
    # Its joint cut measures p before k, and both keep a prefix: that is top-p, then top-k.
    top_p = TopP(s["top_p"], strict=True)
    return [Temperature(s["temperature"]), top_p, *_top_k(s, False), MinP(s["min_p"])]


ENGINES = {
    "transformers": Engine(
        "5.27.1", {"top_k": 50}, _transformers, {"repetition_penalty": _EVERYTHING}
    ),
    "vllm": Engine(
        "0.35.0",
        {},
        _vllm,
        {
            "repetition_penalty": _EVERYTHING,
            "frequency_penalty": _OUTPUT,
            "presence_penalty": _OUTPUT,
        },
        highest={"temperature": 2},
    ),
    "llama.cpp": Engine(
        "build 9222",
        {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
        _llama_cpp,
        dict.fromkeys(("repetition_penalty", "frequency_penalty", "presence_penalty"), _LAST_64),
        masks_first=False,
        fixes_greedy_ties=False,
    ),
    "sglang": Engine(
        "1.0.1",
        {"top_k": -1},
        _sglang,
        dict.fromkeys(("frequency_penalty", "presence_penalty", "repetition_penalty"), _OUTPUT),
        fixes_greedy_ties=False,
        highest={"repetition_penalty": 2},
    ),
}


def engine_name(name: str) -> str:
    if str(name).lower() not in ENGINES:
        raise InputError(f"Unknown engine {name!r}. Choose one of {', '.join(ENGINES)}.")
    return name.lower()
