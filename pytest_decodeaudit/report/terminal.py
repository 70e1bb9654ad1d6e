"""The report for a terminal."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from tabulate import tabulate

from ..checks.findings import Table
from ..common.escaping import printable
from . import summary
from .causes import Cause, causes
from .grid import Grid, GridRow, grids
from .room import capped, clipped, more
from .schema import Report
from .tables import tables
from .terms import Glossary

_ITEMS, _GRIDS, _AUDITS, _ROWS = 20, 30, 30, 8
_LABEL_WIDTH, _LEAST_WIDTH, _GAP = 34, 110, 3


def terminal(report: Report) -> str:
    """All but the headline, which is printed last and in colour."""
    glossary, blocking = Glossary(), capped(causes(report), _ITEMS)

    def explained(text: str, *ours: str) -> str:
        terms = glossary.new_in(*ours or [text])
        return "\n".join([text, *(f"  * {term}: {meaning}" for term, meaning in terms)])

    parts = capped([part for grid in grids(report) for part in _fitted(grid)], _GRIDS)
    sections = [
        "\n".join(filter(None, [summary.decision(report), summary.audited(report)])),
        explained("\n\n".join([*map(_grid, parts.shown), *more(parts.left_out, "tables")])),
        "What blocks it" if blocking.shown else "",
        *(explained(_reason(one), one.lead.verdict, *one.sentences) for one in blocking.shown),
        *more(blocking.left_out, "reasons"),
        _where_the_completions_are(report),
        explained(_listed("Notes", summary.notes(report))),
        *(explained(format_table(table)) for table in tables(report)),
        _listed("Presets", [f"{name} = {steps}" for name, steps in report.decoders.items()]),
        _listed("Files", [f"Read {file}" for file in report.files]),
        summary.evidence_line(report) if report.evidence else "",
    ]
    return printable("\n\n".join(filter(None, sections)))


def format_table(table: Table) -> str:
    header, *rows = ([printable(cell) for cell in row] for row in table.rows)
    return f"{printable(table.title)}\n{tabulate(rows, header, disable_numparse=True)}"


def _listed(title: str, lines: Sequence[str]) -> str:
    shown, left_out = capped(lines, _ITEMS)
    return "\n  ".join([title, *shown, *more(left_out, title.lower())]) if lines else ""


def _where_the_completions_are(report: Report) -> str:
    if any(finding.exhibit for finding in report.findings):
        return "The HTML report (--audit-report=FILE.html) shows the offending completions whole."
    is_withheld = report.run.private and report.blockers
    return "Prompts and completions are withheld, under --audit-private." if is_withheld else ""


def _reason(reason: Cause) -> str:
    lead = reason.lead
    lines = [reason.subject, reason.message, *reason.details, *lead.examples, reason.others]
    lines += [f"Next: {lead.remedy}"] if lead.remedy else []
    body = textwrap.indent("\n".join(filter(None, lines)), "  ")
    return f"{lead.verdict} {reason.heading}\n{body}"


def _width(grid: Grid, decoder: str) -> int:
    cells = [row.cells.get(decoder) for audit in grid.audits for row in audit.rows[:_ROWS]]
    texts = [text for cell in cells if cell for text in cell.lines]
    return max(map(len, [decoder, *texts])) + _GAP


def _fitted(grid: Grid) -> Iterator[Grid]:
    room = max(shutil.get_terminal_size().columns, _LEAST_WIDTH) - _LABEL_WIDTH
    return grid.in_parts(max(room // max(_width(grid, one) for one in grid.decoders), 1))


def _grid(grid: Grid) -> str:
    widths = [_LABEL_WIDTH + _GAP, *(_width(grid, decoder) for decoder in grid.decoders)]

    def line(texts: Sequence[str]) -> str:
        return "".join(
            text.ljust(width) for text, width in zip(texts, widths, strict=True)
        ).rstrip()

    lines = [line(["", *grid.decoders])] if any(grid.decoders) else []
    audits = capped(grid.audits, _AUDITS)
    for audit in audits.shown:
        rows = capped(audit.rows, _ROWS)
        lines.append(audit.title)
        lines += filter(None, (line(one) for row in rows.shown for one in _lines(row, grid)))
        lines += [f"  {text}" for text in more(rows.left_out, "rows")]
    return "\n".join([*lines, *more(audits.left_out, "audits")])


def _lines(row: GridRow, grid: Grid) -> Iterator[Sequence[str]]:
    label = clipped(printable(row.label), 200)
    wrapped = textwrap.wrap(label, _LABEL_WIDTH, initial_indent="  ", subsequent_indent="    ")
    cells = (row.cells.get(decoder) for decoder in grid.decoders)
    columns = [cell.lines if cell else [] for cell in cells]
    return zip_longest(wrapped, *columns, fillvalue="")
