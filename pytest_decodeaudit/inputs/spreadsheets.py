"""Delimited tables as spreadsheets save them. Every cell stays text."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from statistics import median_high

from ..errors import InputError
from .text_files import read_lines

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MAX_CELL = 2**31 - 1


@lru_cache(maxsize=1024)
def column_name(text: str) -> str:
    """The spelling in which names are compared: "Option A " is option_a."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_cells(
    path: Path, is_header: Callable[[Sequence[str]], bool] | None, wanted: str
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The column names, and each row's cells with the line that it starts on.

    The header is the first row that `is_header` accepts, or else the first as wide as most.
    Titles above it and empty rows are passed over.
    """
    csv.field_size_limit(_MAX_CELL)
    lines = read_lines(path)
    opening = list(islice(lines, _HEADER_WITHIN))
    if (found := _find_header(opening, is_header)) is None:
        raise InputError(f"{path} has no header row with {wanted}. Add one, or rename the columns.")
    skipped, delimiter = found
    rows = _rows(path, chain(opening[skipped:], lines), delimiter, skipped)
    line, header = next(rows)
    names = [name.strip() for name in header]
    del names[max(at for at, name in enumerate(names) if name) + 1 :]
    named = [column_name(name) for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}, line {line}: two columns are named {repeated[0]}. Rename one.")

    def fitted() -> Iterator[tuple[int, list[str]]]:
        for line, cells in rows:
            if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                raise InputError(
                    f"{path}, line {line} has more cells than the header has names. "
                    f"Put quotes around text that holds {delimiter!r}, or name the column."
                )
            cells += [""] * (len(names) - len(cells))
            yield line, cells

    return names, fitted()


def _rows(
    path: Path, lines: Iterator[str], delimiter: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotes in that row.") from None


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
        if line.strip(f"{DELIMITERS} \r\n") and not re.fullmatch(r"sep=.\s*", line, re.I)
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
