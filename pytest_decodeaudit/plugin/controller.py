"""Account for every selected test, in the controlling process, and end the run with a verdict."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import AuditError
from ..report.paths import is_export
from .selection import Selection
from .sources import Sources
from .startup import report_path, runs_tests
from .state import APPROVED, RUN, project_of, wants_verdict

if TYPE_CHECKING:
    from ..report.export import DrawExport
    from ..report.schema import Report

_NORMAL_ENDS = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Controller:
    def __init__(self, config: pytest.Config, selection: Selection, sources: Sources) -> None:
        self.config, self.selection, self.sources = config, selection, sources
        self.workers_sources: list[dict[str, Any]] = []
        self.selected: Sequence[str] = ()
        self.outcomes: dict[str, tuple[Any, str]] = {}
        self.finished: set[str] = set()
        self.audits: dict[str, dict[str, Any]] = {}  # with the title and the axes of each
        self.observations: list[str] = []
        self.uncollected: set[str] = set()
        self.skipped_modules: set[str] = set()
        self.write_errors: list[str] = []
        self.report: Report | None = None
        self.runs_tests = runs_tests(config.option)
        self.paths = [report_path(config, name) for name in config.option.audit_report]
        if self.paths and self.runs_tests:
            self._interrupt_on_termination()

    @cached_property
    def _export(self) -> DrawExport:
        from ..report.export import DrawExport

        self.config.add_cleanup((export := DrawExport()).close)
        return export

    def _interrupt_on_termination(self) -> None:
        """CI cancels a job with SIGTERM, which would otherwise leave no report."""
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            self.config.add_cleanup(_end_on_termination)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = [item.nodeid for item in session.items]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.selected = ids

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self.selection.account |= output.get("decodeaudit", {})
        self.workers_sources += filter(None, [output.get("decodeaudit_sources")])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            (self.uncollected if report.failed else self.skipped_modules).add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        if (observed := getattr(report, "decodeaudit", None)) is not None:
            self.audits[test] = getattr(report, "decodeaudit_about", {})
            # Taken off the report, which pytest keeps to the end of the run.
            if draws := vars(report).pop("decodeaudit_draws", None):
                self._export.add(test, draws)
            self.observations += [one for one in observed if one != "{}"]
        if report.when == "teardown":
            self.finished.add(test)
        # The first trouble stands, even if the test is run again and passes.
        is_untroubled = self.outcomes.get(test, ("passed",))[0] == "passed"
        tells = report.when == "call" or not report.passed or hasattr(report, "retried_after")
        if is_untroubled and tells:
            self.outcomes[test] = _outcome(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self.config.option
        if not (
            self.runs_tests and (self.audits or option.audit_plan or wants_verdict(self.config))
        ):
            return
        report = self.report = self._assemble(session)
        if option.audit_plan:
            files = [] if report.run.deselected_audits else project_of(self.config).input_files()
            for path in (path for path in files if not path.exists()):
                report.plan.append(f"{path} is declared, and does not exist.")
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            return
        self._write(report)
        self.config.stash[APPROVED] = report.approved and not self.write_errors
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
        from importlib.metadata import version

        from ..checks.findings import Observations
        from ..report.gate import assemble
        from ..report.schema import Run, TestResult

        project, option = project_of(self.config), self.config.option
        index, count = option.audit_shard or (1, 1)
        accounts = [self.sources.account(), *self.workers_sources]
        sources = {name: sha for one in accounts for name, sha in one["digests"].items()}
        changed = {name for one in accounts for name in one["changed"]}
        changed |= {n for one in accounts for n, sha in one["digests"].items() if sha != sources[n]}
        run = Run(
            release=version("pytest-decodeaudit"),
            date=datetime.now(UTC).date().isoformat(),
            commit=_git_commit(self.config.rootpath),
            sources=dict(sorted(sources.items())),
            changed_sources=sorted(changed),
            skipped_modules=sorted(self.skipped_modules),
            baseline=project.config.baseline,
            gate=option.audit_gate,
            accept=option.audit_accept,
            reuse=self.config.stash[RUN].reuse,
            private=option.audit_private,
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
            is_audit, about = test in self.audits, self.audits.get(test, {})
            tests.append(
                TestResult(id=test, is_audit=is_audit, outcome=outcome, reason=reason, **about)
            )
        return assemble(run, tests, map(Observations.model_validate_json, self.observations))

    def _problems(self, session: pytest.Session) -> Iterator[str]:
        for name in sorted(self.uncollected):
            yield f"{name or 'A module'} failed at collection, and may hold audits. Fix that."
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

        def write_file(path: Path) -> None:
            if is_export(path):
                self._export.write(path)
            else:
                write_report(report, path)

        writers = [partial(write_file, path) for path in self.paths]
        for write in [*writers, partial(append_step_summary, report)]:
            try:
                write()
            except AuditError as error:
                self.write_errors.append(str(error))
        for plugin in self.config.pluginmanager.get_plugins():
            if isinstance(plugin, LogXML):
                self._tell_junit(plugin, report)

    def _tell_junit(self, junit: Any, report: Report) -> None:
        """Its readers count failures, and a gate can block where no test shows one."""
        from ..report.summary import headline

        is_approved = report.approved and not self.write_errors
        junit.add_global_property("verdict", report.verdict)
        junit.add_global_property("approved", str(is_approved).lower())
        if report.run.gate and not (is_approved or junit.stats["failure"] or junit.stats["error"]):
            case = partial(pytest.TestReport, "decodeaudit::gate", ("", None, "gate"), {})
            junit.pytest_runtest_logreport(case("failed", headline(report), "call"))
            junit.pytest_runtest_logreport(case("passed", None, "teardown"))


def _git_commit(root: Path) -> str:
    import subprocess

    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    except OSError:  # git is not installed
        return ""


def _end_on_termination() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _outcome(report: pytest.TestReport) -> tuple[str, str]:
    if hasattr(report, "retried_after"):
        return "failed", f"It was run again after this: {report.retried_after}"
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
