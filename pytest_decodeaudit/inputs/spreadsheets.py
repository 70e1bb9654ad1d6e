"""Delimited tables as spreadsheets save them. Every cell stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, tee
from pathlib import Path
from statistics import median_high
from typing import Any

from ..common.rows import column_name
from ..errors import InputError
from .text_files import read_lines, suffix_of

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MAX_CELL = 2**31 - 1
_SEPARATOR_LINE = re.compile(r"sep=.\s*", re.I)
_LIKE_A_FIELD_NAME = re.compile(r"[a-z_]\w*")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:e[-+]?\d+)?%?", re.I)
_LIKE_A_HEADING = re.compile(r"(?! )[\w %#@/().:-]*")


def read_cells(
    path: Path,
    is_header: Callable[[Sequence[str]], bool] | None,
    wanted: str,
    absent: Any = "",
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The column names, and each row's cells with the line that it starts on.

    The header is the first row that `is_header` accepts, or else the first as wide as most.
    Titles above it and empty rows are passed over. A short row is filled up with `absent`.
    """
    opening = _opening_records(path)
    found = _find_header(opening, is_header) if is_header else _guess_header(path, opening)
    if found is None:
        raise InputError(f"{path} has no header row with {wanted}. Add one, or rename the columns.")
    skipped, delimiter = found
    # In a file typed as "a, b", as its header shows, the space belongs to the separator.
    is_spaced = opening[skipped].count(delimiter) == opening[skipped].count(f"{delimiter} ") > 0
    rows = _rows(path, delimiter, skipped, is_spaced)
    line, header = next(rows)
    names = [name.strip() for name in header]
    del names[max(at for at, name in enumerate(names) if name) + 1 :]
    named = [column_name(name) for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}, line {line}: two columns are named {repeated[0]}. Rename one.")

    return names, _fitted(path, rows, len(names), delimiter, absent)


def read_above_header(path: Path) -> list[tuple[list[str], bool]]:
    """The cells of each record above a header of any names, and whether they may be data.

    A title is prose. Data is cells, as in `verdict,unsafe`, or a narrower table of its own.
    """
    opening = _opening_records(path)
    skipped, delimiter = _guess_header(path, opening) or (0, ",")
    above = [record for at, record in opening.items() if at < skipped]
    may_be_a_column = len(above) > 1 and (
        delimiter != _own_delimiter(path) or bool(_LIKE_A_FIELD_NAME.fullmatch(above[0].strip()))
    )
    found = []
    for record in above:
        cells = _split(record, delimiter)
        has_cells = len(cells) > 1 and not _cells(record, delimiter)[1].startswith(" ")
        found.append((cells, has_cells or may_be_a_column))
    return found


def read_headerless_cells(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, one for each of `names`. A header with just those names is passed over."""
    opening = _opening_records(path)
    expected = list(map(column_name, names))
    found = _find_header(opening, lambda header: header == expected)
    if found and not _has_whole_row_above(opening, *found, len(names)):
        at, delimiter = found
        skipped = at + len(opening[at].removesuffix("\n").split("\n"))
    else:
        skipped = 1 if _SEPARATOR_LINE.fullmatch(next(read_lines(path), "")) else 0
        delimiter = _delimiter_giving(len(names), opening, _own_delimiter(path))
    rows = _rows(path, delimiter, skipped)
    for line, cells in _fitted(path, _at_least(path, rows, len(names)), len(names), delimiter):
        yield line, cells[: len(names)]


def _has_whole_row_above(opening: Mapping[int, str], line: int, delimiter: str, width: int) -> bool:
    above = (record for at, record in opening.items() if at < line)
    return any(len(_split(record, delimiter)) >= width for record in above)


def _at_least(
    path: Path, rows: Iterator[tuple[int, list[str]]], width: int
) -> Iterator[tuple[int, list[str]]]:
    """With no header, nothing tells which cell a short row lacks."""
    for at, (line, cells) in enumerate(rows):
        is_title = at == 0 and width > 1 and not "".join(cells[1:]).strip()
        if is_title or len(cells) < width:
            raise InputError(
                f"{path}, line {line} has {1 if is_title else len(cells)} of the {width} cells "
                "that `columns` names. If it is a title, remove it; else make them agree."
            )
        yield line, cells


def _own_delimiter(path: Path) -> str:
    return "\t" if suffix_of(path) == ".tsv" else ","


def _delimiter_giving(width: int, opening: Mapping[int, str], own: str) -> str:
    """The one that splits most rows into `width` cells. A tie goes to the suffix's own."""
    if width == 1:
        return own

    def fitting_rows(delimiter: str) -> int:
        rows = (_cells(record, delimiter) for record in opening.values())
        return sum(len(cells) >= width and not "".join(cells[width:]).strip() for cells in rows)

    return max(own + DELIMITERS, key=fitting_rows)


def _fitted(
    path: Path, rows: Iterator[tuple[int, list[str]]], width: int, delimiter: str, absent: Any = ""
) -> Iterator[tuple[int, list[str]]]:
    for line, cells in rows:
        if len(cells) > width and "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {line} has more cells than the {width} columns that have names. "
                f"Put quotes around text that holds {delimiter!r}, or name the column."
            )
        cells += [absent] * (width - len(cells))
        yield line, cells


