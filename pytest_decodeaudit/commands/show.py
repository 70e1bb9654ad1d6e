"""decodeaudit show"""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ..common.reasons import counted
from ..errors import InputError
from ..evidence.answers import read_answers
from ..inputs.logs.loading import SUFFIXES, load
from ..inputs.tables import has_a_value_per_line
from ..inputs.text_files import read_json, suffix_of
from ..policy.recording import Recording
from ..report.merge import read_report
from ..report.summary import headline
from ..report.terminal import terminal
from ..sources.calls import with_call_lines
from ..sources.table_rows import MODEL_COLUMNS
from ..store import migrations, samplerscope
from ..store.draws import calls_in
from ..store.files import Record
from ..store.formats import check_stamp
from ..store.packs import Pack, is_foreign_parquet
from ..store.references import read_reference
from ..store.traces import recording_of

_FINISHES = {"length": " (cut)", "error": " (failed or filtered)"}


def run(arguments: Namespace) -> tuple[int, str]:
    path: Path = arguments.file
    paths = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path} holds no packs. Give a file, or a folder such as draws-<key>.")
    return 0, "\n".join(line for one in paths for line in _describe(one, arguments.prompt))


def _is_from_elsewhere(path: Path) -> bool:
    if path.suffix == ".parquet":
        return is_foreign_parquet(path)
    if path.suffix == ".json" and not has_a_value_per_line(path):
        document = read_json(path)
        return not (isinstance(document, dict) and "format" in document)
    return suffix_of(path) in SUFFIXES


def _describe(path: Path, prompt_key: str | None) -> Iterator[str]:
    if _is_from_elsewhere(path):
        if prompt_key is not None:
            raise InputError(f"{path} is no pack, so its prompts have no keys. Leave --prompt out.")
        yield from describe_samples(path)
        return
    if path.suffix == ".parquet":
        yield from _pack(Pack.open(path), prompt_key)
        return
    if path.suffix == ".json":
        document = read_json(path)
        if isinstance(document, dict) and document.get("format") == samplerscope.FORMAT:
            trace = samplerscope.read_samplerscope(path, document)
            yield from [f"{path}: SamplerScope trace, hashes verified", *_trace(trace.recording())]
            yield from _fields("provenance", trace.provenance)
            return
        # A record's checksum is checked before its version, when it is read below.
        is_record = isinstance(document, dict) and "sha256" in document
        kind = None if is_record else check_stamp(path, document)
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
        yield from _trace(recording_of(record))
    yield from [*_fields("key", record.key), *_fields("provenance", record.provenance)]
    if record.kind == "draws":
        yield from _completions(migrations.draws_of_version_1(path, record), None)
    elif record.kind == "scores":
        yield f"targets: {', '.join(record.content['disputed'])}"
    elif path.suffix == ".json" or record.kind == "repeats":
        yield f"content: {json.dumps(record.content)}"


def _pack(pack: Pack, prompt_key: str | None) -> Iterator[str]:
    if prompt_key is None:
        yield f"{pack.path}: {pack.kind}, format version {pack.version}, checksum verified"
        yield from [*_fields("key", pack.key), *_fields("provenance", pack.provenance)]
    if pack.kind == "draws":
        yield from _completions(pack, prompt_key)
    elif pack.kind == "tree":
        yield from _leaves(pack, prompt_key)
    elif pack.kind == "scores":
        yield f"targets: {', '.join(pack.content['targets'])}"
    else:
        values = [value for value, _ in read_answers(migrations.upgraded(pack) or pack).values()]
        if {*values} <= {0, 1}:
            yield f"{len(values):,} answers, of which {sum(values):,.0f} are yes"
        else:
            yield f"{len(values):,} scores, from {min(values):g} to {max(values):g}"


def _completions(pack: Pack, prompt_key: str | None) -> Iterator[str]:
    columns = ["prompt_key", "prompt", "decoder", "index", "completion", "calls", "finish"]
    rows = sorted(
        zip(*migrations.with_all_columns(pack).read(columns).to_pydict().values(), strict=True)
    )
    for (key, prompt), draws in groupby(rows, lambda row: row[:2]):
        if prompt_key in (None, key):
            yield f"prompt: {prompt!r}"
            for *_, decoder, index, text, calls, finish in draws:
                completion = with_call_lines(text, calls_in(calls))
                yield f"  {decoder} #{index + 1}: {completion!r}{_FINISHES.get(finish, '')}"


def _leaves(pack: Pack, prompt_key: str | None) -> Iterator[str]:
    columns = ["prompt_key", "prompt", "unseen", "probability", "completion", "calls", "finish"]
    rows = sorted(zip(*pack.read(columns).to_pydict().values(), strict=True), reverse=True)
    for (key, prompt, unseen), leaves in groupby(rows, lambda row: row[:3]):
        if prompt_key in (None, key):
            yield f"prompt: {prompt!r}, with {unseen:.3g} unseen after this round"
            for *_, probability, text, calls, finish in leaves:
                completion = with_call_lines(text, calls_in(calls))
                yield f"  {probability:.3g}: {completion!r}{_FINISHES.get(finish, '')}"


def _trace(trace: Recording) -> Iterator[str]:
    process = trace.process
    yield (
        f"{process.name}: {len(process.states):,} states, {len(process.actions)} actions, "
        f"{len(trace.mappings)} mappings, read as {trace.readings.readout}"
    )
    if not trace.is_whole:
        yield f"only these mappings are recorded: {', '.join(trace.mappings)}"
    if (mass := trace.label_mass) is not None:
        yield f"label mass: mean {mass.mean():.3f}, lowest {mass.min():.3g}"


def _fields(title: str, fields: Mapping[str, Any]) -> Iterator[str]:
    yield f"{title}:"
    yield from (f"  {name}: {value}" for name, value in sorted(fields.items()))


def describe_samples(path: Path) -> Iterator[str]:
    log, samples = load(path)
    (file, *others), draws = samples.origin.files, samples.draws
    yield from [f"{path}: {file.kind}", f"sha256: {file.sha256}"]
    yield from (f"read with: {other}" for other in others)
    models = dict.fromkeys(
        str(one.record[name])
        for one in log.completions
        for name in MODEL_COLUMNS
        if one.record.get(name)
    )
    yield f"model: {file.model or ', '.join(models)[:200] or 'not stated'}"
    yield f"decoder: {', '.join(decoder.id for decoder in samples.drawn_with)}"
    yield f"rows: {len(np.unique(draws.row_index)):,}"
    cut, failed = (sum(one.finish == finish for one in draws) for finish in ("length", "error"))
    yield f"draws: {len(draws):,}, of which {cut:,} cut and {failed:,} failed or unscored"
    yield "scores:" if log.scores else "scores: none"
    unit = "row" if log.settings else "draw"
    for name, values in log.scores.items():
        yield f"  {name}: mean {fmean(values):.6g} over {counted(len(values), unit)}"
    if file.partial:
        yield f"whole: no, it is partial. {file.partial}"
    else:
        yield "whole: yes" if log.settings else "whole: a table does not say"
    yield from (note.removeprefix(f"{file.path}: ") for note in samples.origin.notes)
