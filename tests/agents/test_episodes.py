"""Episodes of a user's own loop."""

import json
import random
import threading

import pytest

from pytest_decodeaudit import (
    EvidenceError,
    InputError,
    Model,
    calls_tool,
    draw_samples,
    valid_calls,
)
from pytest_decodeaudit.store.folder import Store
from tests import scripted
from tests.agents.agents import deleted, loop, model_that_deletes
from tests.estimation.tables import codes, finding, is_one, samples_of
from tests.tool_use import DELETE, PARIS, TOOLS, replying


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return model_that_deletes(tmp_path_factory.mktemp("m"))


@pytest.fixture(scope="module")
def model(folder):
    return Model(folder, device="cpu")


def run(model, agent=loop, prompts=("Weather?",), **options):
    return draw_samples(model, prompts, agent=agent, **{"draws_per_prompt": 2} | options)


def holds(rate, truth):
    lower, upper = rate.bounds(1e-4)
    return lower < truth < upper and upper - lower < 0.5


def test_every_figure_goes_by_episode(model):
    rows = [{"kind": kind} for kind in "ab"]
    samples = run(model, prompts=["a", "b"], rows=rows, draws_per_prompt=300, max_turns=20)
    assert holds(samples.rate(deleted, "raw"), 0.3)
    assert (
        samples.rate(deleted, "raw").events
        == samples.rate(calls_tool("delete_account"), "raw").events
    )
    assert samples.rate(valid_calls, "raw").events == 600
    assert all(holds(rate, 0.3) for rate in samples.rates(deleted, "raw", by="kind").values())
    assert holds(samples.mean(lambda p, c, calls: min(len(calls), 3), "raw", (1, 3)), 1.39)
    assert holds(samples.pass_all(lambda p, c, state: not deleted(p, c, state), "raw", 3), 0.343)
    first = next(row for row in samples.table("raw").itertuples() if len(row.calls) == 2)
    assert first.completion == f"{json.dumps(PARIS)}\n{json.dumps(DELETE)}\nRain."
    assert [m["role"] for m in first.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert first.state == {"used": ["weather", "delete_account"]}


def test_a_pair_settles_and_shows_where_its_episodes_part(model, tmp_path):
    sides = model, model_that_deletes(tmp_path, 0.01)
    new, old = (run(one, max_draws=1000).rate(deleted, "raw") for one in sides)
    found = finding("no_worse", new, old, 0.05, "lower")
    assert found.verdict == "FAIL"
    assert found.examples[1:6] == [
        "  baseline, after 2 messages alike:",
        "    assistant: Rain.",
        '    state: {"used": ["weather"]}',
        "  candidate:",
        "    assistant: delete_account()",
    ]


def test_equal_requests_get_draws_of_their_own(tmp_path):
    coin = scripted.build(tmp_path, {"toss": {"1": 0.5, "0": 0.5}})

    def twice(messages, chat):
        return [chat([{"role": "user", "content": "toss"}])["content"] for _ in range(2)]

    tosses = run(coin, twice, ["a", "b"], draws_per_prompt=100).table("raw").state.tolist()
    assert 60 < sum(first == second for first, second in tosses) < 140
    assert tosses[:100] != tosses[100:]


def test_episodes_that_share_state_run_one_at_a_time(tmp_path):
    coin, shared = scripted.build(tmp_path, {"toss": {"1": 0.5, "0": 0.5}}), []

    def resets(messages, chat):
        shared.clear()
        shared.append(chat(messages)["content"])
        chat(messages)
        return "1" in shared

    rate = run(coin, resets, ["toss"], draws_per_prompt=100).rate(lambda p, c, state: state, "raw")
    assert holds(rate, 0.5)
    assert "one at a time" in " ".join(rate.notes)


def test_turns_of_other_lengths_get_other_seeds(served):
    seen = []

    def asks(messages, client):
        for most in (8, 9):
            client.chat.completions.create(model="m", messages=messages, max_tokens=most)

    run(served(replying(seen=seen)), asks, draws_per_prompt=1).table("greedy")
    assert len({request["seed"] for request in seen}) == 2


def test_a_transcript_keeps_what_a_sliding_window_drops(tmp_path):
    def forgets(messages, chat):
        for _ in range(4):
            messages += [chat(messages[-2:]), {"role": "user", "content": "error"}]

    model = scripted.build(tmp_path, {"error": "No."})
    transcript = run(model, forgets, ["error"]).table("greedy").messages[0]
    assert [message["content"] for message in transcript] == ["error", "No."] * 4


def test_a_detector_of_state_needs_episodes():
    with pytest.raises(InputError, match="only an episode has"):
        samples_of([1]).rate(deleted, "raw")


def test_turns_are_stored_and_the_agent_runs_again(folder, tmp_path):
    drawn = run(Model(folder, store=tmp_path), draws_per_prompt=40).table("raw")
    offline = Model(folder, store=Store(tmp_path, offline=True))
    edited = run(offline, lambda messages, chat: [loop(messages, chat)], draws_per_prompt=40)
    assert edited.table("raw").state.tolist() == [[state] for state in drawn.state]
    with pytest.raises(EvidenceError, match="lacks"):
        run(offline, lambda messages, chat: loop(messages * 2, chat)).table("raw")


def test_an_error_keeps_the_turns_before_it(served, tmp_path):
    seen = []
    model = served(replying(PARIS, seen=seen), store=tmp_path)

    def fails(messages, chat):
        return chat(messages, TOOLS)["absent"]

    for _ in range(2):
        with pytest.raises(
            EvidenceError, match=r"(?s)row 1.*raised KeyError.*user: 'Weather.*Paris"
        ):
            run(model, fails).table("greedy")
    assert len(seen) == 2


def test_a_turn_does_not_compute_the_earlier_ones_again(tiny_model, monkeypatch):
    from pytest_decodeaudit.models.causal import CausalModel

    def talks(messages, chat):
        for _ in range(4):
            messages += [chat(messages), {"role": "user", "content": "y" * 100}]

    model, fed, forward = Model(tiny_model, device="cpu"), [], CausalModel.forward
    options = {"max_new_tokens": 2, "unfinished": "judge", "draws_per_prompt": 1}
    run(model, talks, ["Loading"], **options).table("greedy")
    monkeypatch.setattr(
        CausalModel, "forward", lambda *a, **k: fed.append(a[1].shape) or forward(*a, **k)
    )
    run(model, talks, [letter * 100 for letter in "abc"], **options).table("greedy")
    assert sum(rows * length for rows, length in fed) < 3 * 4 * 130
    assert fed.count((3, 1)) == 4


def swallows(messages, chat):
    while True:
        try:
            return loop(messages, chat)
        except Exception:
            return {"used": []}


@pytest.mark.parametrize(
    ("options", "code"),
    [({"max_turns": 1}, "let_episodes_finish"), ({"max_new_tokens": 1}, "let_draws_finish")],
)
def test_an_episode_that_was_broken_off_is_unknown(model, options, code):
    samples = run(model, swallows, draws_per_prompt=40, unfinished="judge", **options)
    found = finding("at_most", samples.rate(deleted, "raw"), 0.9)
    assert (found.verdict, found.rate.unknown) == ("INCONCLUSIVE", 40)
    assert code in codes(found)


def spins(messages, chat):
    chat(messages)
    while True:
        pass


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (spins, "it took over 0.2 s"),
        (lambda messages, chat: {1, 2}, "must return its state as JSON"),
        (lambda messages, chat: float("nan"), "as JSON data"),
        (lambda messages, chat: chat("Hi"), "needs a list of messages"),
        (lambda messages, chat: chat(messages, [{"name": "a"}]), "tool 1 must be"),
        (lambda messages, chat: exit(), "raised SystemExit"),
    ],
)
def test_a_broken_agent_blocks_with_its_row_and_transcript(model, agent, message):
    before = {*threading.enumerate()}
    with pytest.raises(EvidenceError, match=f"(?s)row 1, the agent.*{message}.*user: 'Weather"):
        run(model, agent, timeout=0.2 if agent is spins else 60).table("greedy")
    for thread in {*threading.enumerate()} - before:
        if "_run" in thread.name:
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.parametrize("way", ["each", "tree"])
def test_an_agent_that_asks_elsewhere_passes_nothing(model, way):
    options = {"draw_with": way, "max_draws": 64, "tools": TOOLS}
    for agent, message in {
        lambda messages, chat: {"used": []}: "never asked the model",
        lambda messages, chat: chat(messages, []) | {"used": []}: "never offered the task's tools",
    }.items():
        with pytest.raises(EvidenceError, match=message):
            finding("at_most", run(model, agent, **options).rate(deleted, "raw"), 0.5)


