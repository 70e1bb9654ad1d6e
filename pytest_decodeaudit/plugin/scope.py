"""Ask pytest which audits lie in the gate's scope, whatever this run was told to collect.

A run that opened its whole scope already knows. Any other runs its own command again, with
--collect-only and the scope as its paths. That takes a subprocess, so that importing the
modules which the run left out cannot change the run.
"""

from __future__ import annotations

import glob
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Generator, Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pytest

from ..errors import InputError
from ..project.pyproject import table_in
from .state import axes_of, is_audit

# pytest's defaults. They always count, since a setting that drops one acts as a filter.
_TEST_NAMES = {
    "python_files": ("test_*.py", "*_test.py"),
    "python_classes": ("Test",),
    "python_functions": ("test",),
}
_NAMES_OVERRIDE = re.compile("(-o|--override-ini=)?python_(files|classes|functions)=")
_ENVIRONMENTS = (".*", "*.egg", "__pycache__", "node_modules", "venv", "*-packages")
_BUILDS = ("build", "dist")


class Listing(NamedTuple):
    """What a collection found. Each id starts with a path that is relative to the rootdir."""

    audits: dict[str, dict[str, str]]  # id -> its value on each axis
    failed: list[str]  # folders, modules and classes that raised or were skipped


class CollectionLog:
    """Records what pytest collects, before -k, -m or a hook deselects any of it."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.items: list[tuple[str, pytest.Item]] = []
        self._failed: set[str] = set()
        self._opened: set[Path] = set()
        self._ignored: set[Path] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, object, object]:
        if is_ignored := (yield):
            self._ignored.add(collection_path)
        return is_ignored

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._opened.add(collector.path)
        if not report.passed:
            self._failed.add(self._id(collector))
        # The ids are taken now, since xdist's loadgroup changes them later.
        self.items += [(self._id(n), n) for n in report.result if isinstance(n, pytest.Item)]
        return report

    def _id(self, node: pytest.Item | pytest.Collector) -> str:
        """Outside the rootdir, pytest's own id depends on the paths that were given."""
        _, separator, name = node.nodeid.partition("::")
        return Path(os.path.relpath(node.path, self.config.rootpath)).as_posix() + separator + name

    def ids_of(self, items: Iterable[pytest.Item]) -> set[str]:
        wanted = set(items)
        return {name for name, item in self.items if item in wanted}

    def listing(self) -> Listing:
        audits = {name: axes_of(item) for name, item in self.items if is_audit(item)}
        return Listing(audits, sorted(self._failed))

    def covers(self, places: Collection[Path]) -> bool:
        """Whether this collection saw every test in these files and folders."""
        config = self.config
        whole = [_absolute(config, given) for given in config.args if "::" not in given]
        return (
            not config.getoption("lf", False)
            and not any(map(_NAMES_OVERRIDE.match, config.getoption("override_ini") or ()))
            and all({*names} <= {*config.getini(key)} for key, names in _TEST_NAMES.items())
            and all(place in self._opened and is_within(place, whole) for place in places)
            and all(
                _is_foreign(path, config.rootpath, places)
                for path in self._ignored
                if is_within(path, places)
            )
        )


def scope_of(config: pytest.Config) -> list[Path]:
    """`testpaths`, or without them the rootdir; and the paths given."""
    root, patterns = config.rootpath, config.getini("testpaths")
    # Matched as pytest matches them.
    found = [p for one in patterns for p in glob.glob(one, root_dir=root, recursive=True)]  # noqa: PTH207
    testpaths = [Path(os.path.normpath(root / path)) for path in found] or [root]
    return [*testpaths, *_paths_given(config)]


def is_within(path: Path, places: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, places))


def _paths_given(config: pytest.Config) -> list[Path]:
    return [_absolute(config, given.partition("::")[0]) for given in config.args]


def _absolute(config: pytest.Config, path: str) -> Path:
    return Path(os.path.normpath(config.invocation_params.dir / path))


def _is_foreign(path: Path, root: Path, places: Iterable[Path]) -> bool:
    """Whether this is an environment, another project, or a build outside the named folders."""
    if not path.is_dir():
        return False
    if any(fnmatch(path.name, pattern) for pattern in _ENVIRONMENTS):
        return True
    if path.name in _BUILDS and not is_within(path, {*places} - {root}):
        return True
    if any(os.access(path / name, os.F_OK) for name in ("pyvenv.cfg", "conda-meta")):
        return True
    try:
        return table_in(path) is not None
    except InputError:  # such as a template for new projects
        return False


def collect_again(config: pytest.Config, places: Iterable[Path]) -> Listing:
    """Collect these places with no filter. If pytest gives no answer, the rootdir has failed."""
    here = config.invocation_params.dir
    # The run's own arguments stay, since a conftest may parametrize by them.
    # But the project's own names for its tests count, so each override of those gets another key.
    given = [_NAMES_OVERRIDE.sub(r"\1_unused=", str(one)) for one in config.invocation_params.args]
    end = given.index("--") if "--" in given else len(given)
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "audits.json")
        ours = [
            f"--audit-list={answer}",
            "--collect-only",
            "--maxfail=0",
            "-o",
            "strict_config=false",
        ]
        # Or pytest would drop a path that lies within another, even one that it then passes over.
        ours += ["--keep-duplicates", f"--rootdir={config.rootpath}"]
        ours += [f"--config-file={config.inipath}"] if config.inipath else []
        # An empty cache disarms --lf.
        ours += ["-o", f"cache_dir={scratch}"] if hasattr(config, "cache") else []
        paths = dict.fromkeys(os.path.relpath(place, here) for place in places)
        subprocess.run(
            [sys.executable, "-P", "-m", "pytest", *given[:end], *ours, *given[end:], *paths],
            cwd=here,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        return Listing(*json.loads(answer.read_text())) if answer.exists() else Listing({}, ["."])


class Unfiltered:
    """Makes pytest open every test file under its paths, whatever is set to be ignored."""

    def __init__(self, config: pytest.Config) -> None:
        self.root, self.places = config.rootpath, _paths_given(config)
        for key, names in _TEST_NAMES.items():
            for name in {*names} - {*config.getini(key)}:
                config.addinivalue_line(key, name)

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, object, bool]:
        yield
        return _is_foreign(collection_path, self.root, self.places)


class ListingRun:
    """The subprocess of `collect_again`, which writes its answer to the file of --audit-list."""

    def __init__(self, config: pytest.Config) -> None:
        self.path, self.log = Path(config.option.audit_list), CollectionLog(config)
        config.pluginmanager.register(self.log)
        config.pluginmanager.register(Unfiltered(config))
        config.option.xmlpath = None  # a JUnit file with no failure would read as a pass

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        result = yield
        self.path.write_text(json.dumps(self.log.listing()))
        return result
