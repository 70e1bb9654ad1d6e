"""The accuracy of a `choices` task, question by question."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..common.measures import PerQuestion
from .findings import RowChanges
from .limits import Limit
from .rate_wording import row_changes


def per_question(figure: Any) -> PerQuestion | None:
    return getattr(figure, "per_question", None)


def flipped_questions(candidate: Any, baseline: Any, limit: Limit) -> RowChanges | None:
    """Those that one model answers right more often than not, and the other does not."""
    new, old = per_question(candidate), per_question(baseline)
    if new is None or old is None or new.key != old.key:
        return None
    ours, theirs = new.chances(), old.chances()
    gained, lost = (
        [new.ids[at] for at in np.flatnonzero((right[0] > 0.5) & (wrong[1] <= 0.5)).tolist()]
        for right, wrong in ((ours, theirs), (theirs, ours))
    )
    return row_changes(gained, lost, limit)
