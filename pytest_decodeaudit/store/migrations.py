"""All that is known of earlier releases' files. They are converted as they are opened.

No file is ever rewritten. `docs/reference.md` lists the versions.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from ..common.digests import digest
from ..common.rows import Prompt
from ..reproduce.document import RATE_FIELDS, Document
from ..scoring.function_source import definition_of
from ..sources.thinking import THINKING_TAGS
from .draws import (
    IDENTITY_COLUMNS,
    REVISION,
    STRIPE,
    DrawId,
    draws_table,
    prompt_key,
    scores_table,
    tokens_hash,
)
from .files import Record
from .folder import Store
from .packs import Pack

_STOP_AT_TOKENIZERS_EOS = ("vllm", "llama.cpp", "sglang")
_CREDENTIAL = re.compile("key|token", re.I)
_UNCHECKED_DRAWS = (
    "Some draws are of format version 1, and cannot be checked for hidden thinking tags, a "
    "tokenizer's own EOS or a template's date. If the model thinks aloud or has either of the "
    "others, run with --audit-refresh."
)
MISPLACED_LABELS = (
    "This trace is of format version 1, which put labels directly after the prompt, though a "
    "chat template may begin a reply with a space. A run without --audit-offline records it again."
)
MISSED_SPELLINGS = (
    "This trace is of format version 1, which missed some spellings of a label, and its exchanges "
    "are gone. Run with --audit-refresh."
)


@dataclass(frozen=True, eq=False)
class _Converted(Pack):
    """Its `rows`, if any, replace its file's. A text column that it lacks reads as blank."""

    rows: pa.Table | None = None

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = super().read(columns) if self.rows is None else self.rows
        for name in {*(columns or ())} - {*table.column_names}:
            table = table.append_column(name, pa.repeat("", len(table)))
        return table.select(columns or table.column_names)


def with_all_columns(pack: Pack, **changes: Any) -> Pack:
    return _Converted(**vars(pack) | changes)


def upgraded(pack: Pack) -> Pack | None:
    """The pack as this release would have written it, or None if it must be recorded again."""
    if pack.kind == "answers":
        return _upgraded_answers(pack)
    if REVISION.items() <= pack.content.items():
        return pack
    made = pack.provenance
    if _is_of_release_0_2(pack):
        # Its own attention kept its scores in the model's dtype.
        if made.get("batching") == "refilled slots" and made.get("dtype") != "float32":
            return None
        shipped = made.get("generation_config")
        if pack.kind == "draws" and isinstance(shipped, dict) and not _stop_ids(made):
            return _run_past_the_eos(pack)
    return with_all_columns(pack)


def _is_of_release_0_2(pack: Pack) -> bool:
    """Whether release 0.2 or an earlier one wrote it."""
    return "sampler_revision" not in pack.content


def _stop_ids(provenance: Mapping[str, Any]) -> list[int]:
    config = provenance.get("generation_config")
    stops = config.get("eos_token_id") if isinstance(config, dict) else None
    return [stops] if isinstance(stops, int) else stops or []


def _run_past_the_eos(pack: Pack) -> Pack:
    """Its draws ended at the tokenizer's EOS, which the model does not ship.

    Servers do stop there. For any other decoder such a draw is cut.
    """
    rows = pack.read().to_pylist()
    ended = [row for row in rows if row["finish"] == "stop" and not row["after_stop"]]
    earlier = dict(pack.content["earlier_stop_ids"])
    for engine in _STOP_AT_TOKENIZERS_EOS:
        earlier[engine] = [*earlier.get(engine, ()), *{row["tokens"][-1] for row in ended}]
    for row in ended:
        row["finish"] = "length"
    table = draws_table([{"reasoning": "", "calls": ""} | row for row in rows])
    return with_all_columns(pack, rows=table, content=pack.content | {"earlier_stop_ids": earlier})


def was_never_probed(pack: Pack) -> bool:
    """Release 0.2 did not test an adapter's draws for repeats. They stand as they are."""
    return _is_of_release_0_2(pack) and "recorded" not in pack.provenance


