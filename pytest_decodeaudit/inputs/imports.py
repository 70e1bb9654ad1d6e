"""Find the project's own modules that a file imports, without running any of them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path


def imported_files(start: Path, root: Path) -> set[Path]:
    """Those that it imports by a name written out, those that they import, and so on."""
    homes = [start.parent, root, root / "src"]
    found, waiting = {start.resolve()}, [start]
    while waiting:
        for path in _named_files(waiting.pop(), homes):
            if path.is_file() and path.resolve() not in found:
                found.add(path.resolve())
                waiting.append(path)
    return found - {start.resolve()}


def _named_files(path: Path, homes: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _candidates(homes, alias.name)
        elif isinstance(node, ast.ImportFrom):
            packages = list(path.resolve().parents)[node.level - 1 : node.level]
            for alias in node.names:
                name = ".".join(filter(None, [node.module, alias.name]))
                yield from _candidates(packages if node.level else homes, name)
            yield from (package / "__init__.py" for package in packages if node.level)
        elif name := _imported_by_call(node):
            yield from _candidates([path.parent] if name.startswith(".") else homes, name)


def _imported_by_call(node: ast.AST) -> str:
    match node:
        case ast.Call(
            func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            return name
    return ""


def _candidates(homes: list[Path], name: str) -> Iterator[Path]:
    """Importing a.b runs a.py or a/__init__.py, and then a/b.py or a/b/__init__.py."""
    for place in homes:
        for part in name.split("."):
            yield place / f"{part}.py"
            place = place / part
            yield place / "__init__.py"
