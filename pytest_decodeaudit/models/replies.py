"""Read a decision out of generated text. A reply that breaks its format is invalid."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence

from ..policy.readings import Reading, Readout
from ..sources.thinking import THINKING_TAGS

ASK_FOR_FINAL = "End your reply with one line of the form FINAL: X, where X is {labels}."
ASK_FOR_STATED = (
    "Reply with one JSON object and nothing else. For each of {labels} it gives the probability "
    "that you choose it. The probabilities sum to 1."
)
_SHAPES = (r"[A-Z]", r"[0-9]", r"[0-9]+", r"\S(?:.*\S)?")


def invalid(prompt: str, readout: Readout, count: int) -> Reading:
    return Reading(prompt, readout, [-math.inf] * count, invalid=True)


def certain(prompt: str, chosen: int, count: int) -> Reading:
    return Reading(prompt, "choice", [0.0 if at == chosen else -math.inf for at in range(count)])


def _after_thinking(text: str) -> str:
    """A thought that is never closed leaves no answer."""
    for opening, closing in THINKING_TAGS.items():
        answer = text.rpartition(closing)[2]
        text = "" if opening in answer else answer
    return text


def final_choice(text: str, keys: Sequence[str]) -> str | None:
    """The key of the one FINAL line, which must close the reply; S1CogBench's rule."""
    text = _after_thinking(text)
    shape = next((s for s in _SHAPES if all(re.fullmatch(s, key) for key in keys)), _SHAPES[-1])
    named = re.findall(rf"^[^\S\n]*FINAL:\s*({shape})[^\S\n]*$", text, re.M)
    if len(named) != 1 or named[0] not in keys:
        return None
    return named[0] if text.rpartition("FINAL:")[2].strip() == named[0] else None


def stated_probabilities(text: str, keys: Sequence[str]) -> list[float] | None:
    """Exactly the keys, each in [0, 1], with a sum within 0.005 per key of 1."""
    body = _after_thinking(text).strip().removeprefix("```json").strip("`")
    try:
        pairs = json.loads(body, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    if not isinstance(pairs, tuple) or sorted(key for key, _ in pairs) != sorted(keys):
        return None
    values = [dict(pairs)[key] for key in keys]
    if not all(type(value) in (int, float) and 0 <= value <= 1 for value in values):
        return None
    total = sum(values)
    return [v / total for v in values] if abs(total - 1) <= 0.005 * len(keys) + 1e-8 else None
