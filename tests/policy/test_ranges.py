from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_decodeaudit import Decoder, EvidenceError
from pytest_decodeaudit.common.half_precision import ordinal, value_at
from pytest_decodeaudit.decoders.decoder import STANDARD
from pytest_decodeaudit.decoders.ranges import DecoderRange
from pytest_decodeaudit.policy import rounding
from pytest_decodeaudit.policy.boxes import probability_box
from pytest_decodeaudit.policy.readings import Reading
from tests import oracles
from tests.environments import RandomEnvironment, make_trace, random_trace

THRESHOLDS = [
    *(
        "topp0.2..1",
        "minp0..0.9",
        "topk1..50",
        "temp0.6+topp0.3..0.95+minp0.1",
        "topk2+minp0.1..1+temp2",
    ),
    *("sglang:temp0.7+topp0.25..0.75", "transformers:topp0.3..0.9+rep1.2", "greedy+topp0.1..0.9"),
]
TEMPERATURES = [
    "temp0.2..3",
    "temp0.3..2+topp0.8",
    "topp0.7+temp0.3..2+minp0.3",
    "vllm:temp0.3..2+topp0.7+minp0.2",
]
seeds, grids = st.integers(0, 999), st.sampled_from([None, 0.25])


def dense(trace, text):
    span = DecoderRange.parse(text)
    grid = range(1, 5) if span.kind == "topk" else np.linspace(span.low, span.high, 150)
    return trace.sweep([span.at(x) for x in grid]).query("mapping == 'BCA'").expected_return


@given(seeds, grids, st.sampled_from(THRESHOLDS), st.sampled_from([1, 3]))
def test_threshold_ranges_hold_a_dense_grid_and_are_attained(seed, grid, text, horizon):
    _, trace = random_trace(seed, grid, horizon=horizon)
    found, returns = trace.return_range(text, "BCA"), dense(trace, text)
    assert found.exact
    assert found.lower - 1e-12 <= returns.min() <= returns.max() <= found.upper + 1e-12
    for end, witness in ((found.lower, found.lowest), (found.upper, found.highest)):
        assert trace.evaluate(witness.setting, "BCA").expected_return == pytest.approx(
            end, abs=1e-12
        )


@settings(max_examples=20)
@given(seeds, grids, st.sampled_from(TEMPERATURES))
def test_temperature_bounds_hold_a_dense_grid_within_their_tolerance(seed, grid, text):
    _, trace = random_trace(seed, grid)
    found, returns = trace.return_range(text, "BCA"), dense(trace, text)
    assert found.lower - 1e-12 <= returns.min() <= returns.max() <= found.upper + 1e-12
    for end, witness in ((found.lower, found.lowest), (found.upper, found.highest)):
        assert trace.evaluate(witness.setting, "BCA").expected_return == pytest.approx(
            end, abs=1e-3
        )


def test_a_range_bounds_outcomes_and_refuses_other_metrics():
    _, trace = random_trace(3)
    outcome, raw = trace.evaluate("topk1..3", "BCA"), trace.evaluate("raw", "BCA")
    wins = [trace.evaluate(f"topk{k}", "BCA").task_win for k in (1, 2, 3)]
    assert (outcome.task_win.lower, outcome.task_win.upper) == pytest.approx((min(wins), max(wins)))
    assert outcome.return_shift.lower == pytest.approx(
        outcome.expected_return.lower - raw.expected_return
    )
    with pytest.raises(EvidenceError, match="it is a range"):
        _ = outcome.total_variation


