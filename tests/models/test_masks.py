"""Local draws under a `response_format`, against xgrammar's own processor for transformers."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from pytest_decodeaudit import Decoder, EvidenceError, InputError, Model, draw_samples, fits_schema
from pytest_decodeaudit.store.folder import Store
from tests import tiny

xgrammar = pytest.importorskip("xgrammar")
import torch  # noqa: E402
import transformers  # noqa: E402
from xgrammar.contrib.hf import LogitsProcessor  # noqa: E402
from xgrammar.testing import _is_grammar_accept_string as accepts  # noqa: E402

WORDS = {"enum": ["a", "ab", "b", "ba", "c", 1, 12, True, None]}
PROMPT = "Say"


@pytest.fixture(scope="module")
def theirs(tiny_model):
    """Every reply that a schema allows, with its chance under a decoder."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    prompt = tokenizer(PROMPT)["input_ids"]

    def chances(schema, decoder, tokens=()):
        if tokens[-1:] == (tiny.EOS,):
            return Counter({tokenizer.decode(tokens[:-1]): 1.0})
        processor = LogitsProcessor(compiler.compile_json_schema(json.dumps(schema)))
        ids = torch.tensor([[*prompt, *tokens]])
        for at, logits in enumerate(network(ids).logits[0, len(prompt) - 1 :], len(prompt)):
            masked = processor(ids[:, :at], logits[None].clone())
        found = Counter()
        step = Decoder.parse(decoder).probabilities(masked[0].double().numpy())
        for token in np.flatnonzero(step).tolist():
            later = chances(schema, decoder, (*tokens, token))
            found.update({text: step[token] * chance for text, chance in later.items()})
        return found

    return chances


def draw(model, schema=WORDS, **options):
    options = {"draw_with": "each", "draws_per_prompt": 2000, "max_new_tokens": 8} | options
    return draw_samples(model, [PROMPT], response_format=schema, **options)


@pytest.mark.parametrize("decoder", ["raw", "temp1.5+topp0.9", "topk2", "temp2+topk50+minp0.1"])
def test_frequencies_are_those_of_the_mask_before_the_decoder(tiny_model, theirs, decoder):
    exact, counts = theirs(WORDS, decoder), Counter(draw(tiny_model).table(decoder).completion)
    assert counts.keys() <= exact.keys()
    common = [text for text in exact if exact[text] > 0.005]
    observed, expected = np.array([[counts[t], exact[t]] for t in common]).T
    assert len(common) > 1
    assert chisquare(observed, expected / expected.sum() * observed.sum()).pvalue > 1e-4


def test_greedy_is_generates_under_their_processor(tiny_model, theirs):
    assert {*draw(tiny_model).table("greedy").completion} == theirs(WORDS, "greedy").keys()


@pytest.mark.parametrize("while_drawing", [True, False], ids=["drawn", "rescored"])
def test_weights_are_ratios_of_masked_chances(tiny_model, theirs, while_drawing):
    targets = ["temp0.7", "temp1.5+topp0.9"]
    options = {"decoders": targets * while_drawing, "draw_with": ["temp1.5"]}
    pool = draw(tiny_model, draws_per_prompt=100, **options)
    drawn = theirs(WORDS, "temp1.5")
    for target in targets:
        exact = theirs(WORDS, target)
        expected = [exact[text] / drawn[text] for _, text in pool.completions]
        assert pool.weights(target).values == pytest.approx(expected, rel=1e-3)
        assert pool.weights(target).supported


def test_each_row_has_its_own_mask_or_none(tiny_model):
    formats = [{"const": "x"}, None, {"type": "json_object"}, {"type": "text"}]
    rows = [{"response_format": one} for one in formats]
    samples = draw_samples(
        tiny_model, [PROMPT] * 4, rows=rows, draw_with="each", draws_per_prompt=5
    )
    replies = samples.table("raw").groupby("id").completion.agg(list)
    assert replies[1] == ['"x"'] * 5
    assert all(text.startswith("{") for text in replies[3])
    assert not any(text.startswith(("{", '"x')) for text in replies[2] + replies[4])


