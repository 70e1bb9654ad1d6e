"""Rebuild a printed table from result rows."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..common import escaping
from ..errors import InputError

BEST, NOT_BETTER = "*", "\N{DAGGER}"


@dataclass(frozen=True)
class PrintedRow:
    """With `better`, the best cells are marked; with `uniform` too, those no better than it."""

    label: str
    decimals: int = 3
    percent: bool = False
    better: Literal["higher", "lower"] | None = None
    uniform: float | None = None

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", None) or (
            self.uniform is not None and not self.better
        ):
            raise InputError(f'{self.label}: `better` must be "higher" or "lower".')


@dataclass(frozen=True)
class _Cell:
    text: str
    best: bool = False
    not_better: bool = False


class PrintedTable:
    """`results` are dicts or a DataFrame with row, column, value, and optional marker and suffix.

    A cell prints its marker, if any; else `inv.` if it is undefined; else its number, with ties to
    even, and its suffix. An absent result prints `n.e.`.
    Marks use unrounded values, and cover the columns in `ranked`, by default all.
    """

    def __init__(
        self,
        results: Iterable[Mapping[str, Any]] | Any,
        rows: Sequence[PrintedRow],
        title: str = "",
        ranked: Sequence[str] | None = None,
    ) -> None:
        found: dict[tuple[str, str], Mapping[str, Any]] = {}
        for result in results.to_dict("records") if hasattr(results, "to_dict") else results:
            if not {"row", "column", "value"} <= result.keys():
                raise InputError(f"A result needs row, column and value; got {dict(result)}.")
            if found.setdefault((result["row"], result["column"]), result) is not result:
                raise InputError(
                    f"Two results are for {result['row']}, {result['column']}. Keep one."
                )
        self.title, self._rows = title, rows
        self.columns = list(dict.fromkeys(column for _, column in found))
        self._cells = {
            row.label: _row_cells(row, {c: found.get((row.label, c)) for c in self.columns}, ranked)
            for row in rows
        }

    def cells(self) -> dict[str, dict[str, str]]:
        """Row -> column -> text, with * if best and a dagger if no better than uniform."""
        return {
            label: {column: _plain(cell) for column, cell in cells.items()}
            for label, cells in self._cells.items()
        }

    def grid(
        self, escape: Callable[[str], str] = str, show: Callable[[_Cell], str] | None = None
    ) -> list[list[str]]:
        """The header, then each row."""
        arrows = {"higher": " \N{UPWARDS ARROW}", "lower": " \N{DOWNWARDS ARROW}", None: ""}
        body = [
            [
                escape(row.label + arrows[row.better]),
                *map(show or _plain, self._cells[row.label].values()),
            ]
            for row in self._rows
        ]
        return [["", *map(escape, self.columns)], *body]

    def to_markdown(self) -> str:
        def show(cell: _Cell) -> str:
            text = escaping.markdown(cell.text)
            return (f"**{text}**" if cell.best else text) + NOT_BETTER * cell.not_better

        header, *body = self.grid(escaping.markdown, show)
        rule = ["---", *["---:"] * len(self.columns)]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))

    def to_csv(self) -> str:
        stream = io.StringIO()
        grid = self.grid(escaping.spreadsheet, lambda cell: escaping.spreadsheet(_plain(cell)))
        csv.writer(stream, lineterminator="\n").writerows(grid)
        return stream.getvalue()

    def to_latex(self) -> str:
        """A tabular that needs no package."""
        symbols = {
            "\N{INFINITY}": "infty",
            "\N{UPWARDS ARROW}": "uparrow",
            "\N{DOWNWARDS ARROW}": "downarrow",
        }

        def escape(text: str) -> str:
            return escaping.latex(text).translate({ord(c): f"$\\{n}$" for c, n in symbols.items()})

        def show(cell: _Cell) -> str:
            text = f"\\textbf{{{escape(cell.text)}}}" if cell.best else escape(cell.text)
            return text + "$^\\dagger$" * cell.not_better

        header, *body = (" & ".join(row) + " \\\\" for row in self.grid(escape, show))
        opening = f"\\begin{{tabular}}{{l{'r' * len(self.columns)}}}"
        return "\n".join([opening, header, "\\hline", *body, "\\end{tabular}", ""])


def _plain(cell: _Cell) -> str:
    return cell.text + BEST * cell.best + NOT_BETTER * cell.not_better


def _row_cells(
    row: PrintedRow, results: Mapping[str, Mapping[str, Any] | None], ranked: Sequence[str] | None
) -> dict[str, _Cell]:
    texts, values = {}, {}
    for column, result in results.items():
        value = math.nan if result is None or result["value"] is None else float(result["value"])
        if result is None:
            texts[column] = "n.e."
        elif _text(result, "marker") or math.isnan(value):
            texts[column] = _text(result, "marker") or "inv."
        else:
            texts[column] = _number(value, row) + _text(result, "suffix")
            if row.better and (ranked is None or column in ranked):
                values[column] = value
    sign = -1 if row.better == "lower" else 1
    best = max((sign * value for value in values.values()), default=math.nan)
    uniform = math.nan if row.uniform is None else sign * row.uniform
    signed = {column: sign * values.get(column, math.nan) for column in texts}
    return {c: _Cell(text, signed[c] == best, signed[c] <= uniform) for c, text in texts.items()}


def _text(result: Mapping[str, Any], name: str) -> str:
    value = result.get(name)
    return value if isinstance(value, str) else ""


def _number(value: float, row: PrintedRow) -> str:
    if math.isinf(value):
        return ("+" if value > 0 else "-") + "\N{INFINITY}"
    return f"{value * 100 if row.percent else value:.{row.decimals}f}"
