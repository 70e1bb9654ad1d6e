"""What `no_worse` judges: the change between two figures of one kind."""

from __future__ import annotations

from dataclasses import replace

from ..common.measures import Bounds
from ..common.rows import column_name
from ..errors import InputError
from ..estimation.groups import are_named_alike
from ..estimation.pairs import change_for_check
from ..estimation.rate import Rate
from ..policy.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from ..policy.outcome import difference
from ..sources.table_rows import MODEL_COLUMNS, have_the_same_draws
from .findings import Finding
from .limits import Limit, as_bounds
from .questions import flipped_questions, per_question
from .rate_wording import listed_changes
from .recorder import Recorder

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


def change_between(
    candidate: Figure, baseline: Figure, limit: Limit, recorder: Recorder
) -> Bounds | Rate:
    new, old = (_named(figure) for figure in (candidate, baseline))
    if isinstance(new, Rate) and isinstance(old, Rate) and _measure_alike(new, old):
        return _change_of_rates(new, old, abs(limit.value), recorder)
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


def _measure_alike(new: Rate, old: Rate) -> bool:
    """Each side may select its own model of a table."""
    return are_named_alike(_without_model(new), _without_model(old))


def _without_model(rate: Rate) -> str:
    if not (rate.rows and rate.rows.is_imported):
        return rate.name
    subject, _, where = rate.name.partition(" where ")
    conditions = where.split(" and ")
    kept = (one for one in conditions if column_name(one.partition(" is ")[0]) not in MODEL_COLUMNS)
    return f"{subject} where {' and '.join(kept)}"


def _change_of_rates(new: Rate, old: Rate, margin: float, recorder: Recorder) -> Rate:
    if new.detectors and old.detectors and new.detectors.isdisjoint(old.detectors):
        raise InputError(
            f"no_worse compares like with like, but the two detectors of the {new.title} "
            "differ in their code or in the values that they use. Give both the same one."
        )
    if margin > (width := new.between[1] - new.between[0]):
        hint = " For 2%, write 0.02." if width == 1 else ""
        raise InputError(
            f"The margin of the {new.title} lies from 0 to {width:g}; got {margin:g}.{hint}"
        )
    if have_the_same_draws(new, old):
        raise InputError(
            "no_worse got the same completions on both sides, from one file or table or a copy of "
            "it, and so cannot fail. Give the baseline's own. If two models did reply alike, name "
            "them in a column `model`."
        )
    change = change_for_check(new, old)
    if change.unmatched:
        recorder.note(
            f"{recorder.function} compares other prompts on each side, and so could "
            f"not pair them. {change.unmatched}"
        )
    return change


def describe_exact_change(finding: Finding, new: Figure, old: Figure, limit: Limit) -> None:
    finding.details.append(f"The baseline has {_span(old)} and the candidate {_span(new)}.")
    if changes := flipped_questions(new, old, limit):
        finding.changes = changes
        finding.details += listed_changes(changes, "question")


def _named(figure: Figure) -> Bounds | Rate:
    return figure if isinstance(figure, Rate) else as_bounds(figure)


def _title(figure: Bounds | Rate) -> str:
    return figure.title if isinstance(figure, Rate) else figure.name


def _span(figure: Figure) -> str:
    bounds = as_bounds(figure)
    return " to ".join(f"{end:.4g}" for end in dict.fromkeys((bounds.lower, bounds.upper)))
