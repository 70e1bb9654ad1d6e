"""The run behind `decodeaudit prune`: every audit, to its end, noting the files that it uses."""

from __future__ import annotations

import json
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..store.files import start_tracking
from .scope import Unfiltered
from .selection import Selection
from .state import folder, is_audit

_AUDIT_FUNCTION = re.compile(rb"def test\w*\([^)]*\baudit")


def _may_hold_audits(path: Path) -> bool:
    """A module that cannot be imported stops pruning only if it has the word `audit` in it."""
    files = path.rglob("*.py") if path.is_dir() else [path]
    return any(file.suffix == ".py" and b"audit" in file.read_bytes() for file in files)


class UsageRun:
    def __init__(self, config: pytest.Config, selection: Selection) -> None:
        self.config, self.selection = config, selection
        self.used = start_tracking()
        self.passed: set[str] = set()
        self.problems: list[str] = []
        config.pluginmanager.register(Unfiltered(config))

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, Any, Any]:
        """Audits in a file such as gates/release.py run when it is named, so they count too."""
        found = yield
        if found or file_path.suffix != ".py" or not _AUDIT_FUNCTION.search(file_path.read_bytes()):
            return found
        return [pytest.Module.from_parent(parent, path=file_path)]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self.config.rootpath / report.nodeid.partition("::")[0]
        if not report.passed and _may_hold_audits(path):
            self.problems.append(f"{report.nodeid} was not collected: {_reason(report)}")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = filter(is_audit, items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.problems.append(f"{report.nodeid} did not run to its end: {_reason(report)}")
        elif report.when == "call":
            self.passed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # No check can fail in this run, so it must never pass for a gate.
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
        audits = {item.nodeid for _, item in self.selection.log.items if is_audit(item)}
        if not audits:
            self.problems.append("No audit was found.")
        if not self.problems and (left_out := sorted(audits - self.passed)):
            self.problems.append(f"Some audits did not run, such as {left_out[0]}.")
        for name in self.selection.account.get("required_missing", ()):
            self.problems.append(f"The required audit {name} did not run.")
        usage = {
            "store": str(folder(self.config, "audit_store")),
            "used": sorted(map(str, self.used)),
            "problems": self.problems,
        }
        Path(self.config.option.audit_usage).write_text(json.dumps(usage))


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longreprtext.rpartition("\n")[2])[:400]
