"""The columns of packs of draws and of scores, and how files of version 1 map onto them."""

from __future__ import annotations

import hashlib
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..common.arrays import Floats
from ..sources.thinking import THINKING_TAGS, tag_closed_by_all
from .files import Record
from .packs import Pack

# Version 1 kept up to this many draws of a decoder in one file. Seeds still go by it.
STRIPE = 256
# In the content of every pack that the local sampler writes. Those of release 0.2 lack it.
SAMPLER_REVISION = {"sampler_revision": 2}

_IDENTITY = [
    ("prompt_key", pa.string()),
    ("decoder", pa.string()),
    ("index", pa.int32()),  # among the decoder's draws of the prompt
    ("tokens_hash", pa.int64()),
]
IDENTITY_COLUMNS = [name for name, _ in _IDENTITY]
DRAWS = pa.schema(
    [
        ("prompt", pa.string()),
        ("completion", pa.string()),  # with its thought, up to the first stop string
        ("finish", pa.string()),
        *_IDENTITY,
        ("after_stop", pa.string()),
        ("opened_tag", pa.string()),
        ("length", pa.int32()),
        ("tokens", pa.list_(pa.int32())),
        ("token_characters", pa.list_(pa.int32())),  # how much text each token adds
        ("log_probabilities", pa.list_(pa.float32())),  # under the decoder that drew it
    ]
)
# Those of a server or an adapter. A list is null where it was not given.
REMOTE_DRAWS = pa.schema(
    [
        ("prompt", pa.string()),
        ("completion", pa.string()),
        ("finish", pa.string()),  # may also be "error"
        *_IDENTITY,
        ("reasoning", pa.string()),
        ("tokens", pa.list_(pa.int32())),
        ("log_probabilities", pa.list_(pa.float32())),  # the server's own
        ("prompt_tokens", pa.list_(pa.int32())),
        ("prompt_length", pa.int64()),
    ]
)
_SCORES = [*_IDENTITY, ("outside_support", pa.bool_()), ("drifted", pa.bool_())]


def prompt_key(prompt_digest: str, repeat: int) -> str:
    """`repeat` counts the task's earlier rows with that prompt. Each gets draws of its own."""
    return f"{prompt_digest[:32]}-{repeat}"


def tokens_hash(tokens: Sequence[int]) -> int:
    """Binds scores to the very draw that they were made for."""
    return int.from_bytes(hashlib.sha256(array("i", tokens)).digest()[:8], signed=True)


def target_column(targets: Sequence[str], target: str) -> str:
    """Targets go by their place, since a dot in a Parquet name means a nested column."""
    return f"target_{targets.index(target)}"


def has_rounded_attention(pack: Pack) -> bool:
    """Before its revision, the sampler's own attention kept its scores in the model's dtype."""
    in_slots = pack.provenance.get("batching") == "refilled slots"
    return in_slots and pack.provenance.get("dtype") != "float32" and _is_unrevised(pack)


def stopped_at_unshipped_eos(pack: Pack) -> bool:
    """Before its revision, the sampler took the tokenizer's EOS where the model shipped none."""
    shipped = pack.provenance.get("generation_config")
    return isinstance(shipped, dict) and shipped.get("eos_token_id") is None and _is_unrevised(pack)


def _is_unrevised(pack: Pack) -> bool:
    return SAMPLER_REVISION.keys().isdisjoint(pack.content)


def draws_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, DRAWS)


def scores_table(rows: Sequence[Mapping[str, Any]], figures: Sequence[Floats]) -> pa.Table:
    """`figures` has each row's (targets, 4, tokens) scores. They are stored token by token."""
    table = pa.Table.from_pylist(rows, pa.schema(_SCORES))
    offsets = pa.array(accumulate((4 * one.shape[-1] for one in figures), initial=0), pa.int32())
    for place, joined in enumerate(np.concatenate(figures, -1, dtype=np.float32)):
        column = pa.ListArray.from_arrays(offsets, joined.T.ravel())
        table = table.append_column(f"target_{place}", column)
    return table


def draws_of_version_1(path: Path, record: Record) -> Pack:
    """One prompt's draws. Whether each was cut follows from its length and its last token."""
    content, key = record.content, record.key
    stops = _stop_ids_of(record)
    values = iter(record.arrays["log_probabilities"].tolist())
    seen = Counter[str]()
    rows = []
    for decoder, tokens, pieces in zip(
        content["decoders"], content["tokens"], content["pieces"], strict=True
    ):
        index = key["stripe"] * STRIPE + seen[decoder]
        seen[decoder] += 1
        stopped = len(tokens) < key["max_new_tokens"] or tokens[-1] in stops
        rows.append(
            {
                "prompt": content["prompt"],
                "completion": "".join(pieces),
                "finish": "stop" if stopped else "length",
                "prompt_key": prompt_key(key["prompt"], key["repeat"]),
                "decoder": decoder,
                "index": index,
                "tokens_hash": tokens_hash(tokens),
                "after_stop": "",
                "length": len(tokens),
                "tokens": tokens,
                "token_characters": list(map(len, pieces)),
                "log_probabilities": [next(values) for _ in tokens],
            }
        )
    # The rendered prompt was not kept, so only the completions show a thought that it opened.
    finished = [row["completion"] for row in rows if row["finish"] == "stop"]
    ending = (tag for tag in THINKING_TAGS if content["prompt"].rstrip().endswith(tag))
    opened = next(ending, tag_closed_by_all(finished))
    table = draws_table([row | {"opened_tag": opened} for row in rows])
    described: dict[str, Any] = {"earlier_stop_ids": {}}
    return Pack(path, "draws", 1, key, record.provenance, record.run, described, table)


def _stop_ids_of(record: Record) -> list[int]:
    config = record.provenance.get("generation_config")
    stops = config.get("eos_token_id") if isinstance(config, dict) else None
    return [stops] if isinstance(stops, int) else stops or []


def scores_of_version_1(path: Path, record: Record, draws: Sequence[Mapping[str, Any]]) -> Pack:
    """The scores of `draws`, which are one prompt's, in order. It kept only a count of disputes."""
    disputed = record.content["disputed"]
    padded = np.stack([record.arrays[f"target/{target}"] for target in disputed])
    rows = [
        {**draw, "outside_support": at < max(disputed.values()), "drifted": False}
        for at, draw in enumerate(draws)
    ]
    table = scores_table(rows, [padded[:, :, at, : d["length"]] for at, d in enumerate(draws)])
    described = {"targets": list(disputed)}
    return Pack(path, "scores", 1, record.key, record.provenance, record.run, described, table)
