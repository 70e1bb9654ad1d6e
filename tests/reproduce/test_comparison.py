import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import InputError, compare
from pytest_decodeaudit.commands.main import main

ROWS = [{"id": "a", "x": 1.5, "n": 3}, {"id": "b", "x": 2.5, "n": 4}]
values = st.recursive(
    st.floats(allow_nan=False) | st.integers() | st.text(max_size=3) | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "x", "y"]), inner)
    ),
    max_leaves=8,
)


@given(values, values)
def test_with_no_tolerance_only_equal_values_reproduce(one, other):
    assert compare([one, 1], json.loads(json.dumps([one, 1])), atol=0).tier == "identical"
    assert one == other or not compare([one, 1], [other, 1], atol=0)


@pytest.mark.parametrize(
    ("actual", "rules", "tier", "passes"),
    [
        (0.3, {}, "identical", True),
        (0.1 + 0.2, {}, "rounding", True),
        (0.1 + 0.2, {"atol": 0}, "rounding", False),
        (0.3004, {"decimals": 3}, "printed precision", True),
        (0.3006, {"decimals": 3}, "none", False),
        (0.3006, {"atol": 1e-3}, "stated tolerance", True),
        (0.3006, {"rtol": 1e-3}, "none", False),
        (0.30000001, {}, "none", False),
    ],
)
def test_the_tightest_tier_is_reported(actual, rules, tier, passes):
    found = compare(actual, 0.3, **rules)
    assert (found.tier, bool(found)) == (tier, passes)


def test_a_reordered_sum_is_summation_rounding():
    terms = np.random.default_rng(0).random(1000).tolist()
    found = compare(np.cumsum(terms)[-1], math.fsum(terms))
    assert (found.verdict, found.diagnosis.kind) == ("REPRODUCES", "summation rounding")


@pytest.mark.parametrize(
    ("wrap", "rules"),
    [
        (lambda p: p, {}),
        (lambda p: [{"id": 1, "probabilities": dict(zip("LR", p, strict=True))}], {}),
        (lambda p: {"scores": [2 * x for x in p]}, {"probabilities": "scores"}),
        (lambda p: pd.DataFrame([p], columns=["p_l", "p_r"]), {"probabilities": "p_*"}),
    ],
    ids=["bare", "keyed", "declared", "columns"],
)
def test_no_tolerance_hides_a_flipped_choice(wrap, rules):
    found = compare(wrap([0.4998, 0.5002]), wrap([0.5002, 0.4998]), atol=1e-3, **rules)
    assert found.verdict == "DIFFERS"
    assert "choice flipped" in str(found)
    assert compare(wrap([0.5001, 0.4999]), wrap([0.5002, 0.4998]), atol=1e-3, **rules)


def test_rows_match_by_key_both_ways():
    assert compare(pd.DataFrame(ROWS[::-1]), ROWS).tier == "identical"
    for actual, accepted in ((ROWS[:1], ROWS), (ROWS, ROWS[:1])):
        assert "[id=b]" in str(found := compare(actual, accepted))
        assert found.verdict == "DIFFERS"
    assert compare([ROWS[0]] * 2, [ROWS[0]] * 2, key="id").verdict == "NOT COMPARABLE"


def test_a_vanished_column_and_nan_on_both_sides_never_reproduce():
    frame = pd.DataFrame(ROWS)
    assert not compare(frame.drop(columns="x"), frame)
    assert not compare(frame, frame.drop(columns="x"))
    assert not compare(frame.assign(x=np.nan), frame.assign(x=np.nan), atol=1)


def test_infinite_undefined_and_missing_stay_distinct():
    forms = [
        {"x": math.inf},
        {"x": -math.inf},
        {"x": "Infinity"},
        {"x": None},
        {},
        {"x": 0},
        {"x": False},
        {"x": []},
    ]
    for i, one in enumerate(forms):
        for j, other in enumerate(forms):
            assert bool(compare(one | {"k": 1}, other | {"k": 1}, atol=1e300, rtol=1)) == (i == j)


def test_counts_and_identities_ignore_the_tolerance():
    assert not compare({"choice": 2}, {"choice": 3}, atol=5)
    assert not compare(2**60, 2**60 + 1)


