"""Read the traces that SamplerScope (Ansh Dawda, MIT) publishes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..common.digests import digest, text_digest
from ..errors import EvidenceError
from ..policy.readings import Reading, Readings
from ..policy.task import PolicyTask
from ..policy.trace import Trace

FORMAT = "samplerscope.logits"
_ENVIRONMENTS = {"service_recovery": "service", "queue_control": "queue"}
_FETCH_AGAIN = "Delete it and run `decodeaudit fetch samplerscope`."
_PROVENANCE = {
    "model_revision": "revision",
    "checkpoint_tree_sha256": "checkpoint_sha256",
    "tokenizer_class": "tokenizer",
    "torch_version": "torch",
    "transformers_version": "transformers",
    "device": "device",
}


def read_samplerscope(path: Path, document: dict[str, Any]) -> Trace:
    if document.get("version") != 2:
        raise EvidenceError(
            f"{path} is a SamplerScope trace of version {document.get('version')}, and this "
            "release reads version 2. Upgrade pytest-decodeaudit, or export it as version 2."
        )
    if digest(document.get("trace")) != document.get("sha256"):
        raise EvidenceError(f"{path} is damaged: its checksum is wrong. {_FETCH_AGAIN}")
    try:
        return _bind(path, document["trace"])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise EvidenceError(f"{path} has a missing or bad entry, {error}. {_FETCH_AGAIN}") from None


def _bind(path: Path, trace: dict[str, Any]) -> Trace:
    name = _ENVIRONMENTS[trace["rows"][0]["environment"]]
    task = PolicyTask(name, labels=trace["labels"])
    actions, rows = task.process.actions, {}
    for number, row in enumerate(trace["rows"], 1):
        hashes = text_digest(row["rendered_prompt"]), digest(row["input_token_ids"])
        if hashes != (row["prompt_sha256"], row["input_sha256"]):
            raise EvidenceError(f"{path}, row {number}: a prompt hash is wrong. {_FETCH_AGAIN}")
        mapping = "".join("ABC"[task.labels.index(row["label_by_action"][a])] for a in actions)
        if (row["state_id"], mapping) in rows:
            raise EvidenceError(f"{path}, row {number}: it repeats a row. {_FETCH_AGAIN}")
        rows[row["state_id"], mapping] = Reading(
            row["rendered_prompt"],
            "logits",
            [float(row["logits_by_action"][action]) for action in actions],
            [row["token_id_by_action"][action] for action in actions],
            row["input_token_ids"],
            vocabulary={
                "label_mass": row["valid_action_mass"],
                "label_rank": row["best_valid_token_rank"],
            },
        )
    ordered = [rows[state, mapping] for state in task.process.states for mapping in task.mappings]
    metadata = trace["metadata"]
    provenance = {
        ours: metadata[theirs] for theirs, ours in _PROVENANCE.items() if theirs in metadata
    }
    provenance |= {
        "source": trace["model_id"],
        "dtype": metadata["model_dtype"].removeprefix("torch."),
        "chat": True,
        "recorded_by": "SamplerScope",
    }
    readings = Readings.pack(ordered, task.process.legal.repeat(len(task.mappings), 0))
    return Trace(task.process, task.mappings, task.labels, readings, provenance)
