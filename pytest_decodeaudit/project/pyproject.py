"""Read pyproject.toml. Every pytest run imports this, so it must stay light."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..inputs.text_files import read_lines

FILE, TOOL = "pyproject.toml", "decodeaudit"


def read_text(path: Path) -> str:
    """The text of a settings file, or "" if there is none."""
    return "".join(read_lines(path)) if path.is_file() else ""


def parse(text: str, name: Path | str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None


def table_in(folder: Path) -> dict[str, Any] | None:
    """The `[tool.decodeaudit]` table of the folder's pyproject.toml, if it has one."""
    path = folder / FILE
    # A file that never names the table is not ours to find fault with.
    if not os.access(path, os.R_OK) or TOOL.encode() not in path.read_bytes().replace(b"\0", b""):
        return None
    table: dict[str, Any] | None = parse(read_text(path), path).get("tool", {}).get(TOOL)
    return table
