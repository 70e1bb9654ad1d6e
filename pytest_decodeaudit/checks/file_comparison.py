"""Read files and run folders for comparison."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..common.digests import file_digest
from ..common.privacy import unless_private
from ..errors import InputError
from ..inputs.spreadsheets import read_above_header, read_cells
from ..inputs.tables import JSON_LINES, TABLES
from ..inputs.text_files import read_json, read_json_lines, suffix_of
from ..policy.trace import Trace
from ..reproduce.comparison import Comparison, compare_documents
from ..reproduce.document import MISSING, Document, Table, as_document
from ..reproduce.rules import Rules
from ..store import samplerscope
from ..store.files import Record
from ..store.traces import recording_of

# A leading zero marks an identifier such as 007, and a huge exponent a hash; both stay text.
_INTEGER = re.compile(r"[+-]?(?:0|[1-9]\d{0,99})")
_FLOAT = re.compile(
    r"[+-]?(?:(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?[0-2]?\d?\d)?|inf|infinity|nan)", re.I
)
_COMMA_DECIMAL = re.compile(r"[+-]?\d+,\d+(?:e[+-]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_FILE_NAME = re.compile(
    r"[\w./\\:~-]+\.(?:jsonl?|[ct]sv|txt|npz|parquet|safetensors)(?:\.gz)?", re.I
)
_WORDS = {"": MISSING, "true": True, "false": False}


def compare(actual: Any, accepted: Any, **rules: Any) -> Comparison:
    """Compare values, DataFrames, traces, or the files and folders of two `Path` objects.

    `rules` are those of `audit.reproduces`. The result is true only if it reproduces.
    """
    return compare_documents(document_of(actual), document_of(accepted), Rules(**rules))


def document_of(value: Any) -> Document:
    if isinstance(value, str) and _names_a_file(value):
        raise InputError(
            f"{value!r:.200} looks like a file's name, and only the name would be compared. To "
            "compare the file, pass a Path; to compare the text, put it in a list."
        )
    if not isinstance(value, os.PathLike):
        return as_document(value)
    path = Path(value)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return _read_folder(path) if path.is_dir() else _read_file(path, path.name)


def _names_a_file(text: str) -> bool:
    exists = text.strip("./") and os.path.exists(text)  # noqa: PTH110 - never raises, as Path may
    return bool(exists or _FILE_NAME.fullmatch(text))


def _read_folder(folder: Path) -> Document:
    values, left_out = {}, list[str]()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if hidden := re.match(r"(.*?/)??\.[^/]*", name):
            left_out.append(f"the hidden {hidden[0]}")
        elif path.is_file():
            document = _read_file(path, name)
            values[name] = document.value
            left_out += document.left_out
        elif path.is_symlink() or not path.is_dir():
            left_out.append(f"{name}, which is a link to a folder or to nothing")
    return Document(values, left_out=tuple(dict.fromkeys(left_out)))


def _read_table(path: Path, name: str) -> Table:
    names, rows = read_cells(path, None, "column names")
    cells = [row for _, row in rows]
    columns = [[row[at] for row in cells] for at in range(len(names))]
    unnamed = [at for at, title in enumerate(names) if not title and any(columns[at])]
    for number, at in enumerate(unnamed, 1):
        names[at] = "(unnamed)" if number == len(unnamed) else f"(unnamed {number})"
    named = [title for title in names if title]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has a column named (unnamed), and one with no name. Name both.")
    typed = {title: _typed(column) for title, column in zip(names, columns, strict=True) if title}
    above = read_above_header(path)
    titles = (unless_private(f"{','.join(line)!r:.80}") for line, _ in above)
    left_out = [f"{title} above the header of {name}" for title in titles]
    if any(cell != cell.strip() for column in columns for cell in set(column)):
        left_out.append(f"spaces around the cells of {name}")
    return Table(typed, len(cells), tuple(left_out), tuple(_data_in(above)))


def _data_in(above: Sequence[tuple[list[str], bool]]) -> Iterator[Any]:
    """Each cell of the lines that may be data, and each number in a title."""
    for cells, may_be_data in above:
        for cell in filter(None, cells):
            (value,) = _typed([cell])
            if may_be_data or type(value) in (int, float):
                yield value


def _read_file(path: Path, name: str) -> Document:
    suffix = suffix_of(path)
    if suffix in TABLES:
        return Document(_read_table(path, name))
    if suffix in JSON_LINES:
        return Document([value for _, value in read_json_lines(path, unique_keys=True)])
    if suffix == ".json":
        value = read_json(path, unique_keys=True)
        if isinstance(value, dict) and value.get("format") == samplerscope.FORMAT:
            return as_document(samplerscope.read_samplerscope(path, value))
        return Document(value)
    if suffix == ".safetensors" and Record.is_ours(path):
        record = Record.read(path)
        if record.kind == "trace":
            return as_document(Trace.of(recording_of(record)))
        value = as_document({"content": record.content, **record.arrays}).value
        return Document(value, record.provenance, left_out=(f"the key and provenance of {name}",))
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
