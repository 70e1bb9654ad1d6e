"""The JSON report. Every rendering is made from these records."""

from __future__ import annotations

from typing import Literal

from ..checks.entry import Entry
from ..checks.findings import Explained, Observations, Subject, Verdict
from ..common.provenance import SampleFile


def function_of(test: str) -> str:
    """A test's id without its parameters."""
    return test.partition("[")[0]


class TestResult(Subject):
    id: str
    title: str = ""  # the first line of an audit's docstring
    is_audit: bool
    outcome: Literal["passed", "failed", "error", "skipped", "xfailed", "crashed", "not run"]
    reason: str = ""


class Run(Entry):
    """What was asked for, and how the run ended."""

    gate: bool = False
    accept: bool = False
    reuse: bool = False  # stored replies of a server or an adapter may stand
    private: bool = False  # prompts and completions are withheld
    shards: list[int] = [1]
    shard_count: int = 1
    release: str = ""  # of this plugin
    date: str = ""  # in UTC
    commit: str = ""  # of the project's git repository, if it has one
    # The digest of each module, data file and accepted reference that the run used.
    sources: dict[str, str] = {}
    changed_sources: list[str] = []
    # Digests of the configuration, and of the tests selected before sharding.
    config: str = ""
    selection: str = ""
    selected: int = 0
    assigned: int | None = None  # how many of them fell to these shards
    deselected_audits: int = 0
    # Folders, modules and classes that may hold audits, and that pytest could not collect.
    not_collected: list[str] = []
    scope_override: str = ""  # an -o testpaths=..., which replaced the project's own
    skipped_modules: list[str] = []
    left_out: str = ""  # with nothing `required`, says of one audit that it does not run
    # Axis -> what some audit must read. It is empty where `required` narrows the run.
    to_cover: dict[str, list[str]] = {}
    baseline: str | None = None
    comparisons: int = 1
    required_missing: list[str] = []
    required_gaps: dict[str, str] = {}  # what each of them lacks
    # Model -> the tests whose fixtures it cannot serve.
    left_off: dict[str, list[str]] = {}
    problems: list[str] = []


class Blocker(Explained):
    verdict: Literal["FAIL", "INCONCLUSIVE"]
    subject: str
    examples: list[str] = []
    test: str = ""  # empty for a problem of the whole run
    title: str = ""
    finding: int | None = None  # its place in `findings`


class Report(Observations):
    format: Literal["decodeaudit.report"] = "decodeaudit.report"
    version: Literal[1, 2, 3] = 3
    verdict: Verdict = "INCONCLUSIVE"
    # True only for a whole run, under the gate, that passed.
    approved: bool = False
    approved_models: list[str] = []
    # Of the configuration, sources, selection, models and evidence together.
    digest: str = ""
    blockers: list[Blocker] = []
    files: list[SampleFile] = []  # all that the findings name
    run: Run = Run()
    tests: list[TestResult] = []
