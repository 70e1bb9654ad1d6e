"""Read the `[tool.decodeaudit]` table, and refuse settings that are written where none is read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ..errors import InputError
from ..project.pyproject import FILE, TOOL, parse, read_text, table_in

# The fields of `project.config.Config`, which is too heavy to import here.
SETTINGS = frozenset({"required", "models", "tasks", "decoders", "baseline", "ship", "comparisons"})
# One slip of the hand leaves one half of the name whole.
_HALF_OF_THE_NAME = re.compile("decod|audit", re.I)
_INI_SECTION = re.compile(rf"^\[((?:tool[.:])?{TOOL}\b[^]\n]*)]", re.I | re.M)
_CHECKED = pytest.StashKey[set[Path]]()


def read_table(config: pytest.Config) -> dict[str, Any] | None:
    return table_in(config.rootpath)


def require_visible_table(config: pytest.Config, folder: Path) -> None:
    """Refuse to run the audits in `folder` if settings that were meant for them would go unread."""
    if folder in (checked := config.stash.setdefault(_CHECKED, set())):
        return
    for parent in (folder, *folder.parents):
        path = parent / FILE
        if misspelt := next(_misspelt_tables(parse(read_text(path), path)), None):
            raise InputError(f"{path} has a table [{misspelt}]. Name it [tool.{TOOL}].")
        if table_in(parent) is not None:
            _require_in_rootdir(config, path)
            break
    ini, own = config.inipath, config.rootpath / FILE
    if ini and ini.resolve() != own.resolve() and (found := _INI_SECTION.search(read_text(ini))):
        raise InputError(f"[{found[1]}] in {ini} is not read. Move it to [tool.{TOOL}] in {own}.")
    checked.add(folder)


def _require_in_rootdir(config: pytest.Config, path: Path) -> None:
    if path.resolve() != (config.rootpath / FILE).resolve():
        is_set_by_ini = config.inipath and not config.option.rootdir
        cause = f"which {config.inipath} makes " if is_set_by_ini else ""
        raise InputError(
            f"[tool.{TOOL}] in {path} is not read, since it lies outside pytest's rootdir, "
            f"{cause}{config.rootpath}. Pass --rootdir={path.parent}, or move the pytest.ini "
            "or other settings file there."
        )


def _misspelt_tables(tables: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The other tables that have half of our name and one of our settings."""
    for name, table in tables.items():
        if not isinstance(table, dict) or (place := (*above, name)) == ("tool", TOOL):
            continue
        if _HALF_OF_THE_NAME.search(name) and not SETTINGS.isdisjoint(table):
            yield ".".join(place)
        # What another tool keeps inside its own table is its business.
        if above != ("tool",) or name == "pytest":
            yield from _misspelt_tables(table, place)
