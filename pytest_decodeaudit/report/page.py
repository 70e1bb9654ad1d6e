"""The report as one HTML page, with no scripts and no other files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import jinja2

from ..checks.shown import FailingExamples, ShownDraw, ShownRow
from ..common.escaping import code_spans
from . import summary
from .causes import causes
from .figures import pictures
from .grid import grids
from .naming import RANK
from .room import EXAMPLE_BYTES, Capped, capped, clipped, rows_that_fit
from .schema import Report
from .tables import tables
from .terms import Glossary

MOST_BYTES = 4_900_000
_COLUMNS = 5
# Control characters, and those that turn the text around.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def to_html(report: Report) -> str:
    """Every list is cut shorter and shorter, until the page is small enough."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clipped": clipped,
        "spans": code_spans,
        "pieces": _pieces,
        "steps": _steps,
    }
    template = environment.from_string(
        files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    )
    verdict, _, counts = summary.headline(report).partition(". ")
    contents = {
        "report": report,
        "verdict": verdict,
        "counts": counts,
        "summary": summary,
        "grids": [part for grid in grids(report) for part in grid.in_parts(_COLUMNS)],
        "reasons": causes(report),
        "notes": summary.notes(report),
        "pictures": pictures(report),
        "tables": list(tables(report)),
        "findings": sorted(report.findings, key=lambda finding: RANK[finding.verdict]),
    }
    share = 1.0
    while True:
        page = template.render(contents, glossary=Glossary(), room=_Room(report, share))
        if len(page.encode()) <= MOST_BYTES or share == 0:
            return page
        share = share / 2 if share > 0.001 else 0


class _Room:
    """How much a page may show, as a share of the usual amount."""

    def __init__(self, report: Report, share: float) -> None:
        self._share = share
        exhibits = [finding.exhibit for finding in report.findings if finding.exhibit]
        counts = rows_that_fit(exhibits, int(EXAMPLE_BYTES * share))
        self._rows = dict(zip(map(id, exhibits), counts, strict=True))

    def of(self, items: Sequence[Any], usually: int) -> Capped[Any]:
        return capped(items, int(usually * self._share))

    def rows_of(self, exhibit: FailingExamples) -> list[ShownRow]:
        return exhibit.rows[: self._rows[id(exhibit)]]


def _visible(value: Any) -> Any:
    if type(value) is not str:  # markup is a subclass
        return value
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], value.replace("\r\n", "\n"))


def _steps(decoder: str) -> list[str]:
    """A long id may wrap after its engine, and after each step."""
    return re.split("(?<=[:+])", decoder)


def _pieces(draw: ShownDraw) -> Iterator[tuple[str, bool]]:
    """The completion in pieces, and whether each is marked."""
    done = 0
    for start, end, _ in sorted(draw.marks):
        if (start := max(start, done)) < end:
            yield draw.completion[done:start], False
            yield draw.completion[start:end], True
            done = end
    yield draw.text[done:], False