def _rows(
    path: Path, delimiter: str, skipped: int, is_spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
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


def _opening_records(path: Path) -> dict[int, str]:
    """The first records that hold something, each by the number of lines above it.

    A record is a line, or all the lines that a quoted cell spans, whatever the delimiter.
    """
    csv.field_size_limit(_MAX_CELL)
    lines, records, at = read_lines(path), {}, 0
    for _ in range(_HEADER_WITHIN):
        lines, *copies = tee(lines, 1 + len(DELIMITERS))
        length = max(map(_lines_in_next_record, copies, DELIMITERS))
        record = "".join(islice(lines, length))
        if record.strip(f"{DELIMITERS} \r\n") and not _SEPARATOR_LINE.fullmatch(record):
            records[at] = record
        at += length
    return records


def _lines_in_next_record(lines: Iterable[str], delimiter: str) -> int:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        next(reader, None)
    except csv.Error:  # a stray quote, as in a title, opens no cell
        return 1
    return reader.line_num


def _cells(record: str, delimiter: str) -> list[str]:
    return next(csv.reader(io.StringIO(record), delimiter=delimiter), [])


def _split(record: str, delimiter: str) -> list[str]:
    """A record's cells, trimmed, up to the last that holds something."""
    cells = [cell.strip() for cell in _cells(record, delimiter)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(
    opening: Mapping[int, str], is_header: Callable[[Sequence[str]], bool]
) -> tuple[int, str] | None:
    """The number of lines above the first record that `is_header` accepts, and its delimiter."""
    for at, record in opening.items():
        splits = {delimiter: _split(record, delimiter) for delimiter in DELIMITERS}
        for delimiter in sorted(splits, key=lambda d: -len(splits[d])):
            if is_header([column_name(name) for name in splits[delimiter]]):
                return at, delimiter
    return None


def _guess_header(path: Path, opening: Mapping[int, str]) -> tuple[int, str] | None:
    """As `_find_header`, for the first record that is as wide as most."""
    # A table's delimiter splits most of its records; a title's commas split only the title.
    delimiter = max(DELIMITERS, key=lambda d: sum(len(_split(r, d)) > 1 for r in opening.values()))
    widths = {at: len(cells) for at, r in opening.items() if (cells := _split(r, delimiter))}
    if not widths:
        return None
    usual, own = median_high(widths.values()), _own_delimiter(path)
    header = next(at for at, width in widths.items() if width >= usual)
    above = [opening[at] for at in widths if at < header]
    fits_one_column = all(len(_cells(record, own)) == 1 for record in opening.values())
    below = [_split(opening[at], delimiter) for at in widths if at > header]
    is_text = _is_a_row(_cells(opening[header], delimiter), above) and not _has_numbers(below)
    if fits_one_column and (usual == 1 or is_text):
        return min(widths), own
    return header, delimiter


def _has_numbers(rows: Sequence[Sequence[str]]) -> bool:
    """Whether some column holds nothing else, as text that was split by mistake would not."""
    return any(all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=False))


def _is_a_row(cells: Sequence[str], above: Sequence[str]) -> bool:
    """Whether a seeming header, such as `a = 1; b = 2`, is text in a table of one column.

    Any one sign of that may also be seen in a table with a title.
    """
    if not above:
        return False
    has_rows_above = len(above) > 1
    has_a_name_on_top = bool(_LIKE_A_FIELD_NAME.fullmatch(above[0].strip()))
    reads_as_text = not all(map(_LIKE_A_HEADING.fullmatch, cells))
    return sum([has_rows_above, has_a_name_on_top, reads_as_text]) >= 2
