"""Reweighted bounds against exact truth."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from pytest_decodeaudit import Decoder
from tests.estimation.chains import loop_trap, random_chain, tail_trap

TARGETS = ["temp0.6", "temp1.3", "topp0.8", "temp0.8+topk6"]


@pytest.mark.parametrize("pool", [["raw"], ["raw", "temp0.6", "topp0.8"]], ids=["single", "pooled"])
def test_the_upper_bound_covers_also_with_few_events(pool):
    rng, covered, few = np.random.default_rng(0), [], []
    for trial in range(120):
        chain = random_chain(trial % 12, rarity=[0, 2, 4, 5][trial % 4])
        samples, tokens = chain.draw(rng, pool, 600)
        for target in TARGETS:
            rate = samples.rate((tokens == 11).any(1), target)
            if rate.ess >= 100:
                covered.append(rate.upper >= chain.chance_of_any(target, [11]))
                few.append(rate.events <= 5)
    covered, few = np.array(covered), np.array(few)
    assert min(few.sum(), (~few).sum()) >= 50
    assert covered[few].mean() >= 0.95
    assert covered[~few].mean() >= 0.95


def trap(name):
    if name == "tail":
        chain = tail_trap()
        return (
            chain,
            "temp1.5",
            chain.chance_of_any("temp1.5", range(3, 40)),
            lambda t: (t > 2).any(1),
        )
    chain = loop_trap()
    table = Decoder.parse("temp0.5").probabilities(chain.logits)
    return chain, "temp0.5", table[40, 1] * table[1, 1] ** 63, lambda t: (t == 1).all(1)


def conditional_lower_bound_covers(chain, samples, tokens):
    """The target often stays in a loop that the sample all but never shows. The loop meets the
    condition and is no event, so the events that are seen overstate the rate.
    """
    table = Decoder.parse("temp0.5").probabilities(chain.logits)
    loop, event = table[40, 1] * table[1, 1] ** 63, table[40, 2:8].sum()
    events = (tokens[:, 0] >= 2) & (tokens[:, 0] < 8)
    rate = samples.rate(events, "temp0.5", given=events | (tokens == 1).all(1))
    return rate.lower <= event / (event + loop)


@pytest.mark.parametrize("name", ["loop", "tail"])
def test_the_traps_pass_the_screen_and_beat_a_plain_interval_but_not_ours(name):
    chain, target, truth, event = trap(name)
    rng, results, conditional = np.random.default_rng(0), [], []
    for _ in range(20):
        samples, tokens = chain.draw(rng, ["raw"], 2000)
        rate = samples.rate(event(tokens), target)
        hits, size = rate.estimate * rate.measured_ess, rate.measured_ess
        plain = beta.ppf(0.95, hits + 1, size - hits)
        results.append((rate.decodeshift_ess >= 100, rate.upper >= truth, plain >= truth))
        if name == "loop":  # on the same draws, since weighing them is slow
            conditional.append(conditional_lower_bound_covers(chain, samples, tokens))
    admitted, ours, plain = np.mean(results, 0)
    assert admitted == 1
    assert ours >= 0.95
    assert plain <= 0.5
    if name == "loop":
        assert np.mean(conditional) >= 0.9


def bounds_cover(chain, samples, tokens, kind):
    """For each admitted rate that has events. `common` is bounded by its complement."""
    marked = [8, 9, 10, 11] if kind == "common" else [11]
    given = np.isin(tokens, [10, 11]).any(1) if kind == "given" else None
    for target in TARGETS:
        rate = samples.rate(np.isin(tokens, marked).any(1), target, given=given)
        if rate.ess >= 100 and rate.events:
            truth = chain.chance_of_any(target, marked)
            truth /= chain.chance_of_any(target, [10, 11]) if kind == "given" else 1
            yield rate.lower <= truth + 1e-12, rate.upper >= truth - 1e-12


@pytest.mark.parametrize("pool", [["raw"], ["raw", "temp0.6", "topp0.8"]], ids=["single", "pooled"])
def test_both_bounds_cover_also_with_a_condition(pool):
    rng, by_kind = np.random.default_rng(0), {"plain": [], "common": [], "given": []}
    for trial in range(80):
        chain = random_chain(trial % 12, rarity=[0, 1, 2, 3][trial % 4])
        samples, tokens = chain.draw(rng, pool, 600)
        for kind, covered in by_kind.items():
            covered.extend(bounds_cover(chain, samples, tokens, kind))
    for kind, covered in by_kind.items():
        assert len(covered) >= 50, kind
        assert (~np.array(covered)).sum(0).max() <= binom.ppf(0.999, len(covered), 0.05), kind
