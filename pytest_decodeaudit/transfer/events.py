"""Find out which draws show an event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..common.arrays import Bools
from ..errors import AuditError, InputError
from .draws import Draws

Detector = Callable[[Any, Any], Any]
Event = Detector | Sequence[bool] | Bools


class DetectorError(AuditError):
    """A detector raised, or gave something other than a yes or no."""


def event_name(event: Event) -> str:
    return str(getattr(event, "__name__", type(event).__name__ if callable(event) else "event"))


def detect(event: Event, draws: Draws, within: int | None = None) -> Bools:
    if not callable(event):
        if within is not None:
            raise InputError(
                "Prefix weighting needs a detector, which is shown the prefix alone. "
                "Booleans may have been decided by later tokens."
            )
        return _booleans(event, len(draws), InputError, "The event")
    name = f"The detector {event_name(event)}"
    # Truncated decoders repeat themselves, and detectors can be slow.
    pairs = list(zip(*draws.shown(within), strict=True))
    places = {pair: place for place, pair in enumerate(dict.fromkeys(pairs))}
    answers: Any = []
    try:
        if hasattr(event, "batch"):
            subject = "a batch"
            answers = list(event.batch(*map(list, zip(*places, strict=True))))
        else:
            for prompt, completion in places:
                subject = f"the completion {completion!r:.200}"
                answers.append(event(prompt, completion))
    except Exception as error:
        raise DetectorError(f"{name} raised {error!r} on {subject}. Fix the detector.") from error
    return _booleans(answers, len(places), DetectorError, name)[[places[pair] for pair in pairs]]


def _booleans(values: Any, count: int, error: type[AuditError], subject: str) -> Bools:
    array = np.asarray(values)
    if array.shape != (count,):
        raise error(f"{subject} must give {count} answers, one for each draw; got {array.shape}.")
    if array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        odd = next((v for v in array.tolist() if v not in (0, 1)), array[0])
        raise error(f"{subject} must give True or False; got {odd!r}. Wrap its result in bool().")
    return array.astype(bool)