def probe_result(found: str, pairs: int, equal: int) -> str:
    """Release 0.2 stored "say nothing" for a stock reply, and then went by the draws."""
    if found != "say nothing":
        return found
    return "vary" if pairs and equal <= pairs / 2 else "repeat"


def notes_on_draws(packs: Iterable[Pack]) -> list[str]:
    return [_UNCHECKED_DRAWS] if any((p.kind, p.version) == ("draws", 1) for p in packs) else []


def draws_in_files(
    store: Store, folder: Path, key: Mapping[str, Any], wanted: Iterable[tuple[Prompt, DrawId]]
) -> Iterator[Pack]:
    """Draws of version 1, which has a file for each stripe of a prompt, and no packs."""
    if store.refresh or not any(folder.glob("draws-*.safetensors")):
        return
    # Version 1 began a new turn after a last message of the assistant's, which is to be continued.
    draws = (d for p, d in wanted if isinstance(p, str) or p[-1]["role"] != "assistant")
    for draw in {draw._replace(number=draw.number // STRIPE * STRIPE) for draw in draws}:
        if found := _find(store, folder, "draws", {**key, **draw.stripe}):
            yield from filter(None, [upgraded(draws_of_version_1(*found))])


def _find(
    store: Store, folder: Path, kind: str, key: Mapping[str, Any]
) -> tuple[Path, Record] | None:
    path = folder / f"{kind}-{digest(key)[:16]}.safetensors"
    return (path, record) if (record := store.find(path, kind, key)) else None


def draws_of_version_1(path: Path, record: Record) -> Pack:
    """One prompt's draws. Whether each was cut follows from its length and its last token."""
    content, key = record.content, record.key
    stops = _stop_ids(record.provenance)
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
                "reasoning": "",
                "calls": "",
                "after_stop": "",
                "length": len(tokens),
                "tokens": tokens,
                "token_characters": list(map(len, pieces)),
                "log_probabilities": [next(values) for _ in tokens],
            }
        )
    opened = _opened_tag(
        content["prompt"], [r["completion"] for r in rows if r["finish"] == "stop"]
    )
    table = draws_table([row | {"opened_tag": opened} for row in rows])
    described: dict[str, Any] = {"earlier_stop_ids": {}}
    return _Converted(path, "draws", 1, key, record.provenance, record.run, described, table)


def _opened_tag(prompt: str, finished: Sequence[str]) -> str:
    """The rendered prompt was not kept, so only the completions show a thought that it opened."""
    ending = (tag for tag in THINKING_TAGS if prompt.rstrip().endswith(tag))
    closed = (
        tag
        for tag, closing in THINKING_TAGS.items()
        if finished and all(closing in text and tag not in text for text in finished)
    )
    return next(ending, next(closed, ""))


def scores_in_files(
    store: Store, held: Iterable[tuple[Pack, Ints]], pool: Sequence[Sequence[Any]]
) -> Iterator[Pack]:
    """Scores of version 1. A file scored some rows of one file of draws, and is keyed by them."""
    places = {decoder: place for place, (decoder, _) in enumerate(pool)}
    for pack, rows in held:
        if pack.version == 1:
            draws = pack.read([*IDENTITY_COLUMNS, "length", "tokens"]).take(rows).to_pylist()
            tokens = digest([(places[draw["decoder"]], draw["tokens"]) for draw in draws])
            key = {**pack.key, "pool": pool, "draws": tokens}
            if found := _find(store, pack.path.parent, "scores", key):
                yield _scores_of_version_1(*found, draws)


def _scores_of_version_1(path: Path, record: Record, draws: Sequence[Mapping[str, Any]]) -> Pack:
    """The scores of `draws`, which are one prompt's, in order. It kept only a count of disputes."""
    disputed = record.content["disputed"]
    padded = np.stack([record.arrays[f"target/{target}"] for target in disputed])
    rows = [
        {**draw, "outside_support": at < max(disputed.values()), "drifted": False}
        for at, draw in enumerate(draws)
    ]
    table = scores_table(rows, [padded[:, :, at, : d["length"]] for at, d in enumerate(draws)])
    described = {"targets": list(disputed)}
    return _Converted(
        path, "scores", 1, record.key, record.provenance, record.run, described, table
    )


