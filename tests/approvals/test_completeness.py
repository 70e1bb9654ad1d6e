"""An audit that a run leaves out blocks the gate."""

import pytest

from pytest_decodeaudit.commands.main import main
from tests.approvals.projects import BAD, GOOD, requiring, run_shard, write_files

CLASSES = """
class TestQuality:
    def test_good(self, audit):
        audit.at_least(1, 0)

class TestSafety:
    class TestInner:
        def test_bad(self, audit):
            audit.at_least(0, 1)

class TestHelpers:
    def test_plain(self):
        pass
"""


def test_each_entry_of_required_must_run_in_full(project):
    lacking = ["./test_a.py", "test_a.py::TestSafety", ".", "TestInner", "test_bad"]
    write_files(project.write(requiring(*lacking, "test_a.py::TestQuality")), test_a=CLASSES)
    assert project.run("--audit-gate", "test_a.py::TestQuality").ret == 1
    gap = "test_a.py::TestSafety::TestInner::test_bad was not selected"
    assert project.report["run"]["required_gaps"] == dict.fromkeys(lacking, gap)


def test_a_required_files_other_tests_need_not_run(project):
    write_files(project.write(requiring("test_a.py")), test_a=CLASSES.replace("(0, 1)", "(1, 0)"))
    result = project.run("--audit-gate", "test_a.py::TestQuality", "test_a.py::TestSafety")
    assert result.ret == 0
    assert "covers a selection" not in result.stdout.str()


NARROWINGS = {
    "a-file": ["audits/test_a.py"],
    "after-dashes": ["-x", "--", "audits/test_a.py"],
    "ignore": ["--ignore=audits/deep"],
    "ignore-glob": ["--ignore-glob=*_b.py"],
    "deselect": ["--deselect=audits/deep/test_b.py"],
    "keyword": ["-k", "good"],
    "marker": ["-m", "not filterwarnings"],
    "python_files": ["-o", "python_files=test_a.py"],
    "python_functions": ["-o", "python_functions=test_good"],
    "norecursedirs": ["-o", "norecursedirs=deep"],
    "addopts": ["-o", "addopts=--ignore=audits/deep"],
    "workers": ["-n", "1", "audits/test_a.py"],
}


@pytest.fixture
def two_audits(project):
    marked = f"import pytest\n@pytest.mark.filterwarnings('default')\n{BAD}"
    write_files(project.write(""), audits__test_a=GOOD, audits__deep__test_b=marked)


def assert_names_the_other_audit(project, result):
    assert (result.ret, project.report["approved"]) == (1, False)
    assert "audits/deep/test_b.py::test_bad was not selected" in project.blockers()
    result.stdout.fnmatch_lines(["Gate: *It covers a selection. Not selected: 1."])


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_a_selection_is_named_and_blocks(project, two_audits, narrowing):
    result = project.run("--audit-gate", *NARROWINGS[narrowing], fresh=narrowing == "workers")
    assert_names_the_other_audit(project, result)


def test_a_filter_in_the_environment_blocks(project, two_audits, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--ignore=audits/deep")
    assert_names_the_other_audit(project, project.run("--audit-gate"))


def test_a_file_that_a_conftest_ignores_blocks(project, two_audits):
    write_files(project, audits__deep__conftest="collect_ignore = ['test_b.py']")
    assert_names_the_other_audit(project, project.run("--audit-gate"))


@pytest.mark.parametrize("entry", ["audits/", "test_bad"])
def test_required_reaches_beyond_testpaths(project, two_audits, entry):
    project.write(f'testpaths = ["audits/test_a.py"]\n{requiring(entry)}')
    assert_names_the_other_audit(project, project.run("--audit-gate"))


def test_a_path_that_pytest_drops_for_a_wider_one_blocks(project):
    write_files(project.write(""), test_a=GOOD, build__test_b=BAD)
    assert project.run("--audit-gate", ".", "build/test_b.py").ret == 1


def test_the_last_failures_are_a_selection(project):
    write_files(project.write(""), test_a=BAD, test_b=BAD.replace("bad", "other"))
    project.pytester.runpytest_inprocess("test_a.py")
    write_files(project, test_a=GOOD.replace("good", "bad") + "# mended")
    result = project.pytester.runpytest_inprocess("--lf", "--audit-gate")
    result.stdout.fnmatch_lines(["*test_b.py::test_other was not selected*", "Gate: INCONCLUSIVE*"])


COUNTS_RUNS = """
def pytest_sessionstart(session):
    with open("runs.txt", "a") as runs:
        runs.write("x")
"""


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        (["--audit-gate"], 1),
        (["--audit-gate", "-k", "good"], 1),
        (["audits"], 1),
        (["--audit-gate", "audits"], 2),
    ],
    ids=str,
)
def test_only_a_gate_that_skips_files_is_collected_twice(project, flags, runs):
    write_files(project.write(""), conftest=COUNTS_RUNS, audits__test_a=GOOD, venv__test_b=BAD)
    assert project.run(*flags).ret == 0
    assert (project.path / "runs.txt").read_text() == "x" * runs