def test_a_mask_that_leaves_few_tokens_is_decided_without_the_whole_vocabulary(
    tiny_model, monkeypatch
):
    from pytest_decodeaudit.models.sampling import step_scores

    monkeypatch.setitem(step_scores._WIDTHS, "cpu", (64,))
    tiers, table = [], step_scores.StepScorer._table
    monkeypatch.setattr(
        step_scores.StepScorer, "_table", lambda *a: tiers.append(a[-1]) or table(*a)
    )
    rate = draw(Model(tiny_model, device="cpu"), draws_per_prompt=20).rate(fits_schema(), "topk50")
    assert (rate.events, set(tiers)) == (20, {0})


def test_draws_of_another_xgrammar_stand_only_where_none_is_installed(
    tiny_model, tmp_path, monkeypatch
):
    def table(offline):
        return draw(
            Model(tiny_model, store=Store(tmp_path, offline=offline)), draws_per_prompt=3
        ).table("raw")

    drawn, version = table(False), "pytest_decodeaudit.models.backends.local.mask_version"
    monkeypatch.setattr(version, lambda: None)
    assert table(True).equals(drawn)
    monkeypatch.setattr(version, lambda: "xgrammar 99")
    with pytest.raises(EvidenceError, match="lacks"):
        table(True)


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": WHOLE, "b": WHOLE}}
LIST = {"type": "array", "items": WHOLE}


@pytest.mark.parametrize(
    ("keyword", "schema", "breaking"),
    [
        ("uniqueItems", LIST | {"uniqueItems": True}, [1, 1]),
        ("not", WHOLE | {"not": {"const": 1}}, 1),
        ("contains", LIST | {"contains": {"const": 1}}, [2]),
        ("if", WHOLE | {"if": {"minimum": 1}, "then": {"const": 5}}, 1),
        ("allOf", {"allOf": [WHOLE, WHOLE | {"minimum": 2}]}, 1),
        ("oneOf", {"oneOf": [WHOLE, {"type": "number"}]}, 1),
        ("multipleOf", {"type": "number", "multipleOf": 0.5}, 0.7),
        ("multipleOf", WHOLE | {"multipleOf": 3, "minimum": 0}, 4),
        ("maxLength", TEXT | {"pattern": "^a+$", "maxLength": 1}, "aa"),
        ("pattern", TEXT | {"format": "email", "pattern": "^x"}, "a@b.com"),
        ("pattern", TEXT | {"pattern": "^(?!a).$"}, "a"),
        ("maxLength", {"anyOf": [TEXT, WHOLE], "maxLength": 1}, "aa"),
        ("type", TEXT | {"anyOf": [TEXT, WHOLE]}, 1),
        ("patternProperties", PAIR | {"patternProperties": {"^a": TEXT}}, {"a": 1}),
        ("minimum", {"anyOf": [{"minimum": 3}]}, 1),
        ("enum", TEXT | {"enum": ["a", 1]}, 1),
        ("required", {"type": "object", "required": ["a"]}, {}),
        ("dependentRequired", PAIR | {"dependentRequired": {"a": ["b"]}}, {"a": 1}),
    ],
)
def test_what_xgrammar_would_let_through_is_refused_by_name(tiny_model, keyword, schema, breaking):
    assert accepts(xgrammar.Grammar.from_json_schema(json.dumps(schema)), json.dumps(breaking))
    assert not fits_schema(schema)("", json.dumps(breaking))
    with pytest.raises(InputError, match=f"cannot enforce .*`{keyword}`"):
        draw(tiny_model, {"type": "array", "items": schema}).table("greedy")


def test_a_property_may_be_named_like_a_keyword(tiny_model):
    properties = {"not": {"$ref": "#/$defs/one", "description": "x"}, "if": {"const": 2}}
    schema = {"type": "object", "properties": properties, "$defs": {"one": {"const": 1}}}
    assert draw(tiny_model, schema).table("greedy").completion[0].startswith("{")


def test_llama_cpps_decoder_is_sent_to_the_gguf_also_as_a_target(tiny_model):
    with pytest.raises(InputError, match="Audit the GGUF file"):
        draw(tiny_model, draw_with=["raw"], draws_per_prompt=2).rate(
            fits_schema(), "llama.cpp:temp0.7"
        )
