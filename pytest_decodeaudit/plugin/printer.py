"""Print the report at the end of pytest's output."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..common.escaping import printable

if TYPE_CHECKING:
    from .controller import Controller

_COLOURS = {"PASS": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}


class Printer:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config, self._ledger = config, controller
        self._failed: list[Any] | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_choose_failures(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """pytest's FAILURES section gets what our report does not say: tracebacks and prints."""
        stats = terminalreporter.stats
        if self._ledger.report is not None:
            self._failed = stats.get("failed", [])
            is_verbose = self._config.get_verbosity() > 0
            shown = [one for one in self._failed if is_verbose or _says_more(one)]
            stats["failed"] = [*shown, *filter(_says_more, stats.get("inconclusive", []))]
        return (yield)

    @pytest.hookimpl(tryfirst=True, specname="pytest_terminal_summary")
    def pytest_restore_failures(self, terminalreporter: pytest.TerminalReporter) -> None:
        """That section is printed by now, and the counts and other plugins need them all."""
        if self._failed:
            terminalreporter.stats["failed"] = self._failed
        elif self._failed is not None:
            del terminalreporter.stats["failed"]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        controller, option = self._ledger, self._config.option
        if (report := controller.report) is None:
            if option.audit_gate:
                terminalreporter.line("Gate: INCONCLUSIVE. No test ran, so nothing is approved.")
            return
        from ..report.summary import headline
        from ..report.terminal import terminal

        terminalreporter.section("decodeaudit")
        if option.audit_plan:
            lines = [*report.plan, "This is a plan; nothing was judged."]
            terminalreporter.line(printable("\n".join(lines)))
            return
        written = [f"Report: {path}" for path in controller.paths if path.exists()]
        terminalreporter.line("\n".join([terminal(report), *written, *controller.write_errors]))
        terminalreporter.line(headline(report), bold=True, **{_COLOURS[report.verdict]: True})


def _says_more(report: Any) -> bool:
    is_ours = hasattr(report, "decodeaudit") and isinstance(report.longrepr, str)
    return not is_ours or bool(report.capstdout)
