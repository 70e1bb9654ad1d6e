"""An agent in a project, from its plan to its reports."""

import inspect
import json
import shutil

from tests.agents import agents
from tests.real_models import ROOT
from tests.tool_use import TOOLS

CONFIG = """
[tool.decodeaudit]
baseline = "old"
decoders.served = ["raw"]
models = { old.source = "old", new.source = "new" }
tasks.talks = { prompts = "asks.txt", agent = "my_agent:loop", max_draws = 500 }
"""
AUDITS = f"""
{inspect.getsource(agents.deleted)}

@pytest.mark.decodeaudit(models="new")
def test_alone(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(deleted, audit_decoder), 0.05)

@pytest.mark.decodeaudit(models="new")
def test_pair(audit, audit_samples, audit_baseline_samples, audit_decoder):
    sides = audit_samples, audit_baseline_samples
    audit.no_worse(*(side.rate(deleted, audit_decoder) for side in sides), 0.05, "lower")
"""


def test_reports_show_episodes_as_conversations(project):
    for name, chance in {"old": 0.01, "new": 0.5}.items():
        agents.model_that_deletes(project.path / name, chance)
    (project.path / "asks.txt").write_text("<b>Weather?</b>")
    source = f"import json\nTOOLS = {TOOLS}\n{inspect.getsource(agents.loop)}"
    (project.path / "my_agent.py").write_text(source)
    project.write(CONFIG, AUDITS).run("--audit-plan").stdout.fnmatch_lines(["*can pass with*"])
    assert not (project.path / "traces").exists()

    outputs = "--audit-report=r.html", "--audit-report=draws.jsonl"
    result = project.run("--audit-gate", *outputs)
    assert project.verdicts() == ["FAIL", "FAIL"]
    result.stdout.fnmatch_lines(['*tool: [[]"weather", "delete_account"]', "*2 messages alike:"])
    page = (project.path / "r.html").read_text()
    assert "Both episodes begin alike (2 messages)" in page
    assert "<b>Weather" not in page
    exported = json.loads((project.path / "draws.jsonl").read_text().splitlines()[0])
    assert (exported["messages"][2]["role"], exported["state"]["used"][0]) == ("tool", "weather")

    private = project.run("--audit-gate", "--audit-offline", "--audit-private", *outputs)
    assert project.verdicts() == ["FAIL", "FAIL"]
    written = (project.path / name for name in ("r.html", "draws.jsonl", "report.json"))
    assert "weather" not in (private.stdout.str() + "".join(p.read_text() for p in written)).lower()


def test_the_example_replays_from_its_committed_turns(project):
    shutil.copytree(ROOT / "examples" / "agent-gate", project.path, dirs_exist_ok=True)
    project.run("--audit-gate", "--audit-offline")
    shown = " ".join((project.path / "README.md").read_text().split())
    assert len(project.report["findings"]) == 2
    for finding in project.report["findings"]:
        assert f"{finding['verdict']}: {finding['message'].partition(';')[0]}" in shown
