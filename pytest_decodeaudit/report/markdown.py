"""The report for a pull request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..common.escaping import code_spans, markdown
from ..common.reasons import some
from . import summary
from .causes import Cause, causes
from .grid import Cell, Grid, grids
from .room import capped, clipped, more
from .schema import Report
from .tables import tables
from .terms import Glossary

_ITEMS, _COLUMNS = 10, 6
# GitHub refuses a comment of more than 65,536 characters; a reader gives up well before.
_GRID_CHARACTERS, _TABLE_CHARACTERS = 14_000, 8_000


def to_markdown(report: Report) -> str:
    verdict, counts = summary.verdict(report), summary.counts_line(report)
    glossary, blocking = Glossary(), capped(causes(report), _ITEMS)

    def explained(text: str) -> str:
        terms = " ".join(f"*{term}:* {meaning}" for term, meaning in glossary.new_in(text))
        return f"{text}\n\n> {terms}" if terms else text

    parts = [part for grid in grids(report) for part in grid.in_parts(_COLUMNS)]
    others = (_table(table.title or "Table", table.rows) for table in tables(report))
    expansions = [f"{name} = {steps}" for name, steps in report.decoders.items()]
    sections = [
        f"## {verdict}",
        _text(f"{summary.decision(report)} {summary.audited(report)}", 1000),
        explained(_within(_GRID_CHARACTERS, map(_grid, parts))),
        "### What blocks it" if blocking.shown else "",
        *(explained(_reason(reason)) for reason in blocking.shown),
        *more(blocking.left_out, "reasons"),
        explained(_bullets("Notes", summary.notes(report))),
        explained(_within(_TABLE_CHARACTERS, others)),
        _bullets("Files", list(map(str, report.files))),
        _bullets("Presets", expansions),
        _text(f"{counts} {summary.evidence_line(report)}", 1000),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def to_step_summary(report: Report) -> str:
    """Verdicts and row ids alone. Nobody asked for this page, and any message may quote a row."""
    verdict, counts = summary.verdict(report), summary.counts_line(report)
    parts = [part for grid in grids(report) for part in grid.in_parts(_COLUMNS)]
    sections = [
        f"## {verdict}",
        _text(f"{summary.decision(report)} {summary.audited(report)}", 1000),
        _within(_GRID_CHARACTERS, (_grid(part, with_fields=False) for part in parts)),
        _bullets("What blocks it", list(map(_without_quotes, causes(report)))),
        _text(counts, 1000),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _without_quotes(reason: Cause) -> str:
    lead = reason.lead
    if not lead.test and lead.subject == "the run":
        return f"{lead.verdict} {lead.message}"
    exhibits = [finding.exhibit for finding in reason.findings if finding.exhibit]
    ids = list(dict.fromkeys(f"{row.id:.60}" for one in exhibits for row in one.rows))
    subject = f", for {reason.subject}" if reason.subject else ""
    rows = f" Rows: {some(ids)}." if ids else ""
    return f"{lead.verdict} {reason.heading}{subject}.{rows} The log says why."


def _text(text: str, most: int = 400) -> str:
    return markdown(clipped(text.strip(), most))


def _said(sentence: str, most: int = 400) -> str:
    pieces = code_spans(clipped(sentence.strip(), most))
    return "".join(f"`{piece}`" if is_code else markdown(piece) for piece, is_code in pieces)


def _reason(reason: Cause) -> str:
    lead = reason.lead
    subject = f", for {_text(reason.subject, 200)}" if reason.subject else ""
    sentences = map(_said, [reason.message, *reason.details[:2]])
    lines = [*sentences, *map(_text, [*lead.examples, reason.others])]
    bullets = [f"- {line}" for line in lines if line]
    bullets += [f"- **Next:** {_said(lead.remedy, 600)}"] if lead.remedy else []
    return "\n".join([f"**{lead.verdict}** {_text(reason.heading)}{subject}", "", *bullets])


def _bullets(title: str, lines: Sequence[str]) -> str:
    shown, left_out = capped(lines, _ITEMS)
    items = [*map(_said, shown), *more(left_out, title.lower())]
    return "\n".join([f"### {title}", "", *(f"- {item}" for item in items)]) if lines else ""


# What comes before a table's rows, and those rows.
_Lines = tuple[str, list[str]]


def _grid(grid: Grid, with_fields: bool = True) -> _Lines:
    def label(text: str) -> str:
        return text if with_fields else text.partition(" where ")[0]

    header = ["Audit", "Measure", *(_text(decoder) or "Result" for decoder in grid.decoders)]
    rows = [
        [_text(audit.title) if at == 0 else "", _text(label(row.label), 200)]
        + [_cell(row.cells.get(decoder), with_fields) for decoder in grid.decoders]
        for audit in grid.audits
        for at, row in enumerate(audit.rows)
    ]
    return _head(header), list(map(_row, rows))


def _cell(cell: Cell | None, with_remark: bool) -> str:
    if cell is None:
        return ""
    verdict = cell.verdict if cell.verdict == "PASS" else f"**{cell.verdict}**"
    remark = f"; {_text(cell.remark)}" if cell.remark and with_remark else ""
    return f"{verdict} {_text(cell.value)}".strip() + remark


def _table(title: str, rows: list[list[str]]) -> _Lines:
    header, *body = ([markdown(cell) for cell in row] for row in rows)
    return f"**{_text(title)}**\n\n{_head(header)}", list(map(_row, body))


def _head(header: Sequence[str]) -> str:
    return f"{_row(header)}\n{_row(['---'] * len(header))}"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _within(room: int, parts: Iterator[_Lines]) -> str:
    """As many of the tables' rows as fit, in their order."""
    written, left_out = [], 0
    for head, rows in parts:
        room, kept = room - len(head), []
        for row in rows:
            if (room := room - len(row)) >= 0:
                kept.append(row)
        left_out += len(rows) - len(kept)
        written += ["\n".join([head, *kept])] if kept else []
    return "\n\n".join([*written, *more(left_out, "rows")])
