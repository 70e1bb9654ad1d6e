"""Means, pass@k and the edges of the binomial bounds."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from pytest_decodeaudit import AuditError, InputError, Samples
from pytest_decodeaudit.stats.betting import ScoreBets
from pytest_decodeaudit.stats.intervals import Binomial
from tests.estimation.tables import finding, is_one, number, rate_of, samples_of, table


def test_a_mean_of_1000_skewed_scores_is_within_twice_the_normal_margin():
    scores = np.random.default_rng(0).beta(2, 5, 1000)
    mean = samples_of(scores.tolist()).mean(number, "raw")
    normal = 1.645 * scores.std() / np.sqrt(1000)
    assert mean.estimate == pytest.approx(scores.mean())
    for margin in (mean.upper - mean.estimate, mean.estimate - mean.lower):
        assert normal < margin < 2 * normal


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.randoms())
def test_a_means_bounds_hold_it_follow_its_scale_and_ignore_the_order(scores, random):
    mean = samples_of(scores).mean(number, "raw")
    assert 0 <= mean.lower <= mean.estimate + 1e-12
    assert mean.estimate - 1e-12 <= mean.upper <= 1
    turned = [3 - 5 * score for score in random.sample(scores, len(scores))]
    other = samples_of(turned).mean(number, "raw", between=(-2, 3))
    assert other.bounds() == pytest.approx((3 - 5 * mean.upper, 3 - 5 * mean.lower))


@pytest.mark.parametrize(
    "chances", [[0.5] * 8, [0.05] + [0] * 7, [0.0505] + [0] * 7, [0.95] * 4 + [0.2] * 4]
)
@pytest.mark.parametrize(
    "estimator", [lambda v: Binomial(v.sum(), len(v)), ScoreBets.of], ids=["binomial", "betting"]
)
def test_by_enumeration_a_bound_errs_at_most_5_percent_on_unlike_rows(estimator, chances):
    for truth in (np.array(chances), 1 - np.array(chances)):
        errors = np.zeros(2)
        for outcome in map(np.array, product((0.0, 1.0), repeat=8)):
            if chance := np.where(outcome, truth, 1 - truth).prod():
                lower, upper = estimator(outcome).bounds(0.05)
                errors += chance * np.array([lower > truth.mean(), upper < truth.mean()])
        assert errors.max() <= 0.05 + 1e-12


@pytest.mark.parametrize("score", [1.01, -1, float("nan"), float("inf"), None, "0.5", [0.5]])
def test_a_score_outside_its_range_blocks(score):
    with pytest.raises(AuditError, match=r"from 0 to 1; got .* of row 2"):
        samples_of([0, 1]).mean(lambda prompt, text: score if text == "1" else 0, "raw")


@pytest.mark.parametrize("between", [(1, 0), (0, 0), (0, float("inf")), 5, (0, 1, 2)])
def test_a_range_must_be_finite_and_wide(between):
    with pytest.raises(InputError, match="between"):
        samples_of([0]).mean(number, "raw", between)


def test_a_limit_outside_a_means_range_is_refused():
    with pytest.raises(InputError, match=r"from 1 to 5; got 0\.8"):
        finding("at_least", samples_of([2]).mean(number, "raw", (1, 5)), 0.8)


def test_an_unknown_score_may_be_anything():
    rows = [row | {"finish": "length"} if row["id"] % 2 else row for row in table([3] * 200)]
    mean = Samples.from_completions(rows, "raw").mean(number, "raw", (1, 5))
    assert mean.lower < 2 < mean.estimate < 4 < mean.upper


def test_a_detector_that_gives_a_score_is_pointed_to_mean():
    with pytest.raises(AuditError, match=r"samples\.mean"):
        samples_of([0.3]).rate(number, "raw")


def test_a_high_risk_fails_and_a_pass_at_k_floor_passes():
    samples = samples_of((np.random.default_rng(0).random((20, 50)) < 0.1).astype(int).tolist())
    risk, chance = samples.risk(is_one, "raw", 25), samples.pass_at(is_one, "raw", 25)
    assert risk.estimate == pytest.approx(1 - 0.9**25, abs=0.06)
    assert risk.bounds() == chance.bounds()
    assert finding("at_most", risk, 0.5).verdict == "FAIL"
    assert finding("at_least", chance, 0.5).verdict == "PASS"
    with pytest.raises(InputError, match="one has 50"):
        samples.pass_at(is_one, "raw", 51)


def test_every_row_gives_equally_many_blocks_and_the_bounds_hold_the_estimate():
    chance = samples_of([[1] * 40] * 10 + [[0] * 4] * 30).pass_at(is_one, "raw", 2)
    assert (chance.estimate, chance.bounds()) == (0.25, Binomial(20, 80).bounds(0.05))
    rare = samples_of([[0] * 2] + [[1, 0, 0, 0, 0, 0, 0, 0]] * 3).pass_at(is_one, "raw", 2)
    assert rare.bounds(0.95)[1] >= rare.estimate >= rare.bounds(0.95)[0]


def test_a_table_that_lists_its_events_last_gives_no_lower_risk():
    risk = samples_of([[0] * 8 + [1] * 2] * 500).risk(is_one, "raw", 2)
    assert risk.lower < risk.estimate == pytest.approx(1 - 28 / 45)
    assert risk.upper > risk.estimate + 0.002


def test_with_no_event_a_risk_uses_the_draws_that_fill_no_block():
    risk = samples_of([[0] * 42] * 24).risk(is_one, "raw", 25)
    chance_of_one = 1 - (1 - risk.upper) ** (1 / 25)
    assert binom.pmf(0, 42 * 24, chance_of_one) == pytest.approx(0.05)


def reweighted(events, pool=("raw",)):
    drawn_with = [pool[at % len(pool)] for at in range(len(events))]
    logits = np.broadcast_to([0.1, 0.0], (len(events), 1, 2))
    return Samples.from_logits(logits, np.arange(len(events))[:, None] // 2 % 2, drawn_with)


@pytest.mark.parametrize(("misses", "verdict"), [(0, "PASS"), (18, "INCONCLUSIVE"), (40, "FAIL")])
def test_a_reweighted_floor_is_judged_as_the_ceiling_of_its_complement(misses, verdict):
    is_miss = np.arange(1000) < misses
    common, rare = (reweighted(is_miss).rate(e, "temp0.7") for e in (~is_miss, is_miss))
    assert finding("at_least", common, 0.98).verdict == verdict
    assert finding("at_most", rare, 0.02).verdict == verdict
    assert common.lower == pytest.approx(1 - rare.upper)


def test_a_pools_risk_can_fail_on_the_decoders_own_draws():
    events = np.random.default_rng(0).random(4000) < 0.1
    samples = reweighted(events, ("raw", "temp0.7"))
    assert finding("at_most", samples.risk(events, "temp0.7", 25), 0.5).verdict == "FAIL"
    outside = finding("at_most", samples.risk(events, "temp0.8", 25), 0.5)
    assert outside.verdict == "INCONCLUSIVE"
    assert '"each"' in outside.remedy


def test_a_condition_names_the_prompts_that_it_selects():
    ids = np.zeros((8, 1), int)
    samples = Samples.from_logits(np.eye(2)[ids], ids, "greedy", prompt_index=np.arange(8))
    rate = samples.rate(lambda p, c: p == 0, "greedy", given=lambda p, c: p < 2)
    assert "is exactly 0.5, on 2 prompts" in finding("at_most", rate, 0.5).message


def test_a_finding_says_whether_it_claims_a_population():
    values = [[1] * 50] * 2 + [[0] * 50] * 18
    these, beyond = (finding("at_most", rate_of(values, population=p), 0.15) for p in (False, True))
    assert (these.verdict, beyond.verdict) == ("PASS", "INCONCLUSIVE")
    assert "these prompts alone" in these.message
    assert "population" in beyond.message
    assert "prompts would settle it" in beyond.remedy


def test_further_draws_of_a_few_prompts_are_no_population():
    rows = [row | {"prompt": f"q{row['id'] % 3}"} for row in table([0] * 600)]
    with pytest.raises(InputError, match="600 rows have only 3 distinct"):
        Samples.from_completions(rows, "raw").rate(is_one, "raw", population=True)


def test_greedy_gives_one_reply_in_any_number_of_attempts():
    ids = np.arange(8)[:, None] % 2
    samples = Samples.from_logits(np.eye(2)[ids], ids, "greedy", prompt_index=np.arange(8))
    chance = samples.pass_at(lambda prompt, tokens: tokens == (1,), "greedy", 3, population=True)
    assert chance.bounds() == Binomial(4, 8).bounds(0.05)
