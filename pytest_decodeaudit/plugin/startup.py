"""What must happen before a conftest can fail, and after any other plugin has had its say."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path

import pytest

from ..common.current_run import CurrentRun, begin_run, end_run
from ..errors import AuditError
from ..report.paths import clear_reports, remove
from .state import APPROVED, RUN

# With any of these, pytest lists something and runs no test.
_LISTINGS = ("collectonly", "setuponly", "setupplan", "help")


def runs_tests(option: Namespace) -> bool:
    return not any(getattr(option, name, False) for name in _LISTINGS)


def report_path(config: pytest.Config, name: str) -> Path:
    """A report of the project's settings has one place, so that no earlier approval stays there."""
    configured = (word.removeprefix("--audit-report=") for word in config.getini("addopts"))
    return (config.rootpath if name in configured else config.invocation_params.dir) / name


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    start(early_config, early_config.known_args_namespace)


def start(config: pytest.Config, option: Namespace) -> None:
    """A plugin that a conftest names misses the hook above, so this is called again later."""
    if RUN not in config.stash:
        config.stash[RUN] = CurrentRun(config.rootpath)
        begin_run(config.stash[RUN])
        config.add_cleanup(lambda: end_run(config.stash[RUN]))
    run = config.stash[RUN]
    run.offline, run.refresh = option.audit_offline, option.audit_refresh
    run.planning, run.private = option.audit_plan, option.audit_private
    run.may_approve = bool(option.audit_gate or option.audit_shard)
    run.reuse = run.may_approve and (option.audit_reuse or option.audit_offline)
    run.id = getattr(config, "workerinput", {}).get("testrunuid") or run.id
    if runs_tests(option) or (option.audit_gate and not option.help):
        folder, junit = config.invocation_params.dir, getattr(option, "xmlpath", None)
        try:
            # Expanded as pytest expands it.
            junit = junit and folder / Path(os.path.expandvars(junit)).expanduser()
            if option.audit_gate and junit and junit.is_file():
                remove(junit)
            clear_reports([report_path(config, name) for name in _reports_to_clear(option)])
        except AuditError as error:
            raise pytest.UsageError(str(error)) from None


def _reports_to_clear(option: Namespace) -> list[str]:
    """Pruning and plans write none. But a plan exits with 0, so no JSON may say `approved`."""
    if option.audit_usage:
        return []
    if option.audit_plan:
        return [name for name in option.audit_report if name.lower().endswith(".json")]
    return list(option.audit_report)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int | None, int | None]:
    """Under the gate, exit 0 means approved, however the run came to its end."""
    status = yield
    option = config.option
    is_exempt = option.help or option.version or hasattr(config, "workerinput")
    if option.audit_gate and not (status or is_exempt or config.stash.get(APPROVED, False)):
        return pytest.ExitCode.TESTS_FAILED
    return status
