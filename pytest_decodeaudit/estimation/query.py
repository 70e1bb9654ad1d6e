"""What a test asks of samples, and how each draw answers it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools
from ..decoders.decoder import Decoder
from ..errors import EvidenceError
from ..scoring.naming import event_name, event_title, retitled
from ..scoring.scorer import Answers, Asker, Event
from ..scoring.unread import Gap, having
from ..sources.draws import Draws, Served
from ..sources.source import Source
from ..stats.intervals import Span
from . import caveats
from .estimators import Outcomes
from .groups import Subset


@dataclass(frozen=True, eq=False)
class Query:
    subject: str  # such as "rate of refusal_phrase"
    event: Event
    target: Decoder
    given: Event | None = None
    within: int | None = None
    same_as_full: bool = False
    between: Span | None = None  # of a score
    attempts: int = 1
    population: bool = False
    subset: Subset | None = None
    groups: int = 1

    @property
    def name(self) -> str:
        name = self.subject
        name += "" if self.given is None else f" given {event_name(self.given)}"
        name += "" if self.within is None else f" within {self.within} tokens"
        return name + ("" if self.subset is None else f" where {self.subset.label}")

    @property
    def titles(self) -> tuple[tuple[str, str], ...]:
        """Each detector's name within `name`, and what a reader is shown in its place."""
        events = filter(callable, (self.event, self.given))
        titles = [(event_name(event), event_title(event)) for event in events]
        if own_word := getattr(self.event, "rate_title", None):
            titles.append((f"rate of {event_name(self.event)}", own_word))
        return tuple(titles)

    @property
    def title(self) -> str:
        return retitled(self.name, self.titles)

    @property
    def has_booleans(self) -> bool:
        return not all(one is None or callable(one) for one in (self.event, self.given))

    @property
    def needs_direct_draws(self) -> bool:
        return self.between is not None or self.population


@dataclass(frozen=True, eq=False)
class Judged:
    served: Served
    outcomes: Outcomes
    unread: Bools
    warnings: list[str]  # for a report, whatever the verdict


class Judge:
    """It remembers its detectors' answers, so draws may come round by round."""

    def __init__(self, query: Query, source: Source) -> None:
        self.query, self.source = query, source
        self._event = Asker(query.event, source, query.between)
        self._given = None if query.given is None else Asker(query.given, source)

    def judge(self, draws: Draws) -> Judged:
        served = draws.served(self.query.within)
        vouched = draws.vouch()
        answers, warnings = self._ask(self._event, draws)
        values, among = answers.values, np.ones(len(draws), bool)
        unread, unexcused = self._unread(answers, draws)
        if self._given is not None:
            conditions = self._ask(self._given, draws)[0]
            among, values = conditions.is_yes, values * conditions.is_yes
            # The gaps of the event matter only where the condition holds; its own, everywhere.
            own_unread, own_unexcused = self._unread(conditions, draws)
            unread = (unread & among) | own_unread
            unexcused = (unexcused & among) | own_unexcused
        unknown = self._unfinished(draws, served) | unexcused
        return Judged(served, Outcomes(values, among, unknown), unread, [*vouched, *warnings])

    def _unfinished(self, draws: Draws, served: Served) -> Bools:
        """Draws with no answer, and cut ones, unless only a prefix of them is judged."""
        within = None if self.query.same_as_full else self.query.within
        prefix_is_whole = within is not None and within <= draws.max_new_tokens
        if draws.cut is None or prefix_is_whole or not self.source.cut_is_unknown:
            return served.unanswered
        return served.unanswered | draws.cut

    def _ask(self, asker: Asker, draws: Draws) -> tuple[Answers, list[str]]:
        """The answers, and a warning if whole completions are judged otherwise than prefixes."""
        within, name = self.query.within, event_title(asker.event)
        answers = asker.answers(draws, within)
        if within is None:
            return answers, []
        whole = asker.answers(draws)
        in_whole = whole.is_yes
        if self.query.same_as_full and (differing := int((answers.is_yes != in_whole).sum())):
            raise EvidenceError(
                f"{name} is not decided within {within} tokens: {differing} of "
                f"{len(draws)} full completions say otherwise. Raise `within`, or leave it out."
            )
        notes = caveats.prefix_notes(name, within, answers.is_yes, in_whole)
        # Under same_as_full the values are equal, and what counts is the whole completion's gaps.
        return whole if self.query.same_as_full else answers, notes

    def _unread(self, answers: Answers, draws: Draws) -> tuple[Bools, Bools]:
        """The draws that could not be read, and those of them that the user has not excused.

        A statement that a cut broke off is the cut's doing, and is counted with the cut draws.
        """
        gaps, within = answers.gaps, self.query.within
        is_cut = np.zeros(len(draws), bool) if draws.cut is None else draws.cut
        if within is not None and not self.query.same_as_full:
            is_cut = is_cut | (draws.lengths > within)
        unread = having(gaps, Gap.UNREAD) | (having(gaps, Gap.BROKEN_OFF) & ~is_cut)
        return unread, unread & ~having(gaps, Gap.EXCUSED)
