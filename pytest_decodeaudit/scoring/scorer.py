"""Ask a detector which draws show an event, or a scorer what each is worth."""

from __future__ import annotations

import hashlib
import inspect
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from numbers import Real
from types import MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.digests import digest
from ..common.rows import Fields, prompt_text
from ..common.score_text import ScoreText
from ..errors import AuditError, InputError
from ..sources.draws import Draws
from ..sources.source import Reply, Source
from ..stats.intervals import Span
from .naming import event_title
from .stored import StoredDetector
from .unread import Gap, collecting_gaps, combined
from .watch import detectors_at_work

_NUMBERS = (int, float, Real, Decimal, ScoreText)

Detector = Callable[..., Any]
Event = Detector | Sequence[bool] | Bools


class DetectorError(AuditError):
    """A detector raised, or gave something other than a yes or no."""


@dataclass(frozen=True, eq=False)
class Answers:
    """(N,) for each draw."""

    values: Floats
    gaps: Ints  # flags of `Gap`

    @property
    def is_yes(self) -> Bools:
        yes: Bools = self.values == 1
        return yes


class Asker:
    """Puts draws to one detector, or with `between` to a scorer. Equal inputs are judged once."""

    def __init__(self, event: Event, source: Source, between: Span | None = None) -> None:
        self.event, self.source, self.between = event, source, between
        self._replies: dict[Hashable, Reply] = {}

    def answers(self, draws: Draws, within: int | None = None) -> Answers:
        """A draw with no answer is not put to it, and stands as no event, or the lowest score."""
        if not callable(self.event):
            if within is not None:
                raise InputError(
                    "Prefix weighting needs a detector, which is shown the prefix alone. "
                    "Booleans may have been decided by later tokens."
                )
            return Answers(booleans(self.event, len(draws)), np.zeros(len(draws), np.int64))
        caller = _DetectorCaller(self.event, draws, within, self.between)
        answered = np.flatnonzero(~caller.served.unanswered).tolist()
        first_with: dict[Hashable, int] = {}
        alike = [first_with.setdefault(caller.identity(draw), draw) for draw in answered]
        new = {key: draw for key, draw in first_with.items() if key not in self._replies}
        with detectors_at_work():
            self._replies.update(zip(new, self._ask(caller, list(new.values())), strict=True))
        values = np.full(len(draws), self.between[0] if self.between else 0.0)
        gaps = np.zeros(len(draws), np.int64)
        distinct, replies = list(first_with.values()), [self._replies[key] for key in first_with]
        values[distinct], gaps[distinct] = [r[0] for r in replies], [r[1] for r in replies]
        values[answered], gaps[answered] = values[alike], gaps[alike]
        return Answers(values, gaps)

    def _ask(self, caller: _DetectorCaller, draws: Sequence[int]) -> list[Reply]:
        if not (draws and isinstance(self.event, StoredDetector)):
            return caller.ask(draws)
        self.event.require_unchanged()
        keys = list(map(caller.stored_key, draws))
        replies = self.source.recall(
            self.event, keys, lambda places: caller.ask([draws[at] for at in places])
        )
        # They may have been stored for a mean, or for one with another range.
        return [
            (caller.checked(v, draw), gaps) for draw, (v, gaps) in zip(draws, replies, strict=True)
        ]


