import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import Decoder, InputError
from pytest_decodeaudit.decoders.ranges import DecoderRange
from tests import oracles

steps = st.sampled_from(
    [
        "greedy",
        "temp0.5",
        "temp1.7",
        "topk1",
        "topk2",
        "topk9",
        "topp0.3",
        "topp0.5",
        "topp0.9",
        "minp0.2",
        "minp1",
    ]
)


@given(st.lists(steps, max_size=4), st.lists(st.integers(-8, 8), min_size=1, max_size=7))
def test_any_composition_follows_the_literal_rules(chain, quarters):
    decoder, logits = "+".join(chain) or "raw", [n / 4 for n in quarters]
    assert Decoder.parse(decoder).probabilities(logits) == pytest.approx(
        oracles.decode(decoder, logits), abs=1e-12
    )


@pytest.mark.parametrize(
    ("decoder", "probs", "expected"),
    [
        ("greedy", [0.2, 0.4, 0.4], [0, 1, 0]),
        ("topk2", [0.4, 0.3, 0.3], [0.4, 0.3, 0.3]),
        ("topp0.6", [0.4, 0.3, 0.3], [4 / 7, 3 / 7, 0]),
        ("topp0.9", [0.6, 0.3, 0.1], [2 / 3, 1 / 3, 0]),
        ("minp0.5", [0.6, 0.3, 0.1], [2 / 3, 1 / 3, 0]),
    ],
)
def test_ties_and_boundaries(decoder, probs, expected):
    assert Decoder.parse(decoder).probabilities(np.log(probs)) == pytest.approx(expected)


def test_the_mask_comes_first_and_batches_keep_their_shape():
    logits = np.broadcast_to(np.float32([9, 1, 0, -np.inf]), (2, 3, 4))
    found = Decoder.parse("topk1").probabilities(logits, allowed=[2, 1, 3])
    assert found.dtype == np.float64
    assert found.tolist() == [[[0, 1, 0, 0]] * 3] * 2


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        (" Temp0.70 + TOPP.9", "temp0.7+topp0.9"),
        ("minp0.00001", "minp1e-05"),
        ("vLLM:topp0.9+temp1", "vllm:temp1+topp0.9"),
    ],
)
def test_ids_have_one_spelling_which_parses(written, spelled):
    assert Decoder.parse(written).id == spelled
    assert Decoder.parse(spelled) == Decoder.parse(written)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "temp0",
        "temp-1",
        "topk0",
        "topk1.5",
        "topp1.1",
        "minp2",
        "beam4",
        "rep1.1",
        "tgi:temp1",
        "temp1e999",
    ],
)
def test_bad_ids_are_named(text):
    with pytest.raises(InputError, match=f"Decoder '{text}'"):
        Decoder.parse(text)


@pytest.mark.parametrize(
    "text", ["topp0.9..0.6", "temp0..1", "topp0.5..2", "topk1..2+topp0.1..0.2"]
)
def test_bad_ranges_are_refused(text):
    with pytest.raises(InputError):
        DecoderRange.parse(text)


@pytest.mark.parametrize(
    ("logits", "allowed"),
    [([0, np.nan], None), ([0, np.inf], None), ([0, 1], []), ([0, 1], [-1]), ([0, -np.inf], [1])],
)
def test_input_without_a_distribution_is_refused(logits, allowed):
    with pytest.raises(InputError):
        Decoder.parse("raw").probabilities(logits, allowed)
