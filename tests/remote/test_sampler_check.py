import math
from dataclasses import replace

import pytest

from pytest_decodeaudit import Decoder, EvidenceError, InputError, Model, draw_samples
from pytest_decodeaudit.commands.main import main
from pytest_decodeaudit.sampler_check import token_statistics as witnesses
from pytest_decodeaudit.store.files import Record
from pytest_decodeaudit.store.folder import Store
from tests import scripted
from tests.remote.mock_engine import PIECES, PROMPTS, WORDS, MockEngine, chats, next_chances


@pytest.fixture
def check(served, chain_model):
    def run(engine, claim="raw", prompts=PROMPTS, dialect="vllm", store=None, **limits):
        model = served(engine, dialect, reference=chain_model, store=store)
        return draw_samples(model, prompts, max_new_tokens=40).sampler_check(claim, **limits)

    return run


def changing(**fields):
    return MockEngine(edit=lambda request: request | fields)


def without(name):
    return lambda fields: {field: value for field, value in fields.items() if field != name}


def test_an_honest_server_passes_and_replays_with_no_server_and_no_model(
    check, tmp_path, monkeypatch
):
    found = check(MockEngine(), "temp0.7+topp0.9", chats(PROMPTS), store=tmp_path)
    assert (found.verdict, found.best_fit, found.draws % 32) == ("PASS", "temp0.7+topp0.9", 0)
    assert "not every fault" in str(found)
    monkeypatch.setattr("pytest_decodeaudit.models.backends.local.LocalBackend._load", None)
    offline = Store(tmp_path, offline=True)
    assert check(None, "temp0.7+topp0.9", chats(PROMPTS), store=offline) == found
    with pytest.raises(EvidenceError, match="without --audit-offline"):
        check(None, "temp0.7+topp0.9", chats(PROMPTS), store=offline, tolerance=0.005)


@pytest.mark.parametrize(
    ("claim", "fields", "fit"),
    [
        ("raw", {"top_k": 20}, "topk20"),
        ("raw", {"temperature": 0.6, "min_p": 0.15}, "temp0.6+minp0.15"),
        ("temp0.7+topp0.9", {"top_p": 1}, "temp0.7"),
        ("greedy", {"temperature": 1}, "raw"),
    ],
    ids=range(4),
)
def test_a_changed_setting_fails_and_is_found(check, claim, fields, fit):
    found = check(changing(**fields), claim)
    assert (found.verdict, found.best_fit, found.fits) == ("FAIL", fit, True)
    assert not found
    assert found.distance > 0.03
    assert found.first_refuted_at <= found.tokens


def test_a_greedy_server_passes_as_greedy_and_fails_as_anything_else(check):
    assert check(changing(temperature=0), "greedy").verdict == "PASS"
    found = check(changing(temperature=0), "temp0.7")
    assert (found.verdict, found.best_fit) == ("FAIL", "greedy")


def test_like_weights_fail_and_are_named_as_a_cause(check):
    found = check(MockEngine(noise=1), "temp0.7+topp0.8")
    assert found.verdict == "FAIL"
    assert "Other weights" in found.remedy


@pytest.mark.parametrize(("noise", "verdict"), [(0, "PASS"), (0.3, "INCONCLUSIVE")])
def test_weights_that_differ_by_the_servers_own_account_do_not_pass(check, noise, verdict):
    def with_log_probabilities(choice):
        ids, places = choice["token_ids"], [*WORDS, PIECES[1]]
        scores = [
            math.log(next_chances("raw", PIECES[before], noise)[places.index(PIECES[token])])
            for before, token in zip(choice["prompt_token_ids"][-1:] + ids, ids, strict=False)
        ]
        return choice | {"logprobs": {"token_logprobs": scores}}

    found = check(MockEngine(noise=noise, amend=with_log_probabilities), tolerance=0.06)
    assert (found.verdict, found.fits) == (verdict, noise == 0)


def test_log_probabilities_that_are_no_numbers_do_not_fit(check):
    def with_nans(choice):
        return choice | {"logprobs": {"token_logprobs": [math.nan] * len(choice["token_ids"])}}

    found = check(MockEngine(noise=0.3, amend=with_nans), tolerance=0.06)
    assert (found.verdict, found.fits) == ("INCONCLUSIVE", False)


def test_a_longer_prompt_than_its_ids_is_inconclusive(check):
    engine = MockEngine()
    found = check(lambda *asked: (200, engine(*asked)[1] | {"usage": {"prompt_tokens": 21}}))
    assert (found.verdict, "counts 21 tokens" in found.message) == ("INCONCLUSIVE", True)


def test_a_few_lost_draws_count_at_their_full_length(check):
    engine = MockEngine()

    def respond(path, request):
        status, reply = engine(path, request)
        reply["choices"][0]["finish_reason"] *= request["seed"] % 14 != 0
        return status, reply

    assert check(respond, max_tokens=8000).verdict == "INCONCLUSIVE"


def test_unlike_weights_fit_no_decoder(check):
    found = check(MockEngine(noise=50), "temp0.7+topp0.8")
    assert (found.verdict, found.fits) == ("FAIL", False)
    assert "the weights, template or tokenizer differ" in str(found)


def test_a_stop_token_that_is_left_out_is_still_scored(check):
    def amend(choice):
        return choice | {"token_ids": [token for token in choice["token_ids"] if token != 1]}

    told, untold = (
        check(engine, tolerance=0.06) for engine in (MockEngine(), MockEngine(amend=amend))
    )
    assert (untold.verdict, untold.tokens) == ("PASS", told.tokens)


