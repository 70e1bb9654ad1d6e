"""Figures of how far the evidence can be trusted, and of bounds closing on their limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ...checks.findings import Finding
from ...estimation.estimate import Method
from ..naming import measure_of, worst_first
from .canvas import BLUE, VERDICT_STYLES, label, legend, panels

_MOST_POINTS = 1000


def ess(findings: Sequence[Finding]) -> Figure | None:
    rates = (f.rate for f in findings if f.rate and f.rate.method == Method.REWEIGHTED)
    points = sorted({(max(r.measured_ess, 1), max(r.predicted_ess, 1)) for r in rates})
    if not points:
        return None
    points = points[:: len(points) // _MOST_POINTS + 1]
    figure, (panel,) = panels(1, 3.6)
    ends = (min(*map(min, points), 100) / 2, max(*map(max, points), 100) * 2)
    panel.loglog(ends, ends, color="0.75", linewidth=0.8)
    panel.loglog(*zip(*points, strict=True), "o", fillstyle="none", color=BLUE)
    panel.axhline(100, color="0.4", linestyle=":")
    panel.axvline(100, color="0.4", linestyle=":")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 300 * ends[0] else (1,)))
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_formatter("")
    panel.set(xlim=ends, ylim=ends, xlabel="measured (Kish)", ylabel="predicted", aspect=1)
    return figure


def drift(findings: Sequence[Finding]) -> Figure | None:
    steps = sum((Counter(finding.steps) for finding in findings), Counter[int]())
    if not steps:
        return None
    figure, (panel,) = panels(1, 2.6)
    panel.bar(list(steps), list(steps.values()), color=BLUE)
    panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panel.set(xlabel="steps", ylabel="differences")
    return figure


def settling(findings: Sequence[Finding]) -> Figure | None:
    chosen = [finding for finding in findings if finding.rate]
    return _closing(chosen, "draws", "lower bound", "upper bound")


def sampler_checks(findings: Sequence[Finding]) -> Figure | None:
    chosen = [finding for finding in findings if finding.sampler]
    return _closing(
        chosen, "tokens", "the distance is at least", "as an alternative, it is at most"
    )


def _closing(findings: Sequence[Finding], unit: str, *names: str) -> Figure | None:
    if not (drawn := sorted((one for one in findings if one.progress), key=worst_first)):
        return None
    figure, axes = panels(len(drawn), 2.9, columns=2)
    for panel, finding in zip(axes, drawn, strict=False):
        _draw(panel, finding, *names)
        panel.set_xlabel(unit)
    legend(figure, axes)
    return figure


def _draw(panel: Axes, finding: Finding, lower_name: str, upper_name: str) -> None:
    counts, lowers, uppers = zip(*finding.progress, strict=True)
    colour, marker = VERDICT_STYLES[finding.verdict]
    panel.fill_between(counts, lowers, uppers, color=colour, alpha=0.15, linewidth=0)
    panel.plot(counts, uppers, "--", color="0.3", linewidth=1.2, label=upper_name)
    panel.plot(counts, lowers, ":", color="0.3", linewidth=1.5, label=lower_name)
    panel.axhline(limit := finding.limit or 0, color="k", linewidth=1.5, label="limit")
    ends = lowers[-1], uppers[-1]
    nearer = min(ends, key=lambda bound: abs(bound - limit))
    panel.plot([counts[-1]], [nearer], marker, color=colour, markersize=8, label=finding.verdict)
    # The first bounds span everything, and would flatten the part that decides.
    low, high = min(0, limit, *ends), max(0, limit, *ends)
    room = 0.8 * (high - low) or 1
    bottom, top = max(low - room, min(low, *lowers)), min(high + room, max(high, *uppers))
    margin = 0.06 * (top - bottom) or 1
    panel.set(xlim=(0, 1.04 * counts[-1]), ylim=(bottom - margin, top + margin))
    title = f"{label(measure_of(finding), 60)}\n{label(finding.label or finding.test, 60)}"
    panel.set_title(title, loc="left", fontsize=9)
