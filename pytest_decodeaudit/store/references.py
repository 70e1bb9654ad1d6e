"""Accepted references: JSON that diffs well, with one entry for each audit that uses the file."""

from __future__ import annotations

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..common.digests import digest
from ..errors import EvidenceError, InputError
from ..inputs.text_files import read_json
from ..reproduce.document import Document, Table
from .files import write_atomically
from .formats import check_stamp, stamp
from .locks import locked

_INFINITE = "$float"


def read_reference(path: Path, entry: str) -> Document | None:
    stored = _contents(path)
    try:
        if (found := stored["entries"].get(entry)) is None:
            return None
        provenance = stored["provenance"][found["provenance"]]
        value, revision = _decode(found["value"]), found.get("bounds_revision", 1)
        return Document(value, provenance, found["context"], bounds_revision=revision)
    except (KeyError, TypeError, AttributeError) as error:
        raise EvidenceError(
            f"{path} is damaged at {entry}: it lacks {error}. Restore it from version control, "
            "or delete it and run with --audit-accept."
        ) from None


def write_reference(root: Path, path: Path, entry: str, document: Document) -> None:
    """Change one entry. Every other keeps its text."""
    with locked(root, path):
        _load.cache_clear()
        stored, name = _contents(path), digest(document.provenance)[:12]
        new = {
            "provenance": name,
            "context": document.context,
            "bounds_revision": document.bounds_revision,
            "value": encode(document.value),
        }
        entries = dict(sorted({**stored["entries"], entry: new}.items()))
        known = {**stored["provenance"], name: dict(sorted(document.provenance.items()))}
        provenance = {
            key: known[key] for key in sorted({e["provenance"] for e in entries.values()})
        }
        content = stamp("accepted") | {"provenance": provenance, "entries": entries}
        write_atomically(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())
        _load.cache_clear()


def encode(value: Any) -> Any:
    """Strict JSON has no infinity, so it is spelled {"$float": "inf"}."""
    if isinstance(value, Table):
        return encode(value.rows())
    if isinstance(value, dict):
        return {name: encode(item) for name, item in value.items()}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        raise InputError("NaN never reproduces, so it cannot be accepted. Use None for undefined.")
    return {_INFINITE: str(value)} if isinstance(value, float) and math.isinf(value) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        if value in ({_INFINITE: "inf"}, {_INFINITE: "-inf"}):
            return float(value[_INFINITE])
        return {name: _decode(item) for name, item in value.items()}
    return [_decode(item) for item in value] if isinstance(value, list) else value


def _contents(path: Path) -> Any:
    if not path.exists():
        return {"provenance": {}, "entries": {}}
    status = path.stat()
    return _load(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=16)
def _load(path: Path, version: object) -> Any:
    stored = read_json(path)
    check_stamp(path, stored, "accepted")
    return stored