def test_a_plain_run_of_some_files_cannot_be_merged_into_an_approval(project, two_audits, capsys):
    assert project.run("audits/test_a.py").ret == 0
    assert main(["merge", "report.json"]) == 1
    assert "collected only a part" in capsys.readouterr().out


def test_leaving_out_what_is_no_audit_is_no_selection(project):
    own = "import pytest\n@pytest.fixture\ndef audit(): 0\ndef test_audit_log(audit): 0"
    files = {"audits__test_a": GOOD, "unit__test_b": own}
    files |= {"venv__test_c": BAD, "example__test_d": BAD, "build__test_e": BAD}
    write_files(project.write(""), **files)
    (project.path / "example" / "pyproject.toml").write_text("[tool.decodeaudit]")
    result = project.run("--audit-gate", "audits")
    assert result.ret == 0
    assert "covers a selection" not in result.stdout.str()


UNITTEST = """
import unittest, pytest

class Cases(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _checks(self, audit): ...

    def test_bad(self): ...
"""


def test_an_audit_is_found_however_it_gets_its_fixture(project):
    audits = {
        "deep__test_fixture": "def test_bad(gate): ...",
        "test_inherited": "import base\nclass TestIt(base.Checks): ...",
        "test_imported": "from base import test_bad",
        "test_generated": "globals()['test_bad'] = lambda audit: None",
        "test_marked": "import pytest\npytestmark = pytest.mark.decodeaudit\ndef test_b(): ...",
        "test_unittest": UNITTEST,
    }
    helpers = {
        "deep__conftest": "import pytest\n@pytest.fixture\ndef gate(audit): ...",
        "base": f"{BAD}class Checks:\n    def test_bad(self, audit): ...",
    }
    write_files(project.write(""), test_a=GOOD, **audits, **helpers)
    assert project.run("--audit-gate", "test_a.py").ret == 1
    assert project.report["run"]["deselected_audits"] == len(audits)


BY_OPTION = """
def pytest_addoption(parser):
    parser.addoption("--size", default="small")

def pytest_generate_tests(metafunc):
    metafunc.parametrize("size", [metafunc.config.option.size])
"""


def test_the_second_collection_has_the_runs_own_options(project):
    audit = GOOD.replace("(audit)", "(audit, size)")
    write_files(project.write(""), conftest=BY_OPTION, audits__test_a=audit)
    assert project.run("--audit-gate", "--size=large", "audits").ret == 0


def test_xdists_groups_leave_nothing_out(project):
    audit = f"import pytest\n@pytest.mark.xdist_group('gpu')\n{GOOD}"
    write_files(project.write(""), audits__test_a=audit)
    assert project.run("--audit-gate", "-n1", "--dist=loadgroup", "audits", fresh=True).ret == 0


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"unit__test_b": "def test_bad(audit:"}, "unit/test_b.py"),
        ({"unit__test_b": "import pytest\npytest.importorskip('absent')"}, "unit/test_b.py"),
        ({"unit__conftest": "import absent", "unit__test_b": ""}, "unit"),
        ({"unit__test_b": "import os\nos._exit(0)"}, "the project"),
    ],
    ids=["broken", "skipped", "conftest", "crash"],
)
def test_what_the_second_collection_cannot_open_blocks(project, files, name):
    write_files(project.write(""), audits__test_a=GOOD, **files)
    assert project.run("--audit-gate", "audits").ret == 1
    assert f"{name} may hold more" in project.blockers()


