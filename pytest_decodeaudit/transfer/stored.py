"""Mark a costly detector, so that its answers are kept with the evidence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..common.fingerprints import fingerprint
from ..errors import InputError
from .watch import Watch


class StoredDetector:
    def __init__(self, detector: Callable[..., Any], name: str, version: str) -> None:
        self.detector, self.version = detector, version
        self.name = self.__name__ = name
        self.fingerprint = fingerprint([detector, getattr(detector, "batch", None)])
        self._watch: Watch | None = None

    def require_unchanged(self) -> None:
        """Call this while detectors are at work. Until its first use, it may still be set up."""
        if self._watch is None:
            self.fingerprint = fingerprint([self.detector, getattr(self.detector, "batch", None)])
            self._watch = Watch([self.detector])
        elif self._watch.has_changed:
            raise InputError(
                f"The name {self.name!r}, version {self.version}, is on two differing detectors: "
                "it was changed since its last use. Give each its own name or version."
            )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Only a rate knows a store, so a direct call asks the detector itself."""
        return self.detector(*arguments, **named)


def stored(detector: Callable[..., Any], *, name: str, version: str | int) -> StoredDetector:
    """Ask `detector` once about each input, and replay its answers from the store after that.

    Change `version` whenever it might answer otherwise, as with another prompt or judge model.
    """
    if not callable(detector):
        raise InputError(f"stored takes a detector; got {detector!r:.80}.")
    if not (isinstance(name, str) and name.strip() and isinstance(version, str | int | float)):
        raise InputError(
            f"stored needs a `name`, and a `version` as text or a number; got {name!r} and "
            f"{version!r}."
        )
    return StoredDetector(detector, name, str(version))
