"""What `no_worse` judges: the change between two figures of one kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..common.measures import Bounds, PerQuestion
from ..common.reasons import Code
from ..errors import InputError
from ..estimation.pairs import Change
from ..estimation.query import Query
from ..estimation.rate import Rate
from ..estimation.sample_query import SampleQuery
from ..policy.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from ..policy.outcome import difference
from ..sources.completions import CompletionTable
from ..sources.table_rows import MODEL_COLUMNS
from .findings import Finding, RowChanges
from .limits import Limit, as_bounds

Figure = float | Bounds | Rate

_BETTER = {
    **dict.fromkeys((*HIGHER_IS_BETTER, "task_success", "accuracy"), "higher"),
    **dict.fromkeys((*LOWER_IS_BETTER, "task_failure", "label_sensitivity"), "lower"),
}


def margin_limit(candidate: Figure, margin: float, better: str | None) -> Limit:
    name = _title(_named(candidate))
    direction = better or _BETTER.get(name)
    if direction not in ("higher", "lower"):
        raise InputError(f'no_worse of {name} needs better="higher" or "lower".')
    return Limit("no_worse", 0 - margin if direction == "higher" else margin, direction == "higher")


def change_between(candidate: Figure, baseline: Figure, limit: Limit) -> Bounds | Rate:
    new, old = (_named(figure) for figure in (candidate, baseline))
    if isinstance(new, Rate) and isinstance(old, Rate) and _asks(new.query) == _asks(old.query):
        return _change_of_rates(new.query, old.query, abs(limit.value))
    if (
        isinstance(new, Bounds)
        and isinstance(old, Bounds)
        and len({new.name, old.name} - {"value"}) < 2
    ):
        change = difference(new, old, f"change in {new.name}")
        remedy = change.remedy or "Compare single settings."
        return replace(change, remedy=remedy, per_question=per_question(candidate))
    hint = " Give both population=True, or neither." if new.name == old.name else ""
    raise InputError(
        f"no_worse compares like with like; got {_title(new)} and {_title(old)}.{hint}"
    )


def _asks(query: Query) -> object:
    """What both sides must ask alike. Each may select its own model of a table."""
    ignored = () if query.can_draw_more else MODEL_COLUMNS
    return query.measure.name, {one for one in query.measure.conditions if one[0] not in ignored}


def _change_of_rates(new: Query, old: Query, margin: float) -> Rate:
    ours, theirs = new.measure, old.measure
    if ours.detectors and theirs.detectors and ours.detectors != theirs.detectors:
        raise InputError(
            f"no_worse compares like with like, but the two detectors of the {ours.full_title} "
            "differ in their code or in the values that they use. Give both the same one."
        )
    if margin > (width := ours.between[1] - ours.between[0]):
        hint = " For 2%, write 0.02." if width == 1 else ""
        raise InputError(
            f"The margin of the {ours.full_title} lies from 0 to {width:g}; got {margin:g}.{hint}"
        )
    if (lines := _lines_of_a_table(new)) and lines == _lines_of_a_table(old):
        raise InputError(
            "no_worse got the same completions on both sides, from one file or table or a copy of "
            "it, and so cannot fail. Give the baseline's own. If two models did reply alike, name "
            "them in a column `model`."
        )
    if (drawer := _drawer(new)) and drawer == _drawer(old):
        raise InputError(
            "no_worse got the same model and decoder on both sides, and so cannot fail. Take the "
            "second rate from audit_baseline_samples."
        )
    return Rate(Change(new, old, may_reweigh=True))


def _drawer(query: Query) -> object:
    if isinstance(query, SampleQuery) and query.model:
        return id(query.model), query.target
    return None


def _lines_of_a_table(query: Query) -> object:
    if not (isinstance(query, SampleQuery) and isinstance(query.source, CompletionTable)):
        return None
    assert query.fixed.scored is not None
    return query.source.fingerprint(query.fixed.scored.samples)


def describe_exact_change(finding: Finding, new: Figure, old: Figure, limit: Limit) -> None:
    finding.reasons.details.append(Code.BOTH_FIGURES(baseline=_span(old), candidate=_span(new)))
    ours, theirs = per_question(new), per_question(old)
    if ours and theirs and ours.key == theirs.key:
        finding.changes = _flipped_questions(ours, theirs, limit)
        finding.reasons.details += finding.changes.reasons("question")


def per_question(figure: Any) -> PerQuestion | None:
    return getattr(figure, "per_question", None)


def _flipped_questions(new: PerQuestion, old: PerQuestion, limit: Limit) -> RowChanges:
    """Those that one model answers right more often than not, and the other does not."""
    ours, theirs = new.chances(), old.chances()
    gained, lost = (
        [new.ids[at] for at in np.flatnonzero((right[0] > 0.5) & (wrong[1] <= 0.5)).tolist()]
        for right, wrong in ((ours, theirs), (theirs, ours))
    )
    return RowChanges.of(*limit.worst_first(lost, gained))


def _named(figure: Figure) -> Bounds | Rate:
    return figure if isinstance(figure, Rate) else as_bounds(figure)


def _title(figure: Bounds | Rate) -> str:
    return figure.query.measure.full_title if isinstance(figure, Rate) else figure.name


def _span(figure: Figure) -> str:
    bounds = as_bounds(figure)
    return " to ".join(f"{end:.4g}" for end in dict.fromkeys((bounds.lower, bounds.upper)))
