"""Read files and run folders for comparison."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.digests import file_digest
from ..errors import InputError
from ..inputs.spreadsheets import read_cells
from ..inputs.tables import JSON_LINES, TABLES
from ..inputs.text_files import read_json, read_json_lines, suffix_of
from ..reproduce.comparison import Comparison, compare_documents
from ..reproduce.document import MISSING, Document, Table, as_document
from ..reproduce.rules import Rules
from ..store import samplerscope
from ..store.files import Record
from ..store.traces import trace_of

# A leading zero marks an identifier such as 007, and a huge exponent a hash; both stay text.
_INTEGER = re.compile(r"[+-]?(?:0|[1-9]\d{0,99})")
_FLOAT = re.compile(
    r"[+-]?(?:(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?[0-2]?\d?\d)?|inf|infinity|nan)", re.I
)
_COMMA_DECIMAL = re.compile(r"[+-]?\d+,\d+(?:e[+-]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WORDS = {"": MISSING, "true": True, "false": False}


def compare(actual: Any, accepted: Any, **rules: Any) -> Comparison:
    """Compare values, DataFrames, traces, or the files and folders of two `Path` objects.

    `rules` are those of `audit.reproduces`. The result is true only if it reproduces.
    """
    return compare_documents(document_of(actual), document_of(accepted), Rules(**rules))


def document_of(value: Any) -> Document:
    if not isinstance(value, os.PathLike):
        return as_document(value)
    path = Path(value)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return _read_file(path)
    files = {p.relative_to(path).as_posix(): p for p in sorted(path.rglob("*")) if p.is_file()}
    visible = {name: p for name, p in files.items() if not re.search(r"(^|/)\.", name)}
    return Document({name: _read_file(p).value for name, p in visible.items()})


def _read_file(path: Path) -> Document:
    suffix = suffix_of(path)
    if suffix in TABLES:
        names, rows = read_cells(path, None, "column names")
        cells = [row for _, row in rows]
        columns = {name or "(unnamed)": [row[at] for row in cells] for at, name in enumerate(names)}
        kept = {name: _typed(c) for name, c in columns.items() if name != "(unnamed)" or any(c)}
        return Document(Table(kept, len(cells)))
    if suffix in JSON_LINES:
        return Document([value for _, value in read_json_lines(path)])
    if suffix == ".json":
        value = read_json(path)
        if isinstance(value, dict) and value.get("format") == samplerscope.FORMAT:
            return as_document(samplerscope.read_samplerscope(path, value))
        return Document(value)
    if suffix == ".safetensors" and Record.is_ours(path):
        record = Record.read(path)
        if record.kind == "trace":
            return as_document(trace_of(record))
        return Document(
            as_document({"content": record.content, **record.arrays}).value, record.provenance
        )
    return Document({"sha256": file_digest(path)})


def _typed(column: Sequence[str]) -> list[Any]:
    """Numbers and booleans where a cell spells one; an empty cell is missing."""
    cells = [cell.strip() for cell in column]
    # 0,25 can only be a decimal comma, which settles how 1,250 in the same column reads.
    if any("," in c and _COMMA_DECIMAL.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells):
        cells = [c.replace(",", ".") if _COMMA_DECIMAL.fullmatch(c) else c for c in cells]
    if all(map(_FLOAT.fullmatch, cells)):
        whole = all(map(_INTEGER.fullmatch, cells))
        if whole or not any(len(c) > 15 and c.isdigit() for c in cells):
            return list(map(int if whole else float, cells))
    typed = {cell: _typed_cell(cell) for cell in set(cells)}
    return [typed[cell] for cell in cells]


def _typed_cell(cell: str) -> Any:
    if _FLOAT.fullmatch(cell):
        return int(cell) if _INTEGER.fullmatch(cell) else float(cell)
    return _WORDS.get(cell.lower(), cell)
