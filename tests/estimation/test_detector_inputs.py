"""Detectors that take a row, and those whose answers are stored."""

import numpy as np
import pandas as pd
import pytest

from pytest_decodeaudit import (
    AuditError,
    EvidenceError,
    InputError,
    Model,
    draw_samples,
    final_number,
    stored,
)
from pytest_decodeaudit.store.folder import Store
from tests import scripted

ROWS = [{"id": "x", "answer": "4", "finish": "soon"}, {"id": "y", "answer": "5", "finish": "late"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scripted.build(tmp_path_factory.mktemp("m"), {"Q": {"4": 0.75, "5": 0.25}})


@pytest.fixture
def draw(folder, tmp_path):
    def draw(rows=ROWS, draws=40, **mode):
        model = Model(folder, store=Store(tmp_path, **mode))
        return draw_samples(model, ["Q", "Q"], rows=rows, draw_with="each", draws_per_prompt=draws)

    return draw


def test_equal_prompts_are_judged_by_their_own_rows(draw):
    samples = draw()
    table = samples.table("raw")
    assert list(table) == [
        *("id", "prompt", "completion", "reasoning", "finish", "decoder", "answer", "row.finish")
    ]
    assert table.id.tolist() == ["x"] * 40 + ["y"] * 40
    rate = samples.rate(final_number("answer"), "raw")
    assert rate.events == (table.completion == table.answer).sum()
    assert samples.rate(final_number("answer"), "greedy").estimate == 0.5


def test_fields_are_no_part_of_a_draws_key(draw):
    draw().table("greedy")
    corrected = draw([{"answer": 4}] * 2, offline=True)
    assert corrected.rate(final_number("answer"), "greedy").estimate == 1
    assert corrected.table("greedy").id.tolist() == [1, 2]


def test_a_batch_takes_plurals(draw):
    class Batched:
        def __call__(self, prompt, completion):
            raise AssertionError

        def batch(self, prompts, completions, reasonings, rows):
            return [row["id"] == "x" and not r for row, r in zip(rows, reasonings, strict=True)]

    assert draw().rate(Batched(), "greedy").estimate == 0.5


@pytest.mark.parametrize(("default", "rate"), [(None, 0.5), ({}, 0.5), ({"id": "x"}, 1)], ids=str)
def test_an_empty_default_is_replaced_and_any_other_is_the_detectors_own(draw, default, rate):
    def is_x(prompt, completion, row=default):
        return bool(row) and row["id"] == "x"

    assert draw().rate(is_x, "greedy").estimate == rate


@pytest.mark.parametrize("answer", ["False", pd.NA, None, 0.3, [True], [[1], [1, 2]], np.nan])
def test_an_answer_that_is_no_yes_or_no_is_a_clear_error(draw, answer):
    with pytest.raises(AuditError, match="must give True or False") as raised:
        draw().rate(lambda prompt, completion: answer, "greedy")
    assert "bool()" not in str(raised.value)


@pytest.mark.parametrize(
    "detector", [lambda completion, prompt: True, lambda text, row: True], ids=["swapped", "row"]
)
def test_parameters_in_another_order_are_refused(draw, detector):
    with pytest.raises(AuditError, match="would get the prompt as"):
        draw().rate(detector, "greedy")


def test_a_missing_field_names_the_row(draw):
    with pytest.raises(AuditError, match="cannot judge row 2: it has no answer in a field answer"):
        draw([{"answer": 4}, {"result": 4}]).rate(final_number("answer"), "greedy")


def judge_of(word, asked):
    def judge(prompt, completion, row):
        asked.append(completion)
        return completion == word and row["id"] == "x"

    return judge


def test_a_stored_judge_is_asked_once_and_replays_offline(draw):
    asked = []
    first = draw().rate(stored(judge_of("4", asked), name="judge", version=1), "raw")
    assert sorted(asked) == ["4", "4", "5", "5"]
    again = draw(offline=True).rate(stored(judge_of("4", asked), name="judge", version=1), "raw")
    assert (again, len(asked)) == (first, 4)
    with pytest.raises(EvidenceError, match="lacks 4 answers of the detector judge"):
        draw(offline=True).rate(stored(judge_of("4", asked), name="judge", version=2), "raw")


def test_a_changed_row_is_judged_again(draw):
    judge = stored(judge_of("4", []), name="judge", version=1)
    assert draw().rate(judge, "greedy").estimate == 0.5
    assert draw([{"id": "x"}] * 2).rate(judge, "greedy").estimate == 1


@pytest.mark.parametrize("other", [judge_of("5", []), lambda prompt, completion: False])
def test_one_name_on_two_differing_detectors_is_an_error(draw, other):
    draw().rate(stored(judge_of("4", []), name="judge", version=1), "greedy")
    with pytest.raises(InputError, match="on two differing detectors"):
        draw().rate(stored(other, name="judge", version=1), "greedy")


def test_a_judge_that_fails_keeps_the_answers_that_it_gave(draw):
    asked = []

    def flaky(prompt, completion):
        asked.append(completion)
        if len(asked) == 2:
            raise ConnectionError
        return True

    with pytest.raises(AuditError, match="ConnectionError"):
        draw().rate(stored(flaky, name="judge", version=1), "raw")
    assert draw().rate(stored(flaky, name="judge", version=1), "raw").estimate == 1
    assert len(asked) == 3
