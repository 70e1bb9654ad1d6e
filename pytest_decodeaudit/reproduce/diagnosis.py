"""Say what kind of difference lies between two runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..common.arrays import Floats
from ..common.half_precision import ordinal, spacing, value_at
from ..common.privacy import unless_private
from .document import Document
from .flipped_choices import FLIPPED
from .tally import Tally

FEW_STEPS = 8
# Reordering float32 sums moves logits by up to about this share of the largest.
_FLOAT32_NOISE = 2e-5
_HALF = ("bfloat16", "float16")
_WEIGHTS = (
    "source",
    "revision",
    "weights_sha256",
    "checkpoint_sha256",
    "adapter_sha256",
    "imports_sha256",
    "lora",
    "lora_revision",
    "lora_sha256",
)
_NO_EFFECT = ("generation_config", "recorded_by")


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    explanation: str = ""
    changed: Mapping[str, str] = field(default_factory=dict)
    cause: str | None = None
    steps: Mapping[int, int] = field(default_factory=dict)  # size in steps -> count
    flipped: tuple[str, ...] = ()


def diagnose(actual: Document, accepted: Document, tally: Tally) -> Diagnosis:
    new, old = _provenance(actual), _provenance(accepted)
    changed = {
        name: f"{old.get(name, 'unrecorded')!s:.48} -> {new.get(name, 'unrecorded')!s:.48}"
        for name in sorted({*new, *old})
        # Evidence that does not say had TF32 off, which is torch's default.
        if new.get(name) != old.get(name) and (name != "tf32" or new.get(name) or old.get(name))
    }
    same_weights = _same_weights(new, old)
    suspects = {name for name in changed if name not in (*_WEIGHTS, *_NO_EFFECT)}
    suspects |= {"weights"} if same_weights is False else set()
    pairs = _decision_pairs(actual, accepted)
    inputs = {
        what: count
        for what, name in (("prompts", "prompt_sha256"), ("tokens", "input_sha256"))
        if (count := sum(a[name] != b[name] for a, b in pairs))
    }
    if "prompts" in inputs or actual.context.get("prompts") != accepted.context.get("prompts"):
        count = f"{inputs['prompts']} of {len(pairs)}" if "prompts" in inputs else "The"
        found = Diagnosis("changed prompts", f"{count} prompts differ in their text.")
        suspects.add("prompts")
    elif inputs:
        found = Diagnosis("changed tokens", f"{inputs['tokens']} equal prompts have other tokens.")
    elif tally.tier == 0:
        return Diagnosis("no difference", changed=changed)
    elif tally.tier == 1:
        found = Diagnosis("summation rounding", "Every value agrees to about 1e-12.")
    elif same_weights is False:
        found = Diagnosis("changed weights", "The two runs used different weights.")
    elif pairs and actual.context.get("readout") == accepted.context.get("readout") == "logits":
        found = _from_logits(pairs, {str(new.get("dtype")), str(old.get("dtype"))}, same_weights)
    else:
        found = _from_log_odds(np.array(tally.log_odds_changes), same_weights, tally)
    flipped = [
        f"{a['state']} under {a['mapping']}: {b['choice']} -> {a['choice']}"
        for a, b in pairs
        if a["choice"] != b["choice"]
    ] or [
        unless_private(f"{m.place}: {m.accepted} -> {m.actual}")
        for m in tally.worst
        if m.reason == FLIPPED
    ]
    cause = next(iter(suspects)) if len(suspects) == 1 else None
    return replace(found, changed=changed, cause=cause, flipped=tuple(flipped))


def _provenance(document: Document) -> Mapping[str, Any]:
    value = document.value if isinstance(document.value, dict) else {}
    stated = value.get("provenance", value.get("provenance.json"))
    return document.provenance or (stated if isinstance(stated, dict) else {})


def _same_weights(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool | None:
    """None where the provenance cannot tell."""
    if new and old and new.get("lora_sha256") != old.get("lora_sha256"):
        return False
    for name in ("weights_sha256", "checkpoint_sha256"):
        if new.get(name) and old.get(name):
            return bool(new[name] == old[name])
    if new.get("revision") and old.get("revision"):
        defining = ("source", "revision", "adapter_sha256", "imports_sha256")
        return all(new.get(name) == old.get(name) for name in defining)
    return None


def _decision_pairs(actual: Document, accepted: Document) -> list[tuple[Any, Any]]:
    if not (actual.is_trace and accepted.is_trace):
        return []
    old = {(row["state"], row["mapping"]): row for row in accepted.value["decisions"]}
    rows = actual.value["decisions"]
    return [(row, old[key]) for row in rows if (key := (row["state"], row["mapping"])) in old]


def _from_logits(
    pairs: list[tuple[Any, Any]], dtypes: set[str], same_weights: bool | None
) -> Diagnosis:
    rows = [
        np.array([(a["scores"][name], logit) for name, logit in b["scores"].items()])
        for a, b in pairs
        if a["scores"].keys() == b["scores"].keys()
    ]
    if not rows:
        return Diagnosis("unexplained", "The decisions have different options.")
    logits = np.concatenate(rows)
    moved, largest = np.abs(logits[:, 0] - logits[:, 1]).max(), np.abs(logits).max()
    half = next((dtype for dtype in _HALF if dtype in dtypes), None)
    if half is None:
        if same_weights and 0 < moved <= _FLOAT32_NOISE * largest:
            return Diagnosis("summation rounding", f"float32 logits moved by at most {moved:.2g}.")
        return Diagnosis("unexplained", f"Logits moved by up to {moved:.3g}, in no half precision.")
    on_grid = (value_at(ordinal(logits, half), half) == logits).all(0).any()
    # Error enters before the last layer, so it has the size of a large logit's step everywhere.
    step = float(spacing(np.median([np.abs(row).max() for row in rows]), half))
    changes = np.concatenate([(row[1:] - row[0]) @ [1, -1] for row in rows])
    return _from_steps(
        changes, step, half, same_weights if on_grid and moved <= FEW_STEPS * step else False
    )


def _from_log_odds(changes: Floats, same_weights: bool | None, tally: Tally) -> Diagnosis:
    """The normaliser takes log-probabilities off the grid, but not their differences."""
    if len(moved := changes[np.abs(changes) > 1e-4]) >= 3:
        for step in 2.0 ** -np.arange(3, 8):
            if np.abs(moved / step - np.round(moved / step)).max() < 0.02:
                # Large logits have coarser steps than the finest seen, so few is judged on 1/8.
                few = np.abs(moved).max() <= FEW_STEPS / 8
                equal_inputs = tally.failures.keys() <= {"beyond tolerance", FLIPPED}
                return _from_steps(
                    changes, step, "bfloat16", same_weights and few and equal_inputs, 1 / 8
                )
    return Diagnosis("unexplained", "Neither rounding nor a recorded change accounts for it.")


def _from_steps(
    changes: Floats, step: float, dtype: str, comparable: bool | None, coarsest: float = 0
) -> Diagnosis:
    steps = dict(sorted(Counter(np.rint(np.abs(changes) / step).astype(int).tolist()).items()))
    seen = (
        f"Differences between options moved by up to {max(steps, default=0)} {dtype} steps of "
        f"{step:g}."
    )
    if comparable and np.abs(changes).max(initial=0) <= FEW_STEPS * max(step, coarsest):
        return Diagnosis(
            "half-precision steps", f"{seen} Inputs and weights are equal.", steps=steps
        )
    doubt = (
        "the weights are not known to be equal" if comparable is None else "more than that moved"
    )
    return Diagnosis("unexplained", f"{seen} That is not called rounding: {doubt}.", steps=steps)
