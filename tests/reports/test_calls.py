"""A project with tools or a schema, from `init` to its reports."""

import json

import pytest

from pytest_decodeaudit.commands.main import main
from tests.tool_use import DELETE, PARIS, ROME, TOOLS, caller, tagged

HOSTILE = {"name": "weather", "arguments": {"city": "<script>x</script>"}}


def start(project, reply, rows, *flags):
    caller(project.path / "m", reply)
    (project.path / "tools.json").write_text(json.dumps(TOOLS))
    (project.path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["init", "m", "--prompts", "rows.jsonl", *flags]) == 0


def test_wrong_calls_stand_beside_the_expected_ones(project):
    rows = [{"prompt": "Weather?", "tools": TOOLS, "expected": [ROME, PARIS]}]
    start(project, tagged(PARIS) + tagged(HOSTILE) + tagged(DELETE), rows)
    result = project.run("--audit-gate", "--audit-report=draws.jsonl", "--audit-report=r.md")
    assert project.verdicts() == ["FAIL", "FAIL", "PASS", "PASS"]
    expected = '*expected: weather(city="Rome"); weather(city="Paris")  [[]differs in city]'
    result.stdout.fnmatch_lines(
        ['*reply: weather(city="Paris"); weather(*); delete_account()*', expected]
    )
    page = (project.path / "reports" / "audit.html").read_text()
    assert "weather(<mark>city=&#34;Rome&#34;</mark>)" in page
    assert "weather(city=&#34;Paris&#34;)" in page
    assert "<mark>delete_account</mark>()" in page
    assert "<script>" not in page
    exported = json.loads((project.path / "draws.jsonl").read_text().splitlines()[0])
    assert [call["name"] for call in exported["calls"]] == ["weather", "weather", "delete_account"]

    private = project.run("--audit-gate", "--audit-private", "--audit-report=draws.jsonl")
    written = [project.path / name for name in ("reports/audit.html", "report.json", "draws.jsonl")]
    assert "Paris" not in private.stdout.str() + "".join(path.read_text() for path in written)


@pytest.mark.parametrize(
    ("reply", "status"), [(tagged(PARIS), 0), ("No.", 1), (tagged({"name": "weather"}), 1)]
)
def test_without_expected_calls_init_asks_for_valid_ones(project, reply, status):
    start(project, reply, [{"prompt": "Weather?"}], "--tools", "tools.json")
    assert project.run("--audit-gate").ret == status


def test_a_report_says_which_constraint_was_on(project, tiny_model):
    pytest.importorskip("xgrammar")
    rows = [
        {"prompt": word, "answer": [word], "response_format": {"title": "Word", "const": [word]}}
        for word in "ab"
    ]
    (project.path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["init", str(tiny_model), "--prompts", "rows.jsonl"]) == 0
    assert project.run("--audit-gate").ret == 0
    assert {finding["name"] for finding in project.report["findings"]} == {
        "rate of right_json(answer)",
        "rate of breaks_the_schema",
    }
    assert "constrained to their rows' own schemas, by the mask of xgrammar 0." in project.notes()
