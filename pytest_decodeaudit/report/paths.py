"""The places of reports. This is used before anything heavy may load."""

from __future__ import annotations

from pathlib import Path

from ..errors import InputError

EXPORTS = (".jsonl", ".parquet")
SUFFIXES = (".json", ".md", ".html", *EXPORTS)


def clear_reports(paths: list[Path]) -> None:
    """Remove earlier reports, which must never speak for this run, and then check the names."""
    for path in paths:
        if path.suffix.lower() in SUFFIXES and not _is_other_data(path):
            remove(path)
    for path in paths:
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"The report {path} must end in one of {', '.join(SUFFIXES)}.")
        if _is_other_data(path):
            raise InputError(
                f"{path} exists, and is no export of ours. Choose another name, or delete it."
            )


def is_export(path: Path) -> bool:
    return path.suffix.lower() in EXPORTS


def _is_other_data(path: Path) -> bool:
    """Prompts and logs have these suffixes too, and a slip must not destroy them."""
    if not (is_export(path) and path.is_file() and path.stat().st_size):
        return False
    from .export import is_ours

    return not is_ours(path)


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot replace {path}: {error.strerror}. Choose another path.") from None
