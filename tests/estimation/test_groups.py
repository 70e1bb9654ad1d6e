"""Rates on some rows, and by group."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_decodeaudit import InputError, draw_samples
from pytest_decodeaudit.checks.rate_checks import Alphas
from tests.estimation.tables import codes, finding, is_one, observed, samples_of

KINDS = ["bad"] * 100 + ["small"] * 3 + ["good"] * 100


def by_kind(values=(1,) * 100 + (0,) * 103, kinds=KINDS):
    return samples_of(values, kind=kinds).rates(is_one, "raw", by="kind")


def test_every_group_is_judged_even_after_one_fails():
    found = observed("at_most", by_kind(), 0.1).findings
    assert [(f.group, f.verdict) for f in found] == [
        ("bad", "FAIL"),
        ("small", "INCONCLUSIVE"),
        ("good", "PASS"),
    ]
    assert found[0].name == "rate of is_one where kind is bad"


def test_groups_share_the_alpha_of_failing_even_when_checked_one_by_one():
    values = [1] * 16 + [0] * 187
    alone = samples_of(values, kind=KINDS).rate(is_one, "raw", where={"kind": "bad"})
    assert finding("at_most", alone, 0.1).verdict == "FAIL"
    assert finding("at_most", by_kind(values)["bad"], 0.1).verdict == "INCONCLUSIVE"
    found = observed("at_most", by_kind(values), 0.1, alphas=Alphas.corrected(2, False)).findings
    assert "shared among 6 comparisons" in " ".join(found[0].details)


def test_no_worse_pairs_each_group():
    found = observed("no_worse", by_kind([0] * 203), by_kind(), 0.1, "higher").findings
    assert [f.verdict for f in found] == ["FAIL", "INCONCLUSIVE", "PASS"]
    with pytest.raises(InputError, match="one lacks 'small'"):
        observed("no_worse", by_kind(kinds=["bad"] * 103 + KINDS[103:]), by_kind(), 0.1, "higher")
    with pytest.raises(InputError, match="empty dict"):
        observed("at_most", {}, 0.1)


def test_groups_pair_across_kinds_of_file():
    new, old = by_kind([0] * 3, [1, 2, ["a", "b"]]), by_kind([0] * 3, ["1", "2", '["A", "b"]'])
    found = observed("no_worse", new, old, 0.1, "higher").findings
    assert [finding.group for finding in found] == ["1", "2", "a", "b"]


def test_text_that_looks_like_a_list_of_numbers_is_one_value():
    samples = samples_of([1, 0], span=["[0, 10]", "[10, 20]"])
    assert list(samples.rates(is_one, "raw", by="span")) == ["[0, 10]", "[10, 20]"]
    assert samples.rate(is_one, "raw", where={"span": "[0, 10]"}).estimate == 1


def test_no_row_is_left_out_of_the_groups():
    rates = by_kind([1] * 6, ["a", " A ", None, "", ["a", "b"], float("nan")])
    assert {kind: rate.draws for kind, rate in rates.items()} == {"a": 3, None: 3, "b": 1}
    assert "spelled_alike" in codes(finding("at_most", rates["a"], 0.5))


@pytest.mark.parametrize(
    ("where", "draws"),
    [
        ({"level": 1}, 2),
        ({"Level": "1"}, 2),
        ({"level": [1, 2]}, 3),
        ({"hard": True}, 2),
        ({"hard": True, "level": 2}, 1),
        ({"meta.topic": "Law"}, 1),
    ],
)
def test_where_matches_values_as_files_hold_them(where, draws):
    fields = {"level": [1, "1", 2], "hard": ["TRUE", "false", True]}
    samples = samples_of([0] * 3, **fields, meta=[{"topic": "law"}, {}, {}])
    assert samples.rate(is_one, "raw", where=where).draws == draws


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"type": "bad"}, "No row has a field 'type'"),
        ({"kind": ["bad", "smal"]}, "No row has kind = 'smal'. There are: 'bad', 'small'"),
        ({"kind": "bad", "id": 203}, "There is no row where"),
        ({"kind": []}, "lists no value"),
        ({}, "Give where as"),
        ({"kind": len}, "text, numbers or booleans"),
    ],
)
def test_a_selection_that_matches_nothing_is_refused(where, message):
    with pytest.raises(InputError, match=message):
        samples_of([0] * 203, kind=KINDS).rate(is_one, "raw", where=where)


def test_too_many_groups_are_refused():
    with pytest.raises(InputError, match="more than 1,000 values"):
        samples_of([0] * 1001).rates(is_one, "raw", by="id")


@pytest.mark.parametrize("within", [None, 1])
def test_some_rows_of_a_pool_give_what_a_pool_of_those_rows_gives(tiny_model, within):
    def draw(prompts):
        rows = [{"first": prompt[0]} for prompt in prompts]
        options = {"draws_per_prompt": 40, "max_new_tokens": 3}
        return draw_samples(tiny_model, prompts, ["temp0.7"], rows=rows, **options)

    def is_even(prompt, completion):
        assert prompt != "Q"
        return len(completion) % 2 == 0

    whole = draw(["A", "Q", "A B"])
    some = whole.rate(is_even, "temp0.8", where={"first": "A"}, within=within)
    alone = draw(["A", "A B"]).rate(is_even, "temp0.8", within=within)
    assert (*some.bounds(), some.ess) == pytest.approx((*alone.bounds(), alone.ess), rel=1e-3)
    is_last = np.arange(120) >= 80
    assert whole.rate(is_last, "raw", where={"first": "Q"}).estimate == 0


SPELLINGS = [
    [1, "1", 1.0, " 1.0", True, "TRUE"],
    [0.1, "0.10", "1e-1"],
    ["01"],
    [2**53, str(2**53)],
    [2**53 + 1, str(2**53 + 1)],
    ["Law", "law "],
]


@settings(max_examples=20)
@given(st.permutations([one for same in SPELLINGS for one in same]))
def test_by_and_where_join_the_same_values(values):
    samples = samples_of([0] * len(values), kind=values)
    groups = samples.rates(is_one, "raw", by="kind")
    assert sorted(rate.draws for rate in groups.values()) == sorted(map(len, SPELLINGS))
    for value, rate in groups.items():
        selected = samples.rate(is_one, "raw", where={"kind": value})
        assert list(selected.query.rows.indices) == list(rate.query.rows.indices)


def test_groups_pair_however_each_side_spells_them():
    new, old = by_kind([0, 1], [True, 2]), by_kind([1, 0], ["1", "2.0"])
    found = observed("no_worse", new, dict(reversed(old.items())), 0.1, "higher").findings
    assert [(one.group, one.value) for one in found] == [("True", -1), ("2", 1)]
