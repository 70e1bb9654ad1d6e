"""examples/release-gate, with the commands of its own workflow."""

import re
import runpy
import shlex
import shutil
import subprocess

import pytest

from pytest_decodeaudit.commands.main import main
from tests.real_models import ROOT

EXAMPLE = ROOT / "examples" / "release-gate"
WORKFLOW = EXAMPLE / ".github" / "workflows" / "release-gate.yml"


def test_its_workflow_is_valid():
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    result = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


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
    # The first audit that blocks is enough. The next would draw long replies that nothing reads.
    assert exit_codes("4", "--exitfirst") == (1, 1)
    assert "Label mass is under 0.5 in 6 of 6 prompts" in project.blockers()
    assert {one["status"] for one in project.report["evidence"] if one["model"] == "base"} == {
        "cached"
    }
