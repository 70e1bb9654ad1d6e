"""The rows of a user's CSV or JSONL file, by column name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..common.size_limits import MAX_PROMPTS, refuse_above
from ..errors import InputError
from .spreadsheets import column_name, read_cells
from .text_files import read_json_lines, suffix_of

TABLES = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")


def read_rows(
    path: Path, is_header: Callable[[Sequence[str]], bool], wanted: str
) -> Iterator[tuple[str, Any]]:
    """Each row with its place for messages. Names are normalised by `column_name`."""
    rows: Iterator[tuple[int, Any]]
    if suffix_of(path) in TABLES:
        names, cells = read_cells(path, is_header, wanted)
        rows = ((line, dict(zip(names, row, strict=False))) for line, row in cells)
    elif suffix_of(path) in JSON_LINES:
        rows = read_json_lines(path)
    else:
        raise InputError(f"Cannot tell the format of {path}. Save it as .csv, .tsv or .jsonl.")
    count = 0
    for count, (line, row) in enumerate(rows, 1):
        refuse_above(count, MAX_PROMPTS, "rows", str(path))
        named = {column_name(k): v for k, v in row.items() if k} if isinstance(row, dict) else row
        yield f"{path}, line {line}", named
    if not count:
        raise InputError(f"{path} has no rows. Add at least one.")
