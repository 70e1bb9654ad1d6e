"""The checks of the `audit` fixture. Each records a finding, and raises unless it passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..common.current_run import logging_errors
from ..common.measures import Bounds
from ..common.reasons import Code, Reason
from ..common.validation import require_number, require_text
from ..errors import InputError
from ..estimation.groups import group_name, same_groups
from ..estimation.query import Query
from ..estimation.rate import Rate
from ..estimation.settling import require_within_range, settle_together
from ..policy.rounding import RoundingRange
from ..reproduce.rules import Rules
from ..sampler_check.outcome import SamplerCheck
from ..stats.intervals import ALPHA
from ..stats.weights import MIN_ESS
from .changes import Figure, change_between, describe_exact_change, margin_limit, per_question
from .findings import Finding, SamplerFigures, said
from .limits import Limit, as_bounds, is_share, judge_bounds
from .rate_checks import Alphas, RateCheck
from .recorder import Recorder
from .reproduction import References, judge_reproduction

Groups = Mapping[Any, Figure]
_NO_GROUP = object()
_RARE = 0.001


class CheckFailed(AssertionError):
    """The evidence shows that a check does not hold."""


class Inconclusive(AssertionError):
    """The evidence cannot decide a check. This blocks, as a failure does."""


class Audit:
    def __init__(self, recorder: Recorder, references: References, alphas: Alphas) -> None:
        self._recorder, self._references, self._alphas = recorder, references, alphas

    @logging_errors()
    def at_least(self, value: Figure | Groups, limit: float, name: str | None = None) -> None:
        """A range is judged by its worst case, a rate by its bounds, and a dict group by group."""
        __tracebackhide__ = True
        self._conclude(*self._judge(_grouped(value), Limit("at_least", limit, True), name))

    @logging_errors()
    def at_most(self, value: Figure | Groups, limit: float, name: str | None = None) -> None:
        """A range is judged by its worst case, a rate by its bounds, and a dict group by group."""
        __tracebackhide__ = True
        self._conclude(*self._judge(_grouped(value), Limit("at_most", limit, False), name))

    @logging_errors()
    def supported(self, rate: Rate | Mapping[Any, Rate]) -> None:
        """The draws can produce everything that the rate's decoder can."""
        __tracebackhide__ = True
        rates = _grouped(rate).items()
        self._conclude(*(_of(g, self._as_it_stands(one).support()) for g, one in rates))

    @logging_errors()
    def ess(self, rate: Rate | Mapping[Any, Rate], at_least: float = MIN_ESS) -> None:
        """The draws are worth at least this many from the rate's decoder."""
        __tracebackhide__ = True
        rates, floor = _grouped(rate).items(), Limit("ess", at_least, True)
        floor.require_room_to_fail("ESS", 0, np.inf)
        self._conclude(*(_of(g, self._as_it_stands(one).ess(floor.value)) for g, one in rates))

    @logging_errors()
    def no_worse(
        self,
        candidate: Figure | Groups,
        baseline: Figure | Groups,
        margin: float,
        better: Literal["higher", "lower"] | None = None,
    ) -> None:
        """The candidate is at most `margin` worse. Built-in metrics know which way is `better`.

        Direct draws are paired by row, and dicts by group.
        """
        __tracebackhide__ = True
        new, old = _grouped(candidate), _grouped(baseline)
        old = same_groups(new, old)
        if alone := new.keys() ^ old.keys():
            named = ", ".join(sorted(f"{group!r:.40}" for group in alone - {_NO_GROUP}))
            raise InputError(f"no_worse needs the same groups on both sides; one lacks {named}.")
        margin = require_number("The margin of no_worse", margin, 0)
        limits = {margin_limit(figure, margin, better) for figure in new.values()}
        if len(limits) > 1:
            raise InputError("no_worse needs groups that are all better in the same direction.")
        (limit,) = limits
        changes = {g: change_between(new[g], old[g], limit) for g in new}
        findings = self._judge(changes, limit, None)
        for group, finding in zip(new, findings, strict=True):
            if isinstance(changes[group], Bounds):
                describe_exact_change(finding, new[group], old[group], limit)
        self._conclude(*findings)

    @logging_errors()
    def survives_rounding(self, rounding: RoundingRange, at_least: float) -> None:
        """The return meets the limit however the logits round. In between, it cannot say."""
        __tracebackhide__ = True
        limit = Limit("survives_rounding", at_least, True)
        finding = judge_bounds(_require(rounding, RoundingRange), limit)
        if finding.verdict == "FAIL" and limit.allows(rounding.recorded):
            finding.verdict, finding.reasons.remedy = "INCONCLUSIVE", [Reason.of(rounding.remedy)]
        details = finding.reasons.details
        details.append(Code.RECORDED_LOGITS(value=rounding.recorded, limit=limit.value))
        if finding.verdict != "PASS":
            worst = rounding.worst_states[:5]
            details += [Code.STATE_SHIFT(state=state, shift=shift) for state, shift in worst]
        self._conclude(finding)

    @logging_errors()
    def conforms(self, check: SamplerCheck) -> None:
        """The server draws from the decoder that it was asked for. See `sampler_check`."""
        __tracebackhide__ = True
        self._conclude(_judge_sampler(_require(check, SamplerCheck), self._alphas))

    @logging_errors()
    def reproduces(
        self,
        actual: Any,
        against: Any = ...,
        *,
        name: str | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        decimals: int | None = None,
        key: Sequence[str] = (),
        ignore: Sequence[str] = (),
        probabilities: Sequence[str] = (),
        context: Sequence[str] = (),
        shorter: bool = False,
    ) -> None:
        """`actual` equals `against`, or by default this test's accepted reference."""
        __tracebackhide__ = True
        rules = Rules(atol, rtol, decimals, key, ignore, probabilities, context, shorter)
        if name is not None:
            require_text("name", name)
        if against is ...:
            self._conclude(self._references.judge(actual, rules, name, self._recorder))
        else:
            self._conclude(judge_reproduction(actual, against, rules, name, self._recorder))

    @logging_errors()
    def holds(self, condition: bool, claim: str) -> None:
        """Record a claim that no other check expresses."""
        __tracebackhide__ = True
        if not isinstance(condition, bool | np.bool_):
            raise InputError(f"holds takes True or False; got a {type(condition).__name__}.")
        require_text("The claim of holds", claim)
        message = claim if condition else Code.CLAIM_FAILS(claim=claim)
        self._conclude(
            Finding(check="holds", verdict="PASS" if condition else "FAIL", reasons=said([message]))
        )

    def _judge(self, figures: Groups, limit: Limit, name: str | None) -> list[Finding]:
        if name is not None:
            require_text("name", name)
        queries = {
            group: self._query_to_judge(figure.query, limit)
            for group, figure in figures.items()
            if isinstance(figure, Rate)
        }
        alphas = {}
        for group, query in queries.items():
            require_within_range(query.measure, limit.value)
            limit.require_room_to_fail(query.measure.full_title, *query.measure.between)
            alphas[group] = self._alphas.among(max(len(queries), query.measure.groups))
        aims = [one.aim(limit) for one in alphas.values()]
        estimates = dict(zip(queries, settle_together([*queries.values()], aims), strict=True))

        findings = {}
        for group, figure in figures.items():
            label = None if group is _NO_GROUP else group_name(group)
            own_name = name if name is None or label is None else f"{name} of {label}"
            if group in queries:
                self._recorder.export(queries[group], estimates[group])
                check = RateCheck(queries[group], estimates[group])
                finding = check.against(limit, alphas[group], own_name)
            else:
                finding = _judge_exact(figure, limit, own_name)
                if label is not None and name is None:
                    finding.reasons.message.insert(0, Code.OF_GROUP(group=label))
            finding.measure = name or finding.measure
            findings[group] = finding
        passed = {g: query for g, query in queries.items() if findings[g].verdict == "PASS"}
        self._judge_twins(passed, findings, limit, alphas)
        return [_of(group, finding) for group, finding in findings.items()]

    def _judge_twins(
        self,
        passed: Mapping[Any, Query],
        findings: Mapping[Any, Finding],
        limit: Limit,
        alphas: Mapping[Any, Alphas],
    ) -> None:
        """A rare limit must not hold just by rounding at the edge of a cut."""
        twins = {g: t for g, q in passed.items() if _is_rare(limit, q) and (t := q.twin())}
        estimates = settle_together([*twins.values()], [alphas[g].aim(limit) for g in twins])
        for (group, twin), estimate in zip(twins.items(), estimates, strict=True):
            self._recorder.export(twin, estimate)
            RateCheck(twin, estimate).as_twin_of(findings[group], limit, alphas[group])

    def _query_to_judge(self, query: Query, limit: Limit | None) -> Query:
        """The query itself. `PlannedAudit` gives its best case instead."""
        return query

    def _as_it_stands(self, rate: Any) -> RateCheck:
        query = self._query_to_judge(_require(rate, Rate).query, None)
        return RateCheck(query, rate.result if query is rate.query else query.fixed)

    def _conclude(self, *findings: Finding) -> None:
        __tracebackhide__ = True
        conclude(self._recorder, *findings)


