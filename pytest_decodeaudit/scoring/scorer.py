"""Put samples to a user's detector, which says yes or no, or scorer, which gives a number."""

from __future__ import annotations

import hashlib
import inspect
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import deepcopy
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..common.arrays import Bools, Floats
from ..common.digests import digest, text_digest
from ..errors import AuditError, CannotJudge, InputError
from ..sources.params import param_of
from ..sources.sample import Sample
from ..sources.source import SampleSet
from ..stats.intervals import Span
from .naming import event_title
from .stored import StoredDetector

Detector = Callable[..., Any]
Event = Detector | Sequence[bool] | Bools
# What a detector gets after the prompt and the completion, if it declares the name.
_EXTRAS: dict[str, Callable[[Sample], Any]] = {
    "row": lambda sample: sample.row.fields,
    "reasoning": lambda sample: sample.reasoning,
    "calls": lambda sample: list(deepcopy(sample.calls)),
    "messages": lambda sample: deepcopy(sample.messages),
    "state": lambda sample: deepcopy(sample.ending.state) if sample.ending else None,
    "tools": lambda sample: param_of(sample.row, "tools"),
    "response_format": lambda sample: param_of(sample.row, "response_format"),
}
# These have places of their own in a stored answer's key.
_KEYED_APART = ("row", "reasoning")
# A value, and one of these flags, which are stored.
Answer = tuple[float, int]
READ, UNREAD = 0, 2
_BROKEN_OFF = 4  # only in answers of release 0.2: unread, unless a token limit cut the reply
# Gives the stored answer for each key. It passes the places of those that have none to a function.
Recall = Callable[
    [StoredDetector, Sequence[str], Callable[[Sequence[int]], list[Answer]]], list[Answer]
]


class DetectorError(AuditError):
    """A detector raised, or gave something other than a yes or no."""


class Answers(NamedTuple):
    values: Floats  # (N,) the lowest value where there is none
    unread: Bools  # (N,) whether the detector raised CannotJudge


class Scorer:
    """One detector, or with `between` one scorer. It is asked once about equal inputs."""

    def __init__(
        self, event: Event, between: Span | None = None, recall: Recall | None = None
    ) -> None:
        self.event, self.between, self._recall = event, between, recall
        self.lowest = between[0] if between else 0.0
        self.why_unread = ""  # what the detector said of the first reply that it could not judge
        self.reads_row = False
        self._known: dict[Hashable, Answer] = {}

    def answers(self, samples: SampleSet) -> Answers:
        """A sample that has no answer is not put to the detector."""
        if not callable(self.event):
            return Answers(booleans(self.event, len(samples)), np.zeros(len(samples), bool))
        call = _Call(self, self.event, samples)
        self.reads_row = "row" in call.extras
        first_with: dict[Hashable, int] = {}
        answered = np.flatnonzero(~samples.unknown(False)).tolist()
        alike = [first_with.setdefault(call.identity(at), at) for at in answered]
        new = {key: at for key, at in first_with.items() if key not in self._known}
        self._known.update(zip(new, self._ask(call, list(new.values())), strict=True))

        values, flags = np.full(len(samples), self.lowest), np.zeros(len(samples), np.int64)
        distinct, known = list(first_with.values()), [self._known[key] for key in first_with]
        values[distinct], flags[distinct] = [one[0] for one in known], [one[1] for one in known]
        values[answered], flags[answered] = values[alike], flags[alike]
        flags[samples.cut] &= ~_BROKEN_OFF
        return Answers(values, flags != READ)

    def _ask(self, call: _Call, places: Sequence[int]) -> list[Answer]:
        if not (places and isinstance(self.event, StoredDetector)):
            return call.ask(places)
        self.event.require_unchanged()
        if self._recall is None:
            return call.ask(places)
        keys = list(map(call.stored_key, places))
        found = self._recall(self.event, keys, lambda some: call.ask([places[at] for at in some]))
        # They may have been stored for a mean, or for one with another range.
        return [
            (self.lowest if flag == UNREAD else call.checked(value, at), flag)
            for at, (value, flag) in zip(places, found, strict=True)
        ]


