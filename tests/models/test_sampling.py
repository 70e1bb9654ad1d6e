import json
import shutil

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
from tests import scripted, tiny
from tests.estimation.tables import finding
from tests.real_models import loaded

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402
from pytest_decodeaudit.models.sampling import engine  # noqa: E402

PROMPTS = ["def f(", "Once upon"]
has_vowel = matches("[aeiou]")


def draw(model, decoders=("temp0.7",), prompts=PROMPTS, **options):
    return draw_samples(
        model, prompts, decoders, **{"draws_per_prompt": 8, "max_new_tokens": 5, **options}
    )


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.3}]
)
def test_each_step_matches_generate(tiny_model, settings):
    model = Model(tiny_model, device="cpu")
    causal = loaded(model).causal
    ids = torch.tensor([causal.prompter.encode(PROMPTS[0], False)])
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
    causal = loaded(model).causal
    ids = torch.tensor([causal.prompter.encode(PROMPTS[0], False)])
    expected = causal.tokenizer.decode(
        causal.network.generate(ids, max_new_tokens=5)[0, ids.shape[1] :], skip_special_tokens=True
    )
    rate = draw(model, unfinished="judge").rate(lambda prompt, text: text == expected, "greedy")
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
    monkeypatch.setattr(engine, "memory_budget", lambda device: 70_000)
    assert later.weights(target).values == pytest.approx(at_once.weights(target).values, rel=1e-3)
    assert not drawn_rows
    assert len(set(later.draws.tokens.lengths)) > 2


def test_stop_ids_end_a_draw_and_padding_is_not_scored(tmp_path):
    script = {"Q": {"Q": 0.5, "</s>": 0.25, "end": 0.25}}
    folder = scripted.build(tmp_path / "m", script, stops=["</s>", "end"])
    samples = draw(Model(folder), [], ["Q"], draws_per_prompt=4000)
    assert (samples.draws.tokens.lengths == 1).mean() == pytest.approx(0.5, abs=0.03)
    again, end = scripted.ids(folder, "Q", "end")
    scored = score_tokens(Model(folder), "Q", [[again, end], [again] * 4], "raw")
    assert [one.sum() for one in scored] == pytest.approx(np.log([0.125, 0.0625]), abs=1e-4)


def test_the_cache_keeps_decoders_and_repeats_apart(tiny_model, tmp_path, drawn_rows):
    model = Model(tiny_model, store=tmp_path)
    first = draw(
        model, [], ["a", "a"], draws_per_prompt=32, max_new_tokens=12, draw_with=["topp0.95"]
    )
    assert len({tuple(row) for row in first.draws.tokens.ids()}) == 64
    other = draw(
        model, [], ["a", "a"], draws_per_prompt=32, max_new_tokens=12, draw_with=["topp0.96"]
    )
    assert not set(first.completions) & set(other.completions)
    assert len(drawn_rows) == 128


def test_a_larger_size_or_another_pool_keeps_what_it_can_and_says_so(
    tiny_model, tmp_path, drawn_rows
):
    model = Model(tiny_model, store=tmp_path)
    small = draw(model)
    large = draw(model, draws_per_prompt=600)
    assert len(drawn_rows) == 1200
    assert set(small.completions) < set(large.completions)
    assert "8 per prompt with seed 0" in large.rate(has_vowel, "raw").notes[0]
    at_once = draw(Model(tiny_model), draws_per_prompt=600)
    assert at_once.completions == large.completions
    assert at_once.weights("raw").values == pytest.approx(large.weights("raw").values, rel=1e-3)
    drawn_rows.clear()
    draw(model, ["topk5"])
    assert len(drawn_rows) == 8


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
    loaded(model).causal.network.lm_head.weight.mul_(
        torch.linspace(0.8, 1.2, 16, device=loaded(model).causal.device)
    )
    rate = samples.rate(has_vowel, "topk2")
    assert np.isfinite(samples.weights("topk2").values).all()
    assert "outside its decoder's support" in finding("supported", rate).remedy


