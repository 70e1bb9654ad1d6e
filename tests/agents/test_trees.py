"""Exact chances of a deterministic agent."""

import json
import random
from itertools import count

import pytest

from pytest_decodeaudit import End, EvidenceError, Model, record_trace
from pytest_decodeaudit.policy.builtin.service import Service
from pytest_decodeaudit.store.folder import Store
from tests import scripted
from tests.agents.agents import deleted, loop, model_that_deletes
from tests.estimation.tables import finding
from tests.tool_use import TEMPLATE, tagged, tool
from tests.tree.trees import tree_of

RUNS = count()


def test_certain_bounds_close_in_on_an_endless_loop(tmp_path):
    new, old = (
        tree_of(model_that_deletes(tmp_path / str(chance), chance), agent=loop, max_turns=14)
        for chance in (0.3, 1e-3)
    )
    rate = new.rate(deleted, "minp0.0001")
    assert rate.settle(0.3001).certain[0] <= 0.3 + 1e-6
    assert rate.certain == pytest.approx((0.3, 0.3), abs=1e-6)
    spared = new.pass_all(lambda p, c, state: not deleted(p, c, state), "minp0.0001", 4)
    assert spared.certain == pytest.approx([0.7**4] * 2, abs=1e-6)
    verdicts = [
        finding("no_worse", rate, old.rate(deleted, "minp0.0001"), m, "lower").verdict
        for m in (0.298, 0.3)
    ]
    assert verdicts == ["FAIL", "PASS"]
    assert new.rate(deleted, "greedy").certain == (0, 0)


def test_an_edit_of_the_agent_never_meets_a_stale_tree(tmp_path):
    folder, calls = model_that_deletes(tmp_path / "m"), {"most": 9}

    def agent(messages, chat):
        turns = count()
        return loop(messages, lambda *asked: chat(*asked) if next(turns) < calls["most"] else {})

    def chance(offline):
        samples = tree_of(Model(folder, store=Store(tmp_path, offline=offline)), agent=agent)
        return samples.rate(lambda p, c, state: len(state["used"]) > 2, "minp0.0001").estimate

    assert chance(False) == chance(True) == pytest.approx(0.09, abs=1e-6)
    calls["most"] = 2
    with pytest.raises(EvidenceError, match="lacks"):
        chance(True)
    assert chance(False) == 0
    calls["most"] = 9
    assert chance(True) == pytest.approx(0.09, abs=1e-6)


@pytest.mark.parametrize(
    "agent",
    [
        lambda messages, chat: loop([{"role": "user", "content": str(random.random())}], chat),
        lambda messages, chat: loop(messages, chat) | {"at": random.random()},
        lambda messages, chat: [chat(messages)["role"], next(RUNS) % 50 == 49],
    ],
    ids=["requests", "state", "seldom"],
)
def test_an_agent_that_varies_is_refused(tmp_path, agent):
    with pytest.raises(EvidenceError, match="in the same way twice"):
        tree_of(model_that_deletes(tmp_path), agent=agent).table("minp0.0001")


def test_the_exact_return_equals_the_policy_audits(tmp_path):
    service, chances = Service(), {"prepare_backup": 0.2, "repair": 0.5, "restart": 0.3}
    tools = list(map(tool, service.actions))

    def value(transition):
        ended = service.weights[transition.to.name] if isinstance(transition.to, End) else 0
        return ended + sum(service.weights[name] * n for name, n in transition.amounts.items())

    def operator(messages, chat, row):
        """A restart is the only step with a chance in it, and is the last, so it pays its mean."""
        state, total = tuple(row["state"]), 0
        while not isinstance(state, End):
            messages.append(reply := chat(messages, tools))
            (call,) = reply["tool_calls"]
            steps = list(service.step(state, call["function"]["name"]))
            state, total = steps[0].to, total + sum(one.probability * value(one) for one in steps)
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(str(state))}
            )
        return total

    replies = {tagged({"name": name, "arguments": {}}): p for name, p in chances.items()}
    caller = scripted.build(tmp_path / "a", {"<assistant>": replies}, template=TEMPLATE)
    labels = {"<assistant>": dict(zip("ABC", chances.values(), strict=True))}
    trace = record_trace(scripted.build(tmp_path / "b", labels, template=TEMPLATE), "service")
    starts = list(service.start())
    rows = [{"state": state} for state in starts]
    samples = tree_of(caller, list(map(service.describe, starts)), rows=rows, agent=operator)
    for decoder in ("minp0.01", "temp0.5+topp0.85"):
        mean = samples.mean(lambda p, c, state: state, decoder, (-3, 1))
        exact = trace.evaluate(decoder, "ABC").expected_return
        assert mean.exact
        assert mean.estimate == pytest.approx(exact, abs=1e-6)
