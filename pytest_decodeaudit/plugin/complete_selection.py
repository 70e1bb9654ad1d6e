"""Find the audits that this run left out: those in the gate's scope, less those selected."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pytest

from .scope import CollectionLog, Listing, collect_again, is_within, scope_of
from .state import AXES, PROJECT, RUN

_UNCHECKED = (
    "this run collected only a part of it, without --audit-gate or --audit-shard, which check "
    "the rest"
)


def left_out(
    config: pytest.Config, log: CollectionLog, selected: Collection[str]
) -> dict[str, Any]:
    """The fields of `report.schema.Run` that say what a gate lacks."""
    project, root = config.stash.get(PROJECT, None), config.rootpath
    required = project.config.required if project else []
    scope = scope_of(config)
    places = [*scope, *(_place(entry, root) or root for entry in required if not _axis(entry))]
    listing, is_complete = Listing(log.listing().audits, []), log.covers(places)
    if not is_complete and config.stash[RUN].may_approve:
        again = collect_again(config, places)
        listing, is_complete = Listing(again.audits | listing.audits, again.failed), True
    unselected = sorted(listing.audits.keys() - {*selected})
    gaps = {entry: gap for entry in required if (gap := _gap(entry, root, listing, selected))}
    # A bare name in `required` is looked for in the whole project, which may exceed the scope.
    in_scope = [test for test in unselected if is_within(_path(test, root), scope)]
    to_cover = project.declared() if project and not (required and in_scope) else {}
    if all(map(_axis, required)):  # task=service says that no other task counts
        to_cover = {k: names for k, names in to_cover.items() if k not in map(_axis, required)}
    overrides = config.getoption("override_ini") or []
    reason = "" if required else _reason(unselected, listing.failed)
    return {
        "deselected_audits": len(unselected),
        "not_collected": listing.failed,
        "left_out": reason or ("" if is_complete else _UNCHECKED),
        "required_missing": list(gaps),
        "required_gaps": gaps,
        "to_cover": to_cover,
        "scope_override": next((o for o in overrides[::-1] if o.startswith("testpaths=")), ""),
    }


def _reason(unselected: Sequence[str], failed: Sequence[str]) -> str:
    if unselected:
        return f"{unselected[0]} was not selected"
    if failed:
        name = "the project" if failed[0] == "." else failed[0]
        return f"{name} may hold more, but fails or is skipped under `pytest --collect-only`"
    return ""


def _gap(entry: str, root: Path, listing: Listing, selected: Collection[str]) -> str:
    """Why this entry of `required` does not run in full, or "" if it does."""
    failed = listing.failed
    if axis := _axis(entry):
        value = entry.partition("=")[2]
        named = [test for test, axes in listing.audits.items() if axes.get(axis) == value]
    else:
        if _place(entry, root):
            place, separator, rest = entry.partition("::")
            entry = Path(place).as_posix() + separator + rest  # ./audits/ is audits
            failed = [one for one in failed if _names(entry, one) or _names(one, entry)]
        named = [test for test in listing.audits if _names(entry, test)]
    unselected = sorted(test for test in named if test not in selected)
    return _reason(unselected, failed) or ("" if named else "it names no audit")


def _names(pattern: str, test: str) -> bool:
    """A pattern is a folder, a file, a test's name, or its id cut after a class or function."""
    if pattern == ".":
        return True
    head, bracket, case = test.partition("[")
    parts = head.split("::")
    ends = ("::".join(parts[start:]) + bracket + case for start in range(len(parts)))
    return test.startswith(f"{pattern}/") or any(
        end == pattern or end.startswith((f"{pattern}[", f"{pattern}::")) for end in ends
    )


def _axis(entry: str) -> str:
    """`task` for the entry task=service, and "" for a path or a name."""
    axis, separator, _ = entry.partition("=")
    return axis if separator and axis in AXES else ""


def _place(entry: str, root: Path) -> Path | None:
    """The file or folder that an entry starts with. A bare name such as test_x has none."""
    return path if (path := _path(entry, root)).exists() else None


def _path(test: str, root: Path) -> Path:
    return Path(os.path.normpath(root / test.partition("::")[0]))
