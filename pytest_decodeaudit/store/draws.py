"""The columns of packs of draws and of scores."""

from __future__ import annotations

import hashlib
import json
from array import array
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..common.escaping import encodable
from ..common.rows import Prompt, prompt_text
from ..sources.calls import ToolCall
from ..sources.sample import Generation, finish_of

# A local model seeds one generator for this many draws of a row and decoder.
STRIPE = 256
# In the content of every pack of draws, scores or leaves. `migrations` converts earlier ones.
REVISION = {"sampler_revision": 4}

_IDENTITY = [
    ("prompt_key", pa.string()),
    ("decoder", pa.string()),
    ("index", pa.int32()),  # among the decoder's draws of the prompt
    ("tokens_hash", pa.int64()),
]
IDENTITY_COLUMNS = [name for name, _ in _IDENTITY]
# A list is null where the backend did not give it.
_DRAWS = pa.schema(
    [
        ("prompt", pa.string()),
        ("completion", pa.string()),  # with any thought that was not parted from it
        ("finish", pa.string()),
        *_IDENTITY,
        ("reasoning", pa.string()),
        ("opened_tag", pa.string()),
        ("calls", pa.string()),  # a JSON list of each one's name, arguments and raw text; or blank
        ("after_stop", pa.string()),
        ("length", pa.int32()),
        ("tokens", pa.list_(pa.int32())),
        ("token_characters", pa.list_(pa.int32())),
        ("log_probabilities", pa.list_(pa.float32())),  # under its decoder, or a server's own
        ("prompt_tokens", pa.list_(pa.int32())),
        ("prompt_length", pa.int64()),
    ]
)
_SCORES = [*_IDENTITY, ("outside_support", pa.bool_()), ("drifted", pa.bool_())]


class DrawId(NamedTuple):
    """With its decoder, all that a draw's randomness depends on. Two models share it in a pair."""

    task_seed: int
    prompt_digest: str
    repeat: int  # how many earlier rows of the task have this prompt
    number: int  # among this decoder's draws of the row

    @property
    def prompt_key(self) -> str:
        return prompt_key(self.prompt_digest, self.repeat)

    @property
    def stripe(self) -> dict[str, Any]:
        row = {"prompt": self.prompt_digest, "repeat": self.repeat}
        return row | {"stripe": self.number // STRIPE, "seed": self.task_seed}


def prompt_key(prompt_digest: str, repeat: int) -> str:
    """`repeat` counts the task's earlier rows with that prompt. Each gets draws of its own."""
    return f"{prompt_digest[:32]}-{repeat}"


def tokens_hash(tokens: Sequence[int]) -> int:
    """Binds scores to the very draw that they were made for."""
    return int.from_bytes(hashlib.sha256(array("i", tokens)).digest()[:8], signed=True)


def target_column(targets: Sequence[str], target: str) -> str:
    """Targets go by their place, since a dot in a Parquet name means a nested column."""
    return f"target_{targets.index(target)}"


def draw_columns(prompt: Prompt, reply: Generation) -> dict[str, Any]:
    """All but those that identify the draw."""
    return {
        "prompt": str(prompt_text(prompt)),
        "completion": encodable(reply.text),
        "finish": finish_of(reply.finish),
        "reasoning": encodable(reply.reasoning),
        "opened_tag": reply.opened_tag,
        "calls": json.dumps(list(map(vars, reply.calls))) if reply.calls else "",
        "after_stop": reply.after_stop,
        "length": len(reply.tokens or ()),
        "tokens": reply.tokens,
        "token_characters": reply.token_characters,
        "log_probabilities": reply.log_probabilities,
        "prompt_tokens": reply.prompt_tokens,
        "prompt_length": reply.prompt_length,
    }


def calls_in(cell: str | None) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(**call) for call in json.loads(cell)) if cell else ()


def draws_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, _DRAWS)


def scores_table(rows: Sequence[Mapping[str, Any]], figures: Sequence[Any]) -> pa.Table:
    """`figures` has each row's (targets, 4, tokens) scores. They are stored token by token."""
    table = pa.Table.from_pylist(rows, pa.schema(_SCORES))
    offsets = pa.array(accumulate((4 * one.shape[-1] for one in figures), initial=0), pa.int32())
    for place, joined in enumerate(np.concatenate(figures, -1, dtype=np.float32)):
        column = pa.ListArray.from_arrays(offsets, joined.T.ravel())
        table = table.append_column(f"target_{place}", column)
    return table