def test_ignored_fields_are_listed():
    found = compare([r | {"wall_seconds": 1} for r in ROWS], ROWS, ignore="*seconds*")
    assert found
    assert "the ignored fields wall_seconds" in str(found)


@pytest.mark.parametrize(
    ("actual", "accepted", "rules"),
    [
        ({}, {}, {}),
        (pd.DataFrame(columns=["x"]), [], {}),
        (ROWS, ROWS, {"ignore": "*"}),
        ([], ROWS, {"shorter": True}),
        ({"seed": 1, "rows": []}, {"seed": 1, "rows": ROWS}, {"shorter": True}),
        ({"x": None}, {"x": None}, {}),
        (ROWS, ROWS, {"probabilities": "misspelt"}),
        (ROWS, ROWS, {"key": "misspelt"}),
        ({"context": {"prompt": "v1"}, "x": 1}, {"context": {"prompt": "v2"}, "x": 1}, {}),
        ({"readout": "a", "x": 1}, {"readout": "b", "x": 1}, {"context": "readout"}),
    ],
)
def test_nothing_compared_or_another_context_is_not_comparable(actual, accepted, rules):
    found = compare(actual, accepted, **rules)
    assert (found.verdict, bool(found)) == ("NOT COMPARABLE", False)


def test_a_shorter_run_compares_its_shared_part_and_may_not_be_longer():
    assert "1 of 2 accepted rows, which were not run" in str(compare(ROWS[:1], ROWS, shorter=True))
    assert not compare(ROWS, ROWS[:1], shorter=True)


def test_the_worst_row_comes_first():
    accepted = pd.DataFrame({"id": range(5000), "x": np.zeros(5000)})
    actual = accepted.assign(x=np.where(accepted.id == 4321, 9.0, 0.5)).iloc[::-1]
    found = compare(actual, accepted, atol=0.1)
    assert str(found.tally.worst[0]) == "[id=4321].x: 9.0 against 0.0 (beyond tolerance)"
    assert "5,000 beyond tolerance" in found.headline


@pytest.mark.parametrize("rules", [{"atol": math.inf}, {"rtol": -1}, {"atol": math.nan}])
def test_a_tolerance_that_cannot_fail_is_refused(rules):
    with pytest.raises(InputError):
        compare(1.0, 1.0, **rules)


def test_the_command_compares_folders_with_three_exit_statuses(tmp_path, capsys):
    for name, table in (
        ("old", "id,x,code\na,0.25,007\nb,inf,NA\n"),
        ("new", "Run 2\n\nid;x;code\nb;inf;NA\na;0,2501;007\n"),
    ):
        (tmp_path / name / "task").mkdir(parents=True)
        (tmp_path / name / "task" / "rows.csv").write_text(table)
        (tmp_path / name / "answers.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
        (tmp_path / name / "log.txt").write_text(name)
    command = ["compare", str(tmp_path / "new"), str(tmp_path / "old"), "--ignore", "*.txt"]
    assert main([*command, "--atol", "1e-3"]) == 0
    assert main(command) == 1
    assert "task/rows.csv[id=a].x: 0.2501 against 0.25" in capsys.readouterr().out
    (tmp_path / "new" / "answers.jsonl").unlink()
    assert main([*command, "--atol", "1e-3"]) == 1
    (tmp_path / "new" / "answers.jsonl").write_text('{"id": 1}\n{oops\n')
    assert main(command) == 2
    assert "answers.jsonl, line 2" in capsys.readouterr().err


@pytest.mark.parametrize(("one", "other"), [("007", "7"), ("12e45678", "98e76543"), ("", "nan")])
def test_identifiers_in_a_table_stay_text(tmp_path, one, other):
    for name, cell in (("a.csv", one), ("b.csv", other)):
        (tmp_path / name).write_text(f"n,commit\n1,{cell}\n")
    assert compare(tmp_path / "a.csv", tmp_path / "b.csv", atol=1).verdict == "DIFFERS"


def test_a_table_saved_with_its_index_or_with_capitals(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "old.csv")
    frame.assign(x=frame.x + 1e-6).rename(columns=str.upper).to_csv(tmp_path / "new.csv")
    found = compare(tmp_path / "new.csv", tmp_path / "old.csv", atol=1e-5)
    assert (found.verdict, found.tally.rows) == ("REPRODUCES", 2)
