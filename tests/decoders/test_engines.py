import numpy as np
import pytest

from pytest_decodeaudit import AuditError, Decoder, InputError
from pytest_decodeaudit.decoders.shipped import shipped

QWEN = {
    "do_sample": True,
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "repetition_penalty": 1.05,
}


def run(decoder, probs, **context):
    return Decoder.parse(decoder).probabilities(np.log(probs), **context)


@pytest.mark.parametrize(
    ("decoder", "probs", "expected"),
    [
        ("transformers:topk2+topp0.5", [0.4, 0.3, 0.2, 0.1], [1, 0, 0, 0]),
        ("vllm:topk2+topp0.5", [0.4, 0.3, 0.2, 0.1], [1, 0, 0, 0]),
        ("sglang:topk2+topp0.5", [0.4, 0.3, 0.2, 0.1], [4 / 7, 3 / 7, 0, 0]),
        ("transformers:temp0.5+topp0.75", [0.6, 0.3, 0.1], [1, 0, 0]),
        ("llama.cpp:temp0.5+topk0+topp0.75+minp0", [0.6, 0.3, 0.1], [0.8, 0.2, 0]),
        ("vllm:topp0.6", [0.6, 0.3, 0.1], [1, 0, 0]),
        ("sglang:topp0.6", [0.6, 0.3, 0.1], [2 / 3, 1 / 3, 0]),
        ("vllm:topp0.62+minp0.3", [0.6, 0.3, 0.1], [1, 0, 0]),
        ("transformers:topp0.62+minp0.3", [0.6, 0.3, 0.1], [2 / 3, 1 / 3, 0]),
        ("llama.cpp:temp1+topk2", [0.4, 0.3, 0.3], [4 / 7, 3 / 7, 0]),
        ("transformers:topp0.6", [0.4, 0.3, 0.3], [4 / 7, 0, 3 / 7]),
    ],
)
def test_order_and_boundaries(decoder, probs, expected):
    assert run(decoder, probs) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("engine", "kept"), [("transformers", 50), ("vllm", 200), ("sglang", 200), ("llama.cpp", 38)]
)
def test_hidden_defaults(engine, kept):
    assert np.count_nonzero(Decoder.for_engine(engine).probabilities(-np.arange(200) / 1e4)) == kept


def test_spellings_of_greedy_and_off():
    for decoder in ("vllm:temp0", "llama.cpp:temp0", "sglang:temp0", "transformers:greedy"):
        assert Decoder.parse(decoder).is_greedy
    for decoder in ("vllm:topk0", "vllm:topk-1", "sglang:topk-1", "transformers:topk0+topp1"):
        assert Decoder.parse(decoder).same_distribution(Decoder.parse("raw"))
    assert Decoder.parse("vllm:temp0.001").same_distribution(Decoder.parse("temp0.01"))


@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        ("transformers", {"temperature": 0}),
        ("transformers", {"top_k": -1}),
        ("transformers", {"presence_penalty": 1}),
        ("sglang", {"top_k": 0}),
        ("llama.cpp", {"mirostat": 2}),
        ("vllm", {"top_p": "0.9"}),
    ],
)
def test_what_an_engine_refuses_or_we_cannot_model(engine, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Decoder.for_engine(engine, **settings)


@pytest.mark.parametrize(
    ("engine", "choice"), [("transformers", 1), ("vllm", 1), ("llama.cpp", 1), ("sglang", 0)]
)
def test_an_inherited_penalty_counts_the_prompt_on_some_engines(engine, choice):
    decoder = Decoder.for_engine(engine, do_sample=False, repetition_penalty=1.1)
    assert decoder.probabilities([2, 1.9, -1], prompt_ids=[0, 0, 2]).argmax() == choice


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        ("vllm", [4 / 2, 4 / 2 - 0.5 * 2 - 0.25, -2 * 2, 1]),
        ("sglang", [4, (4 - 0.5 * 2 - 0.25) / 2, -2, 1]),
        # Token 0 has left the window, and token 2 fills 62 places of it.
        ("llama.cpp", [4, 4 / 2 - 0.5 * 2 - 0.25, -2 * 2 - 0.5 * 62 - 0.25, 1]),
    ],
)
def test_each_engines_history_and_order_of_penalties(engine, expected):
    decoder = Decoder.parse(f"{engine}:temp1+topk-1+topp1+minp0+rep2+freq0.5+pres0.25")
    found = decoder.probabilities([4, 4, -2, 1], prompt_ids=[0, *[2] * 70], output_ids=[1, 1])
    assert np.log(found / found[3]) + 1 == pytest.approx(expected)


