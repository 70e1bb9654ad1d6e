"""The example projects, with the commands of their own workflows."""

import os
import re
import runpy
import shlex
import shutil
import subprocess

import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit.commands.main import main
from tests.real_models import ROOT
from tests.remote.mock_engine import says

EXAMPLE = ROOT / "examples" / "release-gate"
WORKFLOW = EXAMPLE / ".github" / "workflows" / "release-gate.yml"
SERVER_WORKFLOW = ROOT / "examples" / "server-gate" / ".github" / "workflows" / "server-gate.yml"
WORKFLOWS = pytest.mark.parametrize(
    "workflow", [WORKFLOW, SERVER_WORKFLOW], ids=["local", "server"]
)


@WORKFLOWS
def test_its_workflow_is_valid(workflow):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    result = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def posted_comment(workflow, folder):
    """Runs the workflow's last step among the reports, with a `gh` that prints its body."""
    script = 'gh() { cat "$5"; }\n' + workflow.read_text().rpartition("run: |\n")[2]
    command, names = ["bash", "-ec", script], {"HEADING": "Heading", "PULL_REQUEST": "1"}
    return subprocess.check_output(command, cwd=folder, env=os.environ | names, text=True)


@WORKFLOWS
def test_a_gate_that_wrote_no_report_still_gets_a_comment(workflow, tmp_path):
    assert posted_comment(workflow, tmp_path) == "Heading\n\nIt wrote no report.\n"


def test_a_server_that_is_wrong_is_blocked_on_the_pull_request(project, monkeypatch):
    pytest.importorskip("openai")
    shutil.copytree(SERVER_WORKFLOW.parents[2], project.path, dirs_exist_ok=True)
    (gate,) = map(shlex.split, re.findall(r"run: (\w.*)", SERVER_WORKFLOW.read_text()))
    monkeypatch.setenv("SERVER_KEY", "made-up")
    config = project.path / "pyproject.toml"
    with answering(lambda path, request: says(f"Reply {request['seed']} is 12")) as url:
        config.write_text(config.read_text().replace("http://127.0.0.1:8000/v1", url))
        assert project.run(*gate[1:]).ret == 1
    comment = posted_comment(SERVER_WORKFLOW, project.path / "reports")
    assert "## Gate: FAIL" in comment
    assert re.search(r"^- expected: (14|9)$", comment, re.M)


def test_it_approves_12_bits_and_blocks_4(project, monkeypatch):
    pytest.importorskip("torch")
    made_by_runs = shutil.ignore_patterns("out", "reports", "traces")
    shutil.copytree(EXAMPLE, project.path, ignore=made_by_runs, dirs_exist_ok=True)
    build, gate, verify = map(shlex.split, re.findall(r"run: (\w.*)", WORKFLOW.read_text()))

    def exit_codes(bits, *flags):
        monkeypatch.setattr("sys.argv", [*build[1:-1], bits])
        runpy.run_path(build[1])
        return project.run(*gate[1:], *flags).ret, main(verify[1:])

    assert exit_codes(build[-1]) == (0, 0)
    assert "Approved: candidate." in posted_comment(WORKFLOW, project.path / "reports")
    # The first audit that blocks is enough. The next would draw long replies that nothing reads.
    assert exit_codes("4", "--exitfirst") == (1, 1)
    assert "Label mass is under 0.5 in 6 of 6 prompts" in project.blockers()
    assert {one["status"] for one in project.report["evidence"] if one["model"] == "base"} == {
        "cached"
    }
