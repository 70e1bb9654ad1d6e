"""The formats that we store. Each has its own version, and every earlier one stays readable."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..errors import EvidenceError

# The version that this release writes.
VERSIONS = {
    "trace": 2,
    "readings": 2,
    "draws": 3,
    "scores": 2,
    "tree": 1,
    "answers": 2,
    "asked": 1,
    "repeats": 1,
    "witnesses": 1,
    "look": 1,
    "generation": 1,
    "exchange": 1,
    "accepted": 1,
    "report": 3,
}
_PREFIX = "decodeaudit."


class NewerFormatError(EvidenceError):
    """Not even --audit-refresh overwrites such a file."""


def stamp(kind: str) -> dict[str, Any]:
    return {"format": _PREFIX + kind, "version": VERSIONS[kind]}


def check_stamp(path: Path, document: Any, kind: str | None = None) -> str:
    """Return the kind of one of our documents, after checking its format and version."""
    name = str(document.get("format")) if isinstance(document, dict) else ""
    found = name.removeprefix(_PREFIX)
    if found == name or kind not in (None, found):
        raise EvidenceError(f"{path} is not a decodeaudit {kind or 'file'}. Check the path.")
    if found not in VERSIONS:
        raise NewerFormatError(
            f"{path} has the format {found}, which this release does not know. "
            "Upgrade pytest-decodeaudit."
        )
    if document.get("version") not in range(1, VERSIONS[found] + 1):
        raise NewerFormatError(
            f"{path} has format version {document.get('version')}, and this release reads up to "
            f"version {VERSIONS[found]}. Upgrade pytest-decodeaudit."
        )
    return found
