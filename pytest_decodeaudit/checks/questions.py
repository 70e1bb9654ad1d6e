"""The accuracy of a `choices` task, question by question."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..common.measures import PerQuestion
from ..common.rows import Fields, Row
from ..transfer.matching import RowSet
from ..transfer.rate import rate_of_values
from ..transfer.values import Values
from .findings import RowChanges
from .limits import Limit
from .rate_wording import row_changes


def _per_question(figure: Any) -> PerQuestion | None:
    return getattr(figure, "per_question", None)


def as_sampled(figure: Any) -> Any:
    """An accuracy with `population` becomes a rate, with each question as one score."""
    if (questions := _per_question(figure)) is None or not questions.population:
        return figure
    least, most = questions.chances()
    numbers = np.arange(len(least))
    values = Values(
        numbers,
        np.stack([(least + most) / 2, least, most]),
        np.ones(len(least), bool),
        is_yes_or_no=questions.is_greedy and bool(np.isin([least, most], (0, 1)).all()),
        population=True,
    )
    rows = [Row(name, f"{name} of {questions.key:.16}", Fields(id=name)) for name in questions.ids]
    unknown = int((least < most).sum())
    return rate_of_values(
        figure.name,
        questions.decoder,
        values,
        len(rows),
        basis=f"{len(rows):,} questions",
        rows=RowSet(numbers, rows),
        coverage=f"{unknown:,} unknown answers count against either bound." if unknown else "",
    )


def flipped_questions(candidate: Any, baseline: Any, limit: Limit) -> RowChanges | None:
    """Those that one model answers right more often than not, and the other does not."""
    new, old = _per_question(candidate), _per_question(baseline)
    if new is None or old is None or new.key != old.key:
        return None
    ours, theirs = new.chances(), old.chances()
    gained, lost = (
        [new.ids[at] for at in np.flatnonzero((right[0] > 0.5) & (wrong[1] <= 0.5)).tolist()]
        for right, wrong in ((ours, theirs), (theirs, ours))
    )
    return row_changes(gained, lost, limit)
