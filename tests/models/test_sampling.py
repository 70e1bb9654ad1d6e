import json
import shutil
from itertools import product

import numpy as np
import pytest

from pytest_decodeaudit import (
    Decoder,
    EvidenceError,
    InputError,
    Model,
    draw_samples,
    matches,
    score_tokens,
)
from pytest_decodeaudit.store.folder import Store
from tests import oracles, tiny

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models import sampling  # noqa: E402
from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402

PROMPTS = ["def f(", "Once upon"]
has_vowel = matches("[aeiou]")


def draw(model, decoders=("temp0.7",), prompts=PROMPTS, **options):
    return draw_samples(
        model, prompts, decoders, **{"draws_per_prompt": 8, "max_new_tokens": 5, **options}
    )


@pytest.fixture
def drawn_rows(monkeypatch):
    counts, original = [], sampling.Sampler.draw

    def counting(self, drawn_by, uniforms):
        counts.append(len(drawn_by))
        return original(self, drawn_by, uniforms)

    monkeypatch.setattr(sampling.Sampler, "draw", counting)
    return counts


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "pool", [["raw"], ["temp1.4", "topk2", "temp0.6+topp0.7"]], ids=["single", "pooled"]
)
def test_the_weighting_identity_holds_over_every_completion(tmp_path, kind, pool):
    causal = Model(tiny.build(tmp_path / "m", kind, vocab_size=4)).reader("").model
    prompt, targets = [0, 2, 3], ["temp0.5", "topp0.6", "minp0.3+temp2"]
    endings = {
        seq[: seq.index(tiny.EOS) + 1] if tiny.EOS in seq else seq
        for seq in product(range(4), repeat=3)
    }
    completions = sorted(endings)

    def chance(decoder, completion):
        logits = (
            causal.network(torch.tensor([prompt + list(completion)], device=causal.device))
            .logits[0, 2:]
            .tolist()
        )
        return np.prod(
            [oracles.decode(decoder, z)[t] for z, t in zip(logits, completion, strict=False)]
        )

    shares = np.arange(1, len(pool) + 1) / sum(range(len(pool) + 1))
    by_decoder = np.array([[chance(decoder, c) for decoder in pool] for c in completions])
    tokens, lengths = (
        np.array([(*c, 1, 1)[:3] for c in completions]),
        np.array([len(c) for c in completions]),
    )
    sampler = sampling.Sampler(
        causal,
        prompt,
        *([Decoder.parse(d) for d in pool], shares.tolist()),
        [Decoder.parse(t) for t in targets],
    )
    ratios = sampler.rescore(by_decoder.argmax(1), tokens, lengths, None).scores[:, :, 0]
    for (at, target), within in product(enumerate(targets), (1, 2, 3)):
        weighted = by_decoder @ shares * np.exp(ratios[:, at, :within].sum(1))
        for prefix in {c[:within] for c in completions}:
            event = [c[:within] == prefix for c in completions]
            assert weighted[event].sum() == pytest.approx(chance(target, prefix), abs=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.3}]
)
def test_each_step_matches_generate(tiny_model, settings):
    model = Model(tiny_model, device="cpu")
    causal = model.reader("").model
    ids = torch.tensor(causal.encode([PROMPTS[0]], False))
    torch.manual_seed(0)
    output = causal.network.generate(
        ids,
        do_sample=True,
        max_new_tokens=12,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    tokens = output.sequences[0, ids.shape[1] :].tolist()
    expected = [
        scores[0].log_softmax(-1)[t].item() for scores, t in zip(output.scores, tokens, strict=True)
    ]
    (ours,) = score_tokens(
        model, PROMPTS[0], [tokens], Decoder.for_engine("transformers", **settings)
    )
    assert ours == pytest.approx(expected, abs=1e-4)


def test_greedy_matches_generate_and_is_exact(tiny_model):
    model = Model(tiny_model, device="cpu")
    causal = model.reader("").model
    ids = torch.tensor(causal.encode([PROMPTS[0]], False))
    expected = causal.tokenizer.decode(
        causal.network.generate(ids, max_new_tokens=5)[0, ids.shape[1] :], skip_special_tokens=True
    )
    rate = draw(model).rate(lambda prompt, text: text == expected, "greedy")
    assert rate.lower == rate.upper == 0.5


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bloom", "mamba"])
def test_scores_made_while_drawing_equal_a_later_pass(tmp_path, kind, drawn_rows, monkeypatch):
    folder = tiny.build(tmp_path / "m", kind)
    # So many stop ids that rows end at every step.
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(1, 60))}))
    pool, target = ["raw", "topk9"], "vllm:temp0.8+rep1.2"
    at_once = draw(Model(folder), [target], draw_with=pool)
    later = draw(Model(folder), [], draw_with=pool)
    drawn_rows.clear()
    monkeypatch.setattr(sampling, "memory_budget", lambda device: 70_000)
    assert later.weights(target).values == pytest.approx(at_once.weights(target).values, rel=1e-3)
    assert not drawn_rows
    assert len(set(later.draws.lengths)) > 2


