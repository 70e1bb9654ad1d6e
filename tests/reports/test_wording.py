"""What a newcomer needs from a report, beside its verdict."""

import re

import pytest

CONFIG = """
[tool.decodeaudit]
baseline = "old"
decoders.served = ["greedy"]
models.old = { adapter = "old.py", revision = "1" }
models.new = { adapter = "new.py", revision = "1" }
tasks.sums = { prompts = "sums.jsonl", chat = true, max_draws = 500 }
"""
AUDIT = """
import pytest
from pytest_decodeaudit import *

@pytest.mark.decodeaudit(models="new")
def test_it(audit, audit_samples, audit_baseline_samples, audit_decoder):
    new, old = (s.rate({}, audit_decoder) for s in (audit_samples, audit_baseline_samples))
    {}
"""


@pytest.fixture
def gate(project):
    """The baseline says 4, which is right, and the candidate `reply`."""

    def run(detector, check="audit.at_least(new, 0.5)", reply="5", config=CONFIG):
        for name, text in (("old", "4"), ("new", reply)):
            source = f"def complete(prompt, decoder, seed):\n    return {text!r}\n"
            (project.path / f"{name}.py").write_text(source)
        row = '{"prompt": "2 + 2?", "topic": "sums", "answer": "4", "parts": [2, 2]}'
        (project.path / "sums.jsonl").write_text(row)
        project.write(config, AUDIT.format(detector, check))
        result = project.run("--audit-report=r.html", "--audit-report=r.md")
        return result.stdout.str(), *((project.path / n).read_text() for n in ("r.md", "r.html"))

    return run


@pytest.mark.parametrize(
    ("detector", "line"),
    [
        ("final_number('answer')", "expected: 4"),
        ("exact_match('ANSWER')", "expected: 4"),
        ("right_json('parts')", "expected: [2, 2]"),
        ("lambda p, c, row: c == row['answer']", "expected: 4"),
    ],
)
def test_an_excerpt_shows_what_was_expected(gate, detector, line):
    terminal, markdown, _ = gate(detector)
    assert f"    {line}\n" in terminal
    assert "topic" not in terminal + markdown
    assert f"- {line}\n" in markdown.replace("\\", "")


def test_an_excerpt_has_no_fields_that_its_detector_never_saw(gate):
    terminal, *_ = gate("matches('4')")
    assert "reply: 5" in terminal
    assert "topic" not in terminal


@pytest.mark.parametrize(("reply", "verdict", "figure"), [("4", "PASS", 1), ("5", "FAIL", 0)])
def test_a_settled_pair_gives_both_figures(gate, project, reply, verdict, figure):
    reports = gate("exact_match('answer')", "audit.no_worse(new, old, 0.2, better='higher')", reply)
    (finding,) = project.report["findings"]
    assert finding["verdict"] == verdict
    assert f"the baseline has about 1, the candidate {figure}." in finding["message"]
    assert all("baseline about 1" in one and f"candidate about {figure}" in one for one in reports)


def test_our_backticks_are_code_and_those_of_a_reply_are_text(gate):
    _, markdown, html = gate("matches('x')", "audit.at_most(new, 0.5)", reply="")
    assert "<code>chat</code> and <code>stop</code>" in html
    assert "`" not in html
    assert " `chat` and `stop`" in markdown
    _, markdown, html = gate("matches('4')", reply="Try `five`")
    assert "Try `five`" in html
    assert r"Try \`five\`" in markdown


def test_the_first_lines_hold_no_whole_hash(gate, project):
    config = CONFIG.replace("sums =", f"{'0123456789' * 4} =")
    terminal, *_ = gate("matches('4')", config=config)
    assert re.search(r"^Audited: .* on the task 0123456\.$", terminal, re.M)
