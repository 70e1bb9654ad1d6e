"""The tests that a project holds, read from its files, whatever pytest was asked to collect."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

# The default of pytest's norecursedirs, and caches.
_NOT_THE_PROJECTS = (
    *("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv"),
    *("__pycache__", "site-packages"),
)
_TEST_FILES = ("test_*.py", "*_test.py")
_FIXTURE = re.compile(
    r"audit(?:_(?:baseline_)?(?:model|task|decoder|mapping|trace|samples|samples_of))?"
)
_ASK_BY_NAME = ("getfixturevalue", "usefixtures")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Definition:
    """A function that is written as an audit."""

    path: Path
    classes: tuple[str, ...]
    name: str
    is_shadowed: bool  # by a later one of its name, so that it can never run


class Inventory:
    """`folders` are searched besides `root`, even where pytest would pass them over."""

    def __init__(self, root: Path, folders: Iterable[Path], patterns: Sequence[str]) -> None:
        self._patterns = (*_TEST_FILES, *patterns)
        self._trees: dict[Path, ast.Module | None] = {}
        self._sources = {
            path: path.read_text("utf-8-sig", "replace")
            for top in (root, *folders)
            for path in _python_files(top)
            if os.access(path, os.R_OK)
        }

    @cached_property
    def test_files(self) -> set[Path]:
        named = {path for path in self._sources if any(map(path.match, self._patterns))}
        return named | {definition.path for definition in self.definitions}

    @cached_property
    def definitions(self) -> list[Definition]:
        return [
            Definition(path, classes, function.name, is_shadowed)
            for path in self._with_audit_in_their_text
            for classes, function, is_shadowed in _functions(getattr(self._tree(path), "body", []))
            if function.name.startswith("test")
            and all(name.startswith("Test") for name in classes)
            and not _is_fixture(function)
            and _uses_audit(function)
        ]

    @cached_property
    def may_hold_audits(self) -> set[Path]:
        """Test files that use the plugin, or a fixture, base class or imported test that does."""
        trees = {path: self._tree(path) for path in self._with_audit_in_their_text}
        # A file that does not parse could hold anything.
        found = {path for path, tree in trees.items() if tree is None or _uses_audit(tree)}
        helpers: set[str] = set()
        while new := {name for path in found for name in self._helpers(path, helpers)} - helpers:
            helpers |= new
            found |= {path for path in self._sources.keys() - found if self._uses(path, new)}
        return found & self.test_files

    def _helpers(self, path: Path, known: set[str]) -> Iterator[str]:
        """The names through which this file can make an audit of a test elsewhere."""
        for node in getattr(self._tree(path), "body", ()):
            if not (isinstance(node, _Function | ast.ClassDef) and _uses_any(node, known)):
                continue
            if isinstance(node, ast.ClassDef):
                if node.bases or any(
                    f.name.startswith("test") for _, f, _ in _functions(node.body)
                ):
                    yield node.name
            elif _is_fixture(node):
                yield node.name
            elif node.name.startswith("test"):
                yield path.stem

    def _uses(self, path: Path, names: set[str]) -> bool:
        if names.isdisjoint(re.findall(r"\w+", self._sources[path])):
            return False
        tree = self._tree(path)
        return tree is None or _uses_any(tree, names)

    def mentions(self, path: Path, name: str) -> bool:
        return bool(re.search(rf"\b{re.escape(name)}\b", self._sources[path]))

    @property
    def _with_audit_in_their_text(self) -> list[Path]:
        return [path for path, text in self._sources.items() if "audit" in text]

    def _tree(self, path: Path) -> ast.Module | None:
        if path not in self._trees:
            self._trees[path] = None
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._trees[path] = ast.parse(self._sources[path])
        return self._trees[path]


def _python_files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        seen.add(Path(folder).resolve())
        folders[:] = [
            name
            for name in folders
            if Path(folder, name).resolve() not in seen and not is_foreign(Path(folder, name))
        ]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def is_foreign(folder: Path) -> bool:
    """Whether a folder holds an environment, a build, or a project with its own gate."""
    if any(fnmatch(folder.name, pattern) for pattern in _NOT_THE_PROJECTS):
        return True
    if any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta")):  # noqa: PTH110
        return True
    return has_own_gate(folder)


def has_own_gate(folder: Path) -> bool:
    settings = folder / "pyproject.toml"
    return os.access(settings, os.R_OK) and b"[tool.decodeaudit" in settings.read_bytes()


def _functions(
    body: Sequence[ast.stmt], classes: tuple[str, ...] = (), is_shadowed: bool = False
) -> Iterator[tuple[tuple[str, ...], _Function, bool]]:
    named = [node for node in body if isinstance(node, _Function | ast.ClassDef)]
    last = {node.name: node for node in named}
    for node in named:
        is_lost = is_shadowed or last[node.name] is not node
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body, (*classes, node.name), is_lost)
        else:
            yield classes, node, is_lost
    for branch in body:
        if isinstance(branch, ast.If | ast.Try | ast.With):
            for block in (branch.body, getattr(branch, "orelse", [])):
                yield from _functions(block, classes, is_shadowed)


def _is_fixture(function: _Function) -> bool:
    return any("fixture" in re.findall(r"\w+", ast.unparse(d)) for d in function.decorator_list)


def _uses_audit(tree: ast.AST) -> bool:
    return any(map(_names_audit, ast.walk(tree)))


def _uses_any(tree: ast.AST, names: set[str]) -> bool:
    """Whether it uses the plugin, or one of these names."""
    return _uses_audit(tree) or any(names.intersection(_identifiers(n)) for n in ast.walk(tree))


def _names_audit(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == "decodeaudit"
    return isinstance(node, ast.arg | ast.Call) and any(map(_FIXTURE.fullmatch, _identifiers(node)))


def _identifiers(node: ast.AST) -> list[str]:
    """The names by which a node reaches a fixture, a function or a class."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _ASK_BY_NAME:
        return [str(getattr(argument, "value", "")) for argument in node.args]
    if isinstance(node, ast.alias):
        return node.name.split(".")
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").split(".")
    return [getattr(node, field) for field in ("arg", "id", "attr") if getattr(node, field, None)]
