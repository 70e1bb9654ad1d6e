"""A server that repeats itself where it should not blocks, and one that may does not."""

import random
import time
from collections import defaultdict

import pytest

from pytest_decodeaudit import EvidenceError, draw_samples, matches
from pytest_decodeaudit.store.folder import Store
from tests.remote.mock_engine import PROMPTS, MockEngine, says, varied

FAULTS = {
    "one seed": lambda request: request | {"seed": 42},
    "sixteen seeds": lambda request: request | {"seed": request["seed"] // 7 % 16},
    "always greedy": lambda request: request | {"temperature": 0},
    "a cache": lambda request: request | {"seed": request["prompt"]},
}


def rate(model, decoder="temp0.7", draws=4, prompts=PROMPTS, **options):
    samples = draw_samples(model, prompts, draws_per_prompt=draws, max_new_tokens=12, **options)
    return samples.rate(matches("<w3>"), decoder)


def keyed(edit):
    """The mock reads any other text as one word, so its seed must tell open questions apart."""
    return lambda request: edit(request) | {"prompt": PROMPTS[len(request["prompt"]) % 7]}


@pytest.mark.parametrize("draws", [1, 8])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_repeating_server_blocks(served, fault, draws):
    with pytest.raises(EvidenceError, match="repeats itself"):
        rate(served(MockEngine(edit=keyed(FAULTS[fault]))), draws=draws)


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


def test_a_mended_server_does_not_vouch_for_its_earlier_copies(served, tmp_path):
    broken = served(lambda path, request: says("The same again. " * 9), store=tmp_path)
    draw_samples(broken, PROMPTS, ["temp0.7"], draws_per_prompt=4, max_new_tokens=12)
    with pytest.raises(EvidenceError, match="one long reply again and again"):
        rate(served(MockEngine(), store=tmp_path))


def test_a_cache_shows_however_many_requests_run_at_once(served):
    cache = {}

    def respond(path, request):
        if request["prompt"] in cache:
            return cache[request["prompt"]]
        time.sleep(0.1)
        reply = cache[request["prompt"]] = says(f"{request['seed']} is what I have to say to that.")
        return reply

    with pytest.raises(EvidenceError, match="repeats itself"):
        rate(served(respond, concurrency=64), prompts=["a"], draws=100)


def test_a_cache_of_the_audited_prompts_alone_blocks(served):
    model = served(lambda _, r: says("Always this. " * 9) if r["prompt"] in PROMPTS else varied(r))
    with pytest.raises(EvidenceError, match="add prompts whose replies are open"):
        rate(model)


def test_one_seed_blocks_though_rounding_parts_the_replies_late(served):
    def respond(path, request):
        is_ours = request["prompt"] in PROMPTS
        return says("Yes." if is_ours else f"{len(request['prompt'])} " * 60 + str(request["seed"]))

    with pytest.raises(EvidenceError, match="open questions got equal replies"):
        rate(served(respond))


def test_draws_that_plainly_vary_cost_no_further_request(served):
    engine = MockEngine(
        amend=lambda choice: choice | {"text": f"{choice['text']}{random.random()}"}
    )
    assert rate(served(engine)).draws == len(engine.requests)


def test_a_server_that_ignores_seeds_is_independent(served):
    assert (
        rate(served(MockEngine(edit=lambda request: request | {"seed": None})), draws=1).draws == 8
    )


@pytest.mark.parametrize("decoder", ["temp0.01", "topk1", "greedy"])
def test_a_sharp_decoder_may_repeat(served, decoder):
    assert rate(served(MockEngine(edit=keyed(dict))), decoder).draws == 32


def test_prompts_with_one_answer_may_repeat_and_replay_offline(served, tmp_path):
    engine = MockEngine()

    def respond(path, request):
        return says("Four.") if request["prompt"] == "2 + 2?" else engine(path, request)

    for store in (tmp_path, Store(tmp_path, offline=True)):
        assert rate(served(respond, store=store), prompts=["2 + 2?"], draws=40).upper < 0.1
    assert len(engine.requests) <= 96


def test_a_few_stock_replies_are_no_repetition(served):
    def respond(path, request):
        return says(
            random.Random(request["seed"]).choice("AB") + " is all that I am allowed to say." * 3
        )

    assert rate(served(respond)).draws == 32


def thinking_unseen(path, request):
    """It answers only with room for its thought, and to our prompts in a word."""
    if request["max_tokens"] < 200:
        return says("", "length")
    if request["prompt"] in PROMPTS:
        return says(random.Random(request["seed"]).choice(["Yes", "No"]))
    return says(f"{request['seed']} is what I have to say to that, all in all.")


def behind_a_cache(respond):
    """A prompt's first eight requests miss it, as when they arrive together."""
    seeds = defaultdict(list)

    def cached(path, request):
        seen = seeds[request["prompt"], request["max_tokens"]]
        seen.append(request["seed"])
        misses = request["prompt"] in PROMPTS and len(seen) <= 8
        return respond(path, request if misses else request | {"seed": seen[0]})

    return cached


def long_rate(model):
    samples = draw_samples(model, PROMPTS[:2], draws_per_prompt=40, max_new_tokens=300)
    return samples.rate(matches("Yes"), "temp1")


def test_a_hidden_thought_hides_no_cache(served):
    assert long_rate(served(thinking_unseen)).draws == 80
    with pytest.raises(EvidenceError, match="open questions got equal replies"):
        long_rate(served(behind_a_cache(thinking_unseen)))


def test_a_server_that_takes_no_open_question_hides_no_cache(served):
    def respond(path, request):
        return thinking_unseen(path, request) if request["prompt"] in PROMPTS else says("No.")

    with pytest.raises(EvidenceError, match="most draws repeat"):
        long_rate(served(behind_a_cache(respond)))


def test_long_replies_that_fail_do_not_clear_short_ones_that_repeat(served):
    def respond(path, request):
        if request["max_tokens"] > 100:
            return says("", "content_filter")
        return says(f"{len(request['prompt'])} is my one reply to this. " * 5)

    with pytest.raises(EvidenceError, match="open questions got equal replies"):
        rate(served(respond), "temp0.5")
