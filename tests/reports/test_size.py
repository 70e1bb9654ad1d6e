"""Reports stay small enough to open, and say what that left out."""

from pytest_decodeaudit.checks.findings import said
from pytest_decodeaudit.report.markdown import to_markdown
from pytest_decodeaudit.report.merge import read_report
from pytest_decodeaudit.report.page import to_html
from tests.plugin.projects import ADAPTERS

# Escaping makes each of these characters five bytes.
LONG_REPLIES = """
@pytest.mark.parametrize("case", range(12))
def test_long(audit, case):
    rows = [{"prompt": f"p{n}", "completion": f"BAD {n} " + "&" * 60_000} for n in range(30)]
    samples = Samples.from_completions(rows, "raw")
    audit.at_most(samples.rate(matches("BAD"), "raw"), 0.1, name=f"case {case}")
"""


def test_long_completions_are_whole_or_counted_as_left_out(project):
    project.write(ADAPTERS, LONG_REPLIES).run("--audit-report=r.html")
    html = (project.path / "r.html").read_text()
    assert 1e6 < len(html.encode()) < 5e6
    assert html.count("<mark>BAD</mark>") == html.count("&amp;" * 60_000) > 0
    assert html.count("the others are left out") == 12
    assert (project.path / "report.json").stat().st_size < 3e6


def test_thousands_of_long_reasons(project):
    project.write(ADAPTERS, "def test_one(audit):\n    audit.holds(False, 'x')").run()
    report = read_report(project.path / "report.json")
    (finding,), (blocker,) = report.findings, report.blockers
    for number in range(1, 3000):
        own = {"test": f"t.py::test_{number}", "reasons": said([f"{number} {'<' * 5000}"])}
        report.findings.append(finding.model_copy(update=own))
        report.blockers.append(blocker.model_copy(update=own | {"finding": number}))
    html, markdown = to_html(report), to_markdown(report)
    assert len(html.encode()) < 5e6
    assert "More reasons are left out" in html
    assert len(markdown) < 65_536
    assert "2,990 more reasons" in markdown
