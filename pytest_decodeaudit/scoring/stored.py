"""Mark a costly detector, so that its answers are kept with the evidence."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from ..common.digests import digest
from ..errors import InputError
from .identity import PLAIN, named_values

_NAME_OF_A_KEY = re.compile(r"(?i)(?:api_?key|(?:access|api|auth|hf)_?token)[^.]*$")
_KEY_OR_ADDRESS = re.compile(r"(?i)(?:KEY|TOKEN|SECRET|PASSWORD|UR[LI]|BASE|ENDPOINT|HOST|_PORT)$")
_LOCAL_PORT = re.compile(r"(?:(?<=localhost)|(?<=127\.0\.0\.1)):\d+")


class StoredDetector:
    def __init__(self, detector: Callable[..., Any], name: str, version: str) -> None:
        self.detector = self.__wrapped__ = detector
        self.name = self.__name__ = name
        self.version = version
        self._digests: dict[str, str] = {}  # by name, as of its first use
        self._first_seen: dict[str, str] = {}  # likewise, without what its code writes to

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Only a rate knows a store, so a direct call asks the detector itself."""
        return self.detector(*arguments, **named)

    def require_unchanged(self) -> None:
        """Call this before answers are recalled. Until then, the detector may still be set up."""
        self._digests = self._digests or _portable_digests(self.detector, with_state=True)
        # Within a run, another detector may write to state that this one shares.
        now = _portable_digests(self.detector, with_state=False)
        self._first_seen = self._first_seen or now
        if _differing(self._first_seen, now):
            raise InputError(
                f"The name {self.name!r}, version {self.version}, is on two differing detectors: "
                "it was changed since its last use. Give each its own name or version."
            )

    def identity_to_store(self) -> dict[str, str]:
        """Call this once it has answered. What changed meanwhile is its own state, and is dropped.

        Names are hashed too, since some come from the keys of the user's dictionaries.
        """
        for name in _differing(self._digests, _portable_digests(self.detector, with_state=True)):
            del self._digests[name]
            self._first_seen.pop(name, None)
        return {_short_digest(name): value for name, value in self._digests.items()}

    def edited_since(self, identity: Mapping[str, str]) -> list[str]:
        """The names whose code or value differs from that in a stored identity."""
        names = {_short_digest(name): name for name in self._digests}
        return _differing({names[k]: identity[k] for k in names if k in identity}, self._digests)


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """A name that one side lacks was a key or state there, and is no difference."""
    return [name for name, value in old.items() if new.get(name, value) != value]


def _portable_digests(detector: Callable[..., Any], with_state: bool) -> dict[str, str]:
    """Digests of what the detector names, but for what differs between machines."""
    private = [value for name, value in os.environ.items() if _KEY_OR_ADDRESS.search(name)]
    digests = {}
    for name, values in named_values(detector, with_state).items():
        kept = [_portable(v) for v in values if isinstance(v, PLAIN) and not _is_from(private, v)]
        if kept and not _NAME_OF_A_KEY.search(name):
            digests[name] = _short_digest(kept)
    return digests


def _is_from(private: Sequence[str], value: Any) -> bool:
    """Whether it is a key or an address, or a short text around one, such as "Bearer ..."."""
    text = str(value) if isinstance(value, str | int) else ""
    is_short = len(text.split(maxsplit=2)) <= 2
    return any(one == text or (is_short and len(one) > 3 and one in text) for one in private if one)


def _portable(value: Any) -> str:
    """Without a file's folder or a local server's port."""
    if not isinstance(value, str | PurePath):
        return repr(value)
    with suppress(OSError):  # a long text that opens with a slash
        if (path := Path(value)).is_absolute() and path.parent.is_dir():
            value = "" if path.is_dir() else path.name
    return repr(_LOCAL_PORT.sub("", str(value)))


def _short_digest(value: Any) -> str:
    return digest(value)[:16]


def stored(detector: Callable[..., Any], *, name: str, version: str | int) -> StoredDetector:
    """Ask `detector` once about each input, and replay its answers from the store after that.

    Change `version` whenever it might answer otherwise, as when the judge model is redeployed.

    An edit of its code, or of the plain values that it names, is refused under the same version.
    Files, the environment, keys, addresses and a library's objects are not seen. Only rates of a
    model use the store: a direct call, or a rate of a table or a log, asks the detector.
    """
    if not callable(detector):
        raise InputError(f"stored takes a detector; got {detector!r:.80}.")
    if not (isinstance(name, str) and name.strip() and isinstance(version, str | int | float)):
        raise InputError(
            f"stored needs a `name`, and a `version` as text or a number; got {name!r} and "
            f"{version!r}."
        )
    return StoredDetector(detector, name, str(version))
