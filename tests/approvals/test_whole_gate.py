"""A gate runs every audit, and reads all that the project declares."""

import subprocess
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from pytest_decodeaudit.commands.main import main
from tests.approvals.projects import BAD, GOOD, requiring, run_shard, write_files

DECLARED = """
[tool.decodeaudit]
baseline = "base"
decoders.served = ["greedy", "raw"]
models.base = {{ adapter = "uniform" }}
models.new = {{ adapter = "first" }}
tasks.service = {{ environment = "service" }}
tasks.queue = {{ environment = "queue" }}
{}
"""
AUDIT = """
@pytest.mark.decodeaudit({})
def test_{}(audit, audit_trace, audit_decoder):
    audit.at_least(audit_trace.evaluate({}, "ABC").optimal_return, {})
"""


def returns(marker="", name="return", decoder="audit_decoder", floor=0.1):
    return AUDIT.format(marker, name, decoder, floor)


def test_a_selection_blocks_only_the_gate(project):
    project.write("", GOOD + BAD)
    assert project.run("-k", "good").ret == 0
    assert main(["merge", "report.json"]) == 1
    assert project.run("--audit-gate", "-k", "good").ret == 1
    assert "test_bad was not selected" in project.blockers()
    assert 'required = ["' in project.blockers()
    assert project.write(requiring("test_good")).run("--audit-gate", "-k", "good").ret == 0


@pytest.mark.parametrize("testpaths", ["audits", "aud*"])
def test_the_scope_is_testpaths_and_the_paths_given(project, monkeypatch, testpaths):
    project.write(f'testpaths = ["{testpaths}"]')
    files = {"audits__test_a": GOOD, "audits__deep__test_b": GOOD, "drafts__test_c": BAD}
    write_files(project, **files, extra__test_d=GOOD + BAD)
    assert project.run("--audit-gate").ret == 0
    assert project.run("--audit-gate", "audits", "extra/test_d.py::test_good").ret == 1
    assert project.run("--audit-gate", "audits", "drafts", "--ignore-glob=*_c.py").ret == 1
    assert project.run("--audit-gate", "audits/deep").ret == 1
    monkeypatch.chdir(project.path / "audits" / "deep")
    assert project.run("--audit-gate").ret == 1


def test_tests_that_are_no_audits_need_not_run(project):
    write_files(project.write(""), audits__test_a=GOOD, unit__test_b="def test_b():\n    assert 0")
    assert project.run("--audit-gate", "audits").ret == 0


@pytest.mark.parametrize(
    ("audits", "unread"),
    [
        (returns(), None),
        (returns('tasks="service", decoders="greedy"') + returns('tasks="queue"', "queue"), None),
        (returns('tasks="service"'), "task queue"),
        (returns('models="base"'), "model new"),
        (returns('decoders="greedy"'), "decoder raw"),
        (returns(decoder='"greedy"'), "decoder raw"),
        (
            returns('tasks="service"')
            + "@pytest.mark.decodeaudit\ndef test_b(audit, audit_trace): audit.holds(True, 'x')",
            "task queue",
        ),
        (
            returns('tasks="service"')
            + "@pytest.mark.decodeaudit\ndef test_b(audit, audit_task): audit.holds(True, 'x')",
            "task queue",
        ),
    ],
    ids=[
        "all",
        "singly",
        "task",
        "baseline",
        "decoder",
        "hard-coded",
        "not-looked-at",
        "only-named",
    ],
)
@pytest.mark.parametrize("required", ["", 'required = ["test_audits.py"]'], ids=["", "required"])
def test_all_that_is_declared_must_be_read(project, audits, unread, required):
    result = project.write(DECLARED.format(required), audits).run("--audit-gate")
    assert (result.ret, project.report["approved"]) == ((1, False) if unread else (0, True))
    assert not unread or f"No audit read the declared {unread}." in project.blockers()


def test_shards_cover_the_project_together(project):
    project.write(DECLARED.format(""), returns())
    assert main(["merge", run_shard(project, 1), run_shard(project, 2)]) == 0
    project.write(DECLARED.format(""), returns('tasks="service"'))
    assert main(["merge", run_shard(project, 1), run_shard(project, 2)]) == 1


def test_a_project_with_only_its_baseline_approves_nothing(project):
    config = DECLARED.format("").replace("models.new", "# models.new")
    assert project.write(config, returns()).run("--audit-gate").ret == 1
    assert "Only the baseline" in project.blockers()


def test_required_waives_no_more_than_it_says(project):
    project.write(DECLARED.format('required = ["model=new"]'), returns('tasks="service"'))
    assert project.run("--audit-gate").ret == 1
    assert "declared task queue" in project.blockers()
    audits = returns('models="base"', "base") + returns('models="new"', "new")
    project.write(DECLARED.format('required = ["test_base"]'), audits)
    assert project.run("--audit-gate", "-k", "test_base").ret == 1
    assert "Only the baseline" in project.blockers()


