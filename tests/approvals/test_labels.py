"""Labels are read as a template begins a reply, and as a server spells them."""

import math
import shutil

import numpy as np
import pytest

from pytest_decodeaudit import Decoder, Model, compare, load_trace, record_trace, rerun_trace
from pytest_decodeaudit.policy.task import PolicyTask, Preamble
from pytest_decodeaudit.store import formats
from tests import scripted, tiny
from tests.approvals.projects import Pick, listing
from tests.servers import serving

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ OPENING if m.role == 'assistant' }}{{ m.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.mark.parametrize("opening", ["", " ", "\n", "\n\n ", "<answer>"])
def test_labels_are_the_tokens_that_the_template_puts_in_a_reply(tmp_path, opening):
    folder = tiny.build(tmp_path)
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("OPENING", repr(opening)))
    trace = record_trace(folder, Pick())
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompt = trace.readings.prompts[0]
    start, chances = len(tokenizer.encode(prompt, add_special_tokens=False)), []
    for label in "AB":
        ids = torch.tensor(tokenizer.encode(prompt + opening + label, add_special_tokens=False))
        scores = network(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        chances.append(scores[start - 1 :].sum().exp().item())
    outcome = trace.evaluate("temp0.5", "AB")
    assert outcome.expected_return == pytest.approx(1 / (1 + (chances[1] / chances[0]) ** 2), 1e-3)
    assert outcome.mean_valid_action_mass == pytest.approx(sum(chances), rel=1e-3, abs=0)
    assert compare(rerun_trace(folder, trace), trace, atol=1e-4)


def served(*entries, store=None, sampled=None):
    pytest.importorskip("openai")
    with serving(lambda request: listing(*entries, sampled=sampled)) as url:
        return record_trace(Model("served", endpoint=url, revision="1", store=store), Pick())


def ceiling_of_b(trace):
    assert trace.readings.arrays["scores"][0, 1] == -math.inf
    return trace.readings.arrays["ceilings"][0, 1]


@pytest.mark.parametrize("second", ["A", " A", "A\n"])
def test_the_spellings_of_a_label_add_up(second):
    trace = served(("B", 0.4), ("A", 0.35), (second, 0.25))
    assert trace.evaluate("raw", "AB").expected_return == pytest.approx(0.6)


@pytest.mark.parametrize("decoder", ["greedy", "temp0.5", "topk2", "topp0.7", "minp0.7"])
def test_a_decoder_works_on_the_tokens_and_not_on_their_sum(decoder):
    trace = served(("B", 0.4), ("A", 0.35), (" A", 0.25))
    by_token = Decoder.parse(decoder).probabilities(np.log([0.4, 0.35, 0.25]))
    assert trace.evaluate(decoder, "AB").expected_return == pytest.approx(by_token[1:].sum())


@pytest.mark.parametrize("span", ["topk1..3", "topp0.3..0.99", "minp0.1..0.95"])
def test_a_range_does_too(span):
    found = served(("B", 0.4), ("A", 0.35), (" A", 0.25)).return_range(span, "AB")
    assert (found.lower, found.upper) == pytest.approx((0, 0.6))


@pytest.mark.parametrize("decoder", ["raw", "temp0.5", "greedy", "topk2"])
def test_bounds_hold_whatever_the_missing_label_had(decoder):
    bounds = served(("A", 0.35), (" A", 0.25), ("The", 0.2)).evaluate(decoder, "AB").expected_return
    for chance in (1e-9, 0.1, 0.2):
        truth = Decoder.parse(decoder).probabilities(np.log([0.35, 0.25, chance]))[:2].sum()
        assert bounds.lower - 1e-12 <= truth <= bounds.upper + 1e-12
    assert bounds.lower > 0.5


@pytest.mark.parametrize("nothing", [-9999, -3.4e38])
def test_a_label_listed_with_no_probability_is_unknown(nothing):
    assert ceiling_of_b(served(("A", -0.7), ("The", -1.0), ("B", nothing))) == -1.0


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_the_sampled_token_does_not_lower_the_ceiling(order):
    assert ceiling_of_b(served(*[("Rare", -10.03), ("A", -0.4)][::order], sampled="Rare")) == -0.4


def test_a_sampled_odd_spelling_does_not_stand_for_its_label():
    trace = served((" B", -10.03), ("A", -0.4), sampled=" B")
    assert trace.evaluate("raw", "AB").expected_return.lower < 0.69


@pytest.mark.parametrize(
    "start",
    [
        "{{ raise_exception('No system turn') if messages[0].role != 'system' }}",
        "{{ 'Go on. ' if add_generation_prompt }}",
    ],
)
def test_the_space_is_found_in_a_template_that_is_particular(tmp_path, start):
    folder = tiny.build(tmp_path)
    (folder / "chat_template.jinja").write_text(start + TEMPLATE.replace("OPENING", "' '"))
    trace = record_trace(folder, PolicyTask(Pick(), preamble=Preamble("Be brief.")))
    spaced = scripted.ids(folder, "\u0120A", "\u0120B")
    assert trace.readings.arrays["token_ids"][0].tolist() == spaced


def test_a_list_of_the_sampled_token_alone_bounds_the_others_by_what_is_left():
    assert ceiling_of_b(served(("A", 0.01), sampled="A")) == pytest.approx(math.log(0.99))


def test_a_version_1_trace_is_read_anew_from_its_exchanges_or_says_that_it_cannot_be(
    tmp_path, monkeypatch
):
    entries = ("B", 0.4), ("A", 0.35), (" A", 0.25)
    with monkeypatch.context() as old:
        old.setitem(formats.VERSIONS, "trace", 1)
        old.setattr("pytest_decodeaudit.models.backends.server._top_logprobs", first_two)
        path = served(*entries, store=tmp_path).origin.path
    assert load_trace(path).evaluate("raw", "AB").expected_return == pytest.approx(0.35 / 0.75)
    assert served(store=tmp_path).evaluate("raw", "AB").expected_return == pytest.approx(0.6)
    shutil.rmtree(tmp_path / "served" / "exchanges")
    assert "format version 1" in str(served(store=tmp_path).origin.notes)


def first_two(choice):
    return [
        (e["token"], e["logprob"]) for e in choice["logprobs"]["content"][0]["top_logprobs"][:2]
    ]


def test_an_odd_spelling_does_not_stand_for_a_label_with_a_space_either():
    from pytest_decodeaudit.models.backends.server import _logprob_reading

    reading = _logprob_reading("", [" A", " B"], [("B", -10.03), (" A", -0.4)], "B")
    assert reading.ceilings[1] > -0.4
