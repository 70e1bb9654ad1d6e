"""decodeaudit show"""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..inputs.text_files import read_json
from ..policy.trace import Trace
from ..report.merge import read_report
from ..report.summary import headline
from ..report.text import terminal
from ..store import samplerscope
from ..store.draws import draws_of
from ..store.files import Record
from ..store.formats import check_stamp
from ..store.references import read_reference
from ..store.traces import trace_of


def run(arguments: Namespace) -> tuple[int, str]:
    return 0, "\n".join(_describe(arguments.file))


def _describe(path: Path) -> Iterator[str]:
    if path.suffix == ".json":
        document = read_json(path)
        if isinstance(document, dict) and document.get("format") == samplerscope.FORMAT:
            trace = samplerscope.read_samplerscope(path, document)
            yield from [f"{path}: SamplerScope trace, hashes verified", *_trace(trace)]
            yield from _fields("provenance", trace.provenance)
            return
        kind = check_stamp(path, document)
        if kind == "report":
            yield from [terminal(report := read_report(path)), headline(report)]
            return
        if kind == "accepted":
            yield f"{path}: accepted references, format version {document['version']}"
            yield from (
                f"  {entry}" for entry in document["entries"] if read_reference(path, entry)
            )
            return
    record = Record.read(path)
    yield f"{path}: {record.kind}, format version {record.version}, checksum verified"
    if record.kind == "trace":
        yield from _trace(trace_of(record))
    yield from [*_fields("key", record.key), *_fields("provenance", record.provenance)]
    if record.kind == "draws":
        yield f"prompt: {record.content['prompt']!r}"
        for decoder, draws in draws_of(record).items():
            yield from (f"  {decoder} #{n}: {''.join(d.pieces)!r}" for n, d in enumerate(draws, 1))
    elif record.kind == "scores":
        yield f"targets: {', '.join(record.content['disputed'])}"
    elif path.suffix == ".json":
        yield f"content: {json.dumps(record.content)}"


def _trace(trace: Trace) -> Iterator[str]:
    process = trace.process
    yield (
        f"{process.name}: {len(process.states):,} states, {len(process.actions)} actions, "
        f"{len(trace.mappings)} mappings, read as {trace.readings.readout}"
    )
    if (mass := trace.readings.arrays.get("label_mass")) is not None:
        yield f"label mass: mean {mass.mean():.3f}, lowest {mass.min():.3g}"


def _fields(title: str, fields: Mapping[str, Any]) -> Iterator[str]:
    yield f"{title}:"
    yield from (f"  {name}: {value}" for name, value in sorted(fields.items()))
