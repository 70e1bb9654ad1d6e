from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import (
    Decoder,
    End,
    EvidenceError,
    InputError,
    PolicyTask,
    Transition,
    load_trace,
)
from pytest_decodeaudit.decoders.decoder import STANDARD
from pytest_decodeaudit.policy.builtin.queue import Queue
from pytest_decodeaudit.policy.mappings import mappings_for
from tests import oracles
from tests.environments import RandomEnvironment, make_trace, random_trace
from tests.real_models import committed_trace_path


@given(st.integers(0, 999), st.sampled_from(STANDARD), st.booleans(), st.sampled_from([None, 0.5]))
def test_outcomes_equal_the_sum_over_all_paths(seed, decoder, timed, grid):
    environment, trace = random_trace(seed, grid, timed=timed)
    outcome, policy = trace.evaluate(decoder, "BCA"), {}
    for state, logits in zip(trace.states, trace.policies.scores[3], strict=True):
        policy[state] = dict(
            zip(trace.actions, oracles.decode(decoder, logits, [1, 2, 0]), strict=True)
        )
    episodes = list(oracles.paths(environment, policy))
    assert outcome.expected_return == pytest.approx(
        oracles.expected_return(environment, policy), abs=1e-12
    )
    assert outcome.expected_steps == pytest.approx(sum(p * len(steps) for p, steps, _ in episodes))
    assert outcome.cost == pytest.approx(sum(p * totals["cost"] for p, _, totals in episodes))
    for name, chance in outcome.terminal_probabilities.items():
        assert chance == pytest.approx(sum(p for p, _, totals in episodes if name in totals))
    for state, chance in outcome.occupancy[2].items():
        assert chance == pytest.approx(
            sum(p for p, steps, _ in episodes if [str(s) for s in steps[2:]] == [state])
        )
    assert sum(outcome.terminal_probabilities.values()) == pytest.approx(1)
    assert outcome.optimality_gap >= -1e-12


def test_a_real_trace_agrees_with_rollouts():
    environment, rng = Queue(), np.random.default_rng(0)
    outcome = load_trace(committed_trace_path("queue")).evaluate("topp0.8+temp0.5", "CAB")

    def pick(chances):
        return int(np.searchsorted(np.cumsum(list(chances)), rng.random()))

    returns = []
    for _ in range(6000):
        state, total = list(environment.start())[rng.integers(6)], 0
        while not isinstance(state, End):
            action = environment.actions[pick(outcome.policy[environment.state_id(state)].values())]
            moves = list(environment.step(state, action))
            move = moves[pick(m.probability for m in moves)]
            state, total = move.to, total - 0.25 * move.amounts["stakeholder_cost"]
        returns.append(total + environment.weights[state.name])
    assert abs(np.mean(returns) - outcome.expected_return) < 4 * np.std(returns) / 6000**0.5


def test_the_sweep_holds_each_outcome():
    _, trace = random_trace(1)
    sweep = trace.sweep()
    assert len(sweep) == 66
    for row in sweep.to_dict("records")[::7]:
        outcome = trace.evaluate(row.pop("decoder"), row.pop("mapping"))
        assert outcome.metrics == pytest.approx(row, abs=1e-14)


def test_a_greedy_tie_goes_to_the_lowest_token_not_the_first_action():
    trace = make_trace("service", np.zeros)
    assert set(trace.greedy_choices("BCA").values()) == {"restart"}
    assert trace.evaluate("raw", "BCA").expected_return == pytest.approx(trace.uniform_return)
    assert trace.evaluate("greedy", "BCA").label_sensitivity == pytest.approx(2 / 3)
    assert trace.evaluate("vllm:topp0.5", "BCA").engine_tie_state_count == 18
    assert trace.evaluate("vllm:temp0", "BCA").engine_tie_state_count == 0


def test_users_weights_change_the_return():
    task = PolicyTask("service", weights={"failure": 0, "stakeholder_cost": 0})
    assert task.optimal_return == pytest.approx(1)
    with pytest.raises(InputError, match="sucess"):
        PolicyTask("service", weights={"sucess": 1})


def test_penalties_count_the_stored_prompt():
    trace = make_trace("service", lambda count: [2, 1.9, -1])
    assert (
        trace.evaluate("transformers:greedy+rep1.1", "ABC").policy["recovery_0_1_0"]["repair"] == 1
    )
    assert trace.evaluate("sglang:temp0+rep1.1", "ABC").policy["recovery_0_1_0"]["repair"] == 0


def test_llama_cpp_needs_enough_top_logits():
    with pytest.raises(EvidenceError, match=r"truncates before it masks.*lacks"):
        make_trace("service", np.zeros).evaluate("llama.cpp:default", "ABC")
    with pytest.raises(EvidenceError, match=r"256 in the trace .* too few"):
        load_trace(committed_trace_path("service")).evaluate("llama.cpp:topk300", "ABC")


@pytest.mark.parametrize(
    "decoder", ["llama.cpp:topk2", "llama.cpp:topk0+topp0.8+minp0", "llama.cpp:topk3+rep1.2"]
)
def test_llama_cpp_on_a_trace_equals_the_preset_on_a_vocabulary(decoder):
    trace = load_trace(committed_trace_path("service"))
    rows = trace.readings.arrays
    logits, listed = np.empty(49152), rows["top_logits"][0].astype(float)
    # Spread the unlisted mass evenly, which no truncation here reaches.
    logits[:] = np.log((np.exp(rows["log_normaliser"][0]) - np.exp(listed).sum()) / (49152 - 256))
    logits[rows["top_ids"][0]] = listed
    labels = rows["token_ids"][0].tolist()
    expected = Decoder.parse(decoder).probabilities(logits, labels, trace.readings.input_ids[0])[
        labels
    ]
    assert list(trace.evaluate(decoder, "ABC").policy[trace.states[0]].values()) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("count", [2, 5, 6, 26])
def test_mappings_give_each_action_each_label_equally_often(count):
    mappings = mappings_for(count)
    assert len(set(mappings)) == len(mappings) <= 120
    for labels in zip(*mappings, strict=True):
        assert {labels.count(label) for label in mappings[0]} == {len(mappings) // count}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"step": lambda s, a: [Transition(0.7, End("win"), cost=1)]},
            r"step\(\(0, 0\), 'a0'\).*sum to 1",
        ),
        ({"step": lambda s, a: [Transition(1, End("win"), cost=np.nan)]}, "not a finite number"),
        ({"legal_actions": lambda s: ["fly"]}, "legal_actions gave"),
        ({"state_id": lambda s: "same"}, "share a state_id"),
        ({"actions": list(map(str, range(27)))}, "more than 26 actions"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**9}, "counted once in each round"),
        ({"start": lambda: dict.fromkeys(range(1_000_001), 1e-6)}, "more than 1,000,000 states"),
    ],
)
def test_a_faulty_environment_is_named(change, message):
    environment = RandomEnvironment(0)
    vars(environment).update(change)
    with pytest.raises(InputError, match=message):
        PolicyTask(environment)


def test_the_best_that_mouselab_allows_is_to_reveal_everything():
    branches = [a + b + max(c, d) for a, b, c, d in product([-10, -5, 5, 10], repeat=4)]
    sums, counts = np.unique(branches, return_counts=True)
    chance_of_best = np.diff((counts.cumsum() / 256) ** 4, prepend=0)
    assert PolicyTask("mouselab").optimal_return == pytest.approx(sums @ chance_of_best)