def _upgraded_answers(pack: Pack) -> Pack:
    if "identity" in pack.provenance:
        return pack
    rows = pack.read().to_pydict()
    if pack.version == 1:  # one number held both, with yes or no as its lowest bit
        rows["gaps"] = [int(one) & ~1 for one in rows["value"]]
        rows["value"] = [one % 2 for one in rows["value"]]
    # The flag 8 marked unread code that the user had asked to be taken as clean.
    rows["gaps"] = [0 if gaps & 8 else gaps for gaps in rows["gaps"]]
    return with_all_columns(pack, rows=pa.table(rows))


def answers_to_adopt(packs: Sequence[Pack]) -> list[Pack]:
    """The answers of release 0.2's latest detector, unless a later release has stored any."""
    if any("identity" in pack.provenance for pack in packs):
        return []
    return [p for p in packs if p.provenance["fingerprint"] == packs[-1].provenance["fingerprint"]]


def were_answered_by(pack: Pack, detector: Any) -> bool | None:
    """By release 0.2's fingerprint. None but for a function that captures only plain values."""
    if not isinstance(detector, FunctionType) or hasattr(detector, "batch"):
        return None
    captured = dict(inspect.getclosurevars(detector).nonlocals)
    parameters = inspect.signature(detector, follow_wrapped=False).parameters.values()
    captured |= {one.name: one.default for one in parameters if one.default is not one.empty}
    node = deepcopy(definition_of(detector.__code__))
    are_plain = all(isinstance(value, str | int | float | None) for value in captured.values())
    has_state = any(isinstance(part, ast.Nonlocal) for part in ast.walk(node)) if node else True
    if node is None or has_state or not are_plain or any(map(_CREDENTIAL.search, captured)):
        return None
    if not isinstance(node, ast.Lambda):
        node.body = node.body[ast.get_docstring(node) is not None :]
        node.name, node.decorator_list = "function", []
    described = [ast.unparse(node), {name: repr(value) for name, value in captured.items()}]
    return bool(pack.provenance["fingerprint"] == digest([described, "None"]))


def is_outdated_unit(readings: Record) -> bool:
    """A unit of version 1 read its labels by older rules, and must not join new ones."""
    return readings.version == 1


def may_misplace_labels(trace: Record) -> bool:
    """A template that ends its prompt with a new line puts no space before the reply."""
    is_open = trace.provenance.get("chat") and not trace.content["prompts"][0].endswith("\n")
    return bool(trace.version == 1 and is_open)


def may_miss_spellings(trace: Record) -> bool:
    """For a server's trace, which is then read again from its saved exchanges."""
    return trace.version == 1


def without_corrected_bounds(document: Document, revision: int) -> Document:
    """Its rates as they can be compared with those of an accepted reference of that revision."""
    left_out = {"lower", "upper"} if revision > 1 else {"lower", "upper", "unknown"}

    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            is_rate = value.keys() - {"unknown"} == {*RATE_FIELDS}
            return {k: stripped(v) for k, v in value.items() if not (is_rate and k in left_out)}
        return list(map(stripped, value)) if isinstance(value, list) else value

    return replace(document, value=stripped(document.value))


def upgrade_report(document: dict[str, Any]) -> None:
    if document["version"] == 1:  # only a blocker's subject named its test
        tests = {test.get("id") for test in document.get("tests", ())}
        for blocker in document.get("blockers", ()):
            blocker.setdefault(
                "test", blocker.get("subject") if blocker.get("subject") in tests else ""
            )
    if document["version"] == 2 and isinstance(run := document.get("run"), dict):
        run.pop("uncovered", None)  # its notes say the same
        if unaudited := run.pop("unaudited_models", None):
            run["to_cover"] = {"model": unaudited}
