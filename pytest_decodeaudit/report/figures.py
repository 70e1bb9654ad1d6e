"""The figures of the HTML report, each made only if the run measured what it shows."""

from __future__ import annotations

import base64
import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..checks.findings import Finding, Measurement
from ..common.escaping import printable
from ..decoders.ranges import DecoderRange
from ..transfer.estimators import Method
from . import summary
from .schema import Report

_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a $ in a name is text
    "svg.hashsalt": "decodeaudit",
}
_VERDICT_COLOURS = {"PASS": "#1a7f37", "FAIL": "#cf222e", "INCONCLUSIVE": "#9a6700"}
_MARKERS = "os^vD<>P*X"
_WIDTH = 10
_MOST_PANELS = 12
_MOST_ROWS = 40


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    source: str  # a data URL


def pictures(report: Report) -> list[Picture]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            Picture(title, caption, _data_url(f)) for title, caption, f in _figures(report) if f
        ]


def _figures(report: Report) -> Iterator[tuple[str, str, Figure | None]]:
    measured = report.measurements
    yield (
        "Return shift per mapping",
        "Return under the decoder minus return under raw sampling. Each mark is one label "
        "mapping; a range shows its worst case.",
        _shifts([m for m in measured if "return_shift" in m.metrics]),
    )
    yield (
        "Expected return",
        "Mean over mappings; a range shows its worst case.",
        _heat_map(measured, "expected_return", "viridis", "{:.2f}"),
    )
    yield (
        "Censoring",
        "Share of decisions in which the decoder leaves no optimal action; mean over mappings.",
        _heat_map(measured, "optimal_action_censor_rate", "Reds", "{:.0%}"),
    )
    yield (
        "Threshold curves",
        "Expected return across each declared range, with one line for each mapping.",
        _curves([m for m in measured if m.curve]),
    )
    yield (
        "Rates against their limits",
        (
            "Estimate and bounds, coloured by verdict, with those that block first. The "
            "black bar is the limit."
        ),
        _rates(summary.judged_rates(report)),
    )
    yield (
        "Predicted against measured ESS",
        "Reweighted rates. The dotted lines are the screen at 100.",
        _ess(report.findings),
    )
    yield (
        "Drift in half-precision steps",
        "How far the difference between two options moved, over all compared decisions.",
        _drift(report.findings),
    )