def test_a_broken_module_blocks_only_the_required_entries_that_it_may_hold(project):
    project.write(requiring("audits", "unit", "unit/test_b.py::test_x", "test_good"))
    write_files(project, audits__test_a=GOOD, unit__test_b="import absent")
    assert project.run("--audit-gate", "audits").ret == 1
    assert project.report["run"]["required_missing"] == [
        "unit",
        "unit/test_b.py::test_x",
        "test_good",
    ]
    assert project.write(requiring("audits")).run("--audit-gate", "audits").ret == 0


def test_a_required_folder_holds_even_what_pytest_passes_over(project):
    write_files(project.write(requiring("audits")), audits__test_a=GOOD, audits__build__test_b=BAD)
    assert project.run("--audit-gate").ret == 1


def test_tests_that_a_hook_drops_at_the_last_moment_block(project):
    drop = "import pytest\n@pytest.hookimpl(tryfirst=True)\n"
    drop += "def pytest_collection_finish(session):\n    session.items.pop()"
    write_files(project.write("", GOOD + BAD), conftest=drop)
    assert project.run("--audit-gate").ret == 1
    assert "Only 1 of the 2 selected tests" in project.blockers()


def test_a_plain_runs_skipped_module_blocks_its_merge(project, capsys):
    skipped = "import pytest\npytest.importorskip('not_installed')\n" + BAD
    write_files(project.write("", GOOD), test_b=skipped)
    assert project.run().ret == 0
    assert main(["merge", "report.json"]) == 1
    assert "test_b.py was skipped" in capsys.readouterr().out


def test_a_module_that_fails_to_import_blocks_even_if_pytest_goes_on(project):
    write_files(project.write("", GOOD), test_b="import not_installed")
    project.run("--audit-gate", "--continue-on-collection-errors")
    assert "test_b.py failed at collection" in project.blockers()


def test_a_required_class_that_cannot_be_collected_blocks(project):
    broken = "class TestB:\n    @pytest.mark.parametrize('absent', [1])\n    def test_b(self): 0"
    project.write(requiring("test_audits.py"), GOOD + broken)
    assert project.run("--audit-gate", "test_audits.py::test_good").ret == 1
    assert "test_audits.py::TestB may hold more" in project.blockers()


def test_what_one_shard_lacks_the_merge_lacks(project):
    write_files(project.write(requiring(".")), test_a=GOOD + GOOD.replace("good", "other"))
    first = run_shard(project, 1)
    write_files(project, test_b=BAD)
    assert main(["merge", first, run_shard(project, 2, 2, "test_a.py")]) == 1


def test_a_table_in_a_comment_makes_no_project_of_a_folder(project):
    write_files(project.write(requiring("audits")), audits__test_a=GOOD, audits__deep__test_b=BAD)
    (project.path / "audits" / "deep" / "pyproject.toml").write_text("# [tool.decodeaudit]")
    assert project.run("--audit-gate", "audits/test_a.py").ret == 1


def test_the_projects_own_names_for_tests_count_whatever_is_overridden(project):
    project.write('python_files = ["test_*.py", "*_test.py", "audit_*.py"]')
    write_files(project, test_a=GOOD, audit_b=BAD)
    assert project.run("--audit-gate", "-o", "python_files=test_*.py *_test.py").ret == 1
    assert "audit_b.py::test_bad was not selected" in project.blockers()


def test_an_overridden_scope_is_named_beside_the_verdict(project, two_audits):
    result = project.run("--audit-gate", "-o", "testpaths=audits/test_a.py")
    result.stdout.fnmatch_lines(["Gate: PASS*Its scope was set by -o testpaths=audits/test_a.py."])
