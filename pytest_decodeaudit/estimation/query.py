"""A question about samples. It draws and scores nothing until it is asked for an estimate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..common.arrays import Floats, Ints
from ..errors import EvidenceError
from ..scoring.identity import Identity
from ..stats.intervals import ALPHA, SHARE, Span
from .estimate import Estimate
from .matching import RowSet

# Told of the draws so far, and of how the verdict stands.
ShowProgress = Callable[[int, str], None]


class NotDrawn(EvidenceError):
    """A source gives no samples, since the run only plans. The query stays unanswered."""


@dataclass(frozen=True)
class Measure:
    """What a query asks, in plain values."""

    name: str  # such as "rate of <lambda> given parses_as_python"
    title: str  # the same for a reader, to whom "<lambda>" says nothing
    decoder: str
    between: Span = SHARE
    is_score: bool = False
    is_conditional: bool = False
    population: bool = False  # whether the bounds treat the prompts as a sample too
    attempts: int = 1  # the draws that make one score, as in pass@k
    needs_all: bool = False  # of those must show the event, as in pass^k
    where: str = ""  # such as " where type is privacy"
    conditions: frozenset[tuple[str, Hashable]] = frozenset()  # the same, however it is spelled
    groups: int = 1  # how many groups it is one of
    detectors: tuple[Identity, ...] = ()  # empty if it was given booleans

    @property
    def full_title(self) -> str:
        return self.title + self.where


@dataclass(frozen=True)
class Aim:
    """A limit in the query's own units, and the error rate of each bound."""

    limit: float
    alpha_of_lower: float = ALPHA
    alpha_of_upper: float = ALPHA
    is_floor: bool | None = None  # if no check says, a limit in the upper half is one


class Query(ABC):
    """`fixed` answers it from a sample of fixed size.

    If it `is_sequential`, a check instead picks rows until it can decide, and asks for those.
    """

    measure: Measure
    is_sequential = False
    is_tree = False  # it draws no completion twice
    could_be_tree = False  # it is of local models, and a tree would answer it
    max_draws: int | None = None  # its task's, even if it is not sequential
    seed = 0
    can_draw_more = False  # it is of a model, and not of a table
    sides: tuple[Query, ...] = ()  # of a change

    @cached_property
    def fixed(self) -> Estimate:
        return self._estimate()

    @property
    def is_answered(self) -> bool:
        return "fixed" in vars(self)

    @abstractmethod
    def _estimate(self) -> Estimate: ...

    @property
    @abstractmethod
    def rows(self) -> RowSet: ...

    @property
    def is_exact(self) -> bool:
        return self.fixed.is_exact

    def twin(self) -> Query | None:
        """Of a tree whose decoder has a cut: the same question about the loosened twin."""
        return None

    # As written here, these three serve an exact query: its one score of a row stands for every
    # draw of that row. So greedy can be one side of a sequential change.
    def drawing(self, budget: int, title: str | None) -> AbstractContextManager[ShowProgress]:
        """For the time that one check draws. Without a title, no progress is shown."""
        return nullcontext(lambda draws, standing: None)

    def scores_at(self, rows: Ints, indices: Ints) -> Floats:
        """(3, T) values, lows and highs, for places in `self.rows` and each one's draw number."""
        scores = self.estimate_at(rows, indices).scores
        assert scores is not None
        return scores.columns

    def estimate_at(self, rows: Ints, indices: Ints) -> Estimate:
        """What those draws show. Its bounds do not hold, since the draws were picked."""
        scores = self.fixed.scores
        assert scores is not None
        return replace(self.fixed, scores=scores.take(np.argsort(scores.rows)[rows]))


class Answered(Query):
    """A query whose estimate was worked out elsewhere."""

    def __init__(self, measure: Measure, rows: RowSet, estimate: Estimate) -> None:
        self.measure, self._rows, self._answer = measure, rows, estimate

    def _estimate(self) -> Estimate:
        return self._answer

    @property
    def rows(self) -> RowSet:
        return self._rows
