"""Which stored files this process has relied on, for `decodeaudit prune`."""

from __future__ import annotations

from pathlib import Path

_used: set[Path] | None = None


def start_tracking() -> set[Path]:
    """From now on, the set returned gains every file that is relied on."""
    global _used
    _used = set()
    return _used


def note_use(path: Path) -> None:
    if _used is not None:
        _used.add(path.resolve())
