"""Turn samples into scores, and account for those that are unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.privacy import unless_private
from ..common.reasons import Code, Reason
from ..common.rows import Fields
from ..errors import EvidenceError, InputError
from ..sources.calls import ToolCall
from ..sources.source import SampleSet
from ..stats.intervals import SHARE, Span
from .identity import Identity, identify
from .marks import FindMarks, finder_of
from .naming import event_title
from .scorer import Answers, Event, Recall, Scorer, booleans
from .scores import Scores
from .tool_calls import answer_field_of, expectation_of, unoffered_tool


@dataclass(frozen=True)
class Coverage:
    """How many of the samples were not whole, in each way."""

    total: int
    cut: int
    max_new_tokens: int  # 0 where it is not known
    failed: int
    too_long: int  # episodes
    thinking: int
    unread: int
    why_unread: str  # in the detector's words
    unknown: int
    empty: int
    is_mostly_empty: bool
    unoffered_tool: str | None  # that the event looks for, and so cannot be expected to find

    def reasons(self) -> Iterator[Reason]:
        if self.max_new_tokens:
            yield Code.CUT(cut=self.cut, total=self.total, tokens=self.max_new_tokens)
        else:
            yield Code.MARKED_CUT(cut=self.cut, total=self.total)
        for code in (
            Code.FAILED,
            Code.TOO_LONG,
            Code.THINKING,
            Code.UNREAD,
            Code.UNKNOWN,
            Code.EMPTY,
        ):
            if count := getattr(self, name := code.name.lower()):
                yield code(**{name: count}, total=self.total)


@dataclass(frozen=True, eq=False)
class ScoredSamples:
    """N samples with their scores, which reports show and export."""

    samples: SampleSet
    shown: SampleSet  # as the detector saw them, which under `within` is their prefixes
    scores: Scores
    weights: Floats  # (N,)
    coverage: Coverage
    find_marks: FindMarks | None
    expected_calls: Callable[[Fields], Sequence[ToolCall]] | None
    answer_fields: Sequence[str]  # the first of these that a row has is its expected answer
    notes: tuple[Reason, ...]  # that a reader must see whatever the verdict


@dataclass(frozen=True, eq=False)
class Scoring:
    """How one query scores samples. Its scorers remember, so samples may come round by round."""

    event: Scorer
    given: Scorer | None = None  # the condition
    within: int | None = None
    same_as_full: bool = False

    @staticmethod
    def of(
        event: Event,
        given: Event | None,
        between: Span | None,
        recall: Recall | None,
        within: int | None,
        same_as_full: bool,
    ) -> Scoring:
        condition = None if given is None else Scorer(given, None, recall)
        scoring = Scoring(Scorer(event, between, recall), condition, within, same_as_full)
        if within is not None and scoring.has_booleans:
            raise InputError(
                "Prefix weighting needs a detector, which is shown the prefix alone. "
                "Booleans may have been decided by later tokens."
            )
        return scoring

    @property
    def _events(self) -> list[Event]:
        return [scorer.event for scorer in (self.event, self.given) if scorer]

    @property
    def has_booleans(self) -> bool:
        return not all(map(callable, self._events))

    def identities(self) -> tuple[Identity, ...]:
        """The identity of each detector. A list of booleans has none."""
        return () if self.has_booleans else tuple(map(identify, filter(callable, self._events)))

    def for_part(self, positions: Ints, count: int) -> Scoring:
        """For the samples at `positions`, where booleans were given for all `count`."""

        def part(scorer: Scorer) -> Scorer:
            if callable(scorer.event):
                return scorer
            return Scorer(booleans(scorer.event, count)[positions] == 1)

        return Scoring(
            part(self.event), self.given and part(self.given), self.within, self.same_as_full
        )

    def scores(self, samples: SampleSet) -> Scores:
        return self._score(samples, [])[0]

    def scored(self, samples: SampleSet, weights: Floats) -> ScoredSamples:
        notes: list[Reason] = []
        scores, shown, unread = self._score(samples, notes)
        if unread.any():
            first = int(unread.argmax())
            reply, row = (
                unless_private(f"{shown[first].completion!r:.160}"),
                samples.row_index[first],
            )
            counts = {"unread": unread.sum(), "total": len(samples)}
            notes.append(Code.FIRST_UNREAD(**counts, row=row + 1, reply=reply))
        may_call = (not one.is_unknown(False) and "tools" in one.row.params for one in samples)
        if any(may_call) and not any(sample.calls for sample in samples):
            notes.append(Code.NO_CALLS())
        empty = weights[samples.empty].sum()
        coverage = Coverage(
            total=len(samples),
            cut=int(samples.cut.sum()),
            max_new_tokens=samples.max_new_tokens,
            failed=sum(sample.finish == "error" for sample in samples),
            too_long=sum(sample.finish == "max_turns" for sample in samples),
            thinking=sum(sample.is_thinking for sample in shown),
            unread=int(unread.sum()),
            why_unread=self.event.why_unread or (self.given.why_unread if self.given else ""),
            unknown=int(scores.unknown.sum()),
            empty=int(shown.empty.sum()),
            is_mostly_empty=bool(empty and 2 * empty >= weights[~samples.unknown(False)].sum()),
            unoffered_tool=unoffered_tool(self.event.event, samples),
        )
        marks, expected = finder_of(self.event.event), expectation_of(self.event.event)
        # Other fields may be personal, and excerpts are posted on pull requests.
        usual = ("answer", "expected") if self.event.reads_row and not expected else ()
        fields = (field,) if (field := answer_field_of(self.event.event)) else usual
        return ScoredSamples(
            samples, shown, scores, weights, coverage, marks, expected, fields, tuple(notes)
        )

    def _score(self, samples: SampleSet, notes: list[Reason]) -> tuple[Scores, SampleSet, Bools]:
        """The scores, what the detector was shown, and which samples it could not judge."""
        shown = samples if self.within is None else samples.prefixes(self.within)
        notes += samples.validate(samples)
        values, unread = self._answers(self.event, samples, shown, notes)
        among = np.ones(len(samples), bool)
        if self.given:
            conditions = self._answers(self.given, samples, shown, [])
            among = conditions.values == 1
            values, unread = values * among, (unread & among) | conditions.unread

        # A prefix is whole, whatever became of the rest.
        judges_whole = self.same_as_full or not 0 < (self.within or 0) <= samples.max_new_tokens
        unknown = unread | shown.unknown(False)
        if judges_whole:
            unknown |= samples.unknown(samples.cut_is_unknown)
        between = self.event.between
        ends = (np.where(unknown, end, values) for end in between or SHARE)
        scores = Scores(
            samples.row_index,
            np.stack([values, *ends]),
            among,
            between or SHARE,
            is_yes_or_no=between is None,
            is_exact=samples.is_exact,
            rows_count_equally=samples.rows is not None,
            is_in_drawn_order=samples.is_in_drawn_order,
        )
        return scores, shown, unread

    def _answers(
        self, scorer: Scorer, samples: SampleSet, shown: SampleSet, notes: list[Reason]
    ) -> Answers:
        answers = scorer.answers(shown)
        if self.within is None:
            return answers
        whole, name = scorer.answers(samples), event_title(scorer.event)
        if differing := int((answers.values != whole.values).sum()):
            if self.same_as_full:
                raise EvidenceError(
                    f"{name} is not decided within {self.within} tokens: {differing} of "
                    f"{len(samples)} full completions say otherwise. Raise `within`, or leave it "
                    "out."
                )
            counts = {"in_prefix": int(answers.values.sum()), "in_whole": int(whole.values.sum())}
            notes.append(
                Code.PREFIX_DIFFERS(**counts, total=len(samples), name=name, within=self.within)
            )
        return whole if self.same_as_full else answers
