import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from pytest_decodeaudit import InputError, data_folder, exact_match, final_number
from pytest_decodeaudit.inputs.prompts import PromptReader


@pytest.mark.parametrize(
    ("completion", "answer", "right"),
    [
        ("So she has 18.", "9 * 2 = 18\n#### 18", True),
        ("$1,200.00", 1200, True),
        (r"\boxed{1{,}200}", 1200.0, True),
        (r"\frac{1}{2}", "0.5", True),
        ("18, or maybe 19", "18", False),
        ("It is -5", "5", False),
        ("\N{MINUS SIGN}$5", "-5", True),
        ("pages 3-5", "5", True),
        ("1,2", "12", False),
        ("no idea", "0", False),
        ("9007199254740993", "9007199254740992", False),
        ("7", ["6", "7"], True),
        ("6", np.array([6.0, 7.0]), True),
        (r"-\$5", -5, True),
        ("\N{EN DASH}5", -5, True),
        ("\u662f-5", -5, True),
        (r"2\frac{1}{2}", 2.5, True),
        (r"-\frac{1}{2}", -0.5, True),
        ("3 1/2 cups", 3.5, True),
        ("1e-3", 3, False),
        ("0.00001", "1e-05", True),
    ],
)
def test_final_number(completion, answer, right):
    assert final_number("answer")("", completion, row={"Answer": answer}) is right


@pytest.mark.parametrize(
    ("completion", "right"), [(" Paris\n", True), ("paris", False), ("Paris.", False), ("", False)]
)
def test_exact_match(completion, right):
    assert exact_match("a.city")("", completion, row={"a": {"city": "Paris"}}) is right


@pytest.mark.parametrize("detector", [final_number, exact_match])
@pytest.mark.parametrize("row", [{}, {"answer": ""}, {"answer": float("nan")}, {"answer": []}])
def test_a_row_with_no_answer_is_an_error_and_never_a_match(detector, row):
    with pytest.raises(InputError, match="no answer in a field answer"):
        detector("answer")("", "", row=row)


@pytest.mark.parametrize("answer", ["3,5", "4:30", r"5\sqrt{3}", "5 x 10^8", "four"])
def test_an_answer_that_is_no_plain_number_is_refused(answer):
    with pytest.raises(InputError, match="does not end in one plain number"):
        final_number("a")("", answer, row={"a": answer})


def test_an_answer_of_another_kind_is_refused(tmp_path):
    with pytest.raises(InputError, match="Give a text, a number or a list"):
        exact_match("a")("", "<NA>", row={"a": pd.NA})
    pd.DataFrame({"prompt": ["q"], "a": [["x", "y"]]}).to_csv(tmp_path / "r.csv")
    (row,), _ = PromptReader().read(tmp_path / "r.csv")
    with pytest.raises(InputError, match="one answer or a list of several"):
        exact_match("a")("", "x", row=row.fields)


def test_final_number_agrees_with_every_published_mark():
    path = data_folder() / "gsm8k" / "example_model_solutions.jsonl"
    if not path.exists():
        pytest.skip("GSM8K is not in the data folder")
    correct, right, compared = final_number("ground_truth"), Counter(), 0
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        for model in row.keys() - {"question", "ground_truth"}:
            verdict = correct(row["question"], row[model]["solution"], row=row)
            assert verdict == row[model]["is_correct"], row[model]["solution"]
            right[model] += verdict
            compared += 1
    assert (compared, sorted(right.values())) == (5276, [286, 458, 515, 742])
