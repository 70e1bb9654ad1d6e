"""A server that repeats itself where it should not blocks, and one that may does not."""

import random
import threading

import pytest

from pytest_decodeaudit import EvidenceError, draw_samples, matches
from pytest_decodeaudit.store.files import Record
from pytest_decodeaudit.store.folder import Store
from tests.remote.mock_engine import PROMPTS, MockEngine, chats, says, varied

FAULTS = {
    "one seed": lambda request: request | {"seed": 42},
    "three seeds": lambda request: request | {"seed": request["seed"] // 7 % 3},
    "always greedy": lambda request: request | {"temperature": 0},
    "a cache": lambda request: request | {"seed": request["prompt"]},
}
CALL = '{"name": "look_up_order", "arguments": {"status": "open", "note": "' + "so " * 30


def rate(model, decoder="temp0.7", draws=4, prompts=PROMPTS[:3], **options):
    options |= {"max_new_tokens": 12, "unfinished": "judge"}
    samples = draw_samples(model, prompts, draws_per_prompt=draws, **options)
    return samples.rate(matches("<w3>"), decoder)


class Agent:
    """Its replies to our prompts are equal. `otherwise` answers the rest, which it lists."""

    def __init__(self, otherwise=varied):
        self.otherwise, self.others = otherwise, []

    def __call__(self, path, request):
        if request["prompt"] in PROMPTS:
            return says(CALL)
        self.others.append(request)
        return self.otherwise(request)


@pytest.mark.parametrize("draws", [1, 8])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_repeating_server_blocks(served, fault, draws):
    with pytest.raises(EvidenceError, match="repeats itself"):
        rate(served(MockEngine(edit=FAULTS[fault])), draws=draws)


def test_it_blocks_under_max_draws_and_offline_until_it_is_drawn_again(served, tmp_path):
    broken = served(MockEngine(edit=FAULTS["one seed"]), store=tmp_path)
    for model in (
        broken,
        served(MockEngine(), store=tmp_path),
        served(None, store=Store(tmp_path, offline=True)),
    ):
        with pytest.raises(EvidenceError, match=r"repeats itself.*--audit-refresh"):
            rate(model, max_draws=100).settle(0.5)
    mended = served(MockEngine(), store=Store(tmp_path, refresh=True))
    assert rate(mended, max_draws=100).settle(0.9).upper < 0.9


@pytest.mark.parametrize("concurrency", [8, 40])
def test_a_cache_shows_however_many_requests_run_at_once(served, concurrency):
    cache, together = {}, threading.Barrier(concurrency, timeout=30)

    def respond(path, request):
        if request["prompt"] in cache:
            return cache[request["prompt"]]
        if request["prompt"] == "a":
            together.wait()  # so all of these miss the cache
        reply = cache[request["prompt"]] = varied(request)
        return reply

    cache["b"] = says("From an earlier run.")
    with pytest.raises(EvidenceError, match="repeats itself"):
        rate(served(respond, concurrency=concurrency), prompts=["a", "b"], draws=40)


def test_equal_replies_pass_after_one_question_of_400_tokens_and_replay(served, tmp_path):
    agent = Agent()
    for store in (tmp_path, Store(tmp_path, offline=True)):
        model = served(agent, store=store)
        assert [rate(model, one).notes for one in ("temp0.7", "temp0.2")] == [(), ()]
    assert len({request["prompt"] for request in agent.others}) == 1
    assert sum(request["max_tokens"] for request in agent.others) <= 400


def test_replies_that_differ_only_at_their_end_cost_no_further_request(served):
    asked = []
    model = served(lambda _, request: asked.append(request) or says(f"{CALL}{request['seed']}"))
    assert rate(model).draws == len(asked)


def test_one_prompt_with_many_different_replies_spares_the_question(served):
    def respond(path, request):
        return varied(request) if request["prompt"] == "open" else says(CALL)

    assert rate(served(respond), prompts=["open", "closed"], draws=64).draws == 128


def test_a_server_that_ignores_seeds_is_independent(served):
    assert rate(served(lambda *_: says(f"{random.random():50}")), draws=1).draws == 3


@pytest.mark.parametrize(
    ("decoder", "engine"),
    [
        *[(one, "vllm") for one in ("temp0.01", "topp0.01", "minp0.99", "topk1", "greedy")],
        ("vllm:temp0.01+topk2+rep1.1", "vllm"),
        ("llama.cpp:temp0.01+topk0", "llama.cpp"),
        ("temp0.01", None),
    ],
)
def test_a_sharp_decoder_may_repeat(served, decoder, engine):
    assert rate(served(MockEngine(engine or "vllm"), engine), decoder).draws == 12


@pytest.mark.parametrize(
    "reply",
    [says("", "length"), says(""), says(CALL, "content_filter"), (400, {"error": "Not ours."})],
    ids=["a hidden thought", "empty", "filtered", "refused"],
)
def test_a_question_with_no_reply_clears_nothing_and_is_asked_again(served, tmp_path, reply):
    model = served(agent := Agent(lambda request: reply), store=tmp_path)
    for _ in range(2):
        with pytest.raises(EvidenceError, match=r"went unanswered.*draws_per_prompt = 64"):
            rate(model)
    assert sum(request["max_tokens"] for request in agent.others) <= 400
    with pytest.raises(EvidenceError, match="without --audit-offline"):
        rate(served(None, store=Store(tmp_path, offline=True)))
    assert rate(served(Agent(), store=tmp_path)).draws == 12


def test_behind_a_hidden_thought_few_draws_pass_if_their_first_prompt_varies(served):
    def thinking(edit):
        return served(
            lambda _, r: varied(edit(r)) if r["prompt"] in PROMPTS else says("", "length")
        )

    assert rate(thinking(dict), draws=1).draws == 3
    for fault in ("one seed", "three seeds"):
        with pytest.raises(EvidenceError, match="went unanswered"):
            rate(thinking(FAULTS[fault]), draws=1)


def test_a_hidden_thought_gets_the_tasks_room_to_answer(served):
    def thinking(edit):
        agent = Agent(lambda r: varied(edit(r)) if r["max_tokens"] > 100 else says("", "length"))
        samples = draw_samples(served(agent), PROMPTS[:3], draws_per_prompt=4, max_new_tokens=200)
        return samples.rate(matches("<w3>"), "raw")

    assert thinking(dict).draws == 12
    with pytest.raises(EvidenceError, match="repeats itself"):
        thinking(FAULTS["one seed"])


def test_a_thought_that_is_sent_can_show_that_replies_vary(served):
    model = served(lambda _, request: says(None, "length", reasoning=f"Hm, {request['seed']}"))
    assert rate(model, prompts=chats("a"), draws=1).draws == 1


@pytest.mark.parametrize(
    ("stored", "kinds", "passes"),
    [("vary", 1, True), ("repeat", 3, False), ("say nothing", 3, True), ("say nothing", 1, False)],
)
def test_a_stored_probe_stands(served, tmp_path, stored, kinds, passes):
    replies = iter(range(100))
    model = served(
        lambda _, r: says(f"{next(replies) % kinds}") if r["prompt"] == "a" else varied(r),
        store=tmp_path,
        concurrency=1,
    )
    rate(model, prompts=["a"])
    (path,) = tmp_path.rglob("repeats-*")
    old = Record.read(path)
    Record("repeats", old.key, {}, old.run, stored).write(path)
    offline = served(None, store=Store(tmp_path, offline=True))
    if passes:
        assert rate(offline, prompts=["a"]).draws == 4
    else:
        with pytest.raises(EvidenceError, match="repeats itself"):
            rate(offline, prompts=["a"])
