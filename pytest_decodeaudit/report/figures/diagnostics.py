"""Figures of how far the evidence can be trusted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ...checks.findings import Finding
from ...estimation.estimate import Method
from .canvas import BLUE, panels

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