def _data_url(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _panels(count: int, height: float, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    shown = min(count, _MOST_PANELS)
    columns = 2 if shown == 4 else min(shown, 3)
    rows = math.ceil(shown / columns)
    figure = Figure((_WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    for spare in axes[shown:]:
        spare.remove()
    if count > shown:
        figure.suptitle(f"The first {shown} of {count}; the JSON report has all")
    return figure, axes[:shown]


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    handles = {
        name: h for a in axes for h, name in zip(*a.get_legend_handles_labels(), strict=True)
    }
    if len(handles) <= len(_MARKERS):
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False
        )


def _shifts(measured: Sequence[Measurement]) -> Figure | None:
    if not measured:
        return None
    groups: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for m in measured:
        groups[f"{m.model}, {m.task}"][str(m.mapping)].append(m)
    decoders = summary.decoder_order(m.decoder for m in measured)
    mappings = sorted({str(m.mapping) for m in measured})
    figure, axes = _panels(len(groups), 1.1 + 0.2 * len(decoders), share_y=True)
    for panel, (title, by_mapping) in zip(axes, groups.items(), strict=False):
        panel.axvline(0, color="0.75", linewidth=0.8)
        for mapping, points in by_mapping.items():
            at = mappings.index(mapping) % len(_MARKERS)
            shifts = [m.metrics["return_shift"][0] for m in points]
            rows = [decoders.index(str(m.decoder)) for m in points]
            panel.plot(
                shifts,
                rows,
                _MARKERS[at],
                color=f"C{at}",
                fillstyle="none",
                markersize=5,
                label=mapping,
            )
        panel.set(title=title, xlabel="return shift", ylim=(len(decoders) - 0.5, -0.5))
        panel.set_yticks(range(len(decoders)), decoders)
    _legend(figure, axes)
    return figure


def _heat_map(
    measured: Sequence[Measurement], metric: str, colours: str, form: str
) -> Figure | None:
    cells: dict[tuple[str, str], list[float]] = defaultdict(list)
    for m in measured:
        if metric in m.metrics:
            cells[str(m.decoder), f"{m.model}\n{m.task}"].append(m.metrics[metric][0])
    if not cells:
        return None
    rows = summary.decoder_order(decoder for decoder, _ in cells)
    columns = sorted({column for _, column in cells}, key=lambda name: name.split("\n")[::-1])
    grid = np.array([[fmean(cells.get((r, c), [math.nan])) for c in columns] for r in rows])
    figure = Figure((max(_WIDTH, 3 + len(columns)), 0.8 + 0.26 * len(rows)), layout="constrained")
    panel = figure.subplots()
    image = panel.pcolormesh(grid, cmap=colours, edgecolors="white", linewidth=0.5)
    if form.endswith("%}"):
        image.set_clim(0, 1)
    for (row, column), value in np.ndenumerate(grid):
        if not math.isnan(value):
            dark = sum(image.cmap(image.norm(value))[:3]) < 1.5
            panel.text(
                column + 0.5,
                row + 0.5,
                form.format(value),
                ha="center",
                va="center",
                color="w" if dark else "k",
            )
    panel.set_xticks(np.arange(len(columns)) + 0.5, columns)
    panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
    panel.invert_yaxis()
    return figure


def _curves(measured: Sequence[Measurement]) -> Figure | None:
    groups: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for m in measured:
        groups[f"{m.model}, {m.task}", str(m.decoder)].append(m)
    if not groups:
        return None
    mappings = sorted({str(m.mapping) for m in measured})
    figure, axes = _panels(len(groups), 2.4)
    for panel, ((title, decoder), curves) in zip(axes, groups.items(), strict=False):
        kind = DecoderRange.parse(decoder).kind
        for m in curves:
            style = "default" if kind == "temp" else "steps-mid"
            colour = f"C{mappings.index(str(m.mapping)) % len(_MARKERS)}"
            panel.plot(
                *zip(*m.curve, strict=True),
                drawstyle=style,
                color=colour,
                linewidth=1.2,
                label=m.mapping,
            )
        panel.set(title=title, xlabel=decoder, ylabel="return")
    _legend(figure, axes)
    return figure


def _rates(findings: Sequence[Finding]) -> Figure | None:
    # A score on a larger scale would squeeze every rate into a dot. The table has it.
    findings = [f for f in findings if all(abs(x or 0) <= 1 for x in (f.lower, f.upper, f.limit))]
    if not findings:
        return None
    shown = sorted(findings, key=lambda finding: finding.verdict == "PASS")[:_MOST_ROWS]
    figure, (panel,) = _panels(1, 0.9 + 0.36 * len(shown))
    for row, finding in enumerate(shown):
        colour = _VERDICT_COLOURS[finding.verdict]
        panel.plot(
            np.array([finding.lower, finding.upper], float), [row, row], color=colour, linewidth=2.5
        )
        panel.plot(np.array([finding.value], float), [row], "o", color=colour)
        panel.plot(np.array([finding.limit], float), [row], "k|", markersize=14, markeredgewidth=2)
    labels = [f"{f.label[:70]}\n{printable(str(f.name))[:60]}: {f.verdict}" for f in shown]
    panel.set_yticks(range(len(shown)), labels, fontsize=8)
    panel.set(ylim=(len(shown) - 0.5, -0.5), xlabel="rate or mean, or its change")
    return figure


def _ess(findings: Sequence[Finding]) -> Figure | None:
    rates = (f.rate for f in findings if f.rate and f.rate.method == Method.REWEIGHTED)
    points = sorted({(max(r.measured_ess, 1), max(r.predicted_ess, 1)) for r in rates})
    if not points:
        return None
    figure, (panel,) = _panels(1, 3.6)
    ends = (min(*map(min, points), 100) / 2, max(*map(max, points), 100) * 2)
    panel.loglog(ends, ends, color="0.75", linewidth=0.8)
    panel.loglog(*zip(*points, strict=True), "o", fillstyle="none")
    panel.axhline(100, color="0.4", linestyle=":")
    panel.axvline(100, color="0.4", linestyle=":")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 300 * ends[0] else (1,)))
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_formatter("")
    panel.set(xlim=ends, ylim=ends, xlabel="measured (Kish)", ylabel="predicted", aspect=1)
    return figure


def _drift(findings: Sequence[Finding]) -> Figure | None:
    steps = sum((Counter(finding.steps) for finding in findings), Counter[int]())
    if not steps:
        return None
    figure, (panel,) = _panels(1, 2.6)
    panel.bar(list(steps), list(steps.values()))
    panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panel.set(xlabel="steps", ylabel="differences")
    return figure
