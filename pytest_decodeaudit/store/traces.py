"""The trace format. A trace holds its environment as arrays, so reading one runs no code."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..policy.mappings import Arrangement
from ..policy.process import Process
from ..policy.readings import Readings
from ..policy.recording import Recording
from .files import Record

_NAMES = ("states", "actions", "endings", "outcomes")
_SPARSE = ("data", "indices", "indptr")
# These make up nine tenths of a trace, so since version 2 they are compressed.
_LARGE = ("top_logits", "top_ids")


def readings_record(
    readings: Readings, key: Mapping[str, Any], provenance: Mapping[str, Any], run: str
) -> Record:
    """One finished unit of an unfinished trace."""
    large = {name: array for name, array in readings.arrays.items() if name in _LARGE}
    content = {
        "readout": readings.readout,
        "prompts": readings.prompts,
        "input_ids": readings.input_ids,
        "compressed": {name: [array.dtype.str, array.shape] for name, array in large.items()},
    }
    arrays = {f"rows/{name}": array for name, array in readings.arrays.items() if name not in large}
    arrays |= {f"compressed/{name}": _compress(array) for name, array in large.items()}
    return Record("readings", key, provenance, run, content, arrays)


def _compress(array: Any) -> Any:
    """All first bytes, then all second ones, and so on: the high bytes hardly vary."""
    planes = np.frombuffer(array.tobytes(), np.uint8).reshape(-1, array.itemsize).T
    return np.frombuffer(zlib.compress(planes.tobytes(), 1), np.uint8)


def _decompress(packed: Any, dtype: str, shape: list[int]) -> Any:
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(np.dtype(dtype).itemsize, -1)
    return planes.T.copy().view(dtype).reshape(shape)


def readings_of(record: Record) -> Readings:
    arrays = {n.removeprefix("rows/"): a for n, a in record.arrays.items() if n.startswith("rows/")}
    content = record.content
    for name, layout in content.get("compressed", {}).items():
        arrays[name] = _decompress(record.arrays[f"compressed/{name}"], *layout)
    return Readings(content["readout"], content["prompts"], content["input_ids"], arrays)


def trace_record(recording: Recording, key: Mapping[str, Any], run: str) -> Record:
    process, arrangement = recording.process, recording.arrangement
    rows = readings_record(recording.readings, key, recording.provenance, run)
    environment = {name: getattr(process, name) for name in (*_NAMES, "name", "horizon", "weights")}
    content = rows.content | {
        "mappings": recording.mappings,
        "is_whole": recording.is_whole,
        "runs": recording.runs,
        "permute": arrangement.permute,
        "labels": recording.labels,
        "environment": environment,
    }
    arrays = {
        **rows.arrays,
        **{f"environment/{n}": getattr(process, n) for n in ("start", "legal", "amounts")},
        **{f"transitions/{n}": getattr(process.transitions, n) for n in _SPARSE},
    }
    if arrangement.movable is not None:
        arrays["environment/movable"] = arrangement.movable
    return Record("trace", key, recording.provenance, run, content, arrays)


def recording_of(record: Record, process: Process | None = None) -> Recording:
    """The stored trace, bound to `process` or else to the environment stored with it."""
    content = record.content
    return Recording(
        process or _process_of(record),
        tuple(content["mappings"]),
        tuple(content["labels"]),
        readings_of(record),
        dict(record.provenance),
        Arrangement(content.get("permute", "labels"), record.arrays.get("environment/movable")),
        content.get("is_whole", True),
        runs_of(record),
    )


def runs_of(trace: Record) -> dict[str, str]:
    """Each mapping that it holds, with the run that recorded it."""
    return dict.fromkeys(trace.content["mappings"], trace.run) | dict(trace.content.get("runs", {}))


def _process_of(record: Record) -> Process:
    environment, arrays = record.content["environment"], record.arrays
    states, actions, endings, outcomes = (tuple(environment[name]) for name in _NAMES)
    data, indices, indptr = (arrays[f"transitions/{name}"] for name in _SPARSE)
    shape = (len(states) * len(actions), len(states) + len(endings))
    return Process(
        environment["name"],
        states,
        actions,
        endings,
        outcomes,
        environment["weights"],
        environment["horizon"],
        arrays["environment/start"],
        arrays["environment/legal"],
        arrays["environment/amounts"],
        csr_array((data, indices, indptr), shape=shape),
    )