def test_llama_cpp_draws_unmasked_first():
    found = run("llama.cpp:temp1+topk2+topp1+minp0", [0.4, 0.3, 0.2, 0.1], allowed=[1, 2])
    assert found == pytest.approx([0, 3 / 7 + 4 / 7 * 0.6, 4 / 7 * 0.4, 0])


@pytest.mark.parametrize(
    ("config", "engine", "expected"),
    [
        ({"eos_token_id": 2}, "transformers", "transformers:greedy"),
        (
            {"temperature": 0.6, "repetition_penalty": 1.1},
            "transformers",
            "transformers:greedy+rep1.1",
        ),
        ({"temperature": 0.6, "do_sample": False, "num_beams": 1}, "vllm", "vllm:temp0.6"),
        (QWEN, "llama.cpp", "llama.cpp:temp0.7+topk20+topp0.8+rep1.05"),
    ],
)
def test_shipped(config, engine, expected):
    assert shipped(config, engine) == Decoder.parse(expected)


@pytest.mark.parametrize(
    "setting", [{"num_beams": 4}, {"typical_p": 0.9}, {"mirostat": 2}, {"suppress_tokens": [0]}]
)
def test_shipped_never_ignores_a_setting(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        shipped(QWEN | setting, "transformers")


def test_transformers_preset_matches_the_processors_that_generate_builds(tiny_model):
    import torch
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    rng = np.random.default_rng(0)
    choices = {
        "temperature": [0.4, 0.9, 1.6],
        "top_k": [0, 3, 120],
        "top_p": [0.35, 0.8, 1.0],
        "min_p": [0.02, 0.3],
        "repetition_penalty": [0.8, 1.3],
    }
    for _ in range(120):
        settings = {
            name: rng.choice(values).item()
            for name, values in choices.items()
            if rng.random() < 0.6
        }
        network.lm_head.weight.data.normal_(0, 0.6)
        prompt = rng.integers(2, 261, 12).tolist()
        output = network.generate(
            torch.tensor([prompt]),
            do_sample=True,
            max_new_tokens=1,
            output_scores=True,
            output_logits=True,
            return_dict_in_generate=True,
            **settings,
        )
        ours = Decoder.for_engine("transformers", **settings).probabilities(
            output.logits[0][0], None, prompt
        )
        np.testing.assert_allclose(
            ours, output.scores[0][0].softmax(-1), atol=1e-5, err_msg=str(settings)
        )


def test_shipped_settings_are_read_as_each_engine_reads_them():
    config = {"temperature": 0.7, "presence_penalty": 0.5, "max_cache_len": 4096}
    assert shipped(config, "vllm") == Decoder.parse("vllm:temp0.7+pres0.5")
    with pytest.raises(AuditError, match="forced_eos_token_id"):
        shipped({"forced_eos_token_id": 0}, "transformers")
    assert shipped({"forced_eos_token_id": 0}, "vllm") == Decoder.parse("vllm:default")


@pytest.mark.parametrize(
    ("decoder", "refused"),
    [("vllm:temp3", True), ("sglang:rep3", True), ("vllm:temp2", False), ("temp3", False)],
)
def test_a_setting_that_its_engine_would_refuse_is_noted(decoder, refused):
    assert ("would refuse" in Decoder.parse(decoder).expansion) is refused
