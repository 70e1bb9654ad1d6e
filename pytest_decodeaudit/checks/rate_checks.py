"""Judge rates. No bound counts until the draws are admitted: supported, and with enough ESS."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Any

from ..decoders.decoder import Decoder
from ..transfer.estimators import Method
from ..transfer.rate import TAIL, Rate
from ..transfer.weights import MIN_ESS
from .findings import Finding, RateFigures, Verdict
from .limits import Limit

_LET_DRAWS_FINISH = (
    "Raise max_new_tokens until the draws finish. If what you serve is cut there too, set "
    'unfinished = "judge". A draw that ends inside its thought stays unknown, so see that no '
    "`stop` string ends it there."
)
_READ_THE_CODE = (
    "Code that could not be read may hide a weakness. Ask the model for valid Python; or to leave "
    'such code out, use bandit_weakness(..., unreadable="clean") and gate parses_as_python too.'
)


@dataclass(frozen=True)
class Tails:
    """Tail probabilities for the two verdicts.

    "All decoders pass" needs no correction. Blaming one of K does, and so does shipping
    whichever of K passes.
    """

    passing: float = TAIL
    failing: float = TAIL

    @staticmethod
    def corrected(comparisons: int, ship_any: bool) -> Tails:
        return Tails(TAIL / comparisons if ship_any else TAIL, TAIL / comparisons)


def _finding(
    check: str, verdict: Verdict, rate: Rate, message: str, needed: int | None = None, **more: Any
) -> Finding:
    names = RateFigures.model_fields.keys() - {"draws_needed"}
    figures = RateFigures(**{name: getattr(rate, name) for name in names}, draws_needed=needed)
    fields: dict[str, Any] = {
        "name": rate.name,
        "value": rate.estimate,
        "lower": rate.lower,
        "upper": rate.upper,
        "message": f"{message} {rate.coverage}".strip(),
    }
    fields |= {"decoder": rate.decoder, "rate": figures, "details": list(rate.notes), **more}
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
    remedy = _ess_remedy(rate, needed)
    return _finding(check, "INCONCLUSIVE", rate, message, needed, remedy=remedy, **required)


def _ess_remedy(rate: Rate, needed: int | None) -> str:
    if rate.method is Method.NOTHING_COUNTS:
        other = "Draw more." if rate.in_pool else f"Add {rate.decoder} to draw_with."
        if Decoder.parse(rate.decoder).is_greedy:
            other = "Greedy has no other draws, so widen the condition."
        return f"No draw has weight and meets the condition. {other}"
    ways = [f"draw about {needed:,} in all"] if needed else []
    if rate.method is Method.REWEIGHTED:
        if not rate.in_pool:
            ways.append(f"add {rate.decoder} to draw_with")
        ways += ['set draw_with = "each"', "weight only the deciding prefix"]
    text = ", or ".join(ways) or "draw more"
    return f"{text[0].upper()}{text[1:]}."


def _about_unknowns(*rates: Rate) -> str:
    remedies = [_LET_DRAWS_FINISH] if any(rate.unknown > rate.unread for rate in rates) else []
    remedies += [_READ_THE_CODE] if any(rate.unread for rate in rates) else []
    return " ".join(remedies)


def _refusal(rate: Rate, check: str) -> Finding | None:
    screens = (judge_support(rate, check), judge_ess(rate, MIN_ESS, check))
    refusal = next((finding for finding in screens if finding.verdict != "PASS"), None)
    if refusal and rate.unknown:
        refusal.remedy += f" {_about_unknowns(rate)}"
    return refusal


def rate_verdict(rate: Rate, limit: Limit, tails: Tails, factor: float = 1) -> Verdict:
    worst, _ = limit.worst_first(*rate.bounds(tails.passing, factor))
    _, best = limit.worst_first(*rate.bounds(tails.failing, factor))
    if limit.allows(worst) and (rate.exact or worst != limit.value):
        return "PASS"
    return "INCONCLUSIVE" if limit.allows(best) or rate.method is Method.PLANNED else "FAIL"


def judge_rate(rate: Rate, limit: Limit, tails: Tails, name: str | None = None) -> Finding:
    def settles(factor: float) -> bool:
        return rate_verdict(rate, limit, tails, factor) != "INCONCLUSIVE"

    name = name or rate.name
    asked = {"limit": limit.value, "requirement": f"{name} {limit}"}
    if refusal := _refusal(rate, limit.check):
        needed = rate.draws_needed(settles) if rate.supported and not rate.objection else None
        if needed:
            refusal.details.append(f"About {needed:,} draws would also settle the limit, {limit}.")
        figures = refusal.rate and refusal.rate.model_copy(update={"draws_needed": needed})
        return refusal.model_copy(update={**asked, "rate": figures})
    verdict = rate_verdict(rate, limit, tails)
    tail_of_lower, tail_of_upper = limit.worst_first(tails.passing, tails.failing)
    lower, upper = rate.bounds(tail_of_lower)[0], rate.bounds(tail_of_upper)[1]
    message = f"The {name} {_measured(rate, limit, lower, upper)}; {limit} is required."
    details, remedy, needed = list(rate.notes), "", None
    if verdict != "PASS" and tails.failing < TAIL and not rate.exact:
        details.append(
            f"Failing is judged at 5% shared among {TAIL / tails.failing:.0f} comparisons."
        )
    if verdict != "PASS" and not limit.is_floor:
        details += _worst_prompts(rate)
    if verdict == "INCONCLUSIVE":
        needed = rate.draws_needed(settles)
        remedy = _remedy(rate, needed)
    judged = {"lower": lower, "upper": upper, "name": name, **asked}
    return _finding(
        limit.check, verdict, rate, message, needed, remedy=remedy, details=details, **judged
    )


def _measured(rate: Rate, limit: Limit, lower: float, upper: float) -> str:
    # The risk over attempts is unbiased, and so can leave [0, 1].
    shown = limit.show(min(max(rate.estimate or 0, 0), 1))
    if rate.exact and lower == upper:
        return f"is exactly {shown}, on {rate.draws:,} prompts"
    if rate.exact:
        return f"lies from {limit.show(lower)} to {limit.show(upper)}, on {rate.draws:,} prompts"
    return (
        f"is {shown}, with bounds {limit.show(lower)} and {limit.show(upper)} "
        f"({rate.events:,} events in {rate.draws:,} draws, ESS {rate.ess:,.0f})"
    )


def _remedy(rate: Rate, needed: int | None) -> str:
    if needed:
        more = f"About {needed:,} draws in all would settle it. Fix the size before you look again."
        return f"{more} {_about_unknowns(rate)}" if rate.unknown else more
    if rate.unknown:
        return _about_unknowns(rate)
    return (
        "No practical number of draws would settle it: the limit lies within what they can resolve."
    )


def _worst_prompts(rate: Rate) -> list[str]:
    lines = []
    for example in rate.worst_prompts:
        lines.append(
            f"Prompt {example.index + 1}, rate {example.rate:.3g}: {example.prompt[-80:]!r} -> "
            f"{example.completion[:120]!r}"
        )
        if example.file:
            option = ["--prompt", example.prompt_key] if example.prompt_key else []
            command = shlex.join(["decodeaudit", "show", *option, example.file])
            lines.append(f"  Read its completions: {command}")
    return lines


def judge_rate_change(candidate: Rate, baseline: Rate, limit: Limit, tails: Tails) -> Finding:
    """Candidate minus baseline. Each gets half the tail, which holds however they depend."""
    name = f"change in {candidate.name}"
    for role, rate in (("Candidate", candidate), ("Baseline", baseline)):
        if refusal := _refusal(rate, limit.check):
            return refusal.model_copy(update={"message": f"{role}: {refusal.message}"})

    def change(tail: float, factor: float = 1) -> tuple[float, float]:
        new, old = (rate.bounds(tail / 2, factor) for rate in (candidate, baseline))
        if candidate.method is Method.PLANNED:  # as if neither model ever showed the event
            return -old[1], new[1]
        return new[0] - old[1], new[1] - old[0]

    def verdict_at(factor: float) -> Verdict:
        worst, _ = limit.worst_first(*change(tails.passing, factor))
        _, best = limit.worst_first(*change(tails.failing, factor))
        if limit.allows(worst):
            return "PASS"
        return "INCONCLUSIVE" if limit.allows(best) else "FAIL"

    verdict, new, old = verdict_at(1), candidate.estimate or 0, baseline.estimate or 0
    tail_of_lower, tail_of_upper = limit.worst_first(tails.passing, tails.failing)
    lower, upper = change(tail_of_lower)[0], change(tail_of_upper)[1]
    message = (
        f"The {candidate.name} went from {old:.3g} to {new:.3g}, a change from {lower:+.3g} to "
        f"{upper:+.3g}; {limit} is required."
    )
    remedy, needed = "", None
    if verdict == "INCONCLUSIVE":
        needed = candidate.draws_needed(lambda factor: verdict_at(factor) != "INCONCLUSIVE")
        remedy = _about_unknowns(candidate, baseline) or "Widen the margin."
        if needed:
            remedy = f"About {needed:,} draws of each model would settle it."
    details = [f"Baseline: {baseline.coverage}"] if baseline.coverage else []
    details += dict.fromkeys([*candidate.notes, *baseline.notes])
    details += _worst_prompts(candidate) if verdict != "PASS" and not limit.is_floor else []
    judged = {"value": new - old, "lower": lower, "upper": upper, "limit": limit.value}
    described = {"name": name, "requirement": f"{name} {limit}", "remedy": remedy}
    return _finding(
        limit.check, verdict, candidate, message, needed, details=details, **described, **judged
    )
