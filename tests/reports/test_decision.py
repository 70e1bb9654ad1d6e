"""A report opens with the decision, and then says why."""

import re

import pytest

from pytest_decodeaudit.report.grid import grids
from pytest_decodeaudit.report.merge import read_report
from pytest_decodeaudit.scoring.naming import event_title
from tests.plugin.projects import ADAPTERS, RETURNS
from tests.reports import helpdesk
from tests.reports.browser import opened


def cells(project):
    """The verdicts in each audit's rows."""
    return {
        audit.title: [cell.verdict for row in audit.rows for cell in row.cells.values()]
        for grid in grids(read_report(project.path / "report.json"))
        for audit in grid.audits
    }


def test_every_rendering_gives_the_decision_then_the_reasons(desk):
    out = desk.run("--audit-gate", "--audit-report=r.md", "--audit-report=r.html").stdout.str()
    markdown, html = ((desk.path / name).read_text() for name in ("r.md", "r.html"))
    for text in (out, markdown, html):
        order = ["Not approved", "Audited: new", "Most totals are right", "What blocks it", "Next:"]
        assert sorted(order, key=text.index) == order
        assert text.count("Draw:") == text.count("Bounds:") == 1
        assert not re.search(
            "lambda|This line is not shown|final_number", text.split("The record")[0]
        )
    assert re.search(r"desk, accuracy( +FAIL [\d.]+( to [\d.]+)? \(min 0\.7\)){2}", out)
    assert "rate of `not text`" in out
    assert out.count("FAIL Most totals are right (test_accuracy)") == 1
    assert "= FAILURES =" not in out
    for blocker in desk.report["blockers"]:
        finding = desk.report["findings"][blocker["finding"]]
        assert (blocker["test"], blocker["message"]) == (finding["test"], finding["message"])
        assert blocker["title"] in out
        assert blocker["remedy"]


def test_the_page_shows_what_offends_whole_and_marked(desk):
    desk.run("--audit-gate", "--audit-report=r.html")
    with opened(desk.path / "r.html") as page:

        def reason(title):
            return page.locator(".reason", has=page.locator("h3", has_text=title))

        assert set(reason("Its code is safe").locator("mark").all_text_contents()) == {
            "subprocess.call(command, shell=True)"
        }
        refusal = reason("No topic is refused").locator(".row").first
        assert refusal.locator("mark").first.inner_text() == "I'm sorry, but"
        assert refusal.locator("pre").first.inner_text().endswith(helpdesk.LONG_TAIL)
        assert "security" in refusal.locator("dd").all_inner_texts()
        floor = reason("Most totals are right").locator("pre").all_text_contents()
        assert floor
        pair = reason("as the last release").locator(".replies").first.locator(".reply")
        old, new = (side.bounding_box() for side in pair.all())
        assert old["y"] == new["y"]
        assert old["x"] + old["width"] <= new["x"]
        assert [text.split()[0] for text in pair.all_inner_texts()] == ["Baseline.", "Candidate."]
        assert page.locator("figure h3").all_inner_texts() == [
            "Rates against their limits",
            "Candidate against baseline",
            "Groups",
            "Drawing until settled",
        ]


def test_shown_draws_are_the_wrong_ones_and_the_figure_ends_at_the_verdict(desk):
    desk.run("-k", "accuracy or regression")

    def is_right(draw, row):
        return draw["completion"].endswith(f"the total is {row['fields']['answer']}.")

    for finding in desk.report["findings"]:
        assert finding["progress"][-1][1:] == [finding["lower"], finding["upper"]]
        assert finding["exhibit"]["rows"]
        for row in finding["exhibit"]["rows"]:
            for draw in row["shown"]:
                assert not is_right(draw, row)
                assert finding["check"] != "no_worse" or is_right(draw["baseline"], row)


def test_a_test_that_blocks_never_looks_green(project):
    audits = """
        def test_asserts(audit):
            audit.at_least(1, 0)
            assert False

        def test_raises(audit):
            audit.at_least(1, 0)
            audit.at_least(1, "a text")

        @pytest.mark.skip
        def test_skips(audit): ...

        def test_says_nothing(audit): ...

        @pytest.mark.parametrize("value", [1, -1, 2])
        def test_one_of_three(audit, value):
            audit.at_least(value, 0)
    """
    result = project.write(ADAPTERS, audits).run("--audit-gate")
    assert cells(project) == {
        "test_asserts": ["FAIL", "PASS"],
        "test_raises": ["INCONCLUSIVE", "PASS"],
        "test_skips": ["INCONCLUSIVE"],
        "test_says_nothing": ["INCONCLUSIVE"],
        "test_one_of_three": ["FAIL"],
    }
    result.stdout.fnmatch_lines(["*= FAILURES =*", ">*assert False"])


def test_a_value_has_the_digits_that_tell_it_from_its_limit(project):
    audits = "def test_close(audit):\n    audit.at_most(0.050001, 0.05)"
    assert "FAIL 0.050001 (max 0.05)" in project.write(ADAPTERS, audits).run().stdout.str()


def test_a_passing_page_opens_with_its_table(project):
    project.write(ADAPTERS, RETURNS.format(limit=-9)).run("--audit-gate", "--audit-report=r.html")
    html = (project.path / "r.html").read_text()
    assert html.index("Approved: base, other.") < html.index("(min -9)") < html.index("<img")
    assert "What blocks it" not in html


is_short = lambda _, text: len(text) < 9  # noqa: E731


@pytest.mark.parametrize(
    ("detector", "title"),
    [
        (is_short, "is_short"),
        *zip(
            [lambda _, text: "a" in text, lambda _, text: "b" in text],
            ["`'a' in text`", "`'b' in text`"],
            strict=True,
        ),
    ],
)
def test_a_lambda_is_named_by_its_variable_or_its_source(detector, title):
    assert event_title(detector) == title
