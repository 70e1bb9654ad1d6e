"""Read the `[tool.decodeaudit]` table, and notice one that was meant but would not be read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ..errors import InputError

_NAME = "decodeaudit"
_CHECKED = pytest.StashKey[set[Path]]()
_SECTION = re.compile(
    r"^\s*\[+ *((?:tools?[.:])?(?:pytest[-_.:])?decode.?audits?(?:[.:][^\]\n]*)?) *\]", re.I | re.M
)
_OTHER_TOOLS = ("codeaudit",)
# Those of `project.config.Config`, which is too heavy to import here.
SETTINGS = frozenset({"required", "models", "tasks", "decoders", "baseline", "ship", "comparisons"})


def read_table(config: pytest.Config) -> Any:
    """The table, or None."""
    return _table_in(config.rootpath / "pyproject.toml")


def _table_in(path: Path) -> Any:
    if not path.is_file() or _NAME.encode() not in path.read_bytes():
        return None
    return _parsed(path).get("tool", {}).get(_NAME)


def _parsed(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise pytest.UsageError(f"{path} is not valid TOML: {error}") from None


def require_visible_table(config: pytest.Config, folder: Path) -> None:
    """Audits in `folder` must not run without the table that their project has for them."""
    if folder in (checked := config.stash.setdefault(_CHECKED, set())):
        return
    own = config.rootpath / "pyproject.toml"
    for path in (parent / own.name for parent in (folder, *folder.parents)):
        if misspelt := next(_misspelt_tables(path), None):
            raise InputError(f"{path} has a table [{misspelt}]. Name it [tool.{_NAME}].")
        if _table_in(path) is None:
            continue
        if path.resolve() != own.resolve():
            cause = (
                f"which {config.inipath} makes "
                if config.inipath and not config.option.rootdir
                else ""
            )
            raise InputError(
                f"[tool.{_NAME}] in {path} is not read, since it lies outside pytest's rootdir, "
                f"{cause}{config.rootpath}. Pass --rootdir={path.parent}, or move the pytest.ini "
                "or other settings file there."
            )
        break
    ini = config.inipath
    if (
        ini
        and ini.resolve() != own.resolve()
        and (found := _SECTION.search(ini.read_text("utf-8")))
    ):
        raise InputError(f"[{found[1]}] in {ini} is not read. Move it to [tool.{_NAME}] in {own}.")
    checked.add(folder)


def _misspelt_tables(path: Path) -> Iterator[str]:
    from difflib import SequenceMatcher

    has_real_table = _table_in(path) is not None

    def is_meant_for_us(key: str, table: dict[str, Any]) -> bool:
        bare = re.sub(r"^pytest|[\W_]", "", key.lower())
        may_be_anothers = has_real_table or bare in _OTHER_TOOLS
        if may_be_anothers and SETTINGS.isdisjoint(table):
            return bare == _NAME
        return SequenceMatcher(None, bare, _NAME).ratio() > 0.85

    def search(table: dict[str, Any], above: tuple[str, ...]) -> Iterator[str]:
        for key, value in table.items():
            if isinstance(value, dict) and (place := (*above, key)) != ("tool", _NAME):
                if is_meant_for_us(key, value):
                    yield ".".join(place)
                elif key.lower() in ("tool", "tools", "pytest", "ini_options"):
                    yield from search(value, place)

    return search(_parsed(path) if path.is_file() else {}, ())