def _is_rare(limit: Limit, query: Query) -> bool:
    """Whether it lies near an end of the figure's range; of a change, near no change."""
    low, high = (query.sides or [query])[0].measure.between
    distance = abs(limit.value) if query.sides else min(limit.value - low, high - limit.value)
    return round(distance / (high - low), 12) <= _RARE


def _judge_exact(figure: Figure, limit: Limit, name: str | None) -> Finding:
    bounds, is_of_questions = as_bounds(figure), per_question(figure) is not None
    metric = bounds.name.removeprefix("change in ")
    if is_of_questions or is_share(metric):
        limit.require_room_to_fail(bounds.name, 0 if metric == bounds.name else -1, 1)
    if not is_of_questions:
        return judge_bounds(bounds, limit, name)
    finding = judge_bounds(bounds, limit, name or f"label-constrained {bounds.name}")
    finding.reasons.message.append(Code.THESE_QUESTIONS())
    return finding


def _judge_sampler(check: SamplerCheck, alphas: Alphas) -> Finding:
    if check.verdict == "PASS" and alphas.passing < ALPHA and check.at_alpha:
        check = check.at_alpha(alphas.passing)
    return Finding(
        check="conforms",
        verdict=check.verdict,
        reasons=said([check.message], check.details, [check.remedy]),
        decoder=check.decoder,
        name="distance from the decoder",
        lower=check.distance if check.tokens else None,
        limit=check.tolerance,
        is_floor=False,
        progress=list(check.progress),
        sampler=SamplerFigures(
            tokens=check.tokens, draws=check.draws, best_fit=check.best_fit, fits=check.fits
        ),
    )


def conclude(recorder: Recorder, *findings: Finding) -> None:
    """Record them all, and then raise unless all pass."""
    __tracebackhide__ = True
    blocking = [one for one in list(map(recorder.add, findings)) if one.verdict != "PASS"]
    if blocking and recorder.checks_raise:
        has_failed = any(finding.verdict == "FAIL" for finding in blocking)
        text = "\n".join(finding.safe_text for finding in blocking)
        raise (CheckFailed if has_failed else Inconclusive)(text)


def _grouped(value: Any) -> Groups:
    if not isinstance(value, Mapping):
        return {_NO_GROUP: value}
    if not value:
        raise InputError("This check got an empty dict, and so has no group to judge.")
    return value


def _of(group: Any, finding: Finding) -> Finding:
    return (
        finding if group is _NO_GROUP else finding.model_copy(update={"group": group_name(group)})
    )


def _require(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"This check takes a {kind.__name__}; got a {type(value).__name__}.")
    return value
