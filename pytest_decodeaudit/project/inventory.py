"""The tests that a project holds, read from its files, whatever pytest was asked to collect."""

from __future__ import annotations

import ast
import os
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from .audit_syntax import (
    Helper,
    asks_while_running,
    fixture_name,
    functions,
    helpers_in,
    uses_audit,
)

# These two make the default of pytest's norecursedirs, and caches.
_ENVIRONMENTS = (
    "*.egg",
    ".*",
    "_darcs",
    "CVS",
    "node_modules",
    "venv",
    "__pycache__",
    "*-packages",
)
_BUILDS = ("build", "dist")


@dataclass(frozen=True)
class Naming:
    """How tests are named. pytest's defaults count too, since one run's settings may narrow it."""

    files: Sequence[str]
    classes: Sequence[str]
    functions: Sequence[str]

    def is_test_file(self, path: Path) -> bool:
        return any(map(path.match, ("test_*.py", "*_test.py", *self.files)))

    def is_test(self, classes: Sequence[str], function: str) -> bool:
        in_tests = all(_fits(name, ("Test", *self.classes)) for name in classes)
        return in_tests and _fits(function, ("test", *self.functions))


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return any(name.startswith(pattern) or fnmatch(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Definition:
    """A function that is written as an audit."""

    path: Path
    classes: tuple[str, ...]
    name: str
    is_shadowed: bool  # by a later one of its name, so that it can never run
    asks_late: bool  # for our fixtures, so that pytest cannot tell until it runs


@dataclass(frozen=True)
class _Usage:
    files: set[Path]  # that use the plugin, however indirectly
    helpers: set[Helper]  # through which they do


class Inventory:
    """`required` places are searched besides `root`, even where pytest would pass them over."""

    def __init__(self, root: Path, required: Iterable[Path], naming: Naming) -> None:
        self._naming = naming
        self._trees: dict[Path, ast.Module | None] = {}
        paths = list(_python_files(root, is_foreign))
        for place in {*required} - {root}:
            paths += _python_files(place, _is_environment_or_project)
        self._sources = {
            path: path.read_text("utf-8-sig", "replace")
            for path in paths
            if os.access(path, os.R_OK)
        }

    @cached_property
    def test_files(self) -> set[Path]:
        named = set(filter(self._naming.is_test_file, self._sources))
        return named | {definition.path for definition in self.definitions}

    @cached_property
    def may_hold_audits(self) -> set[Path]:
        """Test files that use the plugin, or a fixture, base class or imported test that does."""
        return self._usage.files & self.test_files

    @cached_property
    def definitions(self) -> list[Definition]:
        found = []
        for path in sorted(self._usage.files):
            body = getattr(self._tree(path), "body", [])
            marks = [node for node in body if isinstance(node, ast.Assign) and _is_mark(node)]
            for classes, function, is_shadowed in functions(body):
                names = tuple(one.name for one in classes)
                parts = [function, *marks, *(d for one in classes for d in one.decorator_list)]
                is_test = self._naming.is_test(names, function.name) and not fixture_name(function)
                if is_test and any(uses_audit(part, self._usage.helpers) for part in parts):
                    asks_late = any(asks_while_running(p, self._usage.helpers) for p in parts)
                    found.append(Definition(path, names, function.name, is_shadowed, asks_late))
        return found

    def is_blank(self, path: Path) -> bool:
        tree = self._tree(path)
        return tree is not None and all(isinstance(node, ast.Expr) for node in tree.body)

    def may_define(self, path: Path, name: str) -> bool:
        """Whether a file has this name in it, or draws on a module that defines it."""
        owners = {p.stem for p, text in self._sources.items() if f"def {name}(" in text}
        return not self._words(path).isdisjoint({name, *owners})

    @cached_property
    def _usage(self) -> _Usage:
        """Start from the files that use the plugin, and follow their helpers until none is new."""
        files = {p for p, text in self._sources.items() if "audit" in text and self._uses(p, set())}
        helpers: set[Helper] = set()
        while new := {one for path in files for one in self._helpers(path, helpers)} - helpers:
            helpers |= new
            names, others = {helper.name for helper in new}, self._sources.keys() - files
            files |= {p for p in others if names & self._words(p) and self._uses(p, new)}
        return _Usage(files, helpers)

    def _helpers(self, path: Path, known: set[Helper]) -> Iterable[Helper]:
        tree = self._tree(path)
        return helpers_in(tree, path.stem, known) if tree else ()

    def _uses(self, path: Path, helpers: set[Helper]) -> bool:
        """A file that does not parse could hold anything."""
        tree = self._tree(path)
        return tree is None or uses_audit(tree, helpers)

    def _words(self, path: Path) -> set[str]:
        return set(re.findall(r"\w+", self._sources[path]))

    def _tree(self, path: Path) -> ast.Module | None:
        if path not in self._trees:
            self._trees[path] = None
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._trees[path] = ast.parse(self._sources[path])
        return self._trees[path]


def _is_mark(assignment: ast.Assign) -> bool:
    return getattr(assignment.targets[0], "id", "") == "pytestmark"


def _python_files(top: Path, is_passed_over: Callable[[Path], bool]) -> Iterator[Path]:
    if top.is_file():
        yield top
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        seen.add(Path(folder).resolve())
        inside = (Path(folder, name) for name in folders)
        folders[:] = [p.name for p in inside if p.resolve() not in seen and not is_passed_over(p)]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def is_foreign(folder: Path) -> bool:
    return folder.name in _BUILDS or _is_environment_or_project(folder)


def _is_environment_or_project(folder: Path) -> bool:
    return (
        any(fnmatch(folder.name, pattern) for pattern in _ENVIRONMENTS)
        or any(os.access(folder / name, os.F_OK) for name in ("pyvenv.cfg", "conda-meta"))
        or has_own_gate(folder)
    )


def has_own_gate(folder: Path) -> bool:
    settings = folder / "pyproject.toml"
    if not os.access(settings, os.R_OK):
        return False
    try:
        return "decodeaudit" in tomllib.loads(settings.read_text("utf-8-sig")).get("tool", {})
    except ValueError:
        return False
