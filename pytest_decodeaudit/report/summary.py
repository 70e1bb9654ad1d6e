"""The headline and tables that the terminal, Markdown and HTML reports share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from ..checks.findings import Finding, Measurement, Table
from ..decoders.decoder import STANDARD
from ..transfer.estimators import Method
from .schema import Blocker, Report
from .scope import is_selection, some
from .shipping import shipping_notes


def headline(report: Report) -> str:
    counts, run = Counter(finding.verdict for finding in report.findings), report.run
    audits = sum(test.is_audit for test in report.tests)
    line = (
        f"{'Gate' if run.gate else 'Audits'}: {report.verdict}. "
        f"{audits:,} audit{'s' * (audits != 1)}; findings: "
        f"{counts['PASS']:,} pass, {counts['FAIL']:,} fail, "
        f"{counts['INCONCLUSIVE']:,} inconclusive."
    )
    if skipped := sum(test.is_audit and test.outcome == "skipped" for test in report.tests):
        line += f" Skipped: {skipped:,}."
    if is_selection(run):
        line += " It covers a selection."
    if run.deselected_audits:
        line += f" Not selected: {run.deselected_audits:,}."
    if run.not_collected:
        line += f" Not collected: {some(run.not_collected)}."
    return line if run.gate else f"{line} Only --audit-gate approves a release."


def grouped_blockers(report: Report) -> list[Blocker]:
    """Blockers with one cause become one, and each kind of cause is seen before any repeats."""
    groups: dict[tuple[str, ...], list[Blocker]] = defaultdict(list)
    for blocker in report.blockers:
        groups[blocker.verdict, blocker.message, *blocker.details].append(blocker)
    seen, ranked = Counter[tuple[str, ...]](), []
    for first, *rest in groups.values():
        seen[kind := (first.verdict, *first.message.split()[:2])] += 1
        more = f" and {len(rest):,} more" if rest else ""
        ranked.append((seen[kind], first.model_copy(update={"subject": first.subject + more})))
    return [blocker for _, blocker in sorted(ranked, key=lambda pair: pair[0])]


def notes(report: Report) -> list[str]:
    smoke = [f"{f.label or f.test}: {f.message}" for f in report.findings if f.smoke]
    skips = Counter(t.reason for t in report.tests if t.is_audit and t.outcome == "skipped")
    skipped = [f"{count} {reason}" for reason, count in skips.items() if not report.run.gate]
    partial = [
        f"The log {file.path} is partial, so the gate would block. {file.partial}"
        for file in report.files
        if file.partial and not report.run.gate
    ]
    return [*skipped, *smoke, *partial, *report.notes, *shipping_notes(report)]


def evidence_line(report: Report) -> str:
    recorded = [e.label for e in report.evidence if e.status == "recorded"]
    listed = f" ({'; '.join(recorded[:6])}{'; ...' * (len(recorded) > 6)})" if recorded else ""
    cached = len(report.evidence) - len(recorded)
    loaded = f", {len(report.files)} read from files" if report.files else ""
    return f"Evidence: {cached} cached, {len(recorded)} recorded in this run{listed}{loaded}."


def decoder_order(decoders: Iterable[str | None]) -> list[str]:
    place = {decoder: at for at, decoder in enumerate(STANDARD)}
    return sorted({str(d) for d in decoders}, key=lambda d: (place.get(d, len(place)), d))


def tables(report: Report) -> Iterator[Table]:
    for task in sorted({str(m.task) for m in report.measurements}):
        yield _return_table(report, task)
    if rates := judged_rates(report):
        header = [
            "model, task, decoder",
            "measure",
            "estimate",
            "bounds",
            "limit",
            "ESS",
            "cut",
            "verdict",
        ]
        yield Table(title="Rates", rows=[header, *map(_rate_row, rates)])
    if checks := [finding for finding in report.findings if finding.sampler]:
        header = ["model, task, decoder", "distance", "tolerance", "tokens", "best fit", "verdict"]
        yield Table(title="Sampler checks", rows=[header, *map(_sampler_row, checks)])
    yield from (finding.table for finding in report.findings if finding.table)


def judged_rates(report: Report) -> list[Finding]:
    return [f for f in report.findings if f.rate and f.limit is not None]


def _rate_row(finding: Finding) -> list[str]:
    assert finding.rate
    exact = finding.rate.method == Method.EXACT
    return [
        finding.label,
        f"{finding.name}, in the population" if finding.rate.population else str(finding.name),
        "unknown" if finding.value is None else f"{finding.value:.4f}",
        "exact"
        if exact and not finding.rate.unknown
        else f"{finding.lower:.4f} to {finding.upper:.4f}",
        f"{finding.limit:g}",
        "" if exact else f"{finding.rate.ess:,.0f}",
        f"{100 * finding.rate.unfinished:.3g}%",
        finding.verdict,
    ]


def _sampler_row(finding: Finding) -> list[str]:
    assert finding.sampler
    return [
        finding.label,
        "unknown" if finding.lower is None else f"at least {finding.lower:.3f}",
        f"{finding.limit:g}",
        f"{finding.sampler.tokens:,}",
        str(finding.sampler.best_fit) if finding.sampler.fits else "none",
        finding.verdict,
    ]


def _return_table(report: Report, task: str) -> Table:
    cells: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for measurement in report.measurements:
        if measurement.task == task:
            cells[str(measurement.model), str(measurement.decoder)].append(measurement)
    has_return = any("expected_return" in m.metrics for cell in cells.values() for m in cell)
    metric = "expected_return" if has_return else "label_sensitivity"
    models = sorted({model for model, _ in cells})
    rows = [
        [decoder, *(_cell(cells.get((model, decoder), []), metric) for model in models)]
        for decoder in decoder_order(decoder for _, decoder in cells)
    ]
    figures = {e.model: e.figures for e in report.evidence if e.task == task}
    masses = [figures.get(model, {}) for model in models]
    if any("mean_label_mass" in mass for mass in masses):
        shown = "{mean_label_mass:.2f}, lowest {lowest_label_mass:.2f}"
        rows.append(
            ["label mass", *(shown.format(**m) if "mean_label_mass" in m else "" for m in masses)]
        )
    counts = sorted({len(cell) for cell in cells.values()})
    mappings = " to ".join(map(str, dict.fromkeys((counts[0], counts[-1]))))
    title = f"{task}: {metric.replace('_', ' ')}, mean [lowest, highest] over {mappings} mappings"
    if controls := next((f for f in figures.values() if "optimal_return" in f), None):
        title += "; optimum {optimal_return:.3f}, uniform {uniform_return:.3f}".format(**controls)
    return Table(title=title, rows=[["decoder", *models], *rows])


def _cell(measurements: Sequence[Measurement], metric: str) -> str:
    spans = [m.metrics[metric] for m in measurements if metric in m.metrics]
    if not spans:
        return ""
    lows, highs = zip(*spans, strict=True)
    mean = f"{fmean(lows):.3f}" + (f"..{fmean(highs):.3f}" if lows != highs else "")
    return f"{mean} [{min(lows):.3f}, {max(highs):.3f}]"
