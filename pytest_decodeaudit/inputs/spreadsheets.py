"""Delimited tables as spreadsheets save them. Every cell stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path

from ..common.rows import column_name
from ..errors import InputError
from .text_files import read_lines, suffix_of

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MAX_CELL = 2**31 - 1
_SEPARATOR_LINE = re.compile(r"sep=.\s*", re.I)

# Each row's cells, with the line that it starts on.
Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class _Record:
    """A line, or all the lines that a quoted cell spans, before its delimiter is known."""

    lines_above: int
    text: str

    def cells(self, delimiter: str) -> list[str]:
        return next(csv.reader(io.StringIO(self.text), delimiter=delimiter), [])

    def filled(self, delimiter: str) -> list[str]:
        """Its cells, trimmed, up to the last that holds something."""
        cells = [cell.strip() for cell in self.cells(delimiter)]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def widest_first(self, delimiters: str) -> list[str]:
        return sorted(delimiters, key=lambda delimiter: -len(self.filled(delimiter)))


def read_by_header(
    path: Path, is_header: Callable[[Sequence[str]], bool], wanted: str
) -> tuple[list[str], Rows]:
    """The column names and the rows. The header is the first row that `is_header` accepts.

    `wanted` describes such a row, for the error. A row may be shorter than the header.
    """
    for record in _opening_records(path):
        for delimiter in record.widest_first(_DELIMITERS):
            if is_header(list(map(column_name, record.filled(delimiter)))):
                return _read_from(path, record, delimiter)
    raise InputError(f"{path} has no header row with {wanted}. Add one, or rename the columns.")


def read_any_table(path: Path) -> tuple[list[list[str]], list[str], Rows]:
    """The rows above the header, the column names and the rows, where no name is known.

    The header is the first row of several cells with no wider row, and no unsplit line, below it.
    Without one, it is the first row.
    """
    records, delimiters = _opening_records(path), _delimiters(path)
    if not records:
        raise InputError(f"{path} has no header row with column names. Add one.")
    headers = (
        (at, delimiter)
        for at, record in enumerate(records)
        for delimiter in record.widest_first(delimiters)
        if _heads(record, records[at + 1 :], delimiter)
        # A few last lines with a semicolon do not turn a column of text into a title.
        and (delimiter == delimiters[0] or 2 * at < len(records))
    )
    at, delimiter = next(headers, (0, records[0].widest_first(delimiters)[0]))
    above = [record.filled(delimiter) for record in records[:at]]
    return above, *_read_from(path, records[at], delimiter)


def _heads(header: _Record, below: Sequence[_Record], delimiter: str) -> bool:
    width = len(header.filled(delimiter))
    fits = (len(r.cells(delimiter)) > 1 and len(r.filled(delimiter)) <= width for r in below)
    return width > 1 and bool(below) and all(fits)


def read_by_position(path: Path, names: Sequence[str]) -> tuple[Sequence[str], Rows]:
    """The column names and the rows of a file that needs no header, as `names` stands for one.

    The delimiter is the first that gives every row a cell for each name. If the first full row
    has just those names, it is a header after all.
    """
    records, delimiters, width = _opening_records(path), _delimiters(path), len(names)
    if not records:
        return names, iter(())

    def fits(record: _Record, delimiter: str) -> bool:
        return len(record.filled(delimiter)) <= width <= len(record.cells(delimiter))

    for delimiter in delimiters:
        first = next((r for r in records if len(r.filled(delimiter)) >= width), records[0])
        if sorted(map(column_name, first.filled(delimiter))) == sorted(map(column_name, names)):
            return _read_from(path, first, delimiter)
    fitting = (d for d in delimiters if all(fits(record, d) for record in records))
    # Where none fits, the widest serves to name the row that is wrong.
    delimiter = next(chain(fitting, records[0].widest_first(delimiters)))
    delimiter = delimiter if width > 1 else delimiters[0]
    rows = _rows(path, delimiter, records[0].lines_above)
    return names, _at_most(path, _at_least(path, rows, width), width, delimiter)


def _delimiters(path: Path) -> str:
    """Every delimiter, beginning with the one that the file's suffix names."""
    own = "\t" if suffix_of(path) == ".tsv" else ","
    return own + _DELIMITERS.replace(own, "")


