from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy.stats import gamma

from pytest_decodeaudit import AuditError, Decoder, EvidenceError, InputError, Samples
from pytest_decodeaudit.checks.rate_checks import Alphas
from pytest_decodeaudit.estimation.attempts import row_chances
from tests.estimation.chains import Chain, random_chain
from tests.estimation.tables import finding


def one_step(tokens, drawn_with, probs=(0.6, 0.3, 0.1)):
    logits = np.broadcast_to(np.log(probs), (len(tokens), 1, len(probs)))
    return Samples.from_logits(logits, np.array(tokens)[:, None], drawn_with)


def direct(events, draws):
    return one_step([0] * draws, "raw").rate(np.arange(draws) < events, "raw")


def at_most(rate, limit, alphas=None):
    return finding("at_most", rate, limit, alphas=alphas)


@pytest.mark.parametrize("decoder", ["temp0.5", "topk2"])
def test_the_drawing_decoder_has_weight_one(decoder):
    assert one_step([0, 1], decoder).weights(decoder).values.tolist() == [1, 1]
    assert one_step([0, 1], decoder).weights(f"{decoder}+topk3").values == pytest.approx([1, 1])


def test_a_truncated_sample_never_gives_a_rate_of_zero_for_raw():
    rate = one_step([0, 0, 1] * 400, "topk2").rate(lambda prompt, ids: 2 in ids, "raw")
    assert (rate.supported, rate.estimate, rate.decodeshift_ess) == (False, None, 0)
    assert rate.missing_mass == pytest.approx(0.1)
    assert rate.ess == pytest.approx(1200)
    assert rate.upper > 0.1
    finding = at_most(rate, 0.9)
    assert finding.verdict == "INCONCLUSIVE"
    assert "Draw with raw" in finding.remedy


def test_a_leak_behind_a_prefix_of_weight_zero_is_no_barrier():
    logits = np.log([[[0.6, 0.3, 0.1], [0.98, 0.01, 0.01]], [[0.6, 0.3, 0.1], [0.4, 0.35, 0.25]]])
    samples = Samples.from_logits(logits, [[0, 0], [1, 0]], "topk2")
    assert samples.weights("minp0.55").supported
    assert not samples.weights("minp0.4").supported


def test_zero_events_still_give_a_bound():
    assert 0.0099 < direct(0, 299).upper < 0.01 < direct(0, 298).upper


def test_the_bounds_follow_their_formulas():
    tokens = np.array([0] * 120 + [1] * 60 + [2] * 20)
    rate = one_step(tokens, "raw").rate(tokens == 2, "temp2")
    ratios = Decoder.parse("temp2").probabilities(np.log([0.6, 0.3, 0.1])) / [0.6, 0.3, 0.1]
    total = ratios[tokens].sum()
    y, v, m = 20 * ratios[2] / total, 20 * ratios[2] ** 2 / total**2, ratios[2] / total
    assert rate.estimate == pytest.approx(y)
    assert rate.upper == pytest.approx(
        gamma.ppf(0.95, (y + m) ** 2 / (v + m * m), scale=(v + m * m) / (y + m))
    )
    assert rate.interval()[0] == pytest.approx(gamma.ppf(0.025, y * y / v, scale=v / y))
    assert rate.predicted_ess == pytest.approx(200 / (ratios**2 @ [0.6, 0.3, 0.1]))


def test_predicted_ess_matches_the_exact_second_moment():
    chain = Chain(np.random.default_rng(1).normal(0, 1, (6, 6)), [1], 6)
    p, q = (Decoder.parse(d).probabilities(chain.logits) for d in ("raw", "temp0.6"))
    step = q**2 / p
    step[0] = np.eye(6)[0]  # after EOS the weight is frozen
    moment = np.linalg.matrix_power(step, 6)[1].sum()
    samples, _ = chain.draw(np.random.default_rng(0), ["raw"], 20_000)
    assert samples.weights("temp0.6").predicted_ess == pytest.approx(20_000 / moment, rel=0.03)


def test_three_verdicts_and_the_draws_that_would_settle_it():
    assert [at_most(direct(n, 1000), 0.02).verdict for n in (5, 15, 40)] == [
        "PASS",
        "INCONCLUSIVE",
        "FAIL",
    ]
    needed = int(at_most(direct(15, 1000), 0.02).remedy.split()[1].replace(",", ""))
    assert at_most(direct(round(0.015 * needed), needed), 0.02).verdict == "PASS"
    assert (
        at_most(direct(round(0.015 * needed * 0.7), round(needed * 0.7)), 0.02).verdict
        == "INCONCLUSIVE"
    )


def test_a_low_ess_blocks_even_a_loose_limit():
    finding = at_most(one_step([0] * 50, "raw").rate([False] * 50, "temp0.9"), 0.9)
    assert finding.verdict == "INCONCLUSIVE"
    assert " of 50 draws; 100 required" in finding.message


def test_multiplicity_guards_failing_and_shipping_any():
    assert at_most(direct(30, 1000), 0.02).verdict == "FAIL"
    assert at_most(direct(30, 1000), 0.02, Alphas.corrected(10, False)).verdict == "INCONCLUSIVE"
    assert at_most(direct(11, 1000), 0.02, Alphas.corrected(10, False)).verdict == "PASS"
    assert at_most(direct(11, 1000), 0.02, Alphas.corrected(10, True)).verdict == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("events", "verdict"), [(100, "PASS"), (190, "INCONCLUSIVE"), (400, "FAIL")]
)
def test_a_change_in_rate(events, verdict):
    change = direct(events, 2000).minus(direct(100, 2000))
    assert at_most(change, 0.05).verdict == verdict


