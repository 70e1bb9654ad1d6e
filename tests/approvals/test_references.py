"""An accepted reference stands for one whole result."""

import json

import pytest

OLD = {"estimate": 0.1, "lower": 0.0, "upper": 0.2, "events": 1, "draws": 9, "ess": 9.0}
NEW = OLD | {"upper": 0.9}


def test_a_new_reference_is_compared_with_its_bounds(project):
    audits = "def test_it(audit):\n    audit.reproduces({})"
    project.write("", audits.format(OLD)).run("--audit-accept")
    assert project.write("", audits.format(NEW) + "  # moved").run("--audit-gate").ret == 1


def test_a_given_value_goes_before_the_reference(project):
    project.write("", "def test_it(audit):\n    audit.reproduces(1)").run("--audit-accept")
    assert project.write("", "def test_it(audit):\n    audit.reproduces(1, 2)").run().ret == 1


def test_two_results_never_share_one_reference(project):
    project.write("", "def test_it(audit):\n    audit.reproduces(1)\n    audit.reproduces(2)")
    assert project.run("--audit-accept").ret == 1
    assert "two references of one name" in project.blockers()


@pytest.mark.parametrize("shorter", ["[{'id': 1, 'a': 5}], shorter=True", "SMOKE"])
def test_a_shorter_run_never_replaces_a_reference(project, shorter):
    audits = """
    from pytest_decodeaudit.reproduce.document import Document
    SMOKE = Document([{'id': 1, 'a': 5}, {'id': 2, 'a': 2}], smoke=True)
    def test_it(audit):
        audit.reproduces(RESULT)
    """
    project.write("", audits.replace("RESULT", "[{'id': 1, 'a': 1}, {'id': 2, 'a': 2}]"))
    project.run("--audit-accept")
    assert project.write("", audits.replace("RESULT", shorter)).run("--audit-accept").ret == 1
    (path,) = project.path.glob("fixtures/accepted/*/*.json")
    assert json.loads(path.read_text())["entries"]["test_it"]["value"][0]["a"] == 1


def test_a_reference_from_other_prompts_is_not_comparable(project):
    config = """
    [tool.decodeaudit]
    models.m = {{ adapter = "uniform" }}
    tasks.service = {{ environment = "service", labels = {} }}
    """
    audits = """
    @pytest.mark.decodeaudit()
    def test_it(audit, audit_trace):
        audit.reproduces(audit_trace.evaluate("raw", "ABC").expected_return)
    """
    project.write(config.format(list("ABC")), audits).run("--audit-accept")
    assert project.write(config.format(list("XYZ"))).run("--audit-gate").ret == 1
    assert "NOT COMPARABLE" in project.blockers()


ACCEPTING = {
    "a-subtest": "    with subtests.test():\n        audit.reproduces(1)\n"
    "    with subtests.test():\n        audit.at_least(0, 1)",
    "a-subtests-assert": "    with subtests.test():\n        assert 0\n    audit.reproduces(1)",
    "a-teardown": "    audit.reproduces(1)\n    request.addfinalizer(lambda: 1 / 0)",
    "a-skip": "    audit.reproduces(1)\n    pytest.skip()",
}


@pytest.mark.parametrize("case", ACCEPTING)
def test_nothing_is_accepted_from_a_test_that_does_not_pass_whole(project, case):
    project.write("", "def test_it(audit, subtests, request):\n" + ACCEPTING[case])
    project.run("--audit-accept")
    assert not (project.path / "fixtures").exists()


def test_subtests_that_all_pass_are_accepted_and_approved(project):
    body = "    with subtests.test():\n        pass\n    audit.reproduces(1)"
    project.write("", f"def test_it(audit, subtests):\n{body}").run("--audit-accept")
    assert project.run("--audit-gate").ret == 0
