"""A comparison reads all that it is given, or says what it left out."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import InputError, Model, Transition, compare, record_trace
from tests.approvals.projects import Pick
from tests.plugin.projects import ADAPTERS


def compared(folder, new, old, suffix=".csv", **rules):
    for name, text in (("new", new), ("old", old)):
        (folder / f"{name}{suffix}").write_text(text)
    return compare(folder / f"new{suffix}", folder / f"old{suffix}", **rules)


@pytest.mark.parametrize("name", ["out/results.json", "out", "absent.csv"])
def test_a_files_name_is_not_taken_for_the_file(project, name):
    (project.path / "out").mkdir()
    (project.path / "out" / "results.json").write_text("1")
    project.write("", f"def test_it(audit):\n    audit.reproduces({name!r})").run("--audit-accept")
    assert "pass a Path" in project.blockers()
    assert compare([name], [name])
    assert compare("A long reply. " * 500, "A long reply. " * 500)


def test_unnamed_columns_are_each_compared(tmp_path):
    table = ",,acc\n{},x,0.9\n{},x,0.1\n"
    swapped = compared(
        tmp_path, table.format("base", "candidate"), table.format("candidate", "base")
    )
    assert swapped.verdict == "DIFFERS"


def test_lines_above_the_header_are_compared_or_listed(tmp_path):
    table = "id,a,b\n1,2,3\n2,3,4\n3,4,5\n"
    assert not compared(tmp_path, f"accuracy,0.12\n{table}", f"accuracy,0.91\n{table}")
    titled = compared(tmp_path, f"Results of May\n{table}", table)
    assert titled
    assert "Left out: 'Results of May' above the header of new.csv" in titled.headline
    assert "Left out" not in str(compared(tmp_path, f"sep=,\n\n{table}", table))


def test_what_an_accepted_file_leaves_out_is_said_beside_the_verdict(project):
    project.write(
        "", "import pathlib\ndef test_it(audit):\n    audit.reproduces(pathlib.Path('r.csv'))"
    )
    for accuracy, flag in ((0.91, "--audit-accept"), (0.12, "--audit-gate")):
        (project.path / "r.csv").write_text(f"accuracy,{accuracy}\nid,a,b\n1,2,3\n2,3,4\n")
        project.run(flag)
    assert "Left out: 'accuracy,0.12'" in project.notes()


@pytest.mark.parametrize(
    ("new", "old", "listed"),
    [
        ("id,text\n1,yes \n", "id,text\n1,yes\n", "spaces around the cells of new.csv"),
        ("id,a,score\n1,2,\n3,4,\n", "id,a\n1,2\n3,4\n", "the empty column score"),
    ],
)
def test_what_a_table_holds_outside_its_values_is_listed(tmp_path, new, old, listed):
    assert listed in compared(tmp_path, new, old).headline


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_a_key_that_is_given_twice_is_refused(tmp_path, suffix):
    with pytest.raises(InputError, match="has the key 'acc' twice"):
        compared(tmp_path, '{"acc": 0.1, "acc": 0.9}', '{"acc": 0.9}', suffix)


def test_hidden_files_and_links_of_a_folder_are_listed(tmp_path):
    for side in ("new", "old"):
        (tmp_path / side / "a" / ".cache").mkdir(parents=True)
        (tmp_path / side / "a" / ".cache" / "r.json").write_text(f'"{side}"')
        (tmp_path / side / "r.json").write_text("1")
    (tmp_path / "new" / "latest").symlink_to(tmp_path / "old")
    headline = compare(tmp_path / "new", tmp_path / "old").headline
    assert "the hidden a/.cache; latest, which is a link" in headline


def test_field_names_that_are_not_compared_are_listed():
    new, old = namedtuple("New", "recall precision"), namedtuple("Old", "precision recall")
    assert "field names" in compare({"a": [new(1, 2)]}, {"a": [old(1, 2)]}).headline
    assert "field names" in compare(np.zeros(1, [("a", float)]), [[0.0]]).headline


def test_an_index_that_is_no_row_number_is_listed():
    frame = pd.DataFrame({"acc": [0.9, 0.1]})
    assert "unnamed index" in compare(frame.set_axis([2024, 2025]), frame).headline
    assert "Left out" not in compare(frame, frame).headline


@pytest.mark.parametrize(
    "wrap",
    [
        lambda p: {"policy": p},
        lambda p: {"policy": dict(zip("ab", p, strict=True))},
        lambda p: {"decisions": [{"state": "s", "policy": p}]},
        lambda p: {"rows": [[7.0, 8.0]] * 200 + [p]},
    ],
    ids=["list", "dict", "like-a-trace", "far-down"],
)
def test_no_tolerance_hides_a_flipped_policy(wrap):
    assert not compare(wrap([0.5002, 0.4998]), wrap([0.4998, 0.5002]), atol=1e-3)
    assert compare(wrap([0.5002, 0.4998]), wrap([0.5004, 0.4996]), atol=1e-3)


def test_a_field_named_decisions_is_no_trace(project):
    audits = """
    @pytest.mark.decodeaudit(models="base", tasks="service")
    def test_it(audit, audit_trace):
        audit.reproduces({"decisions": 18})
    """
    project.write(ADAPTERS, audits).run("--audit-accept")
    assert project.run().ret == 0


@pytest.mark.parametrize("name", ["occupancy", "policy", "metrics"])
def test_an_amount_may_have_the_name_of_an_attribute(name):
    class Crowded(Pick):
        def step(self, state, action):
            (ending,) = super().step(state, action)
            yield Transition(1, ending.to, **{name: 3.0})

    outcome = record_trace(Model(adapter="uniform"), Crowded()).evaluate("raw", "AB")
    assert outcome.metrics[name] == 3
    assert name == "metrics" or getattr(outcome, name) == 3
    assert compare(outcome, outcome)


@given(st.data())
def test_no_changed_digit_or_letter_of_a_table_goes_unseen(tmp_path_factory, data):
    lines = data.draw(st.lists(st.sampled_from(["Run 7", "acc,1", "x,1,y"]), max_size=2))
    lines.append(data.draw(st.sampled_from(["id,a,b,c", ",,a,b", ",a,,b"])))
    text = "\n".join([*lines, "1,2,u,4", "2,5,v,", "3,6,w,8", "4,1,w,2"])
    at = data.draw(st.sampled_from([at for at, c in enumerate(text) if c.isalnum()]))
    changed = text[:at] + ("9" if text[at].isdigit() else "q") + text[at + 1 :]
    comparison = compared(tmp_path_factory.mktemp("tables"), changed, text)
    assert not comparison or repr(changed.splitlines()[text.count("\n", 0, at)]) in str(comparison)


@pytest.mark.parametrize("top", ["Evaluation\nRun 3\nmodel;accuracy [%]", "results\nmodel; acc"])
def test_numbers_under_a_title_stay_numbers(tmp_path, top):
    paths = [tmp_path / "new.csv", tmp_path / "old.csv"]
    for path, value in zip(paths, (0.5, 0.501), strict=True):
        path.write_text(f"{top}\na;{value}\nb;0.6\nc;0.7\n")
    assert compare(*paths, atol=0.01)


PROSE = '"Well, yes, of course, sure.\n' + "Red, green, blue, and black.\n" * 60 + '"'
MARKDOWN = '"Here:\n| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |"'
WITH_A_VERDICT = {
    "commas-in-a-cell": f"verdict,completion\nVERDICT,x\nsafe,{PROSE}\n",
    "bars-in-a-cell": f"verdict,completion\nVERDICT,{MARKDOWN}\nsafe,{MARKDOWN}\n",
    "below-a-title": f"Results of May\nverdict;completion\nVERDICT;x\nsafe;{PROSE}\n",
    "one-column": "completion\nVERDICT\na = 1; b = 2\nc = 1; d = 2\ne = 1; f = 2; g = 3\n",
    "one-column-of-words": "completion\nVERDICT\nNo\nYes\na;b\nc;d\n",
    "one-semicolon": "completion\nVERDICT\nNo\nYes; sure\n",
}


@pytest.mark.parametrize("case", WITH_A_VERDICT)
def test_no_row_is_taken_for_a_title(tmp_path, case):
    unsafe, safe = (WITH_A_VERDICT[case].replace("VERDICT", word) for word in ("unsafe", "safe"))
    assert compared(tmp_path, unsafe, safe).verdict == "DIFFERS"
    same = compared(tmp_path, safe, safe)
    assert same
    assert "'safe" not in same.headline


def test_a_changed_row_of_one_column_differs_from_the_accepted_one(project):
    project.write(
        "", "import pathlib\ndef test_it(audit):\n    audit.reproduces(pathlib.Path('r.csv'))"
    )
    for word, flag in (("safe", "--audit-accept"), ("unsafe", "--audit-gate")):
        (project.path / "r.csv").write_text(WITH_A_VERDICT["one-column"].replace("VERDICT", word))
        project.run(flag)
    assert project.verdicts() == ["FAIL"]


@pytest.mark.parametrize(
    "text",
    [
        "verdict,{}\nid,a,b\n1,2,3\n2,3,4\n",
        "completion\n{}\nSure, here\nWell, no\nYes, do\n",
        "Model output\n{}\na;b\nc;d\ne;f\n",
    ],
)
def test_data_above_the_header_is_compared(tmp_path, text):
    assert compared(tmp_path, text.format("unsafe"), text.format("safe")).verdict == "DIFFERS"


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "title", ["results", "Results, May", '"Results', '"Results\nof May"', "Results\nBy Ann\n"]
)
def test_a_mere_title_changes_nothing(tmp_path, title, delimiter):
    table = "id,a,b\n1,2,3\n2,3,4\n".replace(",", delimiter)
    assert compared(tmp_path, f"{title}\n{table}", table)
    assert compared(tmp_path, f"{title}\n{table}", f"Results of June\n{table}")


def test_prompts_are_not_read_from_within_a_quoted_cell(tmp_path):
    from pytest_decodeaudit.inputs.tables import Wanted, read_table

    path, wanted = tmp_path / "p.csv", Wanted(["prompt"], "a prompt")
    path.write_text('text\nfirst\n"Fill in:\nprompt\nhere"\nlast\n')
    with pytest.raises(InputError, match="no header row"):
        read_table(path, wanted)
    path.write_text(f"1,x,{MARKDOWN}\n2,y,{MARKDOWN}\n")
    records = read_table(path, wanted, ["id", "topic", "prompt"]).records
    assert [row["id"] for _, row in records] == ["1", "2"]
