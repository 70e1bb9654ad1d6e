"""Choose what would settle a check that blocks."""

from __future__ import annotations

from collections.abc import Iterator

from ..common.reasons import Code, Reason
from ..estimation.estimate import Estimate, Method, TreeCoverage
from ..estimation.query import Query
from .findings import Finding

# Unknown draws that make less of the gap between the bounds are not worth a remedy.
_TRIFLING_SHARE = 0.05


def for_wide_bounds(query: Query, estimate: Estimate, needed: int | None) -> Iterator[Reason]:
    """For an estimate whose bounds hold the limit. About `needed` draws would move them off it."""
    unknowns = list(for_unknown_draws(query, estimate))
    if estimate.tree and not (estimate.settling and estimate.settling.is_hopeless):
        yield from _for_a_tree(query, estimate, estimate.tree, unknowns)
        return
    if estimate.pairing and estimate.pairing.is_by_row:
        yield from (Code.EQUAL_DRAWS(), *unknowns)
        return
    if (estimate.settling and estimate.settling.is_hopeless) or (unknowns and not needed):
        yield from (Code.HOPELESS(), *unknowns)
        return
    if needed:
        yield from _more_draws(query, estimate, needed)
    else:
        yield from [Code.TOO_CLOSE(), *([Code.WIDEN_THE_MARGIN()] if query.sides else [])]
    lower, upper = estimate.bounds()
    if estimate.unknown >= _TRIFLING_SHARE * (upper - lower) * estimate.draws:
        yield from unknowns
    if query.measure.attempts > 1 and estimate.weighting:
        yield Code.POOLED_ATTEMPTS(attempts=query.measure.attempts)
    if query.could_be_tree and _mostly_repeat(estimate):
        yield Code.TRY_THE_TREE()


def _mostly_repeat(estimate: Estimate) -> bool:
    scored = (estimate.sides or [estimate])[0].scored
    if scored is None or estimate.is_exact:
        return False
    samples = scored.samples
    replies = zip(samples.row_index.tolist(), samples, strict=True)
    return 2 * len({(row, one.reasoning, one.completion) for row, one in replies}) < len(samples)


def _for_a_tree(
    query: Query, estimate: Estimate, tree: TreeCoverage, unknowns: list[Reason]
) -> Iterator[Reason]:
    if tree.unseen:
        yield Code.GROW_THE_TREE()
        if tree.unvisited:
            yield Code.A_DRAW_FOR_EVERY_ROW(unvisited=tree.unvisited)
        if query.measure.groups > 1:
            yield Code.GROUPS_SHARE_IT()
    if tree.unseen > 0.5:
        yield Code.TRY_EACH()
    lower, upper = estimate.bounds()
    if tree.unknown >= _TRIFLING_SHARE * (upper - lower) or 2 * estimate.unknown > estimate.counted:
        yield from unknowns


def _more_draws(query: Query, estimate: Estimate, needed: int) -> Iterator[Reason]:
    measure, draws = query.measure, "draws of each model" if query.sides else "draws in all"
    if estimate.settling:
        yield Code.BUDGET_SPENT(more=needed - estimate.draws, needed=needed, draws=draws)
        if measure.groups > 1:
            yield Code.GROUPS_SHARE_IT()
    elif measure.population:
        yield Code.MORE_PROMPTS(needed=-(-needed * len(query.rows) // estimate.draws))
    else:
        yield Code.MORE_DRAWS(needed=needed, draws=draws)
        if query.max_draws:
            yield Code.RAISE_DRAWS_PER_PROMPT()
        yield Code.ONE_LOOK()
        if query.can_draw_more and not (query.max_draws or measure.is_conditional):
            yield Code.TRY_MAX_DRAWS()


def for_low_ess(query: Query, estimate: Estimate, needed: int | None) -> Iterator[Reason]:
    in_pool, join = estimate.diagnostics.in_pool, Code.JOIN_THE_POOL(decoder=query.measure.decoder)
    if estimate.method is Method.NOTHING_COUNTS:
        yield Code.NOTHING_COUNTS()
        if (estimate.scores and estimate.scores.is_exact) or (
            estimate.tree and not estimate.tree.unseen
        ):
            yield Code.WIDEN_THE_CONDITION()
        else:
            yield Code.DRAW_MORE() if in_pool else join
        return
    yield Code.DRAW_FOR_ESS(needed=needed) if needed else Code.DRAW_MORE()
    if estimate.method is Method.REWEIGHTED:
        yield Code.AVOID_WEIGHTS() if in_pool else Code.JOIN_OR_AVOID(decoder=query.measure.decoder)


def for_unknown_draws(query: Query, estimate: Estimate) -> Iterator[Reason]:
    coverages = estimate.coverages
    unfinished = sum(one.unknown - one.unread - one.too_long for one in coverages)
    failed = sum(one.failed for one in coverages)
    if unfinished and not query.can_draw_more:
        yield Code.COMPLETE_THE_TABLE()
    elif unfinished:
        if unfinished > failed:
            yield Code.LET_DRAWS_FINISH()
        if any(one.thinking for one in coverages):
            yield Code.LET_THOUGHTS_FINISH()
        if failed:
            yield Code.GET_WHOLE_REPLIES()
    if any(one.too_long for one in coverages):
        yield Code.LET_EPISODES_FINISH()
    if unread := [one.why_unread for one in coverages if one.unread]:
        yield Code.MAKE_THEM_READABLE(why=max(unread))


def for_unoffered_tool(estimate: Estimate) -> Reason | None:
    """Why a pass of `calls_tool` shows nothing, if the candidate was never offered its tool."""
    name = next((coverage.unoffered_tool for coverage in estimate.coverages), None)
    if name is None:
        return None
    return Code.TOOL_NOT_OFFERED(name=name) if name else Code.NO_TOOLS_OFFERED()


def next_steps(finding: Finding, is_private: bool) -> list[Reason]:
    """For a finding that blocks, where its check named no remedy."""
    if finding.check == "evidence":  # an error's message ends with its remedy
        return []
    if finding.check in ("reproduces", "holds"):
        return [Code.FIX_THE_CLAIM() if finding.check == "holds" else Code.FIND_THE_CHANGE()]
    if finding.verdict == "INCONCLUSIVE":
        return [Code.NARROW_THE_RANGE()]
    fix = Code.FIX_OR_STOP(decoder=finding.decoder) if finding.decoder else Code.FIX_THE_MODEL()
    if finding.check == "no_worse":
        fix = Code.KEEP_THE_BASELINE()
    if finding.rate:
        return [(Code.READ_THEM_IN_THE_OPEN if is_private else Code.READ_THEM)(fix=fix)]
    return [Code.WILL_NOT_CHANGE(fix=fix)]
