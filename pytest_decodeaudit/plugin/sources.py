"""Hash the code and data that a run used, so that `merge` can refuse shards that differ."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from .state import PROJECT, RUN, folder, wants_verdict

_NOT_THE_PROJECTS = ("__main__", "__mp_main__", "pytest_decodeaudit")
_LIBRARY = re.compile(rf"\b(?:site|dist)-packages\b|^{re.escape(str(Path(os.__file__).parent))}")


class Sources:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self._relative = config, config.stash[RUN].relative
        self._digests: dict[str, tuple[Path, str]] = {}
        self._seen_modules: set[str] = set()
        self._of_collection: dict[str, str] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not wants_verdict(self.config):
            return
        project = self.config.stash.get(PROJECT, None)
        paths = [
            *{item.path for item in session.items},
            *(project.input_files() if project else ()),
        ]
        if not self.config.option.audit_accept:
            paths += folder(self.config, "audit_references").rglob("*.json")
        for path in paths:
            self._add(self._relative(path), path)
        self._add_new_modules()
        # Every shard imports every test module, so all must have loaded the same sample files.
        if loaded := self.config.stash[RUN].loaded_digests:
            from ..common.digests import digest

            self._of_collection = {"the samples that modules load": digest(sorted(loaded))}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if wants_verdict(self.config):
            self._add_new_modules()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["decodeaudit_sources"] = self.account()

    def account(self) -> dict[str, Any]:
        """Each file's digest when it was first seen, and the files that have changed since."""
        if wants_verdict(self.config):
            self._add_new_modules()
        return {
            "digests": {name: sha for name, (_, sha) in self._digests.items()}
            | self._of_collection,
            "changed": [
                name
                for name, (path, sha) in self._digests.items()
                if path.is_file() and _digest(path) != sha
            ],
        }

    def _add(self, name: str, path: Path) -> None:
        if name not in self._digests and path.is_file():
            self._digests[name] = path, _digest(path)

    def _add_new_modules(self) -> None:
        root = self.config.rootpath
        for name, file in self._new_modules():
            if not _LIBRARY.search(file):
                is_inside = Path(file).is_relative_to(root)
                self._add(self._relative(Path(file)) if is_inside else f"module {name}", Path(file))
            elif name.partition(".")[0] in self._own_packages:
                self._add(f"module {name}", Path(file))

    @cached_property
    def _own_packages(self) -> set[str]:
        """The project's packages, which count as sources even if imported from site-packages."""
        root = self.config.rootpath
        return {p.parent.name for home in (root, root / "src") for p in home.glob("*/__init__.py")}

    def _new_modules(self) -> Iterator[tuple[str, str]]:
        modules = dict(sys.modules)
        new, self._seen_modules = modules.keys() - self._seen_modules, set(modules)
        for name in new:
            # Not getattr, which would wake a lazy module.
            file = getattr(modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and name.partition(".")[0] not in _NOT_THE_PROJECTS:
                yield name, file
        # pytest drops one conftest from sys.modules when it loads the next.
        for plugin in self.config.pluginmanager.get_plugins():
            if str(file := getattr(plugin, "__file__", "")).endswith("conftest.py"):
                yield "conftest", str(file)


def _digest(path: Path) -> str:
    from ..common.digests import file_digest

    return file_digest(path)