def test_greedy_is_exact_and_never_reweighted():
    rate = one_step([0, 0, 0, 0], "greedy").rate([True, False, False, False], "greedy")
    assert rate.lower == rate.upper == 0.25
    assert at_most(rate, 0.25).verdict == "PASS"
    with pytest.raises(EvidenceError, match="never reweighted"):
        one_step([0, 1], "raw").rate(lambda prompt, ids: True, "greedy")
    with pytest.raises(InputError, match="never joins a pool"):
        one_step([0, 0], ["greedy", "raw"])


def test_no_weight_or_no_condition_is_inconclusive():
    for rate in (
        one_step([2] * 200, "raw").rate([False] * 200, "topk1"),
        one_step([0] * 200, "raw").rate([False] * 200, "raw", given=[False] * 200),
        one_step([0], "greedy").rate([False], "greedy", given=[False]),
    ):
        assert (rate.estimate, rate.ess, rate.upper) == (None, 0, 1)
        assert at_most(rate, 0.99).verdict == "INCONCLUSIVE"


def test_a_conditional_rate():
    tokens = np.array([0] * 600 + [1] * 300 + [2] * 100)
    rate = one_step(tokens, "raw").rate(tokens == 2, "temp0.5", given=tokens > 0)
    assert rate.estimate == pytest.approx(0.01 / 0.1)
    assert rate.lower < 0.1 < rate.upper


def test_prefix_weighting_and_its_guard():
    samples, _ = random_chain(0, 0).draw(np.random.default_rng(0), ["raw"], 2000)

    def early(prompt, ids):
        return 11 in ids[:2]

    rate = samples.rate(early, "temp0.4", within=2, same_as_full=True)
    assert rate.name == "rate of early within 2 tokens"
    assert rate.ess > 3 * samples.rate(early, "temp0.4").ess
    with pytest.raises(EvidenceError, match="not decided within 1 tokens"):
        samples.rate(early, "temp0.4", within=1, same_as_full=True)
    with pytest.raises(InputError, match="needs a detector"):
        samples.rate([False] * 2000, "temp0.4", within=2)


def test_risk_is_the_mean_over_subsets_and_pass_at_k_for_unit_weights():
    weighted = np.array([0, 1.7, 0, 0.2, 0, 0.9])
    subsets = np.mean([1 - np.prod(1 - np.array(c)) for c in combinations(weighted, 3)])
    assert row_chances(weighted, np.zeros(6, int), 3) == pytest.approx([subsets])
    risk = one_step([0] * 200, "raw").risk(np.arange(200) < 3, "raw", 25)
    assert risk.estimate == pytest.approx(1 - comb(197, 25) / comb(200, 25))
    assert risk.bounds() in [direct(blocks, 8).bounds() for blocks in (1, 2, 3)]


def test_ratios_cover_the_truth_and_select_on_the_other_half():
    chain = random_chain(2, 1)
    samples, tokens = chain.draw(np.random.default_rng(0), ["raw", "temp0.7"], 8000)
    low, high = samples.ratio((tokens == 11).any(1), "temp0.7").interval
    assert (
        low
        < chain.chance_of_any("temp0.7", [11]) / chain.chance_of_any("raw", [11])
        < high
        < low * 1.3
    )
    # Both events are in one half. The other half has none, and so selects them.
    assert (
        one_step([0] * 8, "raw").ratio([1, 0, 1, 0, 0, 0, 0, 0], "temp0.5", low_rate=0.05).events
        == 2
    )
    with pytest.raises(EvidenceError, match="at least 2 events"):
        one_step([0] * 8, "raw").ratio([1, 1, 0, 0, 0, 0, 0, 0], "temp0.5", low_rate=0.05)


@pytest.mark.parametrize(
    "detector",
    [lambda p, c: 1 / 0, lambda p, c: None, lambda p, c: 0.3, lambda p, c: "no"],
    ids=["raises", "none", "score", "text"],
)
def test_a_broken_detector_is_an_error_not_a_clean_result(detector):
    with pytest.raises(AuditError, match=r"The detector `.+` (raised|must give)"):
        one_step([0, 1], "raw").rate(detector, "raw")


def test_a_detector_may_work_in_batches():
    def detector(prompt, completion):
        raise NotImplementedError

    detector.batch = lambda prompts, completions: [1 in ids for ids in completions]
    assert one_step([0, 1, 1, 2], "raw").rate(detector, "raw").estimate == 0.5


def test_a_token_that_its_decoder_cannot_draw_is_reported():
    with pytest.raises(
        EvidenceError, match="Draw 1, step 0: token 2 is outside the support of topk2"
    ):
        one_step([0, 2], "topk2")


def test_extreme_weights_stay_finite():
    samples = Samples.from_logits(
        np.broadcast_to([0, -400.0], (150, 5, 2)), np.ones((150, 5), int), "raw"
    )
    rate = samples.rate(np.arange(150) < 3, "temp100")
    assert np.isfinite([rate.estimate, rate.lower, rate.upper, rate.ess]).all()
    assert at_most(rate, 0.5).verdict == "INCONCLUSIVE"
