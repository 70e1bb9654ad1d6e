"""Read files and run folders for comparison."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.columns import FLOAT, INTEGER, parse_cell
from ..common.digests import file_digest
from ..common.privacy import unless_private
from ..errors import InputError
from ..inputs.spreadsheets import read_any_table
from ..inputs.tables import JSON_LINES, TABLES
from ..inputs.text_files import read_json, read_json_lines, suffix_of
from ..policy.trace import Trace
from ..reproduce.comparison import Comparison, compare_documents
from ..reproduce.document import MISSING, Document, Table, as_document
from ..reproduce.rules import Rules
from ..store import samplerscope
from ..store.files import Record
from ..store.traces import recording_of

_COMMA_DECIMAL = re.compile(r"[+-]?\d+,\d+(?:e[+-]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_FILE_NAME = re.compile(
    r"[\w./\\:~-]+\.(?:jsonl?|[ct]sv|txt|npz|parquet|safetensors)(?:\.gz)?", re.I
)


def compare(actual: Any, accepted: Any, **rules: Any) -> Comparison:
    """Compare values, DataFrames, traces, or the files and folders of two `Path` objects.

    `rules` are those of `audit.reproduces`. The result is true only if it reproduces.

    - JSON, JSONL, CSV and traces are compared by value, and other files by their bytes.
    - Rows match both ways by `key`. The default is id, row_id, state and mapping, or decoder and
      mapping, where those are unique, and otherwise the position.
    - The largest entry must stay the same in a list or dict that sums to 1, in a field whose name
      ends in "probabilities" or "policy", and in one that `probabilities` names.
    - It is NOT COMPARABLE if nothing was compared, a key repeats, a declared field is absent, or
      the context differs. That is a trace's prompts, actions and readout, a top-level `context`
      dict, the context fields of an S1CogBench result, and the fields that `context` names.
    - A difference is called rounding only if the weights are known to be equal. For your own JSON,
      state them as `weights_sha256` in a top-level `provenance`.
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
    above, names, rows = read_any_table(path)
    cells = [row + [""] * (len(names) - len(row)) for _, row in rows]
    columns = [[row[at] for row in cells] for at in range(len(names))]
    unnamed = [at for at, title in enumerate(names) if not title and any(columns[at])]
    for number, at in enumerate(unnamed, 1):
        names[at] = "(unnamed)" if number == len(unnamed) else f"(unnamed {number})"
    named = [title for title in names if title]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has a column named (unnamed), and one with no name. Name both.")
    typed = {title: _typed(column) for title, column in zip(names, columns, strict=True) if title}
    titles = (unless_private(f"{','.join(line)!r:.80}") for line in above)
    left_out = [f"{title} above the header of {name}" for title in titles]
    if any(cell != cell.strip() for column in columns for cell in set(column)):
        left_out.append(f"spaces around the cells of {name}")
    return Table(typed, len(cells), tuple(left_out), _data_in(above))


def _data_in(above: Sequence[Sequence[str]]) -> tuple[Any, ...]:
    """The cells above a header, without the title: a first line that is one text."""
    values = [_typed([cell])[0] for line in above for cell in line if cell]
    has_title = values and len(above[0]) == 1 and isinstance(values[0], str)
    return tuple(values[1:] if has_title else values)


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
    if all(map(INTEGER.fullmatch, cells)):
        return list(map(int, cells))
    # In a column of floats, 2 is 2.0. A long integer may be an id, which a float would round.
    if all(map(FLOAT.fullmatch, cells)) and not any(len(c) > 15 and c.isdigit() for c in cells):
        return list(map(float, cells))
    values = {cell: _typed_cell(cell) for cell in set(cells)}
    return [values[cell] for cell in cells]


def _typed_cell(cell: str) -> Any:
    if cell.lower() in ("nan", "+nan", "-nan"):
        return float(cell)
    return parse_cell(cell) if cell else MISSING
