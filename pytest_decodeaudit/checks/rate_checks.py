"""Judge estimates. No reweighted bound counts until the draws have support and enough ESS."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..common.current_run import current_run
from ..common.reasons import Code, Reason, joined
from ..estimation.estimate import Estimate, Method, TreeCoverage
from ..estimation.query import Aim, Query
from ..stats.intervals import ALPHA
from ..stats.weights import MIN_ESS
from . import remedies
from .failing_examples import failing_examples
from .findings import Finding, RateFigures, RowChanges, TreeFigures, Verdict, said
from .limits import Limit

_PROGRESS_POINTS = 20
_WIDEST_WITH_VALUE = 0.1


@dataclass(frozen=True)
class Alphas:
    """The error rates of the two verdicts.

    "All decoders pass" needs no correction. Blaming one of K does, and so does shipping
    whichever of K passes.
    """

    passing: float = ALPHA
    failing: float = ALPHA

    @staticmethod
    def corrected(comparisons: int, ship_any: bool) -> Alphas:
        return Alphas(ALPHA / comparisons if ship_any else ALPHA, ALPHA / comparisons)

    def among(self, groups: int) -> Alphas:
        """Every group must pass, and any one may be blamed."""
        return Alphas(self.passing, self.failing / groups)

    def aim(self, limit: Limit) -> Aim:
        return Aim(limit.value, *limit.worst_first(self.passing, self.failing), limit.is_floor)


def verdict_of(estimate: Estimate, limit: Limit, alphas: Alphas, factor: float = 1) -> Verdict:
    worst, _ = limit.worst_first(*estimate.bounds(alphas.passing, factor))
    _, best = limit.worst_first(*estimate.bounds(alphas.failing, factor))
    if limit.allows(worst) and (estimate.is_exact or worst != limit.value):
        return "PASS"
    return "INCONCLUSIVE" if limit.allows(best) else "FAIL"


@dataclass(frozen=True)
class RateCheck:
    """The checks that one query's estimate can be put to."""

    query: Query
    estimate: Estimate

    def support(self, check: str = "supported") -> Finding:
        estimate, measure = self.estimate, self.query.measure
        weighting, decoder = estimate.diagnostics, measure.decoder
        if weighting.disputes:
            remedy = [*weighting.disputes, Code.DRAW_AND_SCORE_AGAIN()]
            return self._finding(check, "INCONCLUSIVE", [Code.RESCORING_DISAGREES()], [], remedy)
        if weighting.supported:
            return self._finding(check, "PASS", [Code.SUPPORTED(decoder=decoder)])
        lower, upper = estimate.bounds()
        barrier = Code.SUPPORT_BARRIER(
            missing_mass=weighting.missing_mass,
            decoder=decoder,
            ess=estimate.ess,
            name=measure.full_title,
            lower=lower,
            upper=upper,
        )
        remedy = [Code.DRAW_WITH_TARGET(decoder=decoder)]
        return self._finding(check, "INCONCLUSIVE", [barrier], remedy=remedy)

    def ess(self, at_least: float, check: str = "ess") -> Finding:
        query, estimate = self.query, self.estimate
        if estimate.is_exact:
            return self._finding(check, "PASS", [Code.NEEDS_NO_ESS(decoder=query.measure.decoder)])
        message = [Code.ESS(ess=estimate.ess, draws=estimate.draws, limit=at_least)]
        if estimate.ess >= at_least:
            finding = self._finding(check, "PASS", message)
        else:
            needed = estimate.draws_needed(lambda factor: True, at_least)
            remedy = remedies.for_low_ess(query, estimate, needed)
            finding = self._finding(check, "INCONCLUSIVE", message, None, remedy, needed)
        finding.requirement = f"ESS at least {at_least:g}"
        return finding

    def against(self, limit: Limit, alphas: Alphas, name: str | None = None) -> Finding:
        def is_settled(factor: float) -> bool:
            return verdict_of(self.estimate, limit, alphas, factor) != "INCONCLUSIVE"

        name = name or self.query.measure.full_title
        if finding := self._refusal(limit.check):
            weightings = (side.diagnostics for side in self.estimate.sides or [self.estimate])
            can_settle = all(one.supported and not one.disputes for one in weightings)
            needed = self.estimate.draws_needed(is_settled, MIN_ESS) if can_settle else None
            if needed:
                finding.reasons.details.append(Code.WOULD_SETTLE(needed=needed, required=limit))
            assert finding.rate is not None
            finding.rate.draws_needed = needed
        else:
            finding = self._by_bounds(limit, alphas, name, is_settled)
        finding.limit, finding.is_floor = limit.value, limit.is_floor
        finding.requirement = f"{name} {limit}"
        return finding

    def _refusal(self, check: str) -> Finding | None:
        """Why the bounds do not count, if they do not."""
        query, estimate = self.query, self.estimate
        if estimate.pairing:  # paired draws are direct, whatever else their pool holds
            return None
        for role, *side in zip(
            ("Candidate", "Baseline"), query.sides, estimate.sides, strict=False
        ):
            if refusal := RateCheck(*side)._refusal(check):  # type: ignore[arg-type]
                refusal.reasons.message.insert(0, Code.OF_SIDE(side=role))
                return refusal
        if estimate.sides or not (estimate.weighting or estimate.method is Method.NOTHING_COUNTS):
            return None
        screens = (self.support(check), self.ess(MIN_ESS, check))
        if refusal := next((finding for finding in screens if finding.verdict != "PASS"), None):
            refusal.reasons.remedy += remedies.for_unknown_draws(query, estimate)
        return refusal

    def _by_bounds(
        self, limit: Limit, alphas: Alphas, name: str, is_settled: Callable[[float], bool]
    ) -> Finding:
        query, estimate, aim = self.query, self.estimate, alphas.aim(limit)
        verdict = verdict_of(estimate, limit, alphas)
        bounds = estimate.bounds(aim.alpha_of_lower)[0], estimate.bounds(aim.alpha_of_upper)[1]
        claim = Code.POPULATION() if query.measure.population else Code.THESE_PROMPTS()
        measured = self._measured(name, limit, *bounds)
        message = [measured, *self._both_sides(), *self._certain(limit, bounds), claim]
        pairing, settling = estimate.pairing, estimate.settling
        changes = (
            RowChanges.of(*limit.worst_first(pairing.lost, pairing.gained)) if pairing else None
        )
        details = [*(changes.reasons("row") if changes else ()), *estimate.notes]
        if verdict != "PASS" and alphas.failing < ALPHA and not estimate.is_exact:
            details.append(Code.SHARED_ALPHA(comparisons=round(ALPHA / alphas.failing)))
        shows_draws = verdict != "PASS" and not current_run().private

        remedy: Iterable[Reason] = ()
        needed = None
        if verdict == "INCONCLUSIVE":
            is_hopeless = (settling and settling.is_hopeless) or (pairing and pairing.is_by_row)
            if not (is_hopeless or estimate.tree):
                needed = estimate.draws_needed(is_settled, 0)
            remedy = remedies.for_wide_bounds(query, estimate, needed)
            if not (estimate.is_exact or estimate.tree) and limit.value in query.measure.between:
                remedy = [Code.NO_ROOM(limit=limit.value)]
        elif verdict == "PASS" and any(one.is_mostly_empty for one in estimate.coverages):
            verdict, remedy = "INCONCLUSIVE", [Code.GET_REPLIES()]
            message.append(Code.MOSTLY_EMPTY())
        elif verdict == "PASS" and (unoffered := remedies.for_unoffered_tool(estimate)):
            verdict, remedy = "INCONCLUSIVE", [Code.OFFER_THE_TOOL()]
            message.append(unoffered)

        finding = self._finding(limit.check, verdict, message, details, remedy, needed, bounds)
        finding.name, finding.changes, finding.progress = name, changes, self._progress(aim)
        finding.exhibit = failing_examples(query, estimate, limit) if shows_draws else None
        return finding

    def _measured(self, name: str, limit: Limit, lower: float, upper: float) -> Reason:
        estimate, (low, high) = self.estimate, self.query.measure.between
        code = Code.ROUGH_ESTIMATE if self._is_rough(lower, upper) else Code.ESTIMATE
        if estimate.is_exact:
            code = Code.EXACT_RATE if lower == upper else Code.EXACT_RANGE
        # A reweighted risk is unbiased, and so can leave its range.
        value, basis = min(max(estimate.value or 0.0, low), high), joined(estimate.basis, "")
        figures = {"lower": lower, "upper": upper, "limit": limit.value}
        figures |= {} if code is Code.ROUGH_ESTIMATE else {"value": value}
        return code(name=name, **figures, basis=basis, required=limit)

    def _both_sides(self) -> Iterator[Reason]:
        estimate = self.estimate
        if estimate.side_values:
            candidate, baseline = (f"{value + 0:.3g}" for value in estimate.side_values)
            stopped_early = estimate.settling and not estimate.is_exact
            code = Code.BOTH_SO_FAR if stopped_early else Code.BOTH_FIGURES
            yield code(baseline=baseline, candidate=candidate)

    def _certain(self, limit: Limit, bounds: tuple[float, float]) -> Iterator[Reason]:
        if (tree := self.estimate.tree) is None or self.estimate.is_exact:
            return
        if tree.certain == bounds:
            yield Code.ALL_CERTAIN()
        else:
            yield Code.CERTAIN(lower=tree.certain[0], upper=tree.certain[1], limit=limit.value)

    def as_twin_of(self, finding: Finding, limit: Limit, alphas: Alphas) -> None:
        """This is the check of the loosened twin. Unless it passes, the decoder's pass is void."""
        own, tree = self.against(limit, alphas), self.estimate.tree
        figures = {"worst": limit.worst_first(own.lower, own.upper)[0], "limit": limit.value}
        figures |= {"draws": self.estimate.draws, "unseen": tree.unseen if tree else 0}
        if own.verdict == "PASS":
            finding.reasons.message.append(Code.TWIN_HOLDS(**figures))
            return
        finding.verdict, finding.exhibit = "INCONCLUSIVE", own.exhibit
        finding.reasons.message.append(Code.TWIN_DOES_NOT_PASS(**figures))
        finding.reasons.details += [Code.REPLIES_OF_THE_TWIN()] if own.exhibit else []
        finding.reasons.remedy = own.reasons.remedy or [Code.MIND_THE_EDGE()]

    def _is_rough(self, lower: float, upper: float) -> bool:
        """A check that stops as soon as it can has an estimate that says little."""
        low, high = (self.query.sides or [self.query])[0].measure.between
        return bool(self.estimate.settling) and upper - lower > _WIDEST_WITH_VALUE * (high - low)

    def _progress(self, aim: Aim) -> list[tuple[int, float, float]]:
        """The bounds as the draws came in. Groups have a figure of their own."""
        if (settling := self.estimate.settling) is None or self.query.measure.groups > 1:
            return []
        earlier = settling.earlier[:: len(settling.earlier) // _PROGRESS_POINTS + 1]
        return [
            (draws, bounded.bounds(aim.alpha_of_lower)[0], bounded.bounds(aim.alpha_of_upper)[1])
            for draws, bounded in (*earlier, (self.estimate.draws, self.estimate.estimator))
        ]

    def _finding(
        self,
        check: str,
        verdict: Verdict,
        message: Sequence[Reason],
        details: Sequence[Reason] | None = None,
        remedy: Iterable[Reason] = (),
        needed: int | None = None,
        bounds: tuple[float, float] | None = None,
    ) -> Finding:
        estimate, measure = self.estimate, self.query.measure
        lower, upper = bounds or estimate.bounds()
        diagnostics, settling = estimate.diagnostics, estimate.settling
        message = [*message, *self._coverage()]
        return Finding(
            check=check,
            verdict=verdict,
            reasons=said(message, estimate.notes if details is None else details, remedy),
            decoder=measure.decoder,
            name=measure.full_title,
            measure=measure.title,
            value=None if self._is_rough(lower, upper) else estimate.value,
            lower=lower,
            upper=upper,
            files=[file for origin in estimate.origins for file in origin.files],
            rate=RateFigures(
                draws=estimate.draws,
                events=estimate.events,
                ess=estimate.ess,
                measured_ess=diagnostics.measured_ess,
                predicted_ess=diagnostics.predicted_ess,
                supported=diagnostics.supported,
                method=estimate.method,
                unfinished=estimate.unfinished,
                unknown=estimate.unknown,
                unread=sum(one.unread for one in estimate.coverages),
                population=measure.population,
                max_draws=settling.max_draws if settling else None,
                unvisited=settling.unvisited if settling else 0,
                draws_needed=needed,
                tree=_figures_of(estimate.tree) if estimate.tree else None,
            ),
        )

    def _coverage(self) -> Iterator[Reason]:
        """How many of the candidate's draws were not whole. Samples from logits do not say."""
        scored = (self.estimate.sides or [self.estimate])[0].scored
        if tree := self.estimate.tree:
            yield Code.TREE_COVERAGE(unseen=tree.unseen, cut_share=tree.cut)
            if tree.unknown:
                yield Code.UNKNOWN_PROBABILITY(unknown=tree.unknown)
        elif scored and scored.samples.rows is not None:
            yield from scored.coverage.reasons()


def _figures_of(tree: TreeCoverage) -> TreeFigures:
    lower, upper = tree.certain
    shares = {"unseen": tree.unseen, "cut": tree.cut, "unknown": tree.unknown}
    return TreeFigures(certain_lower=lower, certain_upper=upper, **shares)
