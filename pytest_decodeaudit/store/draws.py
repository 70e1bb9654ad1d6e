"""The formats of draws and of their scores, which are stored apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.arrays import Floats
from .files import Record


@dataclass(frozen=True)
class Draw:
    tokens: list[int]
    pieces: list[str]
    log_probabilities: list[float]  # under the decoder that drew it


def draws_record(
    draws: Mapping[str, Sequence[Draw]],
    prompt: str,
    key: Mapping[str, Any],
    provenance: Mapping[str, Any],
    run: str,
) -> Record:
    """`draws` maps a decoder's id to its draws, in the order of their index."""
    rows = [draw for drawn in draws.values() for draw in drawn]
    content = {
        "prompt": prompt,
        "decoders": [decoder for decoder, drawn in draws.items() for _ in drawn],
        "tokens": [draw.tokens for draw in rows],
        "pieces": [draw.pieces for draw in rows],
    }
    flat = np.array([value for draw in rows for value in draw.log_probabilities], np.float32)
    return Record("draws", key, provenance, run, content, {"log_probabilities": flat})


def draws_of(record: Record | None) -> dict[str, list[Draw]]:
    draws: dict[str, list[Draw]] = {}
    if record is not None:
        content, flat = record.content, iter(record.arrays["log_probabilities"].tolist())
        rows = zip(content["decoders"], content["tokens"], content["pieces"], strict=True)
        for decoder, tokens, pieces in rows:
            draws.setdefault(decoder, []).append(Draw(tokens, pieces, [next(flat) for _ in tokens]))
    return draws


def scores_record(
    scores: Mapping[str, tuple[Floats, int]],
    key: Mapping[str, Any],
    provenance: Mapping[str, Any],
    run: str,
) -> Record:
    """`scores` maps a target's id to (4, rows, L) figures and its count of disputed draws."""
    arrays = {f"target/{name}": figures.astype(np.float32) for name, (figures, _) in scores.items()}
    disputed = {name: count for name, (_, count) in scores.items()}
    return Record("scores", key, provenance, run, {"disputed": disputed}, arrays)


def scores_of(record: Record | None) -> dict[str, tuple[Floats, int]]:
    if record is None:
        return {}
    disputed = record.content["disputed"]
    return {name: (record.arrays[f"target/{name}"], count) for name, count in disputed.items()}
