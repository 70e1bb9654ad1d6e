"""A table of settings that would go unread is named, and other tools' tables are left alone."""

import pytest

from pytest_decodeaudit.plugin.table import SETTINGS
from pytest_decodeaudit.project.config import Config
from tests.approvals.projects import GOOD, requiring, write_files


@pytest.mark.parametrize(
    "table",
    [
        "tool.decode-audit",
        "tool.decodeaudt",
        "tool.decdoeaudit",
        "tool.pytest-decodeaudit",
        "tool.DecodeAudit",
        "tool.pytest.decodeaudit",
        "tools.decodeaudit",
        "decodeaudit",
    ],
)
def test_a_misspelt_table_is_named(project, table):
    result = project.write(f'[{table}]\nrequired = ["test_bad"]', GOOD).run()
    assert result.ret not in (0, 1)
    assert f"[{table}]. Name it [tool.decodeaudit]" in result.stdout.str() + result.stderr.str()


@pytest.mark.parametrize("cause", ["pytest.ini", "--rootdir=audits", "--rootdir=elsewhere", "-c"])
def test_a_hidden_table_is_named(project, cause):
    write_files(project.write(requiring("test_bad")), audits__test_a=GOOD, elsewhere__none="")
    flags = [cause]
    if cause == "pytest.ini":
        (project.path / "audits" / cause).write_text("[pytest]")
        flags = []
    if cause == "-c":
        (project.path / "elsewhere" / "ci.ini").write_text("[pytest]")
        flags.append("elsewhere/ci.ini")
    result = project.run("--audit-gate", "audits", *flags)
    assert result.ret not in (0, 1)
    output = result.stdout.str() + result.stderr.str()
    assert "is not read" in output
    assert {"-c": "ci.ini"}.get(cause, cause.partition("=")[0]) in output


def test_a_table_in_pytests_own_file_is_named(project):
    write_files(project, test_a=GOOD)
    (project.path / "pytest.ini").write_text("[pytest]\n[decodeaudit]\nrequired = test_bad")
    project.run("--audit-gate").stderr.fnmatch_lines(["*pytest.ini is not read*"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tox.ini", "[pytest]\n[testenv:decodeaudit]"),
        ("setup.cfg", "[tool:pytest]\n[mypy-pytest_decodeaudit.*]"),
        ("pyproject.toml", "[tool.pytest]\n[tool.codeaudit]\nx = 1"),
        ("pyproject.toml", "[tool.decodeaudit]\n[tool.poe.tasks]\naudit = 'pip-audit'"),
        ("pyproject.toml", "[tool.pytest]\n[tool.pixi.feature.audit.tasks]\nx = 'y'"),
    ],
)
def test_another_tools_section_is_left_alone(project, name, text):
    write_files(project, test_a=GOOD)
    (project.path / name).write_text(text)
    assert project.run("--audit-gate").ret == 0


@pytest.mark.parametrize(
    "table", ['[tool.decodeaudt.models.m]\nsource = "m"', '[tool.decode-audit]\nship = "any"']
)
def test_our_settings_beside_the_real_table_are_named(project, table):
    result = project.write(f"[tool.decodeaudit]\n{table}", GOOD).run("--audit-gate")
    result.stderr.fnmatch_lines(["*Name it*"])


def test_every_setting_marks_a_table_as_ours():
    assert Config.model_fields.keys() == SETTINGS
