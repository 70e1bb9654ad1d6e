"""The tables of what a run measured, beyond its checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ..checks.findings import Measurement, Table
from .naming import decoder_order
from .schema import Report

_METRICS = ("accuracy", "expected_return", "label_sensitivity")


def tables(report: Report) -> Iterator[Table]:
    for task in sorted({str(m.task) for m in report.measurements}):
        yield _return_table(report, task)
    yield from (finding.table for finding in report.findings if finding.table)


def _return_table(report: Report, task: str) -> Table:
    cells: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for measurement in report.measurements:
        if measurement.task == task:
            cells[str(measurement.model), str(measurement.decoder)].append(measurement)
    measured = {name for cell in cells.values() for m in cell for name in m.metrics}
    metric = next((name for name in _METRICS if name in measured), _METRICS[-1])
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
        if metric == "accuracy":
            title += f"; guessing gives {controls['uniform_return']:.3f}"
        else:
            title += "; optimum {optimal_return:.3f}, uniform {uniform_return:.3f}".format(
                **controls
            )
    return Table(title=title, rows=[["decoder", *models], *rows])


def _cell(measurements: Sequence[Measurement], metric: str) -> str:
    spans = [m.metrics[metric] for m in measurements if metric in m.metrics]
    if not spans:
        return ""
    lows, highs = zip(*spans, strict=True)
    mean = f"{fmean(lows):.3f}" + (f"..{fmean(highs):.3f}" if lows != highs else "")
    return f"{mean} [{min(lows):.3f}, {max(highs):.3f}]"
