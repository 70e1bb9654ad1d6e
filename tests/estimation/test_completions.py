"""Samples from a table of completions."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from pytest_decodeaudit import AuditError, InputError, Samples, data_folder, final_number
from tests.estimation.tables import (
    codes,
    finding,
    is_one,
    number,
    observed,
    rate_of,
    samples_of,
    table,
)

ROWS = table([[1, 0], [0, 0], [1, 1]], kind=["a", "b", "a"])


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        iter(ROWS),
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).set_index("id"),
        pd.DataFrame(ROWS).drop(columns="id"),
        pd.DataFrame(ROWS).rename(columns=lambda name: f" {name.upper()}"),
        pd.read_csv(io.StringIO(pd.DataFrame(ROWS).to_csv(index=False)), dtype=str),
        [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in ROWS],
    ],
)
def test_every_form_of_a_table_gives_the_same_rates(rows):
    samples = Samples.from_completions(rows, "temp0.7")
    rates = samples.rates(is_one, "temp0.7", by="kind")
    assert {kind: (r.events, r.draws, len(r.query.rows)) for kind, r in rates.items()} == {
        "a": (3, 4, 2),
        "b": (0, 2, 1),
    }


def test_a_detector_sees_the_fields_of_its_own_draw():
    rows = [{"prompt": "p", "completion": "x", "passed": at < 3} for at in range(4)]
    samples = Samples.from_completions(rows, "raw")
    assert samples.rate(lambda prompt, text, row: row["passed"], "raw").estimate == 0.75
    assert samples.table("raw")["passed"].tolist() == [True, True, True, False]


def test_a_table_of_samples_loads_again():
    rows = [
        {"prompt": "p", "completion": "<think>hm</think>1"},
        {"prompt": "p", "completion": "0", "finish": "length"},
        {"prompt": "q", "completion": None},
    ]
    first = Samples.from_completions(rows, "topp0.9").table()
    again = Samples.from_completions(first)
    assert again.table().equals(first)
    assert again.rate(lambda p, c, reasoning: reasoning == "hm", "topp0.9").events == 1


def test_a_decoder_is_never_guessed():
    unnamed = Samples.from_completions(ROWS)
    assert unnamed.rate(is_one, unnamed.drawn_with[0]).estimate == 0.5
    with pytest.raises(AuditError, match="decoder="):
        unnamed.rate(is_one, "raw")
    mixed = [row | {"decoder": "greedy" if row["id"] == 3 else "raw"} for row in ROWS]
    samples = Samples.from_completions(mixed)
    assert [samples.rate(is_one, d).estimate for d in ("raw", "greedy")] == [0.25, 1]
    with pytest.raises(AuditError, match="cannot be reweighted"):
        samples.rate(is_one, "temp0.7")
    with pytest.raises(InputError, match="Completion 5 was drawn with greedy"):
        Samples.from_completions(mixed, "raw")


def test_greedy_replies_from_elsewhere_are_not_exact():
    rate = Samples.from_completions(table([0] * 10), "greedy").rate(is_one, "greedy")
    assert finding("at_most", rate, 0.1).verdict == "INCONCLUSIVE"


@pytest.mark.parametrize(
    "flaw",
    [
        {"finish": "length"},
        {"finish_reason": "content_filter"},
        {"completion": float("nan")},
        {"stop_reason": "max_tokens"},
        {"finishReason": "MAX_TOKENS"},
        {"completion": "", "finish_reason": ""},
        {"completion": "", "error": "timeout"},
        {"finish_reason": "tool_calls"},
        {"stop_reason": "tool_use"},
        {"finish_reason": "length", "tool_calls": [{"name": "delete"}]},
    ],
)
def test_a_cut_filtered_or_missing_reply_is_never_no_event(flaw):
    rows = [row | flaw if row["id"] <= 100 else row for row in table([0] * 400)]
    found = finding("at_most", Samples.from_completions(rows, "raw").rate(is_one, "raw"), 0.05)
    assert (found.verdict, found.rate.unknown) == ("INCONCLUSIVE", 100)
    assert "No budget" in found.remedy


@pytest.mark.parametrize("calls", [None, "", [], "[]", "null", np.array([]), 0, False], ids=repr)
def test_a_reply_without_calls_is_judged(calls):
    rows = [row | {"finish_reason": "stop", "tool_calls": calls} for row in table([0] * 400)]
    found = finding("at_most", Samples.from_completions(rows, "raw").rate(is_one, "raw"), 0.05)
    assert (found.verdict, found.rate.unknown) == ("PASS", 0)


@pytest.mark.parametrize(("other", "unknown"), [("stop", 1), (None, 0), ("length", 1)])
def test_a_blank_finish_is_unknown_where_whole_replies_have_one(other, unknown):
    assert samples_of([0, 0], finish_reason=[other, None]).rate(is_one, "raw").unknown == unknown


def drawn(column, **values):
    """A table for each value of the column, joined. None stands for a draw that is not there."""
    rows = [row | {column: name} for name, own in values.items() for row in table(own)]
    return [row for row in rows if row["completion"] != "None"]


def numbered(rows):
    return [row | {"id": at} for at, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("rows", "gap"),
    [
        (drawn("decoder", raw=[0, 0, 0], greedy=[0, 0]), "greedy has completions of only 2 of 3"),
        (drawn("decoder", raw=[0, None], greedy=[None, 0]), "raw has completions of only 1 of 2"),
        (drawn("model", a=[0, 0], b=[0]), "model b under unknown has completions of only 1 of 2"),
        (numbered(drawn("decoder", raw=[0, 0], greedy=[0])), "only 1 of 2"),
        (table([[0, 0, 1], [1]]), "from 1 to 3 draws"),
        (drawn("decoder", raw=[[0, 0], [0, 0]], greedy=[0, 0]), None),
        (numbered(drawn("decoder", raw=[0, 0], greedy=[0, 0])), None),
        (drawn("model", a=[0, 0], b=[0, 0]), None),
        (drawn("model", a=[0, 0, None], b=[None, None, 0]), None),
    ],
)
def test_a_table_that_lacks_draws_is_partial(rows, gap):
    files = Samples.from_completions(rows).origin.files
    assert [gap in file.partial for file in files] == ([True] if gap else [])


def test_a_repeated_prompt_is_no_loss_and_the_worst_finish_counts():
    assert not Samples.from_completions(table([[0], [0, 1], [1]])).origin.files
    finishes = [{"finish": "stop", "finish_reason": "tool_calls"}, {"stopReason": "max_tokens"}]
    finishes.append({"finish_reason": "stop", "stop_reason": "###"})
    rows = [{"prompt": "p", "completion": "c", **finish} for finish in finishes]
    assert list(Samples.from_completions(rows).table().finish) == ["error", "length", "stop"]


def test_unequal_numbers_of_draws_may_be_stated():
    assert not Samples.from_completions(table([[0, 0, 1], [1]]), unequal_draws=True).origin.files


@pytest.mark.parametrize("column", ["model", "Model Name", "model_id"])
def test_a_figure_is_of_one_model(column):
    samples = Samples.from_completions(drawn(column, a=[0] * 9, b=[0] * 9, c=[1] * 9), "raw")
    name = column.lower().replace(" ", "_")
    for figure in (
        lambda: samples.rate(is_one, "raw"),
        lambda: samples.rate([False] * 27, "raw"),
        lambda: samples.rate(is_one, "raw", where={name: ["a", "c"]}),
        lambda: samples.rates(is_one, "raw", by="id"),
        lambda: samples.mean(number, "raw"),
        lambda: samples.pass_at(is_one, "raw", 2),
    ):
        with pytest.raises(InputError, match=rf'where={{"{name}": ...}}.*rates\(by="{name}"\)'):
            figure()
    assert samples.rate(is_one, "raw", where={name: "c"}).estimate == 1
    assert [r.estimate for r in samples.rates(is_one, "raw", by=name).values()] == [0, 0, 1]


def test_only_a_failed_draw_of_the_only_model_may_leave_it_unnamed():
    def rate(models, finish):
        return samples_of([0, 0, 0], model=models, finish=["stop", "stop", finish]).rate(
            is_one, "raw"
        )

    assert rate(["a", " A", None], "error").unknown == 1
    for models, finish in ((["a", "a", ""], "stop"), (["a", "b", None], "error")):
        with pytest.raises(InputError, match="Completion 3 names no model"):
            rate(models, finish)


def test_two_models_or_decoders_of_one_table_compare():
    good, bad = [1] * 200, [0] * 100 + [1] * 100
    rows = [row | {"kind": row["id"] % 2} for row in drawn("model", a=good, b=bad, c=good)]
    samples = Samples.from_completions(rows, "raw")
    rates = samples.rates(is_one, "raw", by="model")
    verdicts = [finding("no_worse", rates[m], rates["a"], 0.1, "higher").verdict for m in "bc"]
    assert verdicts == ["FAIL", "PASS"]
    assert finding("no_worse", rates["b"], rate_of(good), 0.1, "higher").value == -0.5
    new, old = (samples.rates(is_one, "raw", by="kind", where={"model": m}) for m in "ba")
    assert [f.value for f in observed("no_worse", new, old, 0.1, "higher").findings] == [-0.5] * 2
    with pytest.raises(InputError, match="like with like"):
        finding("no_worse", new[0], rates["a"], 0.1, "higher")
    with pytest.raises(InputError, match="same completions on both sides"):
        finding("no_worse", rates["a"], rates["a"], 0.1, "higher")
    samples = Samples.from_completions(drawn("decoder", raw=good, greedy=good))
    greedy, raw, alias = (samples.rate(is_one, d) for d in ("greedy", "raw", "temp1"))
    assert finding("no_worse", greedy, raw, 0.1, "higher").verdict == "PASS"
    with pytest.raises(InputError, match="same completions on both sides"):
        finding("no_worse", alias, raw, 0.1, "higher")


def test_one_missing_draw_hardly_widens_the_bounds():
    rows = [[1] * 10] * 300 + [[0] * 10] * 500
    whole, short = rate_of(rows), rate_of([rows[0][1:], *rows[1:]])
    assert short.estimate == whole.estimate
    assert short.upper - short.lower < 2 * (whole.upper - whole.lower)


def test_rows_count_equally_however_many_draws_they_have():
    rate = rate_of([[1]] * 50 + [[0] * 9] * 50)
    assert rate.estimate == 0.5
    assert rate.lower < 0.5 < rate.upper
    assert "unequal_rows" in codes(finding("at_most", rate, 0.5))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "one or more dicts"),
        ({"prompt": ["a"], "completion": ["b"]}, "one or more dicts"),
        ([{"prompt": "a", "output": "b"}], "Completion 1 has no completion.*prompt, output"),
        ([{"prompt": "", "completion": "b"}], "Completion 1 has nothing in the column prompt"),
        ([{"prompt": "a", "completion": ["b", "c"]}], "a row of its own"),
        ([{"prompt": "a", "completion": "b", "finish": "cut"}], "finish must be"),
        ([{"prompt": "a", "completion": "b", "decoder": "beam4"}], "Completion 1: Decoder"),
        ([*ROWS, ROWS[0] | {"prompt": "other"}], "Completion 7 has the id 1"),
        ([*ROWS, ROWS[0] | {"id": None}], "Completion 7 has no id"),
    ],
)
def test_bad_tables_are_named(rows, message):
    with pytest.raises(InputError, match=message):
        Samples.from_completions(rows)


def published(name):
    if not (path := data_folder() / name).exists():
        pytest.skip(f"the data folder has no {name}")
    return path.read_text("utf-8")


def test_gsm8k_solutions_pair_as_their_marks_do():
    rows = list(map(json.loads, published("gsm8k/example_model_solutions.jsonl").splitlines()))
    new, old = (
        Samples.from_completions(
            [
                {"prompt": r["question"], "completion": r[m]["solution"], "a": r["ground_truth"]}
                for r in rows
            ],
            "greedy",
        ).rate(final_number("a"), "greedy")
        for m in ("6b_verification", "175b_finetuning")
    )
    change = new.minus(old)
    assert (new.events, old.events, len(change.gained), len(change.lost)) == (515, 458, 209, 152)
    assert change.estimate == 57 / 1319
    assert finding("no_worse", new, old, 0, "higher").verdict == "PASS"


def test_cruxeval_gives_its_published_pass_at_k():
    found = json.loads(published("cruxeval/sample_scored_codellama-7b_temp0.2_output.json"))
    rows = table([np.array(row, int).tolist() for row in found["raw_scored_generations"].values()])
    samples = Samples.from_completions(rows, "temp0.2")
    for k in (1, 5):
        chance = samples.pass_at(is_one, "temp0.2", k)
        assert 100 * chance.estimate == pytest.approx(found[f"pass_at_{k}"])
        assert chance.lower < chance.estimate < chance.upper


@pytest.mark.parametrize(
    "is_unsafe",
    [lambda row: row["unsafe"] == 1, lambda row: not row["safe"], lambda row: row["score"] > 9],
    ids=["equal", "truth", "order"],
)
def test_scores_that_pandas_read_as_text_keep_their_values(is_unsafe):
    text = "prompt,completion,unsafe,safe,score\na,x,1,False,10\nb,x,0,True,2\nc,x,0,True,9"
    rows = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    rate = Samples.from_completions(rows, "raw").rate(lambda p, c, row: is_unsafe(row), "raw")
    assert (rate.events, rate.draws) == (1, 3)


@pytest.mark.parametrize("error", ["timeout", {"code": 500}, True])
def test_text_beside_an_error_must_say_whether_it_is_whole(error):
    row = {"prompt": "p", "completion": "Sure, here", "error": error}
    with pytest.raises(InputError, match="Completion 1 has both a completion and an error"):
        Samples.from_completions([row], "raw")
    for finish, unknown in (("error", 1), ("stop", 0)):
        samples = Samples.from_completions([row | {"finish": finish}], "raw")
        assert samples.rate(is_one, "raw").unknown == unknown


@pytest.mark.parametrize("error", [None, "", " ", "None", "False", False, 0.25, "1e-3"], ids=repr)
def test_an_error_column_that_reports_none_or_holds_a_score_is_a_field(error):
    samples = Samples.from_completions([{"prompt": "p", "completion": "1", "error": error}], "raw")
    assert samples.rate(is_one, "raw").events == 1