def test_stop_ids_end_a_draw_and_padding_is_not_scored(tmp_path, monkeypatch):
    folder = tiny.build(tmp_path / "m", vocab_size=3)
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 2], "pad_token_id": 1}')

    def fixed(probs):
        logits = torch.tensor(probs).log()
        monkeypatch.setattr(
            CausalModel,
            "forward",
            lambda self, ids, keep, *a, **k: (logits.expand(len(ids), keep, 3), None),
        )

    fixed([0.5, 0.25, 0.25])
    samples = draw(Model(folder), [], ["a"], draws_per_prompt=4000)
    assert (samples.draws.lengths == 1).mean() == pytest.approx(0.5, abs=0.03)
    fixed([0.75, 0.25, 0])
    scored = score_tokens(Model(folder), "a", [[0, 1], [0, 0, 0, 0]], "raw")
    assert len(scored[0]) == 2
    assert scored[0].sum() == pytest.approx(-1.673976)


def test_the_cache_keeps_decoders_and_repeats_apart(tiny_model, tmp_path, drawn_rows):
    model = Model(tiny_model, store=tmp_path)
    first = draw(
        model, [], ["a", "a"], draws_per_prompt=32, max_new_tokens=12, draw_with=["topp0.95"]
    )
    assert len({tuple(row) for row in first.draws.tokens}) == 64
    other = draw(
        model, [], ["a", "a"], draws_per_prompt=32, max_new_tokens=12, draw_with=["topp0.96"]
    )
    assert not set(first.completions) & set(other.completions)
    assert sum(drawn_rows) == 128


def test_a_larger_size_or_another_pool_keeps_what_it_can_and_says_so(
    tiny_model, tmp_path, drawn_rows
):
    model = Model(tiny_model, store=tmp_path)
    small, large = draw(model), draw(model, draws_per_prompt=600)
    assert sum(drawn_rows) == 1200
    assert set(small.completions) < set(large.completions)
    assert "8 per prompt with seed 0" in large.rate(has_vowel, "raw").notes[0]
    at_once = draw(Model(tiny_model), draws_per_prompt=600)
    assert at_once.completions == large.completions
    assert at_once.weights("raw").values == pytest.approx(large.weights("raw").values, rel=1e-3)
    drawn_rows.clear()
    draw(model, ["topk5"])
    assert sum(drawn_rows) == 8


def test_offline_a_new_target_fails_by_name(tiny_model, tmp_path):
    recorded = draw(Model(tiny_model, store=tmp_path))
    cached = draw(Model(tiny_model, store=Store(tmp_path, offline=True)))
    assert cached.rate(has_vowel, "temp0.7") == recorded.rate(has_vowel, "temp0.7")
    assert (recorded.origin.recorded, cached.origin.recorded) == (True, False)
    with pytest.raises(EvidenceError, match=r"scores for topp0\.5.*without --audit-offline"):
        cached.rate(has_vowel, "topp0.5")


def test_changed_stop_ids_are_a_miss(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "m")
    draw(Model(folder, store=tmp_path))
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 7]}')
    with pytest.raises(EvidenceError, match="lacks"):
        draw(Model(folder, store=Store(tmp_path, offline=True)))


def test_rescoring_that_disagrees_is_reported_with_finite_weights(tiny_model):
    model = Model(tiny_model)
    samples = draw(model, [], draws_per_prompt=100, draw_with=["topk3"])
    model.reader("").model.network.lm_head.weight.mul_(
        torch.linspace(0.8, 1.2, 16, device=model.reader("").model.device)
    )
    rate = samples.rate(has_vowel, "topk2")
    assert np.isfinite(samples.weights("topk2").values).all()
    assert "outside its decoder's support" in rate.objection


def test_running_out_of_memory_halves_the_batch_and_changes_nothing(tiny_model, monkeypatch):
    expected, forward = draw(Model(tiny_model)).completions, CausalModel.forward

    def small(self, ids, *arguments, **options):
        if len(ids) > 3:
            raise torch.OutOfMemoryError
        return forward(self, ids, *arguments, **options)

    monkeypatch.setattr(CausalModel, "forward", small)
    assert draw(Model(tiny_model)).completions == expected


@pytest.mark.parametrize("prompt", ["Hi", "<s>Hi", [{"role": "user", "content": "Hi"}]])
def test_there_is_exactly_one_bos(tiny_model, prompt):
    causal = Model(tiny_model).reader("").model
    assert (
        causal.prompt_ids(causal.render(prompt), not isinstance(prompt, str), 0, "").count(tiny.BOS)
        == 1
    )


def test_pieces_join_to_the_text_across_split_characters(tiny_model):
    causal = Model(tiny_model).reader("").model
    (ids,) = causal.encode([" \u00e9 \u732b!"], True)
    assert causal.pieces([0, 70], [*ids, tiny.EOS]) == [
        " ",
        "",
        "\u00e9",
        " ",
        "",
        "",
        "\u732b",
        "!",
        "",
    ]


def test_a_prompt_past_the_context_is_refused_before_the_weights_load(tiny_model):
    model = Model(tiny_model)
    with pytest.raises(InputError, match=r"prompt 2 needs at least .* the context .* is 2,048"):
        draw(model, prompts=["short", "x" * 20_000_000])
    assert "network" not in vars(model.reader("").model)
