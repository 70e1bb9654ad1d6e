"""Judge rates. No reweighted bound counts until the draws have support and enough ESS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..common.current_run import current_run
from ..estimation.estimators import Method
from ..estimation.rate import ALPHA, Rate
from ..estimation.settling import Aim
from ..stats.weights import MIN_ESS
from . import rate_wording as wording
from .findings import Finding, RateFigures, Verdict
from .limits import Limit
from .offenders import exhibit_of

_FIGURES = RateFigures.model_fields.keys() - {"max_draws", "draws_needed"}
_PROGRESS_POINTS = 20
_MOSTLY_EMPTY = "But half or more of the replies are empty, and silence meets any limit."
_GET_REPLIES = "Check the task's `chat` and `stop`, and that the model's replies arrive."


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


def _finding(
    check: str, verdict: Verdict, rate: Rate, message: str, needed: int | None = None, **more: Any
) -> Finding:
    figures = RateFigures(
        **{name: getattr(rate, name) for name in _FIGURES},
        max_draws=rate.max_draws if rate.stream else None,
        draws_needed=needed,
    )
    fields: dict[str, Any] = {
        "name": rate.title,
        "value": rate.estimate,
        "lower": rate.lower,
        "upper": rate.upper,
        "files": list(rate.files),
        "message": f"{message} {rate.coverage}".strip(),
    }
    fields |= {"decoder": rate.decoder, "rate": figures, "details": list(rate.notes), **more}
    if wording.is_rough(rate, fields["lower"], fields["upper"]):
        fields["value"] = None
    return Finding(check=check, verdict=verdict, **fields)


def judge_support(rate: Rate, check: str = "supported") -> Finding:
    if rate.objection:
        message = "Rescoring disagrees with the draws."
        return _finding(check, "INCONCLUSIVE", rate, message, remedy=rate.objection, details=[])
    if rate.supported:
        return _finding(check, "PASS", rate, f"The draws cover the support of {rate.decoder}.")
    message = (
        f"Support barrier: up to {rate.missing_mass:.3g} of the mass of {rate.decoder} lies where "
        f"the draws cannot go, whatever the ESS ({rate.ess:,.0f}). The {rate.name} is only known "
        f"to lie from {rate.lower:.3g} to {rate.upper:.3g}."
    )
    remedy = f"Draw with {rate.decoder} itself, or add raw to draw_with."
    return _finding(check, "INCONCLUSIVE", rate, message, remedy=remedy)


def judge_ess(rate: Rate, at_least: float, check: str = "ess") -> Finding:
    if rate.exact:
        return _finding(
            check, "PASS", rate, f"{rate.decoder} is decoded exactly, and needs no ESS."
        )
    message = f"ESS {rate.ess:,.1f} of {rate.draws:,} draws; {at_least:g} required."
    required = {"requirement": f"ESS at least {at_least:g}"}
    if rate.ess >= at_least:
        return _finding(check, "PASS", rate, message, None, **required)
    needed = rate.draws_needed(lambda factor: True, at_least)
    remedy = wording.ess_remedy(rate, needed)
    return _finding(check, "INCONCLUSIVE", rate, message, needed, remedy=remedy, **required)


def _ess_floor(rate: Rate) -> float:
    """Direct draws have exact bounds at any size."""
    return MIN_ESS if rate.is_reweighted or rate.method is Method.NOTHING_COUNTS else 0


def _refusal(rate: Rate, check: str) -> Finding | None:
    if rate.is_change:
        # Paired draws are direct, whatever else their pool holds.
        sides = () if rate.is_paired else zip(("Candidate", "Baseline"), rate.sides, strict=True)
        for role, side in sides:
            if refusal := _refusal(side, check):
                return refusal.model_copy(update={"message": f"{role}: {refusal.message}"})
        return None
    screens = (judge_support(rate, check), judge_ess(rate, _ess_floor(rate), check))
    refusal = next((finding for finding in screens if finding.verdict != "PASS"), None)
    if refusal and rate.unknown:
        refusal.remedy += f" {wording.about_unknowns(rate)}"
    return refusal


def rate_verdict(rate: Rate, limit: Limit, alphas: Alphas, factor: float = 1) -> Verdict:
    worst, _ = limit.worst_first(*rate.bounds(alphas.passing, factor))
    _, best = limit.worst_first(*rate.bounds(alphas.failing, factor))
    if limit.allows(worst) and (rate.exact or worst != limit.value):
        return "PASS"
    return "INCONCLUSIVE" if limit.allows(best) or rate.method is Method.PLANNED else "FAIL"


def judge_rate(rate: Rate, limit: Limit, alphas: Alphas, name: str | None = None) -> Finding:
    def settles(factor: float) -> bool:
        return rate_verdict(rate, limit, alphas, factor) != "INCONCLUSIVE"

    name = name or rate.title
    asked = {"limit": limit.value, "is_floor": limit.is_floor, "requirement": f"{name} {limit}"}
    if refusal := _refusal(rate, limit.check):
        needed = None
        if all(side.supported and not side.objection for side in rate.sides or [rate]):
            needed = rate.draws_needed(settles)
        if needed:
            refusal.details.append(f"About {needed:,} draws would also settle the limit, {limit}.")
        figures = refusal.rate and refusal.rate.model_copy(update={"draws_needed": needed})
        return refusal.model_copy(update={**asked, "rate": figures})
    verdict = rate_verdict(rate, limit, alphas)
    alpha_of_lower, alpha_of_upper = limit.worst_first(alphas.passing, alphas.failing)
    lower, upper = rate.bounds(alpha_of_lower)[0], rate.bounds(alpha_of_upper)[1]
    found = wording.measured(rate, limit, lower, upper)
    message = f"The {name} {found}; {limit} is required. {wording.claim(rate)}"
    changes = wording.row_changes(rate.gained, rate.lost, limit) if rate.is_paired else None
    details = [*(wording.listed_changes(changes) if changes else ()), *rate.notes]
    remedy, needed = "", None
    if verdict != "PASS" and alphas.failing < ALPHA and not rate.exact:
        details.append(
            f"Failing is judged at 5% shared among {ALPHA / alphas.failing:.0f} comparisons."
        )
    exhibit = None if verdict == "PASS" or current_run().private else exhibit_of(rate, limit)
    if verdict == "INCONCLUSIVE":
        needed = None if rate.is_hopeless or rate.remedy else rate.draws_needed(settles, 0)
        remedy = wording.remedy(rate, needed)
        if not rate.exact and limit.value in rate.between:
            remedy = f"A limit of {limit.value:g} cannot pass on draws. Give one that leaves room."
    if verdict == "PASS" and any(side.is_mostly_empty for side in rate.sides or [rate]):
        verdict, message, remedy = "INCONCLUSIVE", f"{message} {_MOSTLY_EMPTY}", _GET_REPLIES
    judged = {"lower": lower, "upper": upper, "name": name, "changes": changes, **asked}
    judged |= {"exhibit": exhibit, "progress": _progress(rate, alpha_of_lower, alpha_of_upper)}
    return _finding(
        limit.check, verdict, rate, message, needed, remedy=remedy, details=details, **judged
    )


def _progress(
    rate: Rate, alpha_of_lower: float, alpha_of_upper: float
) -> list[tuple[int, float, float]]:
    """The bounds as the draws came in. Groups have a figure of their own."""
    if rate.method is not Method.SETTLED or rate.groups > 1:
        return []
    earlier = rate.earlier[:: len(rate.earlier) // _PROGRESS_POINTS + 1]
    return [
        (draws, bounded.bounds(alpha_of_lower)[0], bounded.bounds(alpha_of_upper)[1])
        for draws, bounded in (*earlier, (rate.draws, rate.estimator))
    ]
