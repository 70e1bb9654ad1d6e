"""The report for a terminal, and for a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from ..checks.findings import Table
from ..common.escaping import markdown, printable
from . import summary
from .schema import Report

_TERMINAL_ITEMS = 20
_MARKDOWN_ITEMS = 10
# GitHub refuses a comment of more than 65,536 characters; a reader gives up well before.
_MARKDOWN_TABLE_CHARACTERS = 12_000


def _capped(lines: Sequence[str], most: int) -> list[str]:
    rest = len(lines) - most
    return [
        *lines[:most],
        *[f"... and {rest:,} more; the JSON and HTML reports list all."] * (rest > 0),
    ]


def format_table(table: Table) -> str:
    header, *rows = ([printable(cell) for cell in row] for row in table.rows)
    return f"{printable(table.title)}\n{tabulate(rows, header, disable_numparse=True)}"


def terminal(report: Report) -> str:
    """All but the headline, which is printed last and in colour."""
    blockers = [
        "\n  ".join([f"{b.verdict} {b.subject}", b.message, *b.details, *filter(None, [b.remedy])])
        for b in summary.grouped_blockers(report)
    ]
    sections = [
        *map(format_table, summary.tables(report)),
        "\n".join(f"{name} = {steps}" for name, steps in report.decoders.items()),
        "\n".join(_capped(summary.notes(report), _TERMINAL_ITEMS)),
        "\n".join(_capped(blockers, _TERMINAL_ITEMS)),
        "\n".join(_capped([f"Read {file}" for file in report.files], _TERMINAL_ITEMS)),
        summary.evidence_line(report) if report.evidence else "",
    ]
    return printable("\n\n".join(filter(None, sections)))


def to_markdown(report: Report) -> str:
    verdict, _, counts = summary.headline(report).partition(". ")
    blockers = [
        markdown(
            f"{b.verdict} {b.subject}: {b.message} {b.remedy or ' '.join(b.details[:1])}"[:600]
        )
        for b in summary.grouped_blockers(report)
    ]
    notes = [markdown(note[:400]) for note in summary.notes(report)]
    expansions = [markdown(f"{name} = {steps}") for name, steps in report.decoders.items()]
    sections = [
        f"## {verdict}",
        markdown(f"{counts} {summary.evidence_line(report)}"),
        _bullets("What blocks it", blockers),
        *_markdown_tables(report),
        _bullets("Notes", notes),
        _bullets("Files", [markdown(str(file)) for file in report.files]),
        _bullets("Presets", expansions),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _bullets(title: str, lines: Sequence[str]) -> str:
    items = "\n".join(f"- {line}" for line in _capped(lines, _MARKDOWN_ITEMS))
    return f"### {title}\n\n{items}" if lines else ""


def _markdown_tables(report: Report) -> Iterator[str]:
    room = _MARKDOWN_TABLE_CHARACTERS
    for table in summary.tables(report):
        header, *rows = ([markdown(cell) for cell in row] for row in table.rows)
        body = tabulate(rows, header, "github", disable_numparse=True)
        fits = len(body) <= room
        room -= len(body) * fits
        yield f"**{markdown(table.title or 'Table')}**"
        yield body if fits else "See the HTML report."
