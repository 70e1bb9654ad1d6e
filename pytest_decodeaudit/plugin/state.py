"""What the hooks and fixtures of one run share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import pytest

from ..common.current_run import CurrentRun
from ..report.paths import is_export
from .table import read_table

if TYPE_CHECKING:
    from ..checks.recorder import Recorder
    from ..checks.reproduction import References  # noqa: F401 - named in a string below
    from ..project.project import Project

MARKER = "decodeaudit"
AXES = ("model", "task", "decoder", "mapping")
BASELINE_FIXTURES = frozenset({"audit_baseline_trace", "audit_baseline_samples"})
PROJECT = pytest.StashKey["Project"]()
RUN = pytest.StashKey[CurrentRun]()
APPROVED = pytest.StashKey[bool]()
RECORDER = pytest.StashKey["Recorder"]()
SKIP_BODY = pytest.StashKey[bool]()
REFERENCES = pytest.StashKey["References"]()


def is_audit(item: pytest.Item) -> bool:
    # A suite's own fixture named `audit` does not ask for our recorder.
    uses_checks = "_audit_recorder" in getattr(item, "fixturenames", ())
    return uses_checks or RECORDER in item.stash or item.get_closest_marker(MARKER) is not None


def axes_of(item: pytest.Item) -> dict[str, str]:
    params = getattr(getattr(item, "callspec", None), "params", {})
    return {axis: str(params[f"audit_{axis}"]) for axis in AXES if f"audit_{axis}" in params}


def wants_verdict(config: pytest.Config) -> bool:
    """Whether this run, or a merge of its report, could approve a release."""
    option = config.option
    return bool(option.audit_gate or option.audit_shard or option.audit_report)


def folder(config: pytest.Config, setting: str) -> Path:
    return config.rootpath / Path(config.getini(setting)).expanduser()


def project_of(config: pytest.Config, progress_stream: TextIO | None = None) -> Project:
    """Built at the first call, which alone sets `progress_stream`."""
    if PROJECT not in config.stash:
        from ..project.project import Project
        from ..store.folder import Store

        option = config.option
        store = Store(
            folder(config, "audit_store"),
            option.audit_offline,
            option.audit_refresh,
            option.audit_plan,
            config.stash[RUN].id,
            progress_stream,
        )
        config.stash[PROJECT] = Project(read_table(config) or {}, config.rootpath, store)
    return config.stash[PROJECT]


def recorder_of(item: pytest.Item) -> Recorder:
    if RECORDER not in item.stash:
        from ..checks.findings import Subject
        from ..checks.recorder import Recorder

        option, subject = item.config.option, Subject(**axes_of(item))
        exports = any(is_export(Path(name)) for name in option.audit_report)
        log, checks_raise = item.config.stash[RUN].log, not option.audit_usage
        item.stash[RECORDER] = Recorder(item.nodeid, subject, log, checks_raise, exports)
    return item.stash[RECORDER]
