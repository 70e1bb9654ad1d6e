"""The records of a user's CSV, TSV, JSON, JSONL, Parquet or text file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from ..common.reasons import counted
from ..common.rows import Fields, TextCells, column_name, field_path
from ..common.validation import MAX_PROMPTS, refuse_above
from ..errors import InputError
from .spreadsheets import Rows, read_by_header, read_by_position
from .text_files import (
    read_json,
    read_json_lines,
    read_lines,
    refuse_lfs_pointer,
    suffix_of,
    unreadable,
)

TABLES = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")

# What a place is counted in ("line" or "row"), and each record with its number.
_Numbered = tuple[str, Iterator[tuple[int, Any]]]


@dataclass(frozen=True)
class Wanted:
    """The fields by which a header row is known. Any one of them is enough."""

    names: Sequence[str]
    description: str

    def is_header(self, header: Sequence[str]) -> bool:
        spellings = (part for name in self.names for part in (name, *field_path(name)[:1]))
        return any(column_name(spelling) in header for spelling in spellings)


@dataclass(frozen=True)
class Table:
    path: Path
    # Each record with its place, for messages. It is Fields, or else a bare text or list.
    records: list[tuple[str, Any]]
    has_more: bool

    def notes(self) -> list[str]:
        if not self.has_more:
            return []
        return [
            f"`limit` keeps only the first {counted(len(self.records), 'row')} of {self.path.name}."
        ]


def read_table(
    path: Path, wanted: Wanted, columns: Sequence[str] | None = None, limit: int | None = None
) -> Table:
    """The first `limit` records. `columns` names the cells of records that have no names."""
    unit, numbered = _numbered(path, wanted, columns)
    found = list(islice(numbered, min(limit or MAX_PROMPTS, MAX_PROMPTS) + 1))
    kept = found[:limit]
    refuse_above(len(kept), MAX_PROMPTS, "rows", str(path))
    if not kept:
        raise InputError(f"{path} has no rows. Add at least one.")
    records = []
    for number, value in kept:
        place = f"{path}, {unit} {number}"
        records.append((place, _named(place, value, columns)))
    return Table(path, records, len(found) > len(kept))


def _numbered(path: Path, wanted: Wanted, columns: Sequence[str] | None) -> _Numbered:
    suffix = suffix_of(path)
    if suffix in TABLES and columns:
        return "line", _with_names(*read_by_position(path, columns))
    if suffix in TABLES:
        names, cells = read_by_header(path, wanted.is_header, wanted.description)
        return "line", _with_names(names, cells)
    if suffix in JSON_LINES or (suffix == ".json" and has_a_value_per_line(path)):
        return "line", read_json_lines(path)
    if suffix == ".json":
        return "row", enumerate(_json_array(path, wanted), 1)
    if suffix == ".parquet":
        return "row", enumerate(_parquet_rows(path), 1)
    if suffix == ".txt":
        lines = enumerate(read_lines(path), 1)
        return "line", ((number, line.removesuffix("\n")) for number, line in lines if line.strip())
    raise InputError(
        f"Cannot tell the format of {path}. Save it as .csv, .tsv, .json, .jsonl, .parquet or .txt."
    )


def _with_names(names: Sequence[str], rows: Rows) -> Iterator[tuple[int, TextCells]]:
    """A short row has None for the cells that it lacks."""
    for line, cells in rows:
        yield line, TextCells((name, cell) for name, cell in zip_longest(names, cells) if name)


def _named(place: str, value: Any, columns: Sequence[str] | None) -> Any:
    if isinstance(value, TextCells):
        return value
    if isinstance(value, dict):
        return Fields({name: cell for name, cell in value.items() if name})
    if not columns:
        return value
    cells = value if isinstance(value, list) else [value]
    if len(cells) != len(columns):
        raise InputError(
            f"{place} has {len(cells)} cells, and `columns` names {len(columns)}. Make them agree."
        )
    return Fields(zip(columns, cells, strict=True))


def has_a_value_per_line(path: Path) -> bool:
    """Whether a .json file holds JSON lines, as the datasets library writes it."""
    lines = list(islice((line for line in read_lines(path) if line.strip()), 2))
    try:
        return len(lines) == 2 and isinstance(json.loads(lines[0]), dict)
    except ValueError:
        return False


def _json_array(path: Path, wanted: Wanted) -> list[Any]:
    value = read_json(path)
    if isinstance(value, list):
        return value
    # An object is one row if it has a wanted field. Else its only list holds the rows.
    members = value.items() if isinstance(value, dict) else ()
    lists = {name: member for name, member in members if isinstance(member, list)}
    if any(isinstance(Fields(members).get(name), str) for name in wanted.names):
        return [value]
    if len(lists) == 1 and not lists.keys() & {"messages", "choices", "options"}:
        return lists.popitem()[1]
    raise InputError(
        f"{path} must hold one list of rows, such as [{{...}}, {{...}}]. "
        'From pandas, save it with orient="records".'
    )


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        refuse_lfs_pointer(path)
        with pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(4096):
                yield from batch.to_pylist(maps_as_pydicts="strict")
    except (OSError, pyarrow.ArrowException) as error:
        raise unreadable(path, error) from None
