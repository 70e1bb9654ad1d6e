"""Find out which draws show an event."""

from __future__ import annotations

import hashlib
import inspect
from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..common.arrays import Bools, Ints
from ..common.digests import digest
from ..common.fingerprints import fingerprint_in_process
from ..common.rows import Fields, prompt_text
from ..errors import AuditError, InputError
from .draws import Draws
from .source import Source
from .stored import StoredDetector
from .unread import Answer, collecting_gaps

Detector = Callable[..., Any]
Event = Detector | Sequence[bool] | Bools


class DetectorError(AuditError):
    """A detector raised, or gave something other than a yes or no."""


def event_name(event: Event) -> str:
    return str(getattr(event, "__name__", type(event).__name__ if callable(event) else "event"))


def detectors_fingerprint(*events: Event | None) -> set[str]:
    """Empty for booleans, which do not show what decided them."""
    if not all(event is None or callable(event) for event in events):
        return set()
    detectors = (e.detector if isinstance(e, StoredDetector) else e for e in events)
    return {digest([fingerprint_in_process(detector) for detector in detectors])}


def detect(event: Event, draws: Draws, source: Source, within: int | None = None) -> Ints:
    """Each draw's `Answer`. That of a draw which is still thinking is no."""
    if not callable(event):
        if within is not None:
            raise InputError(
                "Prefix weighting needs a detector, which is shown the prefix alone. "
                "Booleans may have been decided by later tokens."
            )
        return np.array(_yes_or_no(event, len(draws), InputError, "The event"), np.int64)
    caller = _DetectorCaller(event, draws, within)
    # Truncated decoders repeat themselves, and detectors can be slow.
    answered = np.flatnonzero(~caller.served.still_thinking).tolist()
    first_with: dict[Hashable, int] = {}
    alike = [first_with.setdefault(caller.identity(draw), draw) for draw in answered]
    distinct = list(first_with.values())
    found = np.zeros(len(draws), np.int64)
    if isinstance(event, StoredDetector):
        keys = list(map(caller.stored_key, distinct))
        with event.in_use():
            found[distinct] = source.recall(
                event, keys, lambda places: caller.ask([distinct[at] for at in places])
            )
    else:
        found[distinct] = caller.ask(distinct)
    found[answered] = found[alike]
    return found


class _DetectorCaller:
    """Calls one detector on some draws, with the arguments that it declares."""

    def __init__(self, event: Detector, draws: Draws, within: int | None) -> None:
        self.name = f"The detector {event_name(event)}"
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
        self._row_digest = cache(self._digest_of_row)

    def _prompt_of(self, index: int) -> Any:
        return index if self.rows is None else prompt_text(self.rows[index].prompt)

    def _fields(self, index: int) -> Fields:
        return Fields() if self.rows is None else self.rows[index].fields

    def _digest_of_row(self, index: int) -> str:
        prompt = index if self.rows is None else self.rows[index].prompt
        fields = {str(name): value for name, value in self._fields(index).items()}
        return digest([prompt, fields if self.takes_row else None])

    def identity(self, draw: int) -> Hashable:
        """Equal for draws that the detector cannot tell apart."""
        answer = self.served.answers[draw]
        if not isinstance(answer, str):  # many tuples of ids would fill the memory
            answer = hashlib.sha256(array("q", answer)).digest()
        thought = self.served.thoughts[draw] if self.takes_reasoning else None
        index = self.prompt_index[draw]
        return index if self.takes_row else self._row_digest(index), answer, thought

    def stored_key(self, draw: int) -> str:
        thought = self.served.thoughts[draw] if self.takes_reasoning else None
        row = self._row_digest(self.prompt_index[draw])
        return digest([row, self.served.answers[draw], thought])

    def ask(self, draws: Sequence[int]) -> list[float]:
        if not draws:
            return []
        if self.works_in_batches:
            with collecting_gaps() as gaps:
                answers = self._ask_batch(draws)
            # A batch does not say which completion could not be read, so ask about each alone.
            if gaps and len(draws) > 1:
                return [answer for draw in draws for answer in self.ask([draw])]
            asked = [(answer, gaps) for answer in answers]
        else:
            asked = list(map(self._ask_one, draws))
        values = _yes_or_no([answer for answer, _ in asked], len(draws), DetectorError, self.name)
        return [
            float(reduce(or_, gaps, int(value)))
            for value, (_, gaps) in zip(values, asked, strict=True)
        ]

    def _ask_one(self, draw: int) -> tuple[Any, list[Answer]]:
        index, answer = self.prompt_index[draw], self.served.answers[draw]
        extras: dict[str, Any] = {"row": self._fields(index)} if self.takes_row else {}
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
        # A detector with a cache of its own reports a gap only the first time.
        if gaps:
            self._earlier_gaps[self._prompt(index), answer] = gaps
        return value, self._earlier_gaps.get((self._prompt(index), answer), [])

    def _ask_batch(self, draws: Sequence[int]) -> Any:
        indices = [self.prompt_index[draw] for draw in draws]
        extras: dict[str, Any] = (
            {"rows": list(map(self._fields, indices))} if self.takes_row else {}
        )
        if self.takes_reasoning:
            extras["reasonings"] = [self.served.thoughts[draw] for draw in draws]
        answers = [self.served.answers[draw] for draw in draws]
        try:
            return list(self.function(list(map(self._prompt, indices)), answers, **extras))
        except Exception as error:
            raise DetectorError(
                f"{self.name} raised {error!r} on a batch. {self.remedy}"
            ) from error


_gaps: WeakKeyDictionary[Detector, dict[Hashable, list[Answer]]] = WeakKeyDictionary()


def _gaps_of(detector: Detector) -> dict[Hashable, list[Answer]]:
    try:
        return _gaps.setdefault(detector, {})
    except TypeError:  # it cannot be hashed
        return {}


def _parameters(function: Detector) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []


def _yes_or_no(values: Any, count: int, error: type[AuditError], subject: str) -> list[float]:
    try:
        answers = list(values)
    except TypeError:
        raise error(
            f"{subject} must be a detector or a list of booleans; got {values!r}."
        ) from None
    if len(answers) != count:
        raise error(f"{subject} must give {count} answers, one for each draw; got {len(answers)}.")
    for answer in answers:
        if answer is not True and answer is not False and not _is_zero_or_one(answer):
            # No advice to call bool(), which is true of "False", "no" and 0.001 alike.
            raise error(
                f"{subject} must give True or False; got {answer!r:.80}, a "
                f"{type(answer).__name__}. Return a comparison that says what counts as the event."
            )
    return list(map(float, answers))


def _is_zero_or_one(answer: Any) -> bool:
    if isinstance(answer, str | list | tuple):
        return False
    scalar = np.asarray(answer)
    return scalar.ndim == 0 and scalar.dtype.kind in "biuf" and scalar.item() in (0, 1)