class _DetectorCaller:
    """Calls one detector on some draws, with the arguments that it declares."""

    def __init__(
        self, event: Detector, draws: Draws, within: int | None, between: Span | None
    ) -> None:
        self.name = f"The {'scorer' if between else 'detector'} {event_title(event)}"
        self.between, self.own_fields = between, draws.fields
        self.rows, self.served = draws.rows, draws.served(within)
        self.prompt_index: list[int] = draws.prompt_index.tolist()
        detector = event.detector if isinstance(event, StoredDetector) else event
        self.remedy = "Fix the detector."
        if isinstance(event, StoredDetector):
            self.remedy = "Its answers so far are kept. Run again, or fix the detector."
        self.works_in_batches = hasattr(detector, "batch")
        self.function = getattr(detector, "batch", detector)
        parameters = _parameters(self.function)
        names = [parameter.name.removesuffix("s") for parameter in parameters]
        if names[:1] == ["completion"] or names[1:2] in (["prompt"], ["row"], ["reasoning"]):
            raise DetectorError(
                f"{self.name} would get the prompt as `{parameters[0].name}`. Its parameters "
                "must be the prompt, the completion, and only then `row` or `reasoning`."
            )
        required = {p.name for p in parameters[2:] if p.default is inspect.Parameter.empty}
        self.takes_row = ("rows" if self.works_in_batches else "row") in required
        self.takes_reasoning = ("reasonings" if self.works_in_batches else "reasoning") in required
        self._earlier_gaps = _gaps_of(detector)
        self._prompt = cache(self._prompt_of)
        self._row_digests: dict[int, str] = {}

    def _prompt_of(self, index: int) -> Any:
        return index if self.rows is None else prompt_text(self.rows[index].prompt)

    def _fields(self, draw: int) -> Fields:
        if self.own_fields is not None:
            return self.own_fields[draw]
        return Fields() if self.rows is None else self.rows[self.prompt_index[draw]].fields

    def _row_digest(self, draw: int) -> str:
        index = self.prompt_index[draw]
        fields_vary = self.takes_row and self.own_fields is not None
        if fields_vary or index not in self._row_digests:
            prompt = index if self.rows is None else self.rows[index].prompt
            fields = {str(name): value for name, value in self._fields(draw).items()}
            self._row_digests[index] = digest([prompt, fields if self.takes_row else None])
        return self._row_digests[index]

    def identity(self, draw: int) -> Hashable:
        """Equal for draws that the detector cannot tell apart."""
        answer = self.served.answers[draw]
        if not isinstance(answer, str):  # many tuples of ids would fill the memory
            answer = hashlib.sha256(array("q", answer)).digest()
        thought = self.served.thoughts[draw] if self.takes_reasoning else None
        if not self.takes_row:
            return self._row_digest(draw), answer, thought
        own_fields = None if self.own_fields is None else id(self.own_fields[draw])
        return self.prompt_index[draw], own_fields, answer, thought

    def stored_key(self, draw: int) -> str:
        thought = self.served.thoughts[draw] if self.takes_reasoning else None
        return digest([self._row_digest(draw), self.served.answers[draw], thought])

    def checked(self, answer: Any, draw: int) -> float:
        number = _as_number(answer)
        if self.between is None:
            if number in (0, 1):
                return float(number)
            raise DetectorError(_no_yes_or_no(self.name, answer))
        low, high = self.between
        remedy = "The bounds rest on that range: widen `between`, or fix the scorer."
        if isinstance(answer, str) and number is None:
            remedy = "That is text, so convert it with float()."
        if number is not None and low <= number <= high:
            return number
        raise DetectorError(
            f"{self.name} must give a number from {low:g} to {high:g}; got {answer!r:.80} for the "
            f"completion {self.served.answers[draw]!r:.200} of row {self.prompt_index[draw] + 1}. "
            f"{remedy}"
        )

    def ask(self, draws: Sequence[int]) -> list[Reply]:
        if not draws:
            return []
        asked = self._ask_together(draws) if self.works_in_batches else map(self._ask_one, draws)
        return [
            (self.checked(answer, draw), int(combined(gaps)))
            for draw, (answer, gaps) in zip(draws, asked, strict=True)
        ]

    def _ask_together(self, draws: Sequence[int]) -> list[tuple[Any, list[Gap]]]:
        with collecting_gaps() as gaps:
            answers = self._ask_batch(draws)
        if len(answers) != len(draws):
            raise DetectorError(_miscounted(self.name, len(draws), len(answers)))
        if gaps and len(draws) > 1:
            # A batch does not say which completion could not be read, so ask about each alone.
            alone = [self._ask_together([draw])[0] for draw in draws]
            # If a cache now hides them all, any completion may be the one.
            if any(own_gaps for _, own_gaps in alone):
                return alone
        return [(a, self._with_earlier(d, gaps)) for d, a in zip(draws, answers, strict=True)]

    def _ask_one(self, draw: int) -> tuple[Any, list[Gap]]:
        index, answer = self.prompt_index[draw], self.served.answers[draw]
        extras: dict[str, Any] = {"row": self._fields(draw)} if self.takes_row else {}
        if self.takes_reasoning:
            extras["reasoning"] = self.served.thoughts[draw]
        try:
            with collecting_gaps() as gaps:
                value = self.function(self._prompt(index), answer, **extras)
        except InputError as error:
            raise DetectorError(f"{self.name} cannot judge row {index + 1}: {error}") from None
        except Exception as error:
            raise DetectorError(
                f"{self.name} raised {error!r} on the completion {answer!r:.200} of row "
                f"{index + 1}. {self.remedy}"
            ) from error
        return value, self._with_earlier(draw, gaps)

    def _with_earlier(self, draw: int, gaps: list[Gap]) -> list[Gap]:
        """A detector with a cache of its own reports a gap only the first time."""
        key = self._prompt(self.prompt_index[draw]), self.served.answers[draw]
        if gaps:
            self._earlier_gaps[key] = gaps
        return self._earlier_gaps.get(key, [])

    def _ask_batch(self, draws: Sequence[int]) -> Any:
        indices = [self.prompt_index[draw] for draw in draws]
        extras: dict[str, Any] = {"rows": list(map(self._fields, draws))} if self.takes_row else {}
        if self.takes_reasoning:
            extras["reasonings"] = [self.served.thoughts[draw] for draw in draws]
        answers = [self.served.answers[draw] for draw in draws]
        try:
            return list(self.function(list(map(self._prompt, indices)), answers, **extras))
        except Exception as error:
            raise DetectorError(
                f"{self.name} raised {error!r} on a batch. {self.remedy}"
            ) from error