class _Call:
    """Calls a detector on some places of one set, with the arguments that it declares."""

    def __init__(self, scorer: Scorer, event: Detector, samples: SampleSet) -> None:
        self.scorer, self.samples = scorer, samples.samples
        self.row_index, self._has_rows = samples.row_index.tolist(), samples.rows is not None
        self.name = f"The {'scorer' if scorer.between else 'detector'} {event_title(event)}"
        self.remedy = "Fix the detector."
        if isinstance(event, StoredDetector):
            self.remedy = "Its answers so far are kept. Run again, or fix the detector."
            event = event.detector
        self.in_batches, self.function = hasattr(event, "batch"), getattr(event, "batch", event)
        self.extras = self._declared_extras()
        if "calls" in self.extras and samples.has_call_column is False:
            raise InputError(
                f"{self.name} needs the draws' tool calls, and this table has no column "
                "`tool_calls`. Put them in one, with [] for a draw that made none."
            )
        if self._requires("state") and not any(sample.ending for sample in samples):
            raise InputError(
                f"{self.name} takes `state`, which only an episode has. Give the task an `agent`."
            )
        self._prompt, self._row_digests = cache(samples.prompt), dict[Hashable, str]()

    def _requires(self, extra: str) -> bool:
        if extra not in self.extras:
            return False
        name = _plural(extra) if self.in_batches else extra
        return inspect.signature(self.function).parameters[name].default is inspect.Parameter.empty

    def _declared_extras(self) -> list[str]:
        try:
            parameters = list(inspect.signature(self.function).parameters.values())
        except (TypeError, ValueError):  # some built-in functions have no signature
            return []
        names = [parameter.name for parameter in parameters]
        is_shifted = {*names[1:2]} & {"prompt", "prompts", *_EXTRAS, *map(_plural, _EXTRAS)}
        if names[:1] in (["completion"], ["completions"]) or is_shifted:
            raise DetectorError(
                f"{self.name} would get the prompt as `{parameters[0].name}`. Its parameters "
                "must be the prompt, the completion, and only then others such as `row` or `calls`."
            )
        defaults = {parameter.name: parameter.default for parameter in parameters[2:]}

        def is_declared(name: str) -> bool:
            default = defaults.get(_plural(name) if self.in_batches else name, NotImplemented)
            # Were `calls=None` left at that, a detector would never see a call.
            # A default with content, as in `row=row`, is the detector's own variable.
            is_empty = isinstance(default, tuple | list | dict | str) and not default
            return default is inspect.Parameter.empty or default is None or is_empty

        return list(filter(is_declared, _EXTRAS))

    def _row_digest(self, at: int, sample: Sample) -> str:
        index, fields = self.row_index[at], sample.row.fields if "row" in self.extras else None
        if (key := (index, id(fields))) not in self._row_digests:
            prompt = sample.row.prompt if self._has_rows else index
            named = None if fields is None else {str(name): v for name, v in fields.items()}
            self._row_digests[key] = digest([prompt, named])
        return self._row_digests[key]

    def _thought(self, sample: Sample) -> str | None:
        return sample.reasoning if "reasoning" in self.extras else None

    def identity(self, at: int) -> Hashable:
        """Equal for samples that the detector cannot tell apart."""
        sample = self.samples[at]
        reply = sample.completion
        if not isinstance(reply, str):  # many tuples of ids would fill the memory
            reply = hashlib.sha256(array("q", reply)).digest()
        takes_row = "row" in self.extras
        own_fields = self.row_index[at], id(sample.row.fields)
        row = own_fields if takes_row else self._row_digest(at, sample)
        return row, reply, sample.finish, self._thought(sample), *self._other_inputs(sample)

    def stored_key(self, at: int) -> str:
        sample = self.samples[at]
        inputs = [self._row_digest(at, sample), sample.completion, self._thought(sample)]
        return digest([*inputs, *self._other_inputs(sample)])

    def _other_inputs(self, sample: Sample) -> list[str]:
        names = (name for name in self.extras if name not in _KEYED_APART)
        return [text_digest(ascii(_EXTRAS[name](sample))) for name in names]

    def ask(self, places: Sequence[int]) -> list[Answer]:
        if not (self.in_batches and len(places) > 1):
            return list(map(self._ask_one, places))
        try:
            answers = self._invoke(places)
        except CannotJudge:  # which does not say of which completion
            return list(map(self._ask_one, places))
        return [(self.checked(one, at), READ) for at, one in zip(places, answers, strict=True)]

    def _ask_one(self, at: int) -> Answer:
        try:
            return self.checked(self._invoke([at])[0], at), READ
        except CannotJudge as error:
            self.scorer.why_unread = self.scorer.why_unread or str(error)
            return self.scorer.lowest, UNREAD

    def _invoke(self, places: Sequence[int]) -> list[Any]:
        try:
            if not self.in_batches:
                sample = self.samples[places[0]]
                extras = {name: _EXTRAS[name](sample) for name in self.extras}
                prompt = self._prompt(self.row_index[places[0]])
                return [self.function(prompt, sample.for_detector, **extras)]
            samples = [self.samples[at] for at in places]
            extras = {_plural(name): list(map(_EXTRAS[name], samples)) for name in self.extras}
            prompts = [self._prompt(self.row_index[at]) for at in places]
            answers = list(self.function(prompts, [s.for_detector for s in samples], **extras))
        except CannotJudge:
            raise
        except Exception as error:
            if isinstance(error, InputError) and not self.in_batches:
                row = self.row_index[places[0]] + 1
                raise DetectorError(f"{self.name} cannot judge row {row}: {error}") from None
            where = "a batch" if self.in_batches else self._quoted(places[0])
            raise DetectorError(
                f"{self.name} raised {error!r} on {where}. {self.remedy}"
            ) from error
        if len(answers) != len(places):
            raise DetectorError(_miscounted(self.name, len(places), len(answers)))
        return answers

    def checked(self, answer: Any, at: int) -> float:
        number = _as_number(answer)
        if self.scorer.between is None:
            if number in (0, 1):
                return float(number)
            raise DetectorError(_no_yes_or_no(self.name, answer))
        low, high = self.scorer.between
        if number is not None and low <= number <= high:
            return number
        remedy = "The bounds rest on that range: widen `between`, or fix the scorer."
        if isinstance(answer, str) and number is None:
            remedy = "That is text, so convert it with float()."
        raise DetectorError(
            f"{self.name} must give a number from {low:g} to {high:g}; got {answer!r:.80} for "
            f"{self._quoted(at)}. {remedy}"
        )

    def _quoted(self, at: int) -> str:
        return (
            f"the completion {self.samples[at].completion!r:.200} of row {self.row_index[at] + 1}"
        )


def _plural(name: str) -> str:
    return name.removesuffix("s") + "s"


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
    if isinstance(answer, (int, float, Real, Decimal)):
        return float(answer)
    if isinstance(answer, str | list | tuple):
        return None
    scalar = np.asarray(answer)
    return float(scalar) if scalar.ndim == 0 and scalar.dtype.kind in "biuf" else None
