"""The columns of packs of a stored detector's answers."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ..scoring.scorer import Answer
from .packs import Pack


def answers_table(answers: Sequence[tuple[str, Answer]]) -> pa.Table:
    columns = {
        "inputs_sha256": pa.array([key for key, _ in answers], pa.string()),
        "value": pa.array([reply[0] for _, reply in answers], pa.float64()),
        "gaps": pa.array([reply[1] for _, reply in answers], pa.int64()),
    }
    return pa.table(columns)


def read_answers(pack: Pack) -> dict[str, Answer]:
    """By the digest of the inputs."""
    columns = (c.to_pylist() for c in pack.read(["inputs_sha256", "value", "gaps"]).columns)
    return {key: (value, gaps) for key, value, gaps in zip(*columns, strict=True)}