_Gaps = dict[Hashable, list[Gap]]
_gaps: WeakKeyDictionary[Any, dict[Any, _Gaps]] = WeakKeyDictionary()


def _gaps_of(detector: Detector) -> _Gaps:
    # A bound method is made anew whenever it is named, so its object keeps them.
    owner, method = detector, None
    if isinstance(detector, MethodType):
        owner, method = cast(Any, detector.__self__), detector.__func__
    try:
        return _gaps.setdefault(owner, {}).setdefault(method, {})
    except TypeError:  # it cannot be hashed
        return {}


def _parameters(function: Detector) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []


def booleans(event: Any, count: int) -> Floats:
    """An event that is given as a yes or no for each draw."""
    if isinstance(event, str) or not isinstance(event, Iterable):
        raise InputError(f"The event must be a detector or a list of booleans; got {event!r:.80}.")
    answers = list(event)
    if len(answers) != count:
        raise InputError(_miscounted("The event", count, len(answers)))
    for answer in answers:
        if _as_number(answer) not in (0, 1):
            raise InputError(_no_yes_or_no("The event", answer))
    return np.array(list(map(float, answers)))


def _miscounted(subject: str, wanted: int, got: int) -> str:
    return f"{subject} must give {wanted} answers, one for each draw; got {got}."


def _no_yes_or_no(subject: str, answer: Any) -> str:
    # No advice to call bool(), which is true of "False", "no" and 0.001 alike.
    remedy = "Return a comparison that says what counts as the event."
    if _as_number(answer) is not None:
        remedy += " For a score, use samples.mean(scorer, decoder, between=(lowest, highest))."
    kind = type(answer).__name__
    return f"{subject} must give True or False; got {answer!r:.80}, a {kind}. {remedy}"


def _as_number(answer: Any) -> float | None:
    if isinstance(answer, _NUMBERS):
        return float(answer)
    if isinstance(answer, str | list | tuple):
        return None
    scalar = np.asarray(answer)
    return float(scalar) if scalar.ndim == 0 and scalar.dtype.kind in "biuf" else None
