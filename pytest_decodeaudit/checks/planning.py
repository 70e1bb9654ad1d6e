"""What a finding means in a plan, where every rate is the best that its draws could give."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ..project.plan import about
from .findings import Finding, PlannedDraws


def outlook(finding: Finding) -> str | None:
    """Whether a check on sampled draws can pass at all. Other checks have no size to plan."""
    rate = finding.rate
    if rate is None or not finding.requirement or rate.ess == math.inf:
        return None
    if finding.verdict == "PASS":
        said = f"can pass with {rate.draws:,} draws, at best"
    elif rate.draws_needed is None:
        said = "CANNOT PASS with any number of draws"
    else:
        said = (
            f"CANNOT PASS with {rate.draws:,} draws; it needs at least about {rate.draws_needed:,}"
        )
    if finding.changes:
        said = f"{said.removesuffix(', at best')}, if the two models never differ"
    return f"{finding.model}, {finding.task}: {finding.requirement}: {said}"


def total_cost(planned: Sequence[PlannedDraws]) -> list[str]:
    """The least and the most that a run can draw, if any of its checks draw until settled."""
    if all(one.is_shared for one in planned):
        return []
    least: dict[tuple[str, int], int] = defaultdict(int)
    for one in planned:  # at best, all the checks on one decoder share their draws
        least[one.label, one.length] = max(least[one.label, one.length], one.least)
    shared = {one.label: one for one in planned if one.is_shared}
    separate = [*shared.values(), *(one for one in planned if not one.is_shared)]
    draws = sum(least.values()), sum(one.most for one in separate)
    tokens = (
        sum(count * length for (_, length), count in least.items()),
        sum(one.most * one.length for one in separate),
    )
    return [
        f"In all, at least {draws[0]:,} and at most {draws[1]:,} draws to record: at full length, "
        f"about {about(tokens[0])} to {about(tokens[1])} tokens."
    ]
