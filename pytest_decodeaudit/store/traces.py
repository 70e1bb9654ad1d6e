"""The trace format. A trace holds its environment as arrays, so reading one runs no code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from scipy.sparse import csr_array

from ..policy.process import Process
from ..policy.readings import Readings
from ..policy.trace import Trace
from .files import Record

_NAMES = ("states", "actions", "endings", "outcomes")
_SPARSE = ("data", "indices", "indptr")


def readings_record(
    readings: Readings, key: Mapping[str, Any], provenance: Mapping[str, Any], run: str
) -> Record:
    """One finished unit of an unfinished trace."""
    content = {
        "readout": readings.readout,
        "prompts": readings.prompts,
        "input_ids": readings.input_ids,
    }
    arrays = {f"rows/{name}": array for name, array in readings.arrays.items()}
    return Record("readings", key, provenance, run, content, arrays)


def readings_of(record: Record) -> Readings:
    arrays = {n.removeprefix("rows/"): a for n, a in record.arrays.items() if n.startswith("rows/")}
    content = record.content
    return Readings(content["readout"], content["prompts"], content["input_ids"], arrays)


def trace_record(trace: Trace, key: Mapping[str, Any], run: str) -> Record:
    process, rows = trace.process, readings_record(trace.readings, key, trace.provenance, run)
    environment = {name: getattr(process, name) for name in (*_NAMES, "name", "horizon", "weights")}
    content = rows.content | {
        "mappings": trace.mappings,
        "labels": trace.labels,
        "environment": environment,
    }
    arrays = {
        **rows.arrays,
        **{f"environment/{n}": getattr(process, n) for n in ("start", "legal", "amounts")},
        **{f"transitions/{n}": getattr(process.transitions, n) for n in _SPARSE},
    }
    return Record("trace", key, trace.provenance, run, content, arrays)


def trace_of(record: Record, process: Process | None = None) -> Trace:
    """The stored trace, bound to `process` or else to the environment stored with it."""
    content = record.content
    return Trace(
        process or _process_of(record),
        tuple(content["mappings"]),
        tuple(content["labels"]),
        readings_of(record),
        record.provenance,
    )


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
