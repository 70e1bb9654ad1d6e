"""A run whose checks all pass is still not approved unless it ends well."""

import shutil
import xml.etree.ElementTree as ET

import pytest

from pytest_decodeaudit.commands.main import main
from tests.approvals.projects import BAD, GOOD, run_shard, write_files

WITH_FINALIZER = (
    "def test_it(audit, request):\n    request.addfinalizer({})\n    audit.at_least(1, 0)\n"
)
ENDINGS = {
    "exit-in-teardown": (WITH_FINALIZER.format("lambda: pytest.exit('', returncode=0)"), ""),
    "error-in-teardown": (WITH_FINALIZER.format("lambda: 1 / 0"), ""),
    "error-of-no-audit": (GOOD + "def test_plain(absent):\n    pass", ""),
    "skipped-subtest": (
        "def test_it(audit, subtests):\n    with subtests.test():\n        pytest.skip()\n"
        "    audit.at_least(1, 0)",
        "",
    ),
    "a-crash-before-the-pass": (
        GOOD,
        "import pytest\ndef pytest_runtest_protocol(item):\n"
        "    crash = pytest.TestReport(item.nodeid, item.location, {}, 'rerun', 'Lost.', '???')\n"
        "    item.config.pluginmanager.get_plugin('decodeaudit-ledger')"
        ".pytest_runtest_logreport(crash)",
    ),
    **{
        name: (
            GOOD,
            "import pytest\n@pytest.hookimpl(wrapper=True)\n"
            f"def pytest_runtestloop(session):\n    yield\n    {statement}\n    return True",
        )
        for name, statement in [
            ("failed-by-a-plugin", "session.testsfailed += 1"),
            ("interrupted-at-the-end", "raise session.Interrupted('Stop.')"),
        ]
    },
}


@pytest.mark.parametrize("case", ENDINGS)
def test_a_bad_ending_blocks(project, case):
    audits, conftest = ENDINGS[case]
    write_files(project.write("", audits), conftest=conftest)
    assert project.run("--audit-gate").ret != 0
    assert not project.report["approved"]


@pytest.mark.parametrize("flags", [[], ["--audit-gate"]], ids=["plain", "gate"])
def test_a_report_that_cannot_be_written_fails_the_run(project, flags):
    project.write("", GOOD + "    open('out', 'w').close()")
    assert project.run("--audit-report=out/r.json", *flags).ret == 1


def test_a_single_shard_is_never_approved(project):
    project.write("", GOOD + GOOD.replace("good", "other"))
    assert project.run("--audit-gate", "--audit-shard=1/2").ret == 1


def test_a_swallowed_failure_is_never_accepted(project):
    body = "    audit.reproduces(1)\n    with pytest.raises(AssertionError):\n"
    body += "        audit.at_most(1, 0)"
    project.write("", f"def test_it(audit):\n{body}").run("--audit-accept")
    assert not (project.path / "fixtures").exists()


@pytest.mark.parametrize("edited", ["early.py", "late.py", "a/conftest.py"])
def test_a_module_that_is_edited_once_it_has_run_blocks(project, edited):
    edit = f"    open({edited!r}, 'a').write('#')\n"
    importing = GOOD.replace("good", "first") + "    import late\n"
    first, second = (importing, GOOD + edit) if edited == "late.py" else (GOOD + edit, importing)
    conftests = {"a__conftest": "", "a__test_a": GOOD, "b__conftest": "", "b__test_b": GOOD}
    write_files(project.write("", f"import early\n{first}{second}"), early="", late="", **conftests)
    assert project.run("--audit-gate", "test_audits.py", "a", "b").ret == 1
    assert f"{edited} changed during the run" in project.blockers()


def test_a_shards_earlier_report_does_not_outlive_a_bad_start(project):
    run_shard(project.write("", GOOD), 1, 1)
    write_files(project, conftest="import not_installed")
    assert not (project.path / run_shard(project, 1, 1)).exists()


def test_an_installed_copy_of_the_projects_package_binds_shards(project, monkeypatch, tmp_path):
    write_files(project, src__limits__none="")
    (project.path / "src" / "limits" / "__init__.py").touch()
    installed = shutil.copytree(project.path / "src", tmp_path / "site-packages")
    monkeypatch.syspath_prepend(installed)
    project.write("", "import limits\n" + GOOD + GOOD.replace("good", "other"))
    first = run_shard(project, 1)
    (installed / "limits" / "__init__.py").write_text("LIMIT = 2")
    assert main(["merge", first, run_shard(project, 2)]) == 2


@pytest.mark.parametrize(
    "flag", ["--collect-only", "--setup-plan", "--setup-only", "--fixtures", "--markers"]
)
def test_a_gate_that_runs_nothing_does_not_exit_0(project, flag):
    assert project.write("", GOOD).run("--audit-gate").ret == 0
    assert project.run("--audit-gate", flag).ret != 0
    assert not (project.report and project.report["approved"])


def test_listing_tests_without_the_gate_leaves_the_report(project):
    project.write("", GOOD).run("--audit-gate")
    assert project.run("--collect-only").ret == project.run("--audit-gate", "--help").ret == 0
    assert project.report["approved"]


def test_another_plugin_cannot_turn_a_blocked_gate_into_exit_0(project):
    reset = "def pytest_sessionfinish(session):\n    session.exitstatus = 0"
    write_files(project.write("", BAD), conftest=reset)
    assert project.run("--audit-gate").ret == 1


@pytest.mark.parametrize(
    "trouble", ["conftest", "--audit-accept", "--no-such-flag", "--audit-report=r.txt"]
)
def test_an_approved_report_does_not_outlive_a_bad_start(project, trouble):
    project.write("", GOOD).run("--audit-gate", "--junitxml=junit.xml")
    if trouble == "conftest":
        write_files(project, conftest="import not_installed")
    flags = [trouble] * trouble.startswith("--")
    assert project.run("--audit-gate", "--junitxml=junit.xml", *flags).ret != 0
    assert project.report is None
    assert not (project.path / "junit.xml").exists()


def test_junit_never_calls_a_troubled_audit_a_pass(project):
    audits = (GOOD + "    assert 0\n", GOOD.replace("good", "other") + "    pytest.skip()\n")
    project.write("", "".join(audits)).run("--junitxml=junit.xml")
    cases = ET.parse(project.path / "junit.xml").iter("testcase")
    assert [case.find(".//property").get("value") for case in cases] == ["FAIL", "INCONCLUSIVE"]
