"""What a finding says of a rate, a mean or a change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..estimation.caveats import counted
from ..estimation.estimators import Method
from ..estimation.rate import Rate
from .findings import RowChanges
from .limits import Limit

_IDS_KEPT = 1000
_IDS_SHOWN = 10
_WIDEST_WITH_VALUE = 0.1
# Unknown draws that make less of the gap between the bounds are not worth a remedy.
_TRIFLING_SHARE = 0.05
_LET_DRAWS_FINISH = (
    "Raise max_new_tokens until the draws finish. If what you serve is cut there too, set "
    'unfinished = "judge".'
)
_LET_THOUGHTS_FINISH = (
    "A draw that ends inside its thought stays unknown, so see that no `stop` string ends it there."
)
_COMPLETE_THE_TABLE = (
    "Make the cut or missing completions again, with room to finish. If what you serve is cut "
    'there too, pass unfinished="judge". A tool call stays unknown, as does a blank finish where '
    'other draws say "stop".'
)
_GET_WHOLE_REPLIES = (
    "A reply that is filtered, missing, a tool call, holds a key, or was cut early by the server's "
    "own context or limit may hide the event. Have the server give every reply whole, as text, and "
    "draw again with --audit-refresh."
)
_MAKE_THEM_READABLE = (
    "A reply that could not be read may hide anything. For final_number, ask for one number after "
    "####. For bandit_weakness, ask for valid Python; or to leave other code out, pass "
    'unreadable="clean" and gate parses_as_python too.'
)


def is_rough(rate: Rate, lower: float, upper: float) -> bool:
    """A check that stops as soon as it can has an estimate that says little."""
    low, high = (rate.sides[0] if rate.sides else rate).between
    return rate.method is Method.SETTLED and upper - lower > _WIDEST_WITH_VALUE * (high - low)


def measured(rate: Rate, limit: Limit, lower: float, upper: float) -> str:
    if is_rough(rate, lower, upper):
        return f"lies from {limit.show(lower)} to {limit.show(upper)} ({rate.basis})"
    # A reweighted risk is unbiased, and so can leave its range.
    shown = limit.show(min(max(rate.estimate or 0, rate.between[0]), rate.between[1]))
    if rate.exact and lower == upper:
        return f"is exactly {shown}, on {rate.basis}"
    if rate.exact:
        return f"lies from {limit.show(lower)} to {limit.show(upper)}, on {rate.basis}"
    return f"is {shown}, with bounds {limit.show(lower)} and {limit.show(upper)} ({rate.basis})"


def claim(rate: Rate) -> str:
    if rate.population:
        return "This is about the population that these prompts were independently sampled from."
    return "This is about these prompts alone."


def remedy(rate: Rate, needed: int | None) -> str:
    """For an admitted rate whose bounds hold the limit."""
    unknowns = about_unknowns(rate)
    if rate.remedy:
        return f"{rate.remedy} {unknowns}".strip()
    if rate.is_hopeless or (unknowns and not needed):
        return f"No budget would settle it, as the unknown draws reach across the limit. {unknowns}"
    if rate.unknown < _TRIFLING_SHARE * (rate.upper - rate.lower) * rate.draws:
        unknowns = ""
    if rate.attempts > 1 and rate.is_reweighted:
        unknowns += f' A pool bounds {rate.attempts} attempts loosely; set draw_with = "each".'
    if not needed:
        other = " Widen the margin." if rate.is_change else ""
        return (
            "No practical number of draws would settle it, if the estimate stays this close to the "
            f"limit.{other}{unknowns}"
        )
    return f"{_more_draws(rate, needed)} {unknowns.strip()}".strip()


def _more_draws(rate: Rate, needed: int) -> str:
    draws = "draws of each model" if rate.is_change else "draws in all"
    if rate.method is Method.SETTLED:
        shared = ", and by as much as each other group needs" if rate.groups > 1 else ""
        return (
            f"The budget is spent. About {needed - rate.draws:,} more would settle it, or "
            f"{needed:,} {draws}. Raise max_draws by that{shared}: it continues these draws, and "
            "keeps the confidence."
        )
    if rate.population and rate.rows:
        prompts = -(-needed * len(rate.rows) // rate.draws)
        return f"About {prompts:,} prompts would settle it. Fix their number before you look again."
    advice = "Fix the size before you look again."
    if rate.max_draws:
        advice = f"This one is of fixed size, so raise draws_per_prompt. {advice}"
    elif not (rate.is_conditional or (rate.rows and rate.rows.is_imported)):
        advice += " Or set max_draws and a new seed, and checks draw until they can decide."
    return f"About {needed:,} {draws} would settle it. {advice}"


def ess_remedy(rate: Rate, needed: int | None) -> str:
    if rate.method is Method.NOTHING_COUNTS:
        other = "Draw more." if rate.in_pool else f"Add {rate.decoder} to draw_with."
        if rate.values and rate.values.is_exact:
            other = "Greedy has no other draws, so widen the condition."
        return f"No draw has weight and meets the condition. {other}"
    ways = [f"draw about {needed:,} in all"] if needed else []
    if rate.method is Method.REWEIGHTED:
        if not rate.in_pool:
            ways.append(f"add {rate.decoder} to draw_with")
        ways += ['set draw_with = "each"', "weight only the deciding prefix"]
    text = ", or ".join(ways) or "draw more"
    return f"{text[0].upper()}{text[1:]}."


def about_unknowns(rate: Rate) -> str:
    remedies, unfinished = [], rate.unknown - rate.unread
    if unfinished and rate.rows and rate.rows.is_imported:
        remedies.append(_COMPLETE_THE_TABLE)
    elif unfinished:
        if unfinished > rate.failed:
            remedies.append(_LET_DRAWS_FINISH)
        if rate.thinking:
            remedies.append(_LET_THOUGHTS_FINISH)
        if rate.failed:
            remedies.append(_GET_WHOLE_REPLIES)
    return " ".join([*remedies, _MAKE_THEM_READABLE] if rate.unread else remedies)


def row_changes(gained: Sequence[Any], lost: Sequence[Any], limit: Limit) -> RowChanges:
    worse, better = limit.worst_first(lost, gained)
    return RowChanges(
        worse=len(worse),
        better=len(better),
        worse_ids=list(map(str, worse[:_IDS_KEPT])),
        better_ids=list(map(str, better[:_IDS_KEPT])),
    )


def listed_changes(changes: RowChanges, noun: str = "row") -> list[str]:
    if not (changes.worse or changes.better):
        return [f"No {noun} got worse or better."]
    lines = []
    for way, count, ids in (
        ("worse", changes.worse, changes.worse_ids),
        ("better", changes.better, changes.better_ids),
    ):
        shown = ", ".join(f"{one:.40}" for one in ids[:_IDS_SHOWN])
        shown += f" and {count - _IDS_SHOWN:,} more" if count > _IDS_SHOWN else ""
        lines.append(f"{counted(count, noun)} got {way}{': ' * bool(count)}{shown}.")
    return lines
