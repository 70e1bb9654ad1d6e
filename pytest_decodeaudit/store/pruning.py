"""Find the files of a store that a whole run did not use."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ..errors import AuditError
from .files import DamagedError, Record
from .packs import Pack

_KEY = "[0-9a-f]" * 16
_PACK = f"{'[0-9]' * 8}-*"
# Looks are left out: the record of earlier sizes and seeds must outlive their draws.
_EVIDENCE = (
    f"*/*-{_KEY}.safetensors",
    f"*/*-{_KEY}.parts/*.safetensors",
    f"*/samples/*-{_KEY}.safetensors",
    f"*/samples/*-{_KEY}/{_PACK}.parquet",
    f"*/samples/*-{_KEY}/.{_PACK}.damaged",
    f"*/answers-*-{_KEY}/{_PACK}.parquet",
    f"*/answers-*-{_KEY}/.{_PACK}.damaged",
)
# No cached audit reads these, yet they belong to the evidence of their model.
_COMPANIONS = (f"*/generation-{_KEY}.json", f"*/exchanges/exchange-{_KEY}.json")


def unused_files(root: Path, used: Collection[Path], since: float) -> list[Path]:
    """What another run has written `since` that time is kept, as is all that is not surely ours."""
    root = root.resolve()
    models_in_use = {
        model for model in _folders(root) if any(p.is_relative_to(model.resolve()) for p in used)
    }
    found = [path for pattern in _EVIDENCE for path in root.glob(pattern)]
    for pattern in _COMPANIONS:
        found += [p for p in root.glob(pattern) if models_in_use.isdisjoint(p.parents)]
    unused = (p for p in found if p.resolve() not in used and p.stat().st_mtime < since)
    return sorted(filter(_is_ours, unused))


def _folders(root: Path) -> Iterator[Path]:
    return (path for path in root.glob("*") if path.is_dir())


def _is_ours(path: Path) -> bool:
    """Whether this release can tell that it wrote the file. A newer release's is kept."""
    if path.suffix == ".damaged":
        return True
    try:
        if path.suffix == ".parquet":
            Pack.open(path)
        else:
            Record.read(path)
    except AuditError as error:
        return isinstance(error, DamagedError)
    return True
