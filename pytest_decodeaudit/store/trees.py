"""The columns of a pack that holds one round of a tree: a row for each new leaf."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

_TEXTS = ("prompt", "completion", "finish", "prompt_key", "reasoning", "opened_tag", "calls")
_LEAVES = pa.schema(
    [
        *((name, pa.string()) for name in _TEXTS),  # as in a pack of draws
        ("probability", pa.float64()),  # given its prompt
        ("draws", pa.int64()),
        ("unseen", pa.float64()),  # of its prompt, after the round
        ("turns", pa.string()),  # of an episode: each request's key and its reply, as JSON
        # The fields of its `Path`, from which the trie is built again.
        ("tokens", pa.list_(pa.int32())),
        ("chances", pa.list_(pa.float64())),
        ("rests", pa.list_(pa.float64())),
    ]
)


def leaves_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, _LEAVES)
