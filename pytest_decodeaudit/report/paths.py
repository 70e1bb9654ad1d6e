"""The places of reports. This is used before anything heavy may load."""

from __future__ import annotations

from pathlib import Path

from ..errors import InputError

SUFFIXES = (".json", ".md", ".html")


def clear_reports(paths: list[Path]) -> None:
    """Remove earlier reports, which must never speak for this run, and then check the names."""
    for path in paths:
        if path.suffix.lower() in SUFFIXES:
            remove(path)
    for path in paths:
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"The report {path} must end in .json, .md or .html.")


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot replace {path}: {error.strerror}. Choose another path.") from None
