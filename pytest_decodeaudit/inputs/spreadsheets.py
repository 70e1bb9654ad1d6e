"""Delimited tables as spreadsheets save them. Every cell stays text."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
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
    csv.field_size_limit(_MAX_CELL)
    lines = read_lines(path)
    opening = list(islice(lines, _HEADER_WITHIN))
    if (found := _find_header(opening, is_header)) is None:
        raise InputError(f"{path} has no header row with {wanted}. Add one, or rename the columns.")
    skipped, delimiter = found
    # In a file typed as "a, b", as its header shows, the space belongs to the separator.
    is_spaced = opening[skipped].count(delimiter) == opening[skipped].count(f"{delimiter} ") > 0
    rows = _rows(path, chain(opening[skipped:], lines), delimiter, skipped, is_spaced)
    line, header = next(rows)
    names = [name.strip() for name in header]
    del names[max(at for at, name in enumerate(names) if name) + 1 :]
    named = [column_name(name) for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}, line {line}: two columns are named {repeated[0]}. Rename one.")

    return names, _fitted(path, rows, len(names), delimiter, absent)


def read_titles(path: Path) -> list[list[str]]:
    """The cells of each line that `read_cells` passes over above a header of any names."""
    opening = list(islice(read_lines(path), _HEADER_WITHIN))
    skipped, delimiter = _find_header(opening, None) or (0, ",")
    lines = (line for line in opening[:skipped] if not _SEPARATOR_LINE.fullmatch(line))
    return [cells for line in lines if (cells := _split(line, delimiter))]


def read_headerless_cells(path: Path, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, one for each of `names`. A header with just those names is passed over."""
    csv.field_size_limit(_MAX_CELL)
    lines = read_lines(path)
    opening = list(islice(lines, _HEADER_WITHIN))
    expected = list(map(column_name, names))
    found = _find_header(opening, lambda header: header == expected)
    if found and not _has_whole_row(opening[: found[0]], found[1], len(names)):
        skipped, delimiter = found[0] + 1, found[1]
    else:
        skipped = 1 if opening and _SEPARATOR_LINE.fullmatch(opening[0]) else 0
        delimiter = _delimiter_giving(len(names), opening, suffix_of(path))
    rows = _rows(path, chain(opening[skipped:], lines), delimiter, skipped)
    for line, cells in _fitted(path, _at_least(path, rows, len(names)), len(names), delimiter):
        yield line, cells[: len(names)]


def _has_whole_row(lines: Sequence[str], delimiter: str, width: int) -> bool:
    rows = (line for line in lines if not _SEPARATOR_LINE.fullmatch(line))
    return any(len(_split(line, delimiter)) >= width for line in rows)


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


def _delimiter_giving(width: int, lines: Sequence[str], suffix: str) -> str:
    """The one that splits most rows into `width` cells. A tie goes to the suffix's own."""
    own = "\t" if suffix == ".tsv" else ","
    if width == 1:
        return own

    def fitting_rows(delimiter: str) -> int:
        rows = csv.reader(lines, delimiter=delimiter)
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
    path: Path, lines: Iterator[str], delimiter: str, skipped: int, is_spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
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


def _split(line: str, delimiter: str) -> list[str]:
    """A line's cells, up to the last that holds something."""
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(
    opening: Sequence[str], is_header: Callable[[Sequence[str]], bool] | None
) -> tuple[int, str] | None:
    lines = {
        at: {delimiter: _split(line, delimiter) for delimiter in DELIMITERS}
        for at, line in enumerate(opening)
        if line.strip(f"{DELIMITERS} \r\n") and not _SEPARATOR_LINE.fullmatch(line)
    }
    if is_header is not None:
        for at, splits in lines.items():
            for delimiter in sorted(splits, key=lambda d: -len(splits[d])):
                if is_header([column_name(name) for name in splits[delimiter]]):
                    return at, delimiter
        return None
    # A table's delimiter splits most of its lines; a title's commas split only the title.
    delimiter = max(DELIMITERS, key=lambda d: sum(len(s[d]) > 1 for s in lines.values()))
    widths = {at: len(splits[delimiter]) for at, splits in lines.items() if splits[delimiter]}
    if not widths:
        return None
    usual = median_high(widths.values())
    return next(at for at, width in widths.items() if width >= usual), delimiter