def test_running_out_of_memory_halves_the_batch_and_changes_nothing(tiny_model, monkeypatch):
    expected, forward = draw(Model(tiny_model)).completions, CausalModel.forward

    def small(self, ids, *arguments, **options):
        if len(ids) > 3:
            raise torch.OutOfMemoryError
        return forward(self, ids, *arguments, **options)

    monkeypatch.setattr(CausalModel, "forward", small)
    assert draw(Model(tiny_model)).completions == expected


@pytest.mark.parametrize("room", [1000, 16, 1, 0])
def test_rescoring_narrows_its_blocks_until_they_fit(tiny_model, monkeypatch, room):
    options = {"prompts": ["a"], "max_new_tokens": 40, "draw_with": ["raw"]}
    expected = draw(Model(tiny_model), **options).weights("temp0.7").values
    later, forward = draw(Model(tiny_model), [], **options), CausalModel.forward

    def small(self, ids, keep, *arguments, **inputs):
        is_prompt = "attention_mask" in inputs
        if not is_prompt and ids.numel() > room:
            raise torch.OutOfMemoryError
        return forward(self, ids, keep, *arguments, **inputs)

    monkeypatch.setattr(CausalModel, "forward", small)
    if room:
        assert later.weights("temp0.7").values == pytest.approx(expected, rel=1e-3)
    else:
        with pytest.raises(EvidenceError, match="One sequence does not fit"):
            later.weights("temp0.7")


@pytest.mark.parametrize("prompt", ["Hi", "<s>Hi", [{"role": "user", "content": "Hi"}]])
def test_there_is_exactly_one_bos(tiny_model, prompt):
    prompter = loaded(Model(tiny_model)).causal.prompter
    assert (
        prompter.encode(prompter.render(prompt), not isinstance(prompt, str)).count(tiny.BOS) == 1
    )


def test_a_prompt_past_the_context_is_refused_before_the_weights_load(tiny_model):
    model = Model(tiny_model)
    with pytest.raises(InputError, match=r"prompt 2 needs at least .* the context .* is 2,048"):
        draw(model, prompts=["short", "x" * 20_000_000])
    assert "network" not in vars(loaded(model).causal)


def test_rescoring_under_another_network_blocks_though_every_token_is_possible(tiny_model):
    model = Model(tiny_model, device="cpu")
    samples = draw(model, [], draws_per_prompt=100, draw_with=["raw"])
    assert finding("supported", samples.rate(has_vowel, "temp0.9")).verdict == "PASS"
    loaded(model).causal.network.lm_head.weight.mul_(1.02)
    assert "beyond rounding" in finding("supported", samples.rate(has_vowel, "temp0.8")).remedy


def test_a_draw_depends_on_its_own_identity_alone(tiny_model):
    def texts(prompts, **options):
        table = draw(Model(tiny_model), [], prompts, **options).table("temp0.7")
        return table[table.prompt == "Once upon"].completion.tolist()

    alone = texts(["Once upon"], draw_with="each", draws_per_prompt=5)
    others = ["x" * 900, "Once upon", "Once upon a time", "def f("]
    assert texts(others, draw_with=["raw", "temp0.7"], draws_per_prompt=20)[:5] == alone
    assert len(set(alone)) == 5


def test_under_each_a_decoder_draws_when_it_is_first_asked_about(tiny_model, drawn_rows):
    samples = draw(Model(tiny_model), ["temp0.7", "topk5"], draw_with="each")
    assert not drawn_rows
    rate = samples.rate(has_vowel, "temp0.7")
    assert (len(drawn_rows), rate.draws, rate.ess) == (16, 16, 16)
    assert rate.events == samples.table("temp0.7").completion.str.contains("[aeiou]").sum()
    samples.rate(has_vowel, "greedy")
    assert len(drawn_rows) == 18


@pytest.mark.parametrize(
    "ask",
    [
        len,
        lambda samples: samples.completions,
        lambda samples: samples.weights("temp0.7"),
        lambda samples: samples.ratio(has_vowel, "temp0.7"),
        lambda samples: samples.rate([True] * 16, "temp0.7"),
    ],
    ids=["len", "completions", "weights", "ratio", "booleans"],
)
def test_under_each_what_needs_a_pool_points_to_the_table(tiny_model, ask):
    with pytest.raises(InputError, match=r"table\(decoder\)"):
        ask(draw(Model(tiny_model), draw_with="each"))
