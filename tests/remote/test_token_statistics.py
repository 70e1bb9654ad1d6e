"""The sampler check's arithmetic, against enumeration and simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.check_errors import CASES, Simulation
from pytest_decodeaudit import Decoder
from pytest_decodeaudit.sampler_check.alternatives import Alternatives, describe
from pytest_decodeaudit.sampler_check.profiles import Profile
from pytest_decodeaudit.sampler_check.token_statistics import token_statistics
from pytest_decodeaudit.sampler_check.trial import Bets, End
from tests import oracles

CLAIMS = ["raw", "temp1.5+topp0.9", "llama.cpp:default", "vllm:temp0.7+rep1.2+freq0.5"]


@given(
    st.lists(
        st.tuples(st.floats(-4, 4), st.integers(1, 5)),
        min_size=1,
        max_size=8,
        unique_by=lambda c: round(c[0], 3),
    ),
    st.permutations(["temp0.6", "topk4", "topp0.77", "minp0.13"]),
    st.integers(1, 4),
)
def test_a_column_of_several_tokens_has_their_mass(columns, steps, count):
    decoder, (logits, sizes) = "+".join(steps[:count]), np.array(columns).T
    tokens = np.repeat(np.arange(len(columns)), sizes.astype(int))
    expected = np.bincount(tokens, oracles.decode(decoder, logits[tokens].tolist()))
    profile = Profile(logits[None], sizes[None], np.zeros(1, int))
    assert profile.masses(Decoder.parse(decoder).steps)[0] == pytest.approx(expected)


@pytest.mark.parametrize("claim", CLAIMS)
def test_binning_a_large_vocabulary_keeps_the_distances(claim):
    logits = np.random.default_rng(0).normal(size=(3, 20_000)) * [[1.5], [3], [5]] + 4
    prompt, tokens = np.argsort(-logits[0])[:9].tolist(), logits.argmax(1).tolist()
    alternatives = Alternatives.against(Decoder.parse(claim))
    found = token_statistics(alternatives, logits, prompt, tokens).distances
    for step, row in enumerate(logits):
        claimed, *others = (
            decoder.probabilities(row, None, prompt, tokens[:step])
            for decoder in (alternatives.claim, *alternatives.decoders)
        )
        assert found[step] == pytest.approx(np.abs(others - claimed).sum(1) / 2, abs=1e-3)


@pytest.mark.parametrize("claim", CLAIMS)
def test_the_mean_is_zero_under_the_claim_and_the_distance_under_an_alternative(claim):
    logits, prompt = np.random.default_rng(1).normal(size=24) * 2, [3, 5, 5, 8]
    alternatives = Alternatives.against(Decoder.parse(claim))
    each = [
        token_statistics(alternatives, logits[None], prompt, [token], [0, 1])
        for token in range(len(logits))
    ]
    values = np.concatenate([one.values for one in each])
    claimed, *others = (
        d.probabilities(logits, None, prompt) for d in (alternatives.claim, *alternatives.decoders)
    )
    assert claimed @ values == pytest.approx(0, abs=1e-12)
    assert (np.array(others).T * values).sum(0) == pytest.approx(each[0].distances[0])
    assert values[0] == pytest.approx(values[1])


@pytest.mark.parametrize("largest", [0.3, 7.9, 8, 25, -90])
def test_a_greedy_token_may_lie_two_bfloat16_steps_below_the_largest(largest):
    torch = pytest.importorskip("torch")
    size = torch.tensor(abs(largest)).bfloat16()
    step = float(torch.nextafter(size, 2 * size) - size)
    logits = np.array([[largest, largest - 1.9 * step, largest - 2.1 * step]])
    alternatives = Alternatives.against(Decoder.parse("greedy"))
    assert [
        token_statistics(alternatives, logits, [0], [token]).values.item() for token in range(3)
    ] == [0, 0, 1]


def test_the_alternatives_hold_each_likely_fault():
    config = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.8}
    found = set(
        map(
            describe,
            Alternatives.against(Decoder.parse("temp0.7+topp0.9"), "vllm", config).decoders,
        )
    )
    assert found >= {
        *("greedy", "raw", "temp0.7", "topp0.9", "temp1.4+topp0.9", "topp0.9+temp0.7"),
        *("topk50+temp0.7+topp0.9", "rep1.1+temp0.7+topp0.9", "temp0.6+topk20+topp0.8"),
        "topk40+topp0.9+minp0.05+temp0.7",
    }


def test_at_each_bound_the_wealth_has_grown_twentyfold():
    values = np.random.default_rng(0).uniform([-0.3, -0.6], [0.7, 0.6], (400, 2))
    bets = Bets.on(values)

    def wealth(seen, mean):
        sizes = (0.02, 0.05, 0.12, 0.3, 0.6)
        return np.mean([((1 + b * seen) * np.exp(-b * mean)).prod(0) for b in sizes])

    assert wealth(values, bets.lower(0.05)) == pytest.approx(20)
    for column, upper in zip(values.T, bets.uppers(0.05), strict=True):
        assert wealth(-column, -upper) == pytest.approx(20)


def test_an_unknown_step_counts_against_either_bound():
    values = np.full((500, 1), 0.2)
    known, unknown = Bets.on(values), Bets.on(values, 20)
    assert unknown.lower(0.05) < known.lower(0.05) < 0.2 < known.uppers(0.05) < unknown.uppers(0.05)


@pytest.mark.parametrize(("claim", "alternative"), CASES[::2])
def test_at_the_edge_of_the_tolerance_it_errs_in_at_most_one_run_of_twenty(claim, alternative):
    simulation = Simulation(claim, alternative)
    assert simulation.wrong_failures(60, 2560) <= 0.05
    assert simulation.wrong_passes(60, 2560) <= 0.05
    assert simulation.ends(0, 0.03, 5, 20_000) == {End.CONFIRMED: 5}
    assert simulation.ends(1, simulation.distance / 2, 5, 20_000) == {End.REJECTED: 5}
