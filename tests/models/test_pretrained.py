"""A few checks on real models, which download on first use."""

import numpy as np
import pytest

from pytest_decodeaudit import (
    Decoder,
    compare,
    draw_samples,
    load_trace,
    record_trace,
    score_tokens,
)
from tests.environments import LastTurn
from tests.real_models import DATA, committed_trace_path, distilgpt2, loaded, smol

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model():
    return smol()


def test_a_new_recording_reproduces_the_committed_logits_and_the_plain_mode(model):
    trace = record_trace(model, LastTurn())
    assert compare(trace, load_trace(committed_trace_path("service")), atol=1e-3, shorter=True)
    assert compare(trace, load_trace(DATA / "drift" / "float32-plain.safetensors"), atol=1e-3)
    tree = loaded(model).labels.tree
    plain = tree.plain(trace.readings.input_ids[-1])[0, trace.readings.arrays["token_ids"][-1]]
    assert trace.readings.arrays["scores"][-1] == pytest.approx(plain.numpy(), abs=1e-4)


def test_no_hidden_top_k(model):
    prompt, reader = "My favourite animal is the", loaded(model).labels
    logits = reader.tree.plain(reader.model.prompter.encode(prompt, False))[0]
    raw, default = (
        d.probabilities(logits) for d in (Decoder.parse("raw"), Decoder.for_engine("transformers"))
    )
    assert (np.count_nonzero(raw), np.count_nonzero(default)) == (49152, 50)
    assert raw[default > 0].sum() == pytest.approx(0.5995, abs=1e-4)
    drawn = draw_samples(
        model, [prompt], draws_per_prompt=1000, max_new_tokens=1
    ).draws.tokens.ids()[:, 0]
    assert (default[drawn] > 0).mean() == pytest.approx(0.5995, abs=0.05)


def test_labels_are_resolved_in_context_and_pad_ids_in_the_prompt_are_attended(model):
    reader = loaded(model).labels
    question = "Which is a fruit? A. apple B. rock C. car. Answer with one letter."
    text = reader.model.prompter.render([{"role": "user", "content": question}])
    (reading,) = reader.read_rendered([text], [["A", "B", "C"]], True)
    assert reading.token_ids == [49, 50, 51]
    assert reading.input_ids.count(reader.model.tokenizer.pad_token_id) == 2
    chances = np.exp(np.array(reading.scores) - reading.vocabulary["log_normaliser"])
    assert chances == pytest.approx([0.7075, 0.0564, 0.0415], abs=1e-4)


def test_sampled_ids_are_scored_as_they_are(model):
    causal = loaded(model).causal
    assert causal.tokenizer.decode([255, 31394]) == "hello"
    split, whole = score_tokens(
        model, "She said", [[255, 31394], causal.prompter.encode("hello", True)], "raw"
    )
    steps = causal.network(
        torch.tensor([[*causal.prompter.encode("She said", False), 255]])
    ).logits[0, -2:]
    assert split == pytest.approx(steps.log_softmax(-1)[[0, 1], [255, 31394]].numpy(), abs=1e-3)
    assert len(whole) == 1


def test_learned_positions_survive_batching_and_shared_prefixes():
    gpt2 = distilgpt2()
    reader = loaded(gpt2).labels
    assert reader.model.prompter.encode("The capital of France is", False) == [
        464,
        3139,
        286,
        4881,
        318,
    ]
    short, _ = score_tokens(
        gpt2, "The capital of France is", [[6342], [257, 1748, 326, 318]], "raw"
    )
    assert short == pytest.approx([-5.89128], abs=1e-4)
    trace = record_trace(gpt2, LastTurn())
    assert trace.provenance["batching"] == "prefix tree"
    for row in (0, 9, 17):
        plain = reader.tree.plain(trace.readings.input_ids[row])[
            0, trace.readings.arrays["token_ids"][row]
        ]
        assert trace.readings.arrays["scores"][row] == pytest.approx(plain.numpy(), abs=1e-4)