def test_init_keeps_its_audits_in_a_gate_whose_testpaths_lie_elsewhere(project, tiny_model):
    write_files(project.write('testpaths = ["tests"]'), tests__test_a="def test_a(): pass")
    assert main(["init", str(tiny_model)]) == 0
    write_files(project, audits__test_good=GOOD)
    assert project.run("--audit-gate", "audits/test_good.py").ret == 1
    assert "audits (audits/test_release.py::" in project.blockers()


def test_required_can_name_a_task(project):
    audits = returns('tasks="service"') + returns('tasks="queue"', "queue", floor=0.9)
    project.write(DECLARED.format('required = ["task=service"]'), audits)
    assert project.run("--audit-gate", "--audit-only=task=service").ret == 0
    assert project.run("--audit-gate", "-k", "service and greedy").ret == 1
    write_files(project, test_more=f"import pytest\n{returns()}")
    assert project.run("--audit-gate", "--audit-only=task=service", "test_audits.py").ret == 1
    assert "task=service (test_more.py::test_return[" in project.blockers()
    project.write(DECLARED.format('required = ["task=servise"]')).run("--audit-gate", "-k", "serv")
    assert "it names no audit" in project.blockers()


@pytest.mark.parametrize(("read", "status"), [('["greedy"]', 1), ('["greedy", "raw"]', 0)])
def test_an_audit_must_read_the_decoders_that_its_marker_names(project, read, status):
    forgetful = f"""
@pytest.mark.decodeaudit(decoders="served")
def test_forgetful(audit, audit_trace):
    for decoder in {read}:
        audit.at_least(audit_trace.evaluate(decoder, "ABC").optimal_return, 0.1)
"""
    project.write(DECLARED.format(""), returns() + forgetful)
    assert project.run("--audit-gate").ret == status
    assert ("names raw, which it never read" in project.blockers()) == bool(status)


def test_a_plan_fails_on_a_missing_file(project, tiny_model):
    config = f"[tool.decodeaudit]\nmodels.m.source = '{tiny_model}'\n"
    config += 'tasks.t = { prompts = "p.txt", chat = true }'
    audits = """
    @pytest.mark.decodeaudit(decoders="greedy")
    def test_rate(audit, audit_samples, audit_decoder):
        audit.at_most(audit_samples.rate(matches("x"), audit_decoder), 0.1)
    """
    result = project.write(config, audits).run("--audit-plan")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*cannot run:*p.txt*"])
    (project.path / "p.txt").write_text("Hello\n")
    assert project.run("--audit-plan").ret == 0
    assert project.write(config + '\ntasks.unaudited.choices = "q.csv"').run("--audit-plan").ret


def junit_failures(path):
    return int(ElementTree.parse(path).find("testsuite").get("failures"))


def test_junit_has_a_failure_whenever_the_gate_blocks(project):
    project.write("", GOOD).run("--audit-gate", "--junitxml=junit.xml")
    assert junit_failures(project.path / "junit.xml") == 0
    second_time_lucky = """
    tries = []

    @pytest.mark.flaky
    def test_retried(audit):
        tries.append(1)
        audit.at_least(len(tries), 2)
    """
    for audits, flags in [(GOOD + BAD, ["-k", "good"]), (second_time_lucky, []), (BAD, [])]:
        assert project.write("", audits).run("--audit-gate", "--junitxml=junit.xml", *flags).ret
        assert junit_failures(project.path / "junit.xml") == 1


@pytest.mark.parametrize("path", ["~/junit.xml", "$RESULTS/junit.xml"])
def test_an_old_junit_file_is_removed_where_pytest_writes_it(project, monkeypatch, path):
    monkeypatch.setenv("RESULTS", str(project.path))  # which is also the home folder
    project.write("", GOOD).run("--audit-gate", f"--junitxml={path}")
    assert (project.path / "junit.xml").exists()
    write_files(project, conftest="raise RuntimeError")
    project.run("--audit-gate", f"--junitxml={path}")
    assert not (project.path / "junit.xml").exists()


def test_the_report_has_the_date_and_commit_of_its_run(project):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    git("init")
    before = datetime.now(UTC).date().isoformat()
    project.write("", GOOD).run("--audit-gate")
    assert project.report["run"]["commit"] == ""
    git("commit", "--allow-empty", "--message=First")
    project.run("--audit-gate")
    assert project.report["run"]["commit"] == git("rev-parse", "HEAD")
    assert before <= project.report["run"]["date"] <= datetime.now(UTC).date().isoformat()