def test_another_template_is_shown(check):
    found = check(MockEngine(amend=lambda c: c | {"prompt_token_ids": [9, *c["prompt_token_ids"]]}))
    assert found.verdict == "FAIL"
    assert "parts at token 1.\nserver (2 tokens): '<w7>" in found.message


def test_an_id_beyond_the_vocabulary_fails(check):
    found = check(MockEngine(amend=lambda choice: choice | {"token_ids": [500]}))
    assert (found.verdict, "The tokenizer differs" in found.message) == ("FAIL", True)


def test_without_ids_it_is_inconclusive_after_one_request(check):
    found = check(engine := MockEngine(amend=without("token_ids")))
    assert (found.verdict, len(engine.requests)) == ("INCONCLUSIVE", 1)
    assert "gives no token ids" in found.message


def test_ids_that_the_server_counted_and_did_not_list_lose_the_draw(check):
    engine = MockEngine()

    def respond(path, request):
        status, reply = engine(path, request)
        count = len(reply["choices"][0]["token_ids"]) + 2 * (request["seed"] % 4 == 0)
        return status, reply | {"usage": {"completion_tokens": count}}

    found = check(respond, tolerance=0.2, max_tokens=1400)
    assert (found.verdict, found.message[:14]) == ("INCONCLUSIVE", "Too many draws")


def test_few_tokens_or_part_of_a_round_cannot_pass(check):
    assert check(MockEngine(), max_tokens=300).verdict == "INCONCLUSIVE"
    found = check(MockEngine(), max_tokens=31, tolerance=0.7)
    assert (found.verdict, found.tokens) == ("INCONCLUSIVE", 31)
    assert "whole rounds" in found.remedy


def test_tokens_that_are_certain_prove_nothing(served, tmp_path):
    words = [f"w{number}" for number in range(13)]
    folder = scripted.build(tmp_path / "certain", scripted.says(*words))
    choice = {"text": "w", "finish_reason": "length", "token_ids": scripted.ids(folder, *words[1:])}
    model = served(lambda path, request: (200, {"choices": [choice]}))
    found = draw_samples(model, words[:1], max_new_tokens=12).sampler_check("raw", Model(folder))
    assert (found.verdict, "all but certain" in found.message) == ("INCONCLUSIVE", True)


@pytest.mark.parametrize("tolerance", [0.03, 0.5])
def test_a_server_that_repeats_itself_is_inconclusive(check, tolerance):
    found = check(changing(seed=7), tolerance=tolerance)
    assert (found.verdict, "repeats itself" in found.message) == ("INCONCLUSIVE", True)


def test_a_low_temperature_is_not_greedy_and_a_wider_margin_stands_only_offline(
    check, tmp_path, monkeypatch
):
    engine = changing(temperature=0.15)
    with monkeypatch.context() as patch:  # as release 0.2 scored tokens
        patch.setattr(witnesses, "is_beyond_rounding", lambda x: x < x.max(1, keepdims=True) - 0.5)
        assert check(engine, "greedy", store=tmp_path).verdict == "PASS"
    for path in tmp_path.rglob("witnesses-*"):
        replace(Record.read(path), provenance={}).write(path)
    replayed = check(None, "greedy", store=Store(tmp_path, offline=True))
    assert (replayed.verdict, "within 0.5 of" in str(replayed)) == ("PASS", True)
    for store in (tmp_path, Store(tmp_path, offline=True)):
        assert check(engine, "greedy", store=store).verdict == "FAIL"


def test_bad_arguments_are_named(served):
    samples = draw_samples(served(MockEngine()), PROMPTS)
    for options, message in (({}, "needs a local model"), ({"tolerance": 3}, "is a share")):
        with pytest.raises(InputError, match=message):
            samples.sampler_check("raw", **options)


@pytest.fixture
def probe(listen, chain_model, capsys, monkeypatch):
    monkeypatch.setattr("pytest_decodeaudit.commands.probe.PROMPTS", PROMPTS)

    def run(engine, *options):
        url = listen(engine).removesuffix("/v1")
        status = main(["probe", url, "--model", "m", "--reference", str(chain_model), *options])
        return status, capsys.readouterr().out

    return run


def test_the_probe_finds_the_defaults_behind_a_temperature(probe):
    status, text = probe(MockEngine("llama.cpp"), "--decoder", "temp0.7")
    fit = text.partition("The best fit is ")[2].partition(",")[0]
    assert status == 1
    assert Decoder.parse(fit).same_distribution(Decoder.parse("llama.cpp:temp0.7"))


def test_with_no_decoder_the_probe_sends_no_settings_and_reports(probe):
    status, text = probe(engine := MockEngine("llama.cpp"), "--text", "--max-tokens", "1000")
    assert status == 0
    assert "seems to run llama.cpp:temp0.8+topk40+topp0.95+minp0.05" in text
    assert not any("temperature" in request for request in engine.requests)


def test_the_probe_cannot_say_without_ids_enough_tokens_or_independent_draws(probe):
    assert probe(MockEngine(amend=without("token_ids")))[0] == 2
    assert probe(MockEngine(), "--max-tokens", "40")[0] == 2
    assert probe(changing(seed=7), "--max-tokens", "400")[0] == 2
