"""The figures of the HTML report, each made only if the run measured what it shows."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.figure import Figure

from ..schema import Report
from . import diagnostics, intervals, policies

_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a $ in a name is text
    "svg.fonttype": "none",  # the browser's fonts have more scripts
    "svg.hashsalt": "decodeaudit",
}
_READING = (
    "Each mark is a value, and its line the bounds. The grey side of the limit is not allowed. "
    "Hollow marks are the bounds of a check that settled too soon to give a value."
)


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
    findings, measured = report.findings, report.measurements
    yield "Rates against their limits", _READING, intervals.rates(report)
    yield (
        "Candidate against baseline",
        f"The candidate's value less the baseline's. {_READING}",
        intervals.pairs(report),
    )
    yield (
        "Groups",
        f"Every group must pass; the worst come first. {_READING}",
        intervals.groups(report),
    )
    yield (
        "Drawing until settled",
        "The bounds narrow as draws come in. A check stops when both are on one side of the limit. "
        "The mark is on the bound that is nearer to it.",
        diagnostics.settling(findings),
    )
    yield (
        "Sampler checks",
        "The server fails once its distance from the decoder is shown to be above the limit. It "
        "passes once every alternative that is further away than the limit is ruled out.",
        diagnostics.sampler_checks(findings),
    )
    is_accuracy = all("accuracy" in m.metrics for m in measured if "expected_return" in m.metrics)
    name = "accuracy" if is_accuracy else "return"
    yield (
        "Accuracy" if is_accuracy else "Expected return",
        "The mean over mappings; a range shows its worst case. Each task is shaded from 0, or a "
        "lower value, up to the best that is possible.",
        policies.outcomes(report),
    )
    yield (
        f"What each decoder does to the {name}",
        "Each mark is one mapping; a range shows its worst case.",
        policies.shifts(measured),
    )
    yield (
        "Right answers that are cut off" if is_accuracy else "Best actions that are cut off",
        "The share of decisions in which they have no chance, shaded from 0% to 100%.",
        policies.censoring(measured),
    )
    yield (
        "Ranges of a setting",
        f"The {name} across each declared range, with one line for each mapping.",
        policies.curves([m for m in measured if m.curve]),
    )
    yield (
        "Predicted against measured ESS",
        "Each mark is a reweighted rate. One that lies below a dotted line may not be judged.",
        diagnostics.ess(findings),
    )
    yield (
        "Drift in half-precision steps",
        "How far the difference between two options moved, over all compared decisions.",
        diagnostics.drift(findings),
    )


def _data_url(figure: Figure) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
