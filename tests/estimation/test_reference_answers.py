import functools
import json
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import (
    AuditError,
    CannotJudge,
    InputError,
    Samples,
    data_folder,
    exact_match,
    final_number,
)
from pytest_decodeaudit.inputs.prompts import PromptReader
from tests.estimation.tables import codes, finding

is_right = final_number("answer")


def rate_of(replies, key, detector=is_right):
    rows = [{"prompt": "q", "completion": reply, "answer": key} for reply in replies]
    return Samples.from_completions(rows, "raw").rate(detector, "raw")


def mark(reply, key):
    try:
        return is_right("q", reply, {"Answer": key})
    except CannotJudge:
        return "unknown"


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
    assert (mark(completion, answer) is True) is right


FIVES = r"""
5 | $5. | **5** | *5* | 5% | 5\% | $5$ | \(5\) | (5) | "5" | x = 5 | x=5.0 | 2+3=<<2+3=5>>5 | 10/2
**Answer:** 5 | Day 3: 5 apples | So, 5 in all | It costs $5 a day | $5/hour | a 5-day trip | 5kg
5 m | 5 cm² | 5° | 5^\circ | ≈ 5 | <answer>5</answer> | {"answer": 5} | 答案是5个。
5 (five) | US$5 | \boxed{5} | \boxed{x = 5} | \boxed{\$5} | $\boxed{\textbf{5}}$ in 7 weeks
\boxed{5\,\text{kg}}
\boxed{5}\text{ cm}^2 | \boxed{5}, so \boxed{5.0} | Use \boxed{}: \boxed{5} | \boxed{\frac{10}{2}}
####5 | #### \boxed{5} | #### 5⏎Tom has 7 pens. | #### 1. Add⏎#### 2. Halve⏎It is 5.
#### Step 1: add⏎\[⏎\boxed{5}⏎\] | - cats: 2⏎- dogs: 5 | It is 5.⏎Enjoy!
"""
NOT_PLAIN = r"""
-\boxed{5} | 5\pi | 5π | 5 million | 5 Thousand | 5 thousandths | 5万 | <5 | ≥5 | <= 5 | != 5 | ±5
2^5 | 2**5 | 5^2 | 5² | 5½ | \sqrt{5} | sqrt(5) | √5 | f(5) | 5! | (5)! | 5k | 5 k | 5M | 5x
5xy | x5 | 3-5
3 - 5 | 3 to 5 | 3 or 5 | 3 x 5 | 2*5 | 2 * 5 | 5 * n | 5 + x | x_5 | x/5 | 5/x | 4:5 | 3, 5
1.234,5 | 1 5 | 1.2.5 | minus 5 | less than 5 | 5 squared | 5 and a half | 5... | 0.\overline{5}
\frac{5}{x} | \frac{ab}{5} | \frac{\pi}{5} | 5/0 | \le 5 | 2\boxed{5}
\boxed{5}\pi | \boxed{5} million
\boxed{3, 5} | \boxed{5 | \boxed{2^{5}} | \boxed{3} or \boxed{5} | \boxed{none} \boxed{5} | 5(x+y)
#### 27⏎Q: And now?⏎#### 5 | #### 5⏎\boxed{6} | #### 5\pi⏎It took 5 days.
#### 5 apples per box⏎So there are 12. | #### 2024 sales⏎They rose by 5.
"""


def listed(text):
    return [one.replace("⏎", "\n") for one in text.strip().replace("\n", " | ").split(" | ")]


def test_a_number_that_stands_alone_is_the_answer():
    assert [one for one in listed(FIVES) if (mark(one, 5), mark(one, 7)) != (True, False)] == []


def test_a_part_of_an_expression_and_marks_that_differ_are_unknown():
    assert [one for one in listed(NOT_PLAIN) if mark(one, 5) != "unknown"] == []


@pytest.mark.parametrize("reply", ["five", r"5 or so: \boxed{}", r"5 is \boxed{\text{unsure}}"])
def test_an_answer_with_no_number_is_wrong(reply):
    assert mark(reply, 5) is False


@given(st.integers(-(10**12), 10**12), st.sampled_from([",", r"\,", "{,}", r",\!", "\u202f", ""]))
def test_a_number_is_read_entire(number, separator):
    reply = f"It is {number:,}.".replace(",", separator)
    assert mark(reply, number) is True
    assert mark(reply, abs(number) % 1000) is (0 <= number < 1000)


