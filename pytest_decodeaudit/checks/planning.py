"""What a finding means in a plan, where every rate is the best that its draws could give."""

from __future__ import annotations

import math

from .findings import Finding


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
    return f"{finding.model}, {finding.task}: {finding.requirement}: {said}"
