"""Attach each audit's findings to its pytest reports, where the test runs."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING, Any
from warnings import WarningMessage

import pytest

from ..common.escaping import encodable, printable
from ..common.privacy import error_reason, error_text
from ..common.reasons import Code, Reason
from ..errors import AuditError, EvidenceError, InputError
from .log_scopes import LogScopes
from .privacy import Privacy, escaped, withhold_traceback
from .retries import Retries
from .state import (
    RECORDER,
    REFERENCES,
    RUN,
    SKIP_BODY,
    axes_of,
    is_audit,
    project_of,
    recorder_of,
    wants_verdict,
)

if TYPE_CHECKING:
    from ..checks.findings import Finding
    from ..checks.recorder import Recorder


class Outcomes:
    def __init__(self, config: pytest.Config) -> None:
        self.option = config.option
        self.retries = Retries()
        config.pluginmanager.register(self.retries, "decodeaudit-retries")
        config.pluginmanager.register(LogScopes(config.stash[RUN].log), "decodeaudit-log")
        if config.option.audit_private:
            config.pluginmanager.register(Privacy(), "decodeaudit-privacy")
        self._is_in_call, self._last_audit = False, ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: WarningMessage, nodeid: str) -> None:
        text = str(warning_message.message)
        if nodeid and nodeid == self._last_audit and printable(text) != text:
            warning_message.message = printable(text)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if SKIP_BODY in item.stash:
            pytest.skip("planned")
        self._is_in_call = True
        try:
            return (yield)
        finally:
            self._is_in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.retries.look_at(report)
        if not is_audit(item):
            if self.option.audit_private:
                withhold_traceback(report, call)
            return report
        recorder, self._last_audit = recorder_of(item), item.nodeid
        error = call.excinfo.value if call.excinfo else None
        if self.option.audit_plan:
            _as_planned(item, report, recorder, error)
        else:
            _record_caught_errors(report, recorder, error)
            self._judge(item, report, recorder, error)
        if self.option.audit_private:
            withhold_traceback(report, call)
        report.longrepr = escaped(report.longrepr)
        report.decodeaudit_about = _about(item)  # type: ignore[attr-defined]
        report.decodeaudit_draws, recorder.draws_to_export = recorder.draws_to_export, []  # type: ignore[attr-defined]
        observations = recorder.drain()
        # Strings, since xdist loses a worker to any value that it cannot serialise.
        self.retries.send(report, observations.model_dump_json(exclude_defaults=True))
        if report.when == "teardown":
            verdicts = {*recorder.verdicts} or {"INCONCLUSIVE"}
            verdict = next(v for v in ("FAIL", "INCONCLUSIVE", "PASS") if v in verdicts)
            report.user_properties.append(("verdict", verdict))
            del item.stash[RECORDER]
        elif not report.passed and not any(v != "PASS" for v in recorder.verdicts):
            recorder.verdicts.append(
                "FAIL" if report.failed and report.when == "call" else "INCONCLUSIVE"
            )
        return report

    def _judge(
        self,
        item: pytest.Item,
        report: pytest.TestReport,
        recorder: Recorder,
        error: BaseException | None,
    ) -> None:
        from ..checks.audit import CheckFailed, Inconclusive

        # A report made while the test still runs is that of a subtest.
        has_passed = report.when == "call" and report.passed and not self._is_in_call
        if has_passed and wants_verdict(item.config):
            _record_unread_decoders(item, recorder)
        all_pass = set(recorder.verdicts) == {"PASS"}
        if has_passed and self.option.audit_gate and not all_pass:
            report.outcome = "failed"
            report.longrepr = "The gate needs findings from this audit, and all must pass."
            report.failed_by_gate = True  # type: ignore[attr-defined]
        is_spotless = all_pass and item.nodeid not in self.retries.troubles
        if report.when == "teardown" and is_spotless and REFERENCES in item.stash:
            try:
                item.stash[REFERENCES].write_accepted(recorder)
            except AuditError as failure:
                report.outcome, error = "failed", failure
        if isinstance(error, AuditError):
            finding = _block(recorder, error_reason(error))
            # The traceback of a user's detector or adapter is worth its length.
            is_users_fault = error.__cause__ is not None and not isinstance(error, EvidenceError)
            if report.failed and not is_users_fault:
                report.longrepr = finding.safe_text
        elif report.failed and isinstance(error, CheckFailed | Inconclusive):
            report.longrepr = str(error)
        if report.failed and isinstance(error, AuditError | Inconclusive):
            report.inconclusive = True  # type: ignore[attr-defined]

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        # The outcome stays "failed", so that the exit status and JUnit count it.
        if report.failed and getattr(report, "inconclusive", False):
            return "inconclusive", "I", ("INCONCLUSIVE", {"yellow": True})
        return None


def _about(item: pytest.Item) -> dict[str, str]:
    docstring = inspect.cleandoc(getattr(getattr(item, "function", None), "__doc__", None) or "")
    return {"title": encodable(docstring.partition("\n")[0].strip()[:300]), **axes_of(item)}


def _block(recorder: Recorder, reason: Reason) -> Finding:
    from ..checks.findings import Finding, said

    return recorder.add(Finding(check="evidence", verdict="INCONCLUSIVE", reasons=said([reason])))


def _record_unread_decoders(item: pytest.Item, recorder: Recorder) -> None:
    owed = project_of(item.config).owed_decoders.get(recorder.function, ())
    if unread := [decoder for decoder in owed if decoder not in recorder.decoders_read]:
        _block(recorder, Code.UNREAD_DECODERS(decoders=", ".join(unread)))


def _record_caught_errors(
    report: pytest.TestReport, recorder: Recorder, raised: BaseException | None
) -> None:
    """What a test caught was not judged, whatever else it went on to judge."""
    if report.when == "setup" and report.passed:
        return  # its fixtures' errors are told once, with those of its body
    new = [error for error in recorder.log.in_scope(AuditError) if error not in recorder.errors]
    recorder.errors += new
    for text in (
        () if report.failed else dict.fromkeys(error_text(e) for e in new if e is not raised)
    ):
        _block(recorder, Code.CAUGHT_ERROR(error=text))


def _as_planned(
    item: pytest.Item, report: pytest.TestReport, recorder: Recorder, error: BaseException | None
) -> None:
    """A plan judges nothing. Only bad input fails it, as that would fail any run."""
    if isinstance(error, InputError):
        report.longrepr = printable(error_text(error))
        recorder.observations.plan.append(f"{recorder.function}: cannot run: {error_text(error)}")
        return
    if isinstance(error, Exception):
        reason = (
            error_text(error)
            if isinstance(error, AuditError)
            else "it needs real evidence to go on"
        )
        recorder.observations.plan.append(
            f"{item.nodeid.partition('[')[0]}: not fully planned: {reason}"
        )
    if report.when == "call" or report.failed:
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, "planned")
