"""Account for every selected test, in the controlling process, and end the run with a verdict."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import AuditError
from .selection import Selection
from .state import project_of

if TYPE_CHECKING:
    from ..report.schema import Report

_NORMAL_ENDS = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Ledger:
    def __init__(self, config: pytest.Config, selection: Selection) -> None:
        self.config, self.selection, option = config, selection, config.option
        self.selected: Sequence[str] = ()
        self.outcomes: dict[str, tuple[Any, str]] = {}
        self.finished: set[str] = set()
        self.audits: set[str] = set()
        self.observations: list[str] = []
        self.uncollected: set[str] = set()
        self.write_errors: list[str] = []
        self.report: Report | None = None
        self.runs_tests = not (
            option.collectonly or option.setuponly or option.setupplan or option.help
        )
        self.paths = [config.invocation_params.dir / name for name in option.audit_report]
        if self.paths and self.runs_tests:
            from ..report.writing import clear_report

            for path in self.paths:
                clear_report(path)
            self._interrupt_on_termination()

    def _interrupt_on_termination(self) -> None:
        """CI cancels a job with SIGTERM, which would otherwise leave no report."""
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            self.config.add_cleanup(
                lambda: (signal.signal(signal.SIGTERM, signal.SIG_DFL), None)[1]
            )

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = [item.nodeid for item in session.items]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.selected = ids

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.selection.account |= getattr(node, "workeroutput", {}).get("decodeaudit", {})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed or (
            report.skipped and (self.config.option.audit_gate or self.config.option.audit_shard)
        ):
            self.uncollected.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        if (observed := getattr(report, "decodeaudit", None)) is not None:
            self.audits.add(test)
            self.observations += [observed] * (observed != "{}")
        if report.when == "teardown":
            self.finished.add(test)
        # The first trouble stands, even if the test is run again and passes.
        if (report.when == "call" or not report.passed) and self.outcomes.get(test, ("passed",))[
            0
        ] == "passed":
            self.outcomes[test] = _outcome(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self.config.option
        asked = option.audit_gate or option.audit_plan or option.audit_shard or self.paths
        if not (self.runs_tests and (self.audits or asked)):
            return
        report = self.report = self._assemble(session)
        if option.audit_plan:
            return
        self._write(report)
        if (
            option.audit_shard
            and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
            and report.run.selected
        ):
            session.exitstatus = pytest.ExitCode.OK  # there are more shards than tests
        lost = any(test.outcome in ("not run", "crashed") for test in report.tests)
        blocked = lost or self.write_errors or (option.audit_gate and not report.approved)
        if blocked and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _assemble(self, session: pytest.Session) -> Report:
        from ..checks.findings import Observations
        from ..report.gate import assemble
        from ..report.schema import Run, TestResult

        project, option = project_of(self.config), self.config.option
        index, count = option.audit_shard or (1, 1)
        run = Run(
            gate=option.audit_gate,
            accept=option.audit_accept,
            shards=[index],
            shard_count=count,
            config=project.digest,
            comparisons=project.comparisons,
            problems=list(self._problems(session)),
            **self.selection.account,
        )
        tests = []
        for test in dict.fromkeys([*self.selected, *self.outcomes]):
            outcome: Any
            outcome, reason = self.outcomes.get(test, ("not run", ""))
            if outcome == "passed" and test not in self.finished:
                outcome = "not run"
            tests.append(
                TestResult(id=test, is_audit=test in self.audits, outcome=outcome, reason=reason)
            )
        return assemble(run, tests, map(Observations.model_validate_json, self.observations))

    def _problems(self, session: pytest.Session) -> Iterator[str]:
        for name in sorted(self.uncollected):
            yield (
                f"{name or 'A module'} was skipped or failed at collection, and may hold "
                "audits. Fix that."
            )
        troubled = self.uncollected or any(
            o not in ("passed", "skipped", "xfailed") for o, _ in self.outcomes.values()
        )
        if session.exitstatus not in _NORMAL_ENDS:
            yield "The run was interrupted. Run again; finished recordings are kept."
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and not troubled:
            yield "pytest failed the run for a reason outside the audits. See its output."
        elif not self.selection.account:
            yield "No worker said which tests were selected. Run again."

    def _write(self, report: Report) -> None:
        from _pytest.junitxml import LogXML

        from ..report.writing import append_step_summary, write_report

        for path in [*self.paths, None]:
            try:
                write_report(report, path) if path else append_step_summary(report)
            except AuditError as error:
                self.write_errors.append(str(error))
        for plugin in self.config.pluginmanager.get_plugins():
            if isinstance(plugin, LogXML):
                plugin.add_global_property("verdict", report.verdict)
                plugin.add_global_property("approved", str(report.approved).lower())

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (report := self.report) is None:
            return
        from ..common.escaping import printable
        from ..report.summary import headline
        from ..report.text import terminal

        terminalreporter.section("decodeaudit")
        if self.config.option.audit_plan:
            terminalreporter.line(
                printable("\n".join([*report.plan, "This is a plan; nothing was judged."]))
            )
            return
        written = [f"Report: {path}" for path in self.paths if path.exists()]
        terminalreporter.line(
            "\n".join(filter(None, [terminal(report), *written, *self.write_errors]))
        )
        colour = {"PASS": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}[report.verdict]
        terminalreporter.line(headline(report), bold=True, **{colour: True})


def _outcome(report: pytest.TestReport) -> tuple[str, str]:
    # Of a test that only the gate failed, the gate says what is wrong with its findings.
    if report.passed or getattr(report, "failed_by_gate", False):
        return "passed", ""
    if report.skipped:
        if hasattr(report, "wasxfail"):
            return "xfailed", report.wasxfail
        return "skipped", report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = (crash.message if crash else str(report.longrepr)).partition("\n")[0][:300]
    return {"call": "failed", "setup": "error", "teardown": "error"}.get(
        report.when, "crashed"
    ), reason
