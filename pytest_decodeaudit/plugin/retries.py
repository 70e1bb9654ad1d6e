"""Keep a test's first trouble, which a plugin that runs it again may hide from everyone else."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..common.escaping import encodable
from ..common.privacy import error_text


class Retries:
    def __init__(self) -> None:
        self.troubles: dict[str, str] = {}
        self._retried: set[str] = set()
        self._unlogged: dict[str, list[str]] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if item.nodeid in self.troubles:
            self._retried.add(item.nodeid)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        # Some plugins call the test again without a report, or without a new setup.
        if item.nodeid in self.troubles:
            self._retried.add(item.nodeid)
        try:
            return (yield)
        except (Exception, pytest.fail.Exception) as error:
            self.troubles.setdefault(item.nodeid, f"{type(error).__name__}: {error_text(error)}")
            raise

    def look_at(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.troubles.setdefault(report.nodeid, f"its {report.when} {report.outcome}")
        if report.nodeid in self._retried:
            reason = self.troubles[report.nodeid].partition("\n")[0][:300]
            report.retried_after = encodable(reason)  # type: ignore[attr-defined]

    def send(self, report: pytest.TestReport, observations: str) -> None:
        """Attach them, with those of any earlier report that was never logged."""
        unlogged = self._unlogged.setdefault(report.nodeid, [])
        unlogged.append(observations)
        report.decodeaudit = list(unlogged)  # type: ignore[attr-defined]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "decodeaudit"):
            self._unlogged.pop(report.nodeid, None)
