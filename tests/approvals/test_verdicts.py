"""The exact edges of each check's verdict, which the gate takes on trust."""

import math

import numpy as np
import pytest
from scipy.stats import beta

from pytest_decodeaudit import Bounds, InputError, Samples
from pytest_decodeaudit.checks.audit import Audit
from pytest_decodeaudit.checks.findings import Subject
from pytest_decodeaudit.checks.rate_checks import Alphas
from pytest_decodeaudit.checks.recorder import Recorder
from pytest_decodeaudit.common.measures import Metric
from pytest_decodeaudit.common.run_log import RunLog
from tests.estimation.tables import rate_of, samples_of


def is_blank(prompt, completion):
    return not completion


def verdict(check, *arguments, alphas=None, **options):
    recorder = Recorder("test", Subject(), RunLog())
    try:
        getattr(Audit(recorder, None, alphas or Alphas()), check)(*arguments, **options)
    except AssertionError:
        assert recorder.verdicts != ["PASS"]
    else:
        assert recorder.verdicts == ["PASS"]
    return recorder.verdicts[0]


def reweighted(events, draws):
    return rate(events, draws, "temp0.7")


def rate(events, draws=400, decoder="raw", drawn_with="raw", **options):
    logits = np.tile([0.0, 0.0, -30], (draws, 1, 1))
    samples = Samples.from_logits(logits, np.zeros((draws, 1), int), drawn_with)
    return samples.rate(np.arange(draws) < events, decoder, **options)


def clopper_pearson(events, alpha, draws=400):
    misses = draws - events
    return beta.ppf(alpha, events, misses + 1), beta.ppf(1 - alpha, events + 1, misses)


@pytest.mark.parametrize(("ships_any", "passing"), [(False, 0.05), (True, 0.005)])
def test_a_rate_passes_and_fails_just_past_its_exact_bounds(ships_any, passing):
    alphas, step = Alphas.corrected(10, ships_any), 1e-6
    (floor, ceiling), (least, most) = clopper_pearson(80, passing), clopper_pearson(80, 0.005)
    edges = {
        "at_most": [ceiling + step, ceiling - step, least + step, least - step],
        "at_least": [floor - step, floor + step, most - step, most + step],
    }
    for check, limits in edges.items():
        found = [verdict(check, rate(80), limit, alphas=alphas) for limit in limits]
        assert found == ["PASS", "INCONCLUSIVE", "INCONCLUSIVE", "FAIL"]


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize(("ships_any", "passing"), [(False, 0.05), (True, 0.005)])
def test_an_unpaired_change_gives_each_side_half_of_the_tail(better, ships_any, passing):
    alphas, step = Alphas.corrected(10, ships_any), 1e-6
    worst = clopper_pearson(200, passing / 2)[1] - clopper_pearson(80, passing / 2)[0]
    best = clopper_pearson(200, 0.0025)[0] - clopper_pearson(80, 0.0025)[1]
    counts = (200, 80) if better == "lower" else (80, 200)
    pair = [rate(events, given=[True] * 400) for events in counts]
    margins = [worst + step, worst - step, best + step, best - step]
    found = [verdict("no_worse", *pair, margin, better, alphas=alphas) for margin in margins]
    assert found == ["PASS", "INCONCLUSIVE", "INCONCLUSIVE", "FAIL"]


def test_a_bound_that_only_touches_the_limit_does_not_pass():
    assert verdict("at_most", rate(80), rate(80).upper) == "INCONCLUSIVE"
    assert verdict("at_least", rate(80), rate(80).lower) == "INCONCLUSIVE"


def test_draws_that_cannot_speak_for_the_decoder_decide_nothing():
    flawed = rate(0, drawn_with="topk2")
    assert verdict("supported", flawed) == verdict("at_most", flawed, 0.5) == "INCONCLUSIVE"


def test_direct_draws_need_no_ess():
    assert verdict("at_most", rate(99, 99), 0.01) == "FAIL"
    assert verdict("at_most", rate(0, 14), 0.2) == "PASS"
    assert verdict("at_most", rate(0, 13), 0.2) == "INCONCLUSIVE"


def test_too_few_reweighted_draws_on_either_side_decide_nothing():
    few, enough = (reweighted(0, draws) for draws in (99, 101))
    for pair in ((few, enough), (enough, few)):
        assert verdict("no_worse", *pair, 0.5, "lower") == "INCONCLUSIVE"
    assert verdict("no_worse", enough, enough, 0.5, "lower") == "PASS"
    assert verdict("ess", rate(0), 400) == verdict("supported", rate(0)) == "PASS"
    assert verdict("ess", rate(0), 401) == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("check", "value", "limit", "expected"),
    [
        ("at_least", 1, 1, "PASS"),
        ("at_most", 1, 1, "PASS"),
        ("holds", True, "A claim.", "PASS"),
        ("holds", False, "A claim.", "FAIL"),
        ("ess", rate(0), 400.5, "INCONCLUSIVE"),
        ("at_least", 1 - 1e-12, 1, "FAIL"),
        ("at_most", 1 + 1e-12, 1, "FAIL"),
        ("at_most", math.nan, 1, "INCONCLUSIVE"),
        ("at_most", Bounds("x", 0, 2), 1, "INCONCLUSIVE"),
        ("at_least", Bounds("x", 0, 2), 1, "INCONCLUSIVE"),
        ("at_least", Bounds("x", 0, 2), 3, "FAIL"),
    ],
)
def test_a_value_is_judged_by_its_worst_case(check, value, limit, expected):
    assert verdict(check, value, limit) == expected


@pytest.mark.parametrize(("name", "sign"), [("expected_return", -1), ("optimality_gap", 1)])
def test_a_metric_knows_which_way_is_worse(name, sign):
    changes = [Metric(sign * change, name) for change in (-9, 0.5, 0.6)]
    found = [verdict("no_worse", change, Metric(0, name), 0.5) for change in changes]
    assert found == ["PASS", "PASS", "FAIL"]


@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        ("at_most", (0, math.inf)),
        ("at_most", (0, "1")),
        ("at_most", (False, 1)),
        ("at_most", ("0", 1)),
        ("at_most", (rate(0), 1.5)),
        ("at_least", (rate(0), -0.5)),
        ("no_worse", (0, 0, 0.1)),
        ("no_worse", (0, 0, -0.1, "lower")),
        ("no_worse", (rate(0), 0, 0.1, "lower")),
        ("no_worse", (0, rate(0), 0.1, "lower")),
        ("no_worse", (Metric(0, "accuracy"), Metric(0, "optimality_gap"), 0.1)),
        ("no_worse", (rate_of([0, 1]), samples_of([0, 1]).rate(is_blank, "raw"), 0.1, "lower")),
        ("holds", ("no", "A claim.")),
        ("supported", (0.5,)),
    ],
)
def test_what_could_not_fail_or_makes_no_sense_is_refused(check, arguments):
    with pytest.raises(InputError):
        verdict(check, *arguments)
