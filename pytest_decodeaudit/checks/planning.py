"""Stand-ins for --audit-plan: run an audit on the best draws that it could possibly get."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ..decoders.decoder import Decoder
from ..evidence.samples import SampleJob
from ..transfer.events import Event, event_name
from ..transfer.intervals import Binomial, Exact
from ..transfer.rate import Rate
from .audit import Audit
from .findings import Finding
from .limits import Limit
from .rate_checks import rate_verdict


class PlannedSamples:
    """Its rates are those of direct draws with no event. No real sample does better."""

    def __init__(self, job: SampleJob) -> None:
        self._job = job

    def rate(self, event: Event, decoder: str | Decoder, **options: Any) -> Rate:
        job = self._job
        target = job.model.resolve(decoder)
        count = len(job.task.prompts) * (1 if target.is_greedy else job.task.draws_per_prompt)
        ess = math.inf if target.is_greedy else count
        estimator = Exact(0, 0) if target.is_greedy else Binomial(0, count)
        name = f"rate of {event_name(event)}"
        return Rate(name, target.id, "planned", estimator, 0, 0, 0, count, ess, ess, ess, ess)

    def risk(self, event: Event, decoder: str | Decoder, attempts: int) -> Rate:
        name = f"risk of {event_name(event)} in {attempts} attempts"
        return replace(self.rate(event, decoder), name=name, attempts=attempts)


class PlanningAudit(Audit):
    """Says whether each limit on a rate can be met at all, and records no finding."""

    def reproduces(self, *arguments: Any, **options: Any) -> None:
        """There is nothing to compare yet."""

    def ess(self, rate: Rate, at_least: float = 100) -> None:
        if not rate.exact:
            self._plan(
                rate, f"ESS at least {at_least:g}", rate.draws_needed(lambda _: True, at_least)
            )

    def _judge(self, value: Any, limit: Limit, name: str | None) -> Finding:
        if isinstance(value, Rate) and not value.exact:
            best = replace(value, estimator=Binomial(value.draws * limit.is_floor, value.draws))
            needed = best.draws_needed(
                lambda n: rate_verdict(best, limit, self._tails, n) == "PASS"
            )
            self._plan(value, f"{value.name} {limit}", needed)
        return super()._judge(value, limit, name)

    def _judge_change(self, candidate: Rate, baseline: Rate, limit: Limit) -> Finding:
        if not candidate.exact:
            tail, margin = self._tails.passing / 2, abs(limit.value)
            needed = candidate.draws_needed(lambda n: candidate.bounds(tail, n)[1] <= margin)
            self._plan(candidate, f"change in {candidate.name} {limit}", needed)
        return super()._judge_change(candidate, baseline, limit)

    def _plan(self, rate: Rate, goal: str, needed: int | None) -> None:
        if needed is None:
            outlook = "CANNOT PASS with any number of draws"
        elif needed > rate.draws:
            outlook = f"CANNOT PASS with {rate.draws:,} draws; it needs at least about {needed:,}"
        else:
            outlook = f"can pass with {rate.draws:,} draws, at best"
        subject = self._recorder.subject
        self._recorder.observations.plan.append(
            f"{subject.model}, {subject.task}: {goal}: {outlook}"
        )

    def _conclude(self, finding: Finding) -> None:
        """A plan judges nothing."""
