"""Users' own Python modules: import one by name, or list the project files that one imports."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError
from ..policy.builtin import built_in
from ..policy.environment import Environment


def import_user_module(name: str, root: Path) -> ModuleType:
    """Import a dotted name, or a .py file, with the project's folder on the path."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
    importlib.invalidate_caches()
    try:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"_audited_{Path(name).stem}", root / name)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except (ImportError, OSError) as error:
        raise InputError(f"Cannot import {name} from {root}: {error}. Check the name.") from error


def find_environment(name: str, root: Path) -> Environment:
    module, _, attribute = name.rpartition(":")
    if not module:
        return built_in(name)
    found = getattr(import_user_module(module, root), attribute, None)
    try:
        environment = found() if callable(found) else found
    except TypeError as error:
        raise InputError(f"Cannot create the environment {name}: {error}.") from error
    if not isinstance(environment, Environment):
        raise InputError(f"{name} must be an Environment: a subclass, an instance or a factory.")
    return environment


def find_function(name: str, root: Path) -> Any:
    module, _, attribute = name.rpartition(":")
    if not module:
        raise InputError(f'Give the agent as "module:function"; got {name!r}.')
    if (found := getattr(import_user_module(module, root), attribute, None)) is None:
        raise InputError(f"{module} has no function {attribute}. Check `agent`.")
    return found


def imported_files(start: Path, root: Path) -> set[Path]:
    """The project's files that `start` imports by a literal name, directly or not. None is run.

    Their digests are part of an adapter's cache key, so a change here invalidates stored draws.
    """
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
