"""The table that opens a report: a row for each audit and measure, with decoders across."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..checks.findings import Finding, said
from ..common.reasons import Code, counted
from .naming import RANK, audit_titles, decoder_order, is_rough, measure_of, worst_first
from .room import clipped
from .schema import Report, function_of

# These end a test before it has measured what it meant to.
_STOPPERS = ("evidence", "label_mass", "test", "skipped")
# A table of so few decoders also takes the audits that have only some of them.
_NARROW = 4
_LIMIT_DIGITS = 6


@dataclass(frozen=True)
class Cell:
    verdict: str
    value: str = ""  # with its limit
    remark: str = ""  # its bounds, and what it is the worst of

    @property
    def lines(self) -> list[str]:
        return [f"{self.verdict} {self.value}".strip(), *self.remark.split("; ")]


@dataclass(frozen=True)
class GridRow:
    label: str
    cells: dict[str, Cell]  # by decoder

    @property
    def rank(self) -> int:
        return min(RANK[cell.verdict] for cell in self.cells.values())


@dataclass(frozen=True)
class AuditRows:
    title: str
    rows: list[GridRow]  # those that block first

    @property
    def decoders(self) -> frozenset[str]:
        return frozenset(decoder for row in self.rows for decoder in row.cells)


@dataclass(frozen=True)
class Grid:
    decoders: list[str]  # "" for audits that take none
    audits: list[AuditRows]

    def in_parts(self, columns: int) -> Iterator[Grid]:
        for start in range(0, len(self.decoders), columns):
            decoders, audits = self.decoders[start : start + columns], []
            for audit in self.audits:
                if rows := [row for row in audit.rows if row.cells.keys() & decoders]:
                    audits.append(AuditRows(audit.title, rows))
            yield Grid(decoders, audits)


def grids(report: Report) -> list[Grid]:
    """Audits of the same decoders share one. Those that block come first."""
    by_audit: dict[str, list[Finding]] = defaultdict(list)
    for finding in (*report.findings, *_of_tests_themselves(report)):
        by_audit[function_of(finding.test)].append(finding)
    every = [finding for findings in by_audit.values() for finding in findings]
    # One model or task is named above the table.
    axes = [a for a in ("model", "task") if len({getattr(f, a) for f in every} - {None}) > 1]
    titles = audit_titles(report)
    audits = [AuditRows(titles[name], _rows(some, axes)) for name, some in by_audit.items()]
    widest_first = sorted(dict.fromkeys(audit.decoders for audit in audits), key=len, reverse=True)
    shared: dict[frozenset[str], list[AuditRows]] = defaultdict(list)
    for audit in sorted(audits, key=lambda audit: audit.rows[0].rank):
        fitting = (
            decoders
            for decoders in widest_first
            if decoders == audit.decoders
            or (decoders > audit.decoders and len(decoders) <= _NARROW)
        )
        shared[next(fitting)].append(audit)
    return [Grid(decoder_order(decoders), some) for decoders, some in shared.items()]


def _of_tests_themselves(report: Report) -> Iterator[Finding]:
    """A test may block though its findings pass, and must not then look green."""
    failing = {finding.test for finding in report.findings if finding.verdict != "PASS"}
    verdicts = {blocker.test: blocker.verdict for blocker in report.blockers}
    for test in report.tests:
        is_skipped = test.is_audit and test.outcome == "skipped"
        if test.id not in failing and (test.id in verdicts or is_skipped):
            yield Finding(
                **test.model_dump(include={"model", "task", "decoder"}),
                test=test.id,
                check="test" if test.id in verdicts else "skipped",
                verdict=verdicts.get(test.id, "INCONCLUSIVE"),
                reasons=said([]),
            )


def _rows(findings: Sequence[Finding], axes: Sequence[str]) -> list[GridRow]:
    Cells = dict[str, list[Finding]]
    rows: dict[tuple[str, ...], dict[tuple[str, bool | None], Cells]] = defaultdict(dict)
    for finding in sorted(findings, key=lambda finding: finding.check in _STOPPERS):
        measures = rows[tuple(filter(None, (getattr(finding, axis) for axis in axes)))]
        key, decoder = (measure_of(finding), finding.is_floor), finding.decoder or ""
        if finding.check in _STOPPERS:
            # It takes the place of the first measure that its test did not reach.
            tests = {k: {f.test for f in cells.get(decoder, ())} for k, cells in measures.items()}
            unreached = (k for k in measures if finding.test not in tests[k])
            key = next(unreached, ("the rest of the test" if measures else "", None))
        measures.setdefault(key, {}).setdefault(decoder, []).append(finding)
    listed = [
        GridRow(
            ", ".join(filter(None, [*subject, measure])),
            {decoder: _cell(some) for decoder, some in cells.items()},
        )
        for subject, measures in sorted(rows.items())
        for (measure, _), cells in measures.items()
    ]
    return sorted(listed, key=lambda row: row.rank)


def _cell(findings: Sequence[Finding]) -> Cell:
    worst = min(findings, key=worst_first)
    if worst.check == "skipped":
        return Cell("skipped")
    value, bounds = _figures(worst)
    among = ""
    if worst.verdict == "PASS" and worst.limit is None:  # none is worse than another
        tiers = ", ".join(dict.fromkeys(one.tier for one in findings if one.tier))
        bounds = f"tier: {tiers}" if tiers else ""
        among = f"all {len(findings):,} cases" if len(findings) > 1 else ""
    elif len(findings) > 1:
        which = worst.group or worst.mapping
        among = f"worst of {len(findings):,}" + (f": {clipped(which, 20)}" if which else "")
    return Cell(worst.verdict, value, "; ".join(filter(None, [bounds, _sides(worst), among])))


def _sides(finding: Finding) -> str:
    for reason in (*finding.reasons.message, *finding.reasons.details):
        if Code.BOTH_FIGURES.is_of(reason):
            return "baseline {baseline}, candidate {candidate}".format_map(reason.params)
        if Code.BOTH_SO_FAR.is_of(reason):
            return "baseline about {baseline}; candidate about {candidate}".format_map(
                reason.params
            )
    return ""


def _figures(finding: Finding) -> tuple[str, str]:
    """Its value with its limit, and its bounds."""
    if finding.check == "ess" and finding.rate:
        return f"{finding.rate.ess:,.0f}", ""
    if finding.check in _STOPPERS:
        return "", "no result"
    if (limit := finding.limit) is None:
        return "", ""
    figures = finding.lower, finding.upper, finding.value
    lower, upper, value = (_number(figure, limit) for figure in figures)
    digits = max(_LIMIT_DIGITS, *(_digits(figure or 0, limit) for figure in figures))
    side = {True: "min", False: "max", None: "limit"}[finding.is_floor]
    allowed = f"({side} {limit:.{digits}g})"
    if finding.sampler:
        tokens = f"{finding.sampler.tokens:,} tokens"
        if finding.verdict == "PASS":
            return f"no alternative beyond {limit:g}", tokens
        return f"{f'{lower} or more' if lower else 'unknown'} {allowed}", tokens
    if finding.rate and is_rough(finding):
        return (
            f"{lower} to {upper} {allowed}",
            f"bounds after {counted(finding.rate.draws, 'draw')}",
        )
    if finding.value is None and not finding.rate:
        return f"{lower} to {upper} {allowed}", ""
    bounds = f"bounds {lower}, {upper}" if lower else ""
    if bounds and finding.lower == finding.upper:
        bounds = "exact" if finding.rate else ""
    return f"{value or 'unknown'} {allowed}", bounds


def _number(value: float | None, limit: float) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return "" if value is None else f"{value + 0:.{_digits(value, limit)}g}"


def _digits(value: float, limit: float) -> int:
    """Enough to tell the value from the limit."""
    enough = (n for n in range(3, 18) if value == limit or f"{value:.{n}g}" != f"{limit:.{n}g}")
    return next(enough, 3)
