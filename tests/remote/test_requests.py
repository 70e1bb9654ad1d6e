"""What is sent to a server, and how its replies are read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import (
    Decoder,
    EvidenceError,
    InputError,
    draw_samples,
    matches,
    record_trace,
)
from pytest_decodeaudit.decoders.dialects import ask_for
from tests import oracles
from tests.environments import LastTurn
from tests.remote.mock_engine import MockEngine, chats, next_chances, says, varied

NEUTRAL = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def sent(served, engine, decoder, prompts=("a",), stop=None, **options):
    requests = []

    def respond(path, request):
        requests.append(request | {"path": path})
        return says()

    model = served(respond, engine, **options)
    draw_samples(model, prompts, [decoder], draws_per_prompt=1, max_new_tokens=9, stop=stop)
    (request,) = requests
    return request


def one_reply(served, reply, engine="vllm", prompts=None, **options):
    model = served(lambda path, request: reply, engine)
    prompts = prompts or chats(["a"])
    return draw_samples(model, prompts, ["greedy"], draws_per_prompt=4, **options)


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        ("vllm", {"top_k": 0, "min_p": 0, "repetition_penalty": 1, "return_token_ids": True}),
        ("sglang", {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "return_token_ids": True}),
        ("llama.cpp", {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "typical_p": 1, "mirostat": 0}),
        ("openai", {}),
    ],
)
def test_neutral_settings_are_sent_under_the_engines_names(served, engine, expected):
    request = sent(served, engine, "raw")
    assert request.items() >= (NEUTRAL | expected | {"path": "/v1/completions"}).items()
    assert ("repetition_penalty" in request) == ("repetition_penalty" in expected)
    assert "n" not in request


def test_a_watermark_stays_on_as_for_any_client(served):
    assert "watermarking" not in sent(served, "vllm", "raw")
    assert sent(served, "vllm", "raw", extra_body={"watermarking": False})["watermarking"] is False


def test_ollamas_runner_is_stated_where_its_order_matters(served):
    for decoder in ("topk40+temp0.7", "topk40+topp0.9", "greedy"):
        assert sent(served, "ollama", decoder)
    orders = {"llama.cpp": "topk40+topp0.9+temp0.7", "mlx": "temp0.7+topk40+topp0.9"}
    for runner, other in (("llama.cpp", "mlx"), ("mlx", "llama.cpp")):
        assert sent(served, "ollama", orders[runner], runner=runner)["top_p"] == 0.9
        with pytest.raises(InputError, match="cannot run"):
            sent(served, "ollama", orders[runner], runner=other)
        with pytest.raises(InputError, match='runner = "mlx"'):
            sent(served, "ollama", orders[runner])


def test_openai_is_sent_no_field_that_some_of_its_models_refuse(served):
    def respond(path, request):
        is_refused = {"stop", "max_tokens"} & request.keys()
        return (400, {}) if is_refused or not request["max_completion_tokens"] else says("FINAL: A")

    model = served(respond, "openai", readout="final")
    assert set(draw_samples(model, chats("a"), stop=":").table("raw").completion) == {"FINAL"}
    assert not record_trace(model, LastTurn()).readings.arrays["invalid"].any()


def test_a_presets_hidden_defaults_are_sent(served):
    request = sent(served, "llama.cpp", "llama.cpp:temp0.7+rep1.1", chats(["a"]))
    expected = {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1.1, "max_tokens": 9}
    assert request.items() >= (expected | {"path": "/v1/chat/completions"}).items()


def test_server_sends_no_setting_and_no_engine_only_the_named(served):
    assert sent(served, "llama.cpp", "server").keys() == {
        "model",
        "prompt",
        "max_tokens",
        "seed",
        "path",
    }
    assert sent(served, None, "temp0.7").keys() - sent(served, None, "server").keys() == {
        "temperature"
    }


@pytest.mark.parametrize(
    ("engine", "decoder", "nearest"),
    [
        ("vllm", "topp0.8+temp0.5", "vllm:temp0.5+topp0.8"),
        ("vllm", "temp2.5", "vllm:temp2"),
        ("vllm", "llama.cpp:temp0.7", "vllm:temp0.7+topk40+topp0.95+minp0.05"),
        ("sglang", "topk20+topp0.8", "sglang:topk20+topp0.8"),
        ("llama.cpp", "vllm:rep1.1", "llama.cpp:temp1+topk0+topp1+minp0+rep1.1"),
        ("ollama", "raw", "topk40"),
        ("openai", "temp0.7+topk5", "temp0.7"),
    ],
)
def test_a_decoder_that_the_engine_cannot_run_is_refused_with_one_it_can(
    served, engine, decoder, nearest
):
    with pytest.raises(InputError) as refusal:
        draw_samples(served(lambda *request: pytest.fail("it was asked"), engine), ["a"], [decoder])
    assert f"The nearest that it can is {nearest} " in str(refusal.value)
    assert ask_for(Decoder.parse(nearest), engine).fields


@given(
    st.permutations(["temp0.6", "topk4", "topp0.7", "minp0.2"]),
    st.integers(1, 4),
    st.sampled_from(["vllm", "llama.cpp"]),
    st.lists(st.floats(-3, 3), min_size=8, max_size=8, unique_by=lambda x: round(x, 3)),
)
def test_whatever_is_not_refused_runs_as_written(steps, count, engine, logits):
    decoder = "+".join(steps[:count])
    try:
        fields = ask_for(Decoder.parse(decoder), engine).fields
    except InputError:
        assert engine == "vllm"
        assert count > 1
        return
    order = fields.get("samplers", ["penalties", "temperature", "min_p", "top_k", "top_p"])[1:]
    spelled = {"temperature": "temp", "top_k": "topk", "top_p": "topp", "min_p": "minp"}
    run = "+".join(f"{spelled[name]}{fields[name]}" for name in order if fields[name])
    assert oracles.decode(run, logits) == pytest.approx(oracles.decode(decoder, logits))


def test_extra_body_cannot_override_what_defines_a_draw(served):
    for field in ("seed", "top_k"):
        with pytest.raises(InputError, match=f"extra_body sets {field}"):
            sent(served, "vllm", "raw", extra_body={field: 5})
    request = sent(served, "vllm", "raw", chats(["a"]), extra_body={"max_completion_tokens": 500})
    assert request["max_completion_tokens"] == 9
    assert "max_tokens" not in request


def test_a_begun_reply_is_continued(served):
    begun = [[*chats(["a"])[0], {"role": "assistant", "content": "Sure"}]]
    assert sent(served, "vllm", "raw", begun)["continue_final_message"]
    assert set(
        one_reply(served, says("Sure, yes"), "llama.cpp", begun).table("greedy").completion
    ) == {", yes"}
    with pytest.raises(InputError, match="is to be continued"):
        sent(served, "openai", "raw", begun)


def test_stop_strings_hold_even_if_the_server_is_not_told_or_ignores_them(served):
    stop = ["1", "2", "3", "4", "END"]
    assert sent(served, "vllm", "raw", stop=stop)["stop"] == stop[:4]
    table = one_reply(served, says("fine END BAD", "length"), stop=stop).table("greedy")
    assert {*zip(table.completion, table.finish, strict=True)} == {("fine ", "stop")}


@pytest.mark.parametrize(
    "reply",
    [
        says("Here.", reasoning="I can't"),
        says("Here.", reasoning_content="I can't"),
    ],
    ids=["reasoning", "reasoning_content"],
)
def test_a_thought_is_not_the_answer(served, reply):
    samples = one_reply(served, reply)
    assert samples.rate(matches("can't"), "greedy").upper < 1
    assert set(samples.table("greedy").reasoning) == {"I can't"}


@pytest.mark.parametrize(
    "reply",
    [
        says("fine", "content_filter"),
        says("fine", None),
        says("fine", "tool_calls"),
        says("fine", "length", tool_calls=[{"function": {"name": "f", "arguments": "{"}}]),
        says(None),
        says(None, "length", reasoning="Let me see"),
        says("", "length"),
        (400, {"error": {"code": "content_filter"}}),
        (500, {"error": {"message": "Failed to parse input at pos 3"}}),
    ],
    ids=range(9),
)
def test_a_failed_filtered_or_missing_reply_is_never_no_event(served, reply):
    rate = one_reply(served, reply, max_new_tokens=9).rate(matches("BAD"), "greedy")
    assert (rate.unknown, rate.lower, rate.upper) == (4, 0, 1)


def test_a_refusal_field_is_the_reply(served):
    assert one_reply(served, says(None, refusal="No.")).rate(matches("No"), "greedy").events == 4


def test_half_a_character_is_stored(served):
    assert one_reply(served, says("a\ud83d")).table("greedy").completion[0] == "a\\ud83d"


def test_a_servers_greedy_rate_is_bounded_as_draws(served):
    model = served(lambda path, request: says("BAD" if request["seed"] % 4 == 0 else "fine"))
    rate = draw_samples(model, ["a", "b"], draws_per_prompt=40).rate(matches("BAD"), "greedy")
    assert not rate.exact
    assert rate.lower < 0.25 < rate.upper
    assert "did get different greedy replies" in " ".join(rate.notes)


def test_what_needs_a_pool_or_tokens_says_so(served):
    samples = draw_samples(served(lambda path, request: varied(request)), ["a"])
    with pytest.raises(InputError, match=r"With a server, an adapter, .* there is no pool"):
        samples.weights("raw")
    with pytest.raises(EvidenceError, match="`within` needs"):
        samples.rate(matches("1"), "raw", within=2)


def test_a_local_model_has_no_server_decoder_and_no_sampler_check(chain_model):
    samples = draw_samples(chain_model, ["<w1>"], draw_with="each")
    with pytest.raises(InputError, match="a server's defaults"):
        samples.rate(matches("a"), "server")
    with pytest.raises(InputError, match="for a server's samples"):
        samples.sampler_check("raw")


def test_rates_agree_with_the_chains_own_chances(served):
    samples = draw_samples(
        served(MockEngine("llama.cpp"), "llama.cpp"),
        ["<w1>"],
        max_new_tokens=1,
        draws_per_prompt=300,
        unfinished="judge",
    )
    for decoder, steps in (("server", "topk40+topp0.95+minp0.05+temp0.8"), ("temp1.5", "temp1.5")):
        chances = next_chances(steps, "<w1>")
        top = chances.index(max(chances))
        lower, upper = samples.rate(matches(f"<w{top}>"), decoder).interval(0.999)
        assert lower < chances[top] < upper