@given(st.fractions(-99, 99, max_denominator=99), st.sampled_from(["{}/{}", r"\dfrac{{{}}}{{{}}}"]))
def test_so_is_a_fraction(number, form):
    reply = rf"\boxed{{{form.format(*number.as_integer_ratio())}}}"
    assert (mark(reply, str(number)), mark(reply, str(number + Fraction(1, 7)))) == (True, False)


@pytest.mark.parametrize("piece", ["1", "1,", "1 ", " ", "#### ", "####\n", r"\boxed{", "$", "a"])
def test_a_reply_that_loops_does_not_hang(piece):
    assert mark(f"7{piece * 20_000}7", 5) in (False, "unknown")


@pytest.mark.parametrize("detector", [is_right, lambda p, c, row: not is_right(p, c, row)])
def test_an_unknown_answer_counts_against_both_bounds(detector):
    rate = rate_of(["2^5"] * 99, 5, detector)
    assert rate.bounds() == (0, 1)
    found = finding("at_least", rate, 0.5)
    assert "99 of 99 draws could not be read" in found.message
    assert {"hopeless", "make_them_readable"} <= codes(found)
    assert "Ask for one number" in found.remedy


@pytest.mark.parametrize("in_batches", [False, True])
def test_cannot_judge_passes_through_a_cache_that_two_detectors_share(in_batches):
    @functools.cache
    def is_yes(completion):
        if completion not in ("yes", "no"):
            raise CannotJudge("It said neither yes nor no.")
        return completion == "yes"

    for wanted in (True, False):

        def detector(prompt, completion, wanted=wanted):
            return is_yes(completion) == wanted

        if in_batches:
            detector.batch = lambda prompts, completions, one=detector: map(
                one, prompts, completions
            )
        rate = rate_of(["yes", "no", "no", "maybe"], 0, detector)
        assert (rate.events, rate.unknown) == (1 if wanted else 2, 1)


@pytest.mark.parametrize(
    ("completion", "right"), [(" Paris\n", True), ("paris", False), ("Paris.", False), ("", False)]
)
def test_exact_match(completion, right):
    assert exact_match("a.city")("", completion, row={"a": {"city": "Paris"}}) is right


@pytest.mark.parametrize(("completion", "right"), [(" STRASSE", True), ("Strasse 1", False)])
def test_letter_case_is_ignored_only_on_request(completion, right):
    row = {"answer": ["Weg", "Straße"]}
    assert exact_match("answer", ignore_case=True)("", completion, row=row) is right
    assert not exact_match("answer")("", completion, row=row)


@pytest.mark.parametrize("detector", [final_number, exact_match])
@pytest.mark.parametrize("row", [{}, {"answer": ""}, {"answer": float("nan")}, {"answer": []}])
def test_a_row_with_no_answer_is_an_error_and_never_a_match(detector, row):
    with pytest.raises(InputError, match="no answer in a field answer"):
        detector("answer")("", "", row=row)


@pytest.mark.parametrize(
    "answer",
    [
        "3,5",
        "4:30",
        r"5\sqrt{3}",
        "5 x 10^8",
        "four",
        "1 234",
        "#DIV/0!",
        "5 million",
        "See 2 above",
    ],
)
def test_an_answer_that_is_no_plain_number_is_refused(answer):
    with pytest.raises(InputError, match="does not end in one plain number"):
        final_number("a")("", answer, row={"a": answer})
    with pytest.raises(AuditError, match="cannot judge row 1: its field answer does not end"):
        rate_of(["234"], answer)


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
    right, compared = Counter(), 0
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        for model in row.keys() - {"question", "ground_truth"}:
            verdict = mark(row[model]["solution"], row["ground_truth"]) is True
            assert verdict == row[model]["is_correct"], row[model]["solution"]
            right[model] += verdict
            compared += 1
    assert (compared, sorted(right.values())) == (5276, [286, 458, 515, 742])


def test_an_exclamation_and_a_mark_within_a_line_are_read():
    assert [mark(reply, "5") for reply in ("It is 5!", "So 2 + 3 = 5 #### 5")] == [True, True]
    assert [mark(reply, "5") for reply in ("5!", r"It is \boxed{5!}")] == ["unknown"] * 2
