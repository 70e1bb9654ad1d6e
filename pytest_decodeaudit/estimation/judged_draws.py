"""The draws behind a rate, each with its value. Reports show and export them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.rows import Fields, Row
from ..scoring.marks import FindMarks
from ..sources.draws import Draws, Served
from .estimators import Outcomes


@dataclass(frozen=True, eq=False)
class JudgedDraws:
    """N draws. Samples from logits have no `rows`, and tuples of ids for their completions."""

    rows: Sequence[Row] | None
    prompt_index: Ints
    own_fields: Sequence[Fields] | None  # where a table gives them for each draw
    served: Served
    outcomes: Outcomes
    weights: Floats
    cut: Bools
    decoders: tuple[str, ...]
    drawn_by: Ints  # a place in `decoders`
    find_marks: FindMarks | None

    @staticmethod
    def of(
        draws: Draws, served: Served, outcomes: Outcomes, weights: Floats, marks: FindMarks | None
    ) -> JudgedDraws:
        return JudgedDraws(
            draws.rows,
            draws.prompt_index,
            draws.fields,
            served,
            outcomes,
            weights,
            np.zeros(len(draws), bool) if draws.cut is None else draws.cut,
            tuple(decoder.id for decoder in draws.decoders),
            draws.drawn_by,
            marks,
        )

    def __len__(self) -> int:
        return len(self.prompt_index)

    def row(self, draw: int) -> Row:
        index = int(self.prompt_index[draw])
        return Row(index + 1, "", Fields()) if self.rows is None else self.rows[index]

    def fields(self, draw: int) -> dict[str, Any]:
        return self.row(draw).fields if self.own_fields is None else self.own_fields[draw]

    def finish(self, draw: int) -> str:
        if self.served.unanswered[draw] and not self.served.still_thinking[draw]:
            return "error"
        return "length" if self.cut[draw] else "stop"