def _read_from(path: Path, header: _Record, delimiter: str) -> tuple[list[str], Rows]:
    # In a file typed as "a, b", as its header shows, the space belongs to the separator.
    is_spaced = header.text.count(delimiter) == header.text.count(f"{delimiter} ") > 0
    rows = _rows(path, delimiter, header.lines_above, is_spaced)
    line, cells = next(rows, (header.lines_above + 1, []))
    names = [name.strip() for name in cells]
    while names and not names[-1]:
        names.pop()
    named = [column_name(name) for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}, line {line}: two columns are named {repeated[0]}. Rename one.")
    return names, _at_most(path, rows, len(names), delimiter)


def _at_least(path: Path, rows: Rows, width: int) -> Rows:
    """Refuse a short row, since with no header nothing tells which cell it lacks."""
    for at, (line, cells) in enumerate(rows):
        is_title = at == 0 and width > 1 and not "".join(cells[1:]).strip()
        if is_title or len(cells) < width:
            raise InputError(
                f"{path}, line {line} has {1 if is_title else len(cells)} of the {width} cells "
                "that `columns` names. If it is a title, remove it; else make them agree."
            )
        yield line, cells


def _at_most(path: Path, rows: Rows, width: int, delimiter: str) -> Rows:
    for line, cells in rows:
        if len(cells) > width and "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {line} has more cells than the {width} columns that have names. "
                f"Put quotes around text that holds {delimiter!r}, or name the column. If a title "
                "above the header names a column, it was taken for the header, so delete it."
            )
        yield line, cells[:width]


def _rows(path: Path, delimiter: str, skipped: int, is_spaced: bool = False) -> Rows:
    lines = islice(read_lines(path), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    line = skipped + 1
    try:
        for cells in reader:
            last_line = skipped + reader.line_num
            if last_line > line and delimiter == "\t" and _looks_joined(cells):
                raise InputError(
                    f"{path}, lines {line} to {last_line} each look like a whole row, but a stray "
                    "quote joins them into one. Put that cell in quotes, with its own doubled, "
                    "or save the file as JSONL."
                )
            if "".join(cells).strip():
                yield line, cells
            line = last_line + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotes in that row.") from None


def _looks_joined(cells: Sequence[str]) -> bool:
    """Whether each line of a TSV row that spans several would be a whole row without the quotes.

    Many writers of TSV quote nothing. Code starts its lines with tabs, and so does not count.
    """
    lines = [line for line in "\t".join(cells).split("\n") if line.strip()]
    if len(cells) < 2 or len(lines) < 2 or any(line.startswith("\t") for line in lines[1:]):
        return False
    return all(line.count("\t") == len(cells) - 1 for line in lines)


def _opening_records(path: Path) -> list[_Record]:
    """The first records that hold something. Excel's "sep=;" line is none."""
    csv.field_size_limit(_MAX_CELL)
    lines, records, at = read_lines(path), [], 0
    for _ in range(_HEADER_WITHIN):
        lines, *copies = tee(lines, 1 + len(_DELIMITERS))
        length = max(map(_lines_in_next_record, copies, _DELIMITERS))
        record = "".join(islice(lines, length))
        if record.strip(f"{_DELIMITERS} \r\n") and not _SEPARATOR_LINE.fullmatch(record):
            records.append(_Record(at, record))
        at += length
    return records


def _lines_in_next_record(lines: Iterable[str], delimiter: str) -> int:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        next(reader, None)
    except csv.Error:  # a stray quote, as in a title, opens no cell
        return 1
    return reader.line_num
