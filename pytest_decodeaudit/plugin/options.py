"""Flags, settings and start-up."""

from __future__ import annotations

import os
from argparse import SUPPRESS, ArgumentTypeError
from typing import TextIO

import pytest

from ..errors import AuditError
from .controller import Controller
from .outcomes import Outcomes
from .printer import Printer
from .scope import ListingRun
from .selection import Selection
from .sources import Sources
from .startup import start
from .state import AXES, MARKER, project_of
from .table import read_table, require_visible_table

_FLAGS = {
    "offline": "never load a model; missing evidence is inconclusive",
    "refresh": "record again, even where evidence is cached",
    "reuse": "let stored replies of a server or an adapter stand in a gate, as when resuming",
    "accept": "write the selected audits' results as their accepted references",
    "gate": "pass only if every audit of the project ran, recorded a finding and passed",
    "private": "keep all prompts and completions out of the terminal and the reports",
    "plan": "say what would be recorded and which limits can pass, without loading a model",
}
_CONFLICTS = (
    ("offline", "refresh"),
    ("reuse", "refresh"),
    ("accept", "gate"),
    ("plan", "gate"),
    ("plan", "accept"),
    ("plan", "usage"),
)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise ArgumentTypeError(f"give I/N, with I from 1 to N; got {text!r}")
    return int(index), int(count)


def _axis_value(text: str) -> tuple[str, str]:
    axis, _, value = text.partition("=")
    if axis not in AXES or not value:
        raise ArgumentTypeError(
            f"give AXIS=VALUE, with AXIS one of {', '.join(AXES)}; got {text!r}"
        )
    return axis, value


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("decodeaudit", "audits of language models under every decoder")
    for name, description in _FLAGS.items():
        group.addoption(f"--audit-{name}", action="store_true", help=description)
    group.addoption(
        "--audit-report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a .json, .md or .html report, or every judged draw as .jsonl or .parquet; "
        "repeatable",
    )
    group.addoption(
        "--audit-only",
        action="append",
        default=[],
        metavar="AXIS=VALUE",
        type=_axis_value,
        help="keep only audits with exactly this model, task, decoder or mapping; repeatable",
    )
    group.addoption(
        "--audit-shard",
        metavar="I/N",
        type=_shard,
        help="run part I of N, counted from 1; join the JSON reports with `decodeaudit merge`",
    )
    # For `decodeaudit prune` alone.
    group.addoption("--audit-usage", help=SUPPRESS)
    # For the second collection of a narrowed gate alone.
    group.addoption("--audit-list", help=SUPPRESS)
    parser.addini("audit_store", "folder of recorded evidence", default="traces")
    parser.addini("audit_references", "folder of accepted references", default="fixtures/accepted")


def _past_capture(config: pytest.Config) -> TextIO:
    """Standard error as it is now, since pytest captures it while a fixture records."""
    stream = os.fdopen(os.dup(2), "w", errors="replace")
    config.add_cleanup(stream.close)
    return stream


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(models=, tasks=, decoders=, mappings=): an audit, parametrized over the axes "
        "whose audit_* fixtures it uses",
    )
    start(config, config.option)
    for one, other in _CONFLICTS:
        if config.getoption(f"audit_{one}") and config.getoption(f"audit_{other}"):
            raise pytest.UsageError(f"--audit-{one} and --audit-{other} exclude each other.")
    if config.option.audit_list:
        config.pluginmanager.register(ListingRun(config))
        return
    selection, sources = Selection(config), Sources(config)
    plugins: list[object] = [selection, sources]
    try:
        if config.option.audit_gate or config.option.audit_shard:
            require_visible_table(config, config.rootpath)
        if config.option.audit_usage:
            from .usage import UsageRun

            plugins.append(UsageRun(config, selection))
        elif hasattr(config, "workerinput"):
            plugins.append(Outcomes(config))
        else:
            controller = Controller(config, selection, sources)
            plugins += [Outcomes(config), controller, Printer(config, controller)]
        if read_table(config) is not None:
            from .workers import Workers

            project_of(config, _past_capture(config))
            plugins.append(Workers())
    except AuditError as error:
        raise pytest.UsageError(str(error)) from None
    for plugin in plugins:
        config.pluginmanager.register(plugin, f"decodeaudit-{type(plugin).__name__.lower()}")
