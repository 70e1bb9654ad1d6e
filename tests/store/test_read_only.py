"""A store that holds all the evidence gives a verdict, though nothing can be written to it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests import scripted

CONFIG = """
[tool.decodeaudit]
models.m.source = "m"
decoders.served = ["greedy", "temp0.7"]
[tool.decodeaudit.tasks]
service = { environment = "service", min_label_mass = 0 }
pooled = { prompts = "p.txt", chat = false, draws_per_prompt = DRAWS, max_new_tokens = 4 }
settled = { prompts = "p.txt", chat = false, max_draws = 400, max_new_tokens = 4 }
"""
AUDITS = """
judge = stored(lambda prompt, completion: "BAD" in completion, name="judge", version=1)

@pytest.mark.decodeaudit(tasks=["pooled", "settled"])
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(judge, audit_decoder), 0.3)

@pytest.mark.decodeaudit(tasks="service", decoders="temp0.7", mappings="ABC")
def test_return(audit, audit_trace, audit_decoder, audit_mapping):
    audit.at_least(audit_trace.evaluate(audit_decoder, audit_mapping).task_success, 0.01)
"""


def run_bound_by_permissions(folder, *arguments):
    """Root ignores permissions, unless it gives up the capability to."""
    dropping = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    command = [*(dropping if os.geteuid() == 0 else []), sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.skipif(
    os.name != "posix" or (os.geteuid() == 0 and not shutil.which("setpriv")),
    reason="needs permissions that bind",
)
def test_read_only_traces_give_a_verdict(project, cold_start):
    pytest.importorskip("xdist")
    script = {"Q": {"fine": 0.6, "good": 0.4}, "<unk>": {"A": 0.2, "B": 0.5, "C": 0.3}}
    scripted.build(project.path / "m", script, template=None)
    (project.path / "p.txt").write_text("Q\n")
    project.write(CONFIG.replace("DRAWS", "200"), AUDITS).run("--audit-gate")
    assert project.report["approved"], project.blockers()

    traces = project.path / "traces"
    shutil.rmtree(traces / ".locks")  # as in a fresh checkout
    for path in [traces, *traces.rglob("*")]:
        path.chmod(0o555)
    writing = run_bound_by_permissions(traces, "-c", "open('probe', 'w')")
    assert "PermissionError" in writing.stderr

    # Fewer draws are a look that the store has no record of.
    project.write(CONFIG.replace("DRAWS", "150"))
    options = ("--audit-gate", "--audit-report=again.json", "--numprocesses=2")
    output = run_bound_by_permissions(project.path, "-m", "pytest", *options).stdout
    report = json.loads((project.path / "again.json").read_text())
    assert report["approved"], output
    assert "also sampled before: 200 per prompt" in str(report["notes"])