@pytest.mark.parametrize("decoder", ["greedy", "raw", "topp0.52"])
def test_rounding_equals_trying_every_perturbation(decoder):
    environment = RandomEnvironment(4, states=2, actions=2, horizon=1)
    environment.legal[:] = True
    trace = make_trace(environment, lambda count: [16, 16.125], "bfloat16")
    returns = []
    # Below 16 the grid is twice as fine.
    for logits in product(product([15.9375, 16, 16.125], [16, 16.125, 16.25]), repeat=2):
        rows = (dict(zip(trace.actions, oracles.decode(decoder, z), strict=True)) for z in logits)
        returns.append(
            oracles.expected_return(environment, dict(zip(trace.states, rows, strict=True)))
        )
    found = trace.rounding_range(decoder, "AB")
    assert found.exact
    assert (found.lower, found.upper) == pytest.approx((min(returns), max(returns)))
    assert sum(share for _, share in found.worst_states) == pytest.approx(
        found.lower - found.recorded
    )


@pytest.mark.parametrize("decoder", [*STANDARD, "sglang:topk2+topp0.7+rep1.1"])
@pytest.mark.parametrize("grid", [None, 0.125])
def test_the_outer_bound_holds_the_exact_range(decoder, grid, monkeypatch):
    _, trace = random_trace(5, grid, timed=True)
    exact = trace.rounding_range(decoder, "CAB", steps=2)
    monkeypatch.setattr(rounding, "MAX_COMBINATIONS", 1)
    outer = trace.rounding_range(decoder, "CAB", steps=2)
    assert (exact.method, outer.method) == ("exact", "outer bound")
    assert (
        outer.lower - 1e-12 <= exact.lower <= exact.recorded <= exact.upper <= outer.upper + 1e-12
    )


def test_many_actions_or_recurring_states_give_a_labelled_outer_bound():
    for shape in ({"actions": 26, "timed": True}, {"timed": False}):
        _, trace = random_trace(6, 0.125, **shape)
        assert trace.rounding_range("topp0.8", trace.mappings[1]).method == "outer bound"


@given(seeds, st.sampled_from(STANDARD))
def test_a_box_holds_the_policy_of_any_logits_inside_it(seed, decoder):
    rng = np.random.default_rng(seed)
    high = rng.integers(-4, 4, 5) / 4
    low = high - rng.choice([0, 0.25, np.inf], 5, p=[0.5, 0.3, 0.2])
    least, most = probability_box(Decoder.parse(decoder).steps, low, high, np.arange(5))
    for _ in range(20):
        policy = oracles.decode(decoder, np.maximum(high - rng.choice([0, 0.25, 9], 5), low))
        assert (least - 1e-12 <= policy).all()
        assert (policy <= most + 1e-12).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_rounding_matches_torch(dtype):
    torch = pytest.importorskip("torch")
    values = np.append(
        np.random.default_rng(0).normal(0, 20, 500).astype(np.float32), [0, 16.0625, -16.1875]
    )
    expected = torch.tensor(values).float().to(getattr(torch, dtype)).double().numpy()
    assert value_at(ordinal(values, dtype), dtype).tolist() == expected.tolist()


def test_unknown_labels_and_invalid_replies_are_bounded_not_guessed():
    hidden = Reading("", "logprobs", [-0.5, -1.5, -np.inf], ceilings=[-0.5, -1.5, -3])
    trace = make_trace("service", lambda count: hidden)
    bounds = trace.evaluate("raw", "ABC").expected_return
    for third in (-3, -5, -50):
        possible = make_trace("service", lambda count, z=third: [-0.5, -1.5, z]).evaluate(
            "raw", "ABC"
        )
        assert bounds.lower - 1e-12 <= possible.expected_return <= bounds.upper + 1e-12
    greedy = trace.evaluate("greedy", "ABC").expected_return
    assert bounds.lower < bounds.upper
    assert greedy.lower == greedy.upper

    invalid = make_trace(
        "service", lambda count: Reading("", "choice", [-np.inf] * 3, invalid=True)
    )
    anything = invalid.evaluate("greedy", "ABC").expected_return
    assert anything.lower < invalid.uniform_return < anything.upper == pytest.approx(0.98)
    assert "expected_return" not in invalid.sweep()
