"""Mark a costly detector, so that its answers are kept with the evidence."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import InputError
from .constants import constants_of
from .fingerprints import fingerprint
from .watch import Watch


class StoredDetector:
    def __init__(self, detector: Callable[..., Any], name: str, version: str) -> None:
        self.detector, self.version = detector, version
        self.name = self.__name__ = name
        self.fingerprint = fingerprint([detector, getattr(detector, "batch", None)])
        self.constants: dict[str, str] = {}
        self._watch: Watch | None = None

    def require_unchanged(self) -> None:
        """Call this while detectors are at work. Until its first use, it may still be set up."""
        if self._watch is None:
            self.fingerprint = fingerprint([self.detector, getattr(self.detector, "batch", None)])
            self.constants = constants_of(self.detector)
            self._watch = _ConstantsWatch(self.detector, self.constants)
        elif self._watch.has_changed or self._watch.reads_otherwise:
            raise InputError(
                f"The name {self.name!r}, version {self.version}, is on two differing detectors: "
                "it was changed since its last use. Give each its own name or version."
            )

    def forget_own_changes(self) -> None:
        """Call this once it has answered. What changed meanwhile is its state, such as a cache."""
        for name in _differing(self.constants, constants_of(self.detector)):
            del self.constants[name]

    def edited_since(self, constants: Mapping[str, str]) -> list[str]:
        return _differing(constants, self.constants)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Only a rate knows a store, so a direct call asks the detector itself."""
        return self.detector(*arguments, **named)


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """A name that one side lacks is a key or a state there, or was not yet kept by its release."""
    return [name for name, value in old.items() if new.get(name, value) != value]


class _ConstantsWatch(Watch):
    def __init__(self, detector: Callable[..., Any], constants: Mapping[str, str]) -> None:
        self._constants = constants
        super().__init__([detector])

    def _surroundings(self) -> list[Any]:
        now = constants_of(*self._detectors)
        return [now.get(name, first) for name, first in self._constants.items()]


def stored(detector: Callable[..., Any], *, name: str, version: str | int) -> StoredDetector:
    """Ask `detector` once about each input, and replay its answers from the store after that.

    Change `version` whenever it might answer otherwise, as when the judge model is redeployed.
    """
    if not callable(detector):
        raise InputError(f"stored takes a detector; got {detector!r:.80}.")
    if not (isinstance(name, str) and name.strip() and isinstance(version, str | int | float)):
        raise InputError(
            f"stored needs a `name`, and a `version` as text or a number; got {name!r} and "
            f"{version!r}."
        )
    return StoredDetector(detector, name, str(version))
