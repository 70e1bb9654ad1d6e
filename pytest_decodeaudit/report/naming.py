"""What reports call audits, measures and subjects, and the order in which they come."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ..checks.findings import Finding, Subject
from ..decoders.decoder import STANDARD
from .schema import Report, function_of

# Those that block come first.
RANK = {"FAIL": 0, "INCONCLUSIVE": 1, "skipped": 2, "PASS": 3}
_AXES = ("model", "task", "decoder", "mapping")
_OF_CHECK = {"ess": "ESS of the {}", "supported": "support of the {}"}
_NAMELESS = {"reproduces": "reproduction", "holds": "claim"}


def short_name(test: str) -> str:
    return function_of(test).partition("::")[2] or function_of(test)


def audit_titles(report: Report) -> dict[str, str]:
    """By test function: the first line of its docstring, or else its name."""
    titles = {function_of(test.id): short_name(test.id) for test in report.tests}
    titles |= {function_of(finding.test): short_name(finding.test) for finding in report.findings}
    return titles | {function_of(test.id): test.title for test in report.tests if test.title}


def measure_of(finding: Finding) -> str:
    """What it judged, without its group."""
    name = finding.name or _NAMELESS.get(finding.check, "")
    if finding.group is not None:
        name = finding.measure or name
    name = _OF_CHECK.get(finding.check, "{}").format(name)
    return f"{name}, in the population" if finding.rate and finding.rate.population else name


def is_rough(finding: Finding) -> bool:
    """Whether its check settled so soon that it has only bounds."""
    rate = finding.rate
    return bool(rate and rate.max_draws and finding.value is None)


def worst_first(finding: Finding) -> tuple[int, float]:
    """A key for sorting: by verdict, and then by how far its worse bound is inside the limit."""
    bound = finding.lower if finding.is_floor else finding.upper
    if finding.limit is None or bound is None or math.isnan(bound):
        return RANK[finding.verdict], -math.inf
    slack = bound - finding.limit if finding.is_floor else finding.limit - bound
    return RANK[finding.verdict], slack


def told_apart(subjects: Sequence[Subject], axes: Sequence[str] = _AXES) -> list[str]:
    """A label for each, from only those axes on which they differ."""
    differing = [axis for axis in axes if len({getattr(one, axis) for one in subjects}) > 1]
    return [", ".join(filter(None, (getattr(one, a) for a in differing))) for one in subjects]


def decoder_order(decoders: Iterable[str | None]) -> list[str]:
    place = {decoder: at for at, decoder in enumerate(STANDARD)}
    return sorted({d or "" for d in decoders}, key=lambda d: (place.get(d, len(place)), d))