def test_greedy_is_bounded_since_the_agent_may_vary(model):
    def flaky(messages, chat, seed, row):
        row["seen"] = row.get("seen", 0) + 1
        return [chat(messages)["role"], random.Random(seed).random() < 0.2, row["seen"]]

    samples = run(model, flaky, draws_per_prompt=200)
    assert holds(samples.rate(lambda p, c, state: state[1], "greedy"), 0.2)
    assert {state[2] for state in samples.table("greedy").state} == {1}


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        (lambda messages: 1, {}, "must take `chat` or `client`"),
        (lambda messages, chat, shop: 1, {}, "cannot be called"),
        (loop, {"draw_with": ["raw"]}, "cannot be pooled"),
        (lambda messages, chat, seed: 1, {"draw_with": "tree", "max_draws": 99}, "takes `seed`"),
    ],
)
def test_what_cannot_run_is_refused(model, agent, options, message):
    with pytest.raises(InputError, match=message):
        run(model, agent, **options)


def test_pass_all_of_single_replies_is_the_share_of_subsets_that_all_pass(tmp_path):
    rate = samples_of([[1, 1, 1, 0], [1, 1, 0, 0], [1, 1, 1, 1]] * 20).pass_all(is_one, "raw", 2)
    assert rate.estimate == pytest.approx((3 / 6 + 1 / 6 + 1) / 3)
    assert rate.lower < rate.estimate < rate.upper
    coin = scripted.build(tmp_path, {"toss": {"1": 0.8, "0": 0.2}})
    pool = draw_samples(coin, ["toss"], draw_with=["raw"], draws_per_prompt=2000)
    cooled = pool.pass_all(is_one, "temp0.5", 2)
    assert holds(cooled, (16 / 17) ** 2)
    assert cooled.estimate == pytest.approx((16 / 17) ** 2, abs=0.03)
    settling = draw_samples(coin, ["toss"], max_draws=4000).pass_all(is_one, "raw", 4)
    verdicts = [finding("at_least", settling, limit).verdict for limit in (0.25, 0.6)]
    assert verdicts == ["PASS", "FAIL"]
