"""Under --audit-private, withhold what pytest itself would quote."""

from __future__ import annotations

from collections.abc import Generator
from warnings import WarningMessage

import pytest

from ..common.privacy import WITHHELD, error_text

_WITH_TRACEBACKS = (
    pytest.PytestUnhandledThreadExceptionWarning,
    pytest.PytestUnraisableExceptionWarning,
)


def withhold_traceback(report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
    if call.excinfo and not isinstance(report.longrepr, str | tuple | None):
        report.longrepr = error_text(call.excinfo.value)


class Privacy:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        """Tests and detectors may print. A subtest's output joins its report only by now."""
        report.sections = []
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        if issubclass(warning_message.category, _WITH_TRACEBACKS):
            warning_message.message = warning_message.category(WITHHELD)
