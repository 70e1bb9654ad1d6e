"""A test that failed once blocks, however often it is run again."""

import pytest

from tests.approvals.projects import GOOD, write_files

SECOND_TIME = """
tries = []

@pytest.fixture
def fragile():
    tries.append(1)
    assert len(tries) > 1

@pytest.mark.flaky(max_runs=3)
{}
"""
FIRST_TRIES = {
    "a-check": "def test_it(audit):\n    tries.append(1)\n    audit.at_least(len(tries), 2)",
    "swallowed": "def test_it(audit):\n    tries.append(1)\n    try:\n"
    "        audit.at_least(len(tries), 2)\n    except AssertionError:\n        pass",
    "an-assert": "def test_it(audit):\n    tries.append(1)\n    audit.at_least(1, 0)\n"
    "    assert tries[1:]",
    "a-fixture": "def test_it(audit, fragile):\n    audit.at_least(1, 0)",
    "no-audit": "def test_it():\n    tries.append(1)\n    assert tries[1:]",
}


@pytest.mark.parametrize("case", FIRST_TRIES)
def test_a_pass_on_the_second_try_blocks(project, case):
    pytest.importorskip("flaky")
    project.write("", GOOD + SECOND_TIME.format(FIRST_TRIES[case]))
    assert project.run("--audit-gate").ret == 1
    assert project.report["verdict"] == "FAIL"
    assert not project.report["approved"]


def test_a_test_that_is_called_again_without_a_report_blocks(project):
    again = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        item.ihook.pytest_runtest_call(item=item)
        report.outcome, report.longrepr, call.excinfo = "passed", None, None
    return report
"""
    write_files(project.write("", "tries = []\n" + FIRST_TRIES["an-assert"]), conftest=again)
    assert project.run("--audit-gate").ret == 1
    assert "run again after this: AssertionError" in str(project.report["blockers"])
