"""What all figures share. Verdicts differ in shape too, and no colour is red or green."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...common.escaping import printable
from ..room import clipped

WIDTH = 10.5
BLUE, ORANGE, GREY = "#0072b2", "#d97000", "#6b6480"
VERDICT_STYLES = {"PASS": (BLUE, "o"), "FAIL": (ORANGE, "X"), "INCONCLUSIVE": (GREY, "D")}
# From Okabe and Ito's palette for colour-blind readers.
SERIES = ("#0072b2", "#e69f00", "#000000", "#56b4e9", "#cc79a7", "#777777")
MARKERS = "os^vD<>P*X"
_MOST_PANELS = 12


def label(text: str, most: int) -> str:
    return clipped(" ".join(printable(text).split()), most)


def panels(count: int, height: float, columns: int = 3) -> tuple[Figure, list[Axes]]:
    shown = min(count, _MOST_PANELS)
    columns = 2 if shown == 4 else min(shown, columns)
    rows = math.ceil(shown / columns)
    figure = Figure((WIDTH if shown > 1 else 0.7 * WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in axes[shown:]:
        spare.remove()
    say_left_out(figure, count - shown, "panels")
    return figure, axes[:shown]


def say_left_out(figure: Figure, count: int, things: str) -> None:
    if count > 0:
        figure.suptitle(f"{count:,} more {things} are left out; the JSON report has their figures")


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    handles = {
        name: h for a in axes for h, name in zip(*a.get_legend_handles_labels(), strict=True)
    }
    if 0 < len(handles) <= len(MARKERS):
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False
        )
