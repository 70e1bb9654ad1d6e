"""Figures of the exact outcomes of environments and multiple-choice tasks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ...checks.findings import Measurement
from ...decoders.ranges import DecoderRange
from ..naming import decoder_order
from ..schema import Report
from .canvas import MARKERS, SERIES, WIDTH, label, legend, panels, say_left_out

_MOST_ROWS, _MOST_COLUMNS = 40, 8
# An axis spans at least this much, so that a trifle does not fill it.
_LEAST_REACH = 0.1


def shifts(measured: Sequence[Measurement]) -> Figure | None:
    measured = [m for m in measured if "return_shift" in m.metrics]
    decoders = decoder_order(m.decoder for m in measured)[:_MOST_ROWS]
    if not (measured := [m for m in measured if m.decoder in decoders]):
        return None
    groups: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for m in measured:
        groups[f"{m.model}, {m.task}"][str(m.mapping)].append(m)
    mappings = sorted({str(m.mapping) for m in measured})
    reach = 1.1 * max(_LEAST_REACH, *(abs(m.metrics["return_shift"][0]) for m in measured))
    figure, axes = panels(len(groups), 1.4 + 0.2 * len(decoders))
    for panel, (title, by_mapping) in zip(axes, groups.items(), strict=False):
        panel.axvline(0, color="0.75", linewidth=0.8)
        for mapping, points in by_mapping.items():
            at = mappings.index(mapping) % len(MARKERS)
            gains = [m.metrics["return_shift"][0] for m in points]
            rows = [decoders.index(str(m.decoder)) for m in points]
            panel.plot(
                gains,
                rows,
                MARKERS[at],
                color=SERIES[at % len(SERIES)],
                fillstyle="none",
                markersize=5,
                label=mapping,
            )
        name = "accuracy" if "accuracy" in points[0].metrics else "return"
        panel.set(title=label(title, 40), xlabel=f"{name}, less that of raw", xlim=(-reach, reach))
        panel.set(ylim=(len(decoders) - 0.5, -0.5))
        panel.set_yticks(range(len(decoders)), decoders)
        panel.tick_params(labelleft=panel.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    legend(figure, axes)
    return figure


def outcomes(report: Report) -> Figure | None:
    """Each task is shaded over all that it could give, so that like values look alike."""
    means = _means(report.measurements, "expected_return")
    controls = {e.task: e.figures for e in report.evidence if "optimal_return" in e.figures}
    shades = {}
    for cell, value in means.items():
        if known := controls.get(cell.task):
            of_task = (other for place, other in means.items() if place.task == cell.task)
            lowest = min(0, known["uniform_return"], *of_task)
            shades[cell] = (value - lowest) / ((known["optimal_return"] - lowest) or 1)
    return _heat_map(means, shades, "Blues", "{:.2f}")


def censoring(measured: Sequence[Measurement]) -> Figure | None:
    means = _means(measured, "optimal_action_censor_rate")
    return _heat_map(means, means, "Oranges", "{:.0%}")


class _Place(NamedTuple):
    task: str
    model: str
    decoder: str


def _means(measured: Sequence[Measurement], metric: str) -> dict[_Place, float]:
    cells: dict[_Place, list[float]] = defaultdict(list)
    for m in measured:
        if metric in m.metrics:
            cells[_Place(str(m.task), str(m.model), str(m.decoder))].append(m.metrics[metric][0])
    return {place: fmean(values) for place, values in cells.items()}


def _heat_map(
    values: dict[_Place, float], shades: dict[_Place, float], colours: str, form: str
) -> Figure | None:
    """`shades` run from 0 to 1."""
    if not values:
        return None
    rows = decoder_order(place.decoder for place in values)[:_MOST_ROWS]
    columns = sorted({place[:2] for place in values})[:_MOST_COLUMNS]
    size = min(3.5 + 1.2 * len(columns), WIDTH), 1 + 0.26 * len(rows)
    panel = (figure := Figure(size, layout="constrained")).subplots()
    places = [[_Place(*column, row) for column in columns] for row in rows]
    grid = np.array([[shades.get(place, math.nan) for place in row] for row in places])
    panel.pcolormesh(grid, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    shown = 0
    for (row, column), shade in np.ndenumerate(grid):
        if (value := values.get(places[row][column])) is not None:
            colour, text, shown = "w" if shade > 0.65 else "k", form.format(value), shown + 1
            panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    names = [f"{label(model, 16)}\n{label(task, 16)}" for task, model in columns]
    panel.set_xticks(np.arange(len(columns)) + 0.5, names)
    panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
    panel.invert_yaxis()
    say_left_out(figure, len(values) - shown, "cells")
    return figure


def curves(measured: Sequence[Measurement]) -> Figure | None:
    groups: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for m in measured:
        groups[f"{m.model}, {m.task}", str(m.decoder)].append(m)
    if not groups:
        return None
    mappings = sorted({str(m.mapping) for m in measured})
    figure, axes = panels(len(groups), 2.4)
    for panel, ((title, decoder), lines) in zip(axes, groups.items(), strict=False):
        kind = DecoderRange.parse(decoder).kind
        for m in lines:
            style = "default" if kind == "temp" else "steps-mid"
            at = mappings.index(str(m.mapping))
            panel.plot(
                *zip(*m.curve, strict=True),
                drawstyle=style,
                color=SERIES[at % len(SERIES)],
                linestyle=("-", "--", ":")[at % 3],
                linewidth=1.2,
                label=m.mapping,
            )
        panel.set(title=label(title, 40), xlabel=decoder, ylabel="return")
        low, high = panel.get_ylim()
        panel.set_ylim(min(low, 0), max(high, _LEAST_REACH))
    legend(figure, axes)
    return figure
