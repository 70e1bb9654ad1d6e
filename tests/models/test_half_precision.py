"""Every way to run a batch against transformers' sdpa, on a model with large keys."""

import numpy as np
import pytest

from pytest_decodeaudit import EvidenceError, Model, draw_samples
from pytest_decodeaudit.store.folder import Store
from tests import tiny
from tests.real_models import loaded
from tests.store.old_packs import as_release_0_2

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
SHAPE = {"hidden_size": 64, "intermediate_size": 32, "num_key_value_heads": 1}


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    """Qwen2's keys have large biases, on the features that rotate slowest."""
    folder = tiny.build(tmp_path_factory.mktemp("qwen"), "qwen2", initializer_range=0.2, **SHAPE)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    for layer in network.model.layers:
        layer.self_attn.k_proj.bias.view(2, -1)[:, -4:] = 32
    network.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("batching", ["refilled slots", "padded batches"])
@torch.inference_mode()
def test_a_batch_is_as_near_to_sdpa_as_rounding_allows(biased, device, dtype, batching):
    shares = batching == "refilled slots"
    local = loaded(Model(biased, dtype=dtype, device=device, share_prefixes=shares))
    ids = torch.tensor(np.random.default_rng(0).integers(2, 250, (8, 40)), device=device)
    ids[:, :8] = ids[0, :8]
    prompts = [tuple(row[:16]) for row in ids.tolist()]
    runner = local.runners.open(prompts, 25, len(prompts))
    assert runner.name == batching
    steps = [runner.admit(prompts)[:, None]]
    steps += [runner.advance(block) for block in ids[:, 16:].split([1] * 12 + [12], 1)]

    network = transformers.AutoModelForCausalLM.from_pretrained(
        biased, dtype=getattr(torch, dtype), attn_implementation="sdpa"
    )
    expected = network.to(device)(ids).logits[:, 15:].float().softmax(-1)
    total_variation = (torch.cat(steps, 1).softmax(-1) - expected).abs().sum(-1) / 2
    # Logits of this size are rounded to within two steps of the dtype at 1.
    allowed = max(2 * torch.finfo(getattr(torch, dtype)).eps, 1e-4)
    assert total_variation.mean() < allowed


def draw(folder, store, decoders=("temp0.7",), **options):
    model = Model(folder, store=store, **options)
    sizes = {"draws_per_prompt": 3, "max_new_tokens": 3}
    return draw_samples(model, ["a", "b"], decoders, draw_with=["raw"], **sizes)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_draws_with_rounded_attention_are_drawn_again(tiny_model, tmp_path, drawn_rows, dtype):
    draw(tiny_model, tmp_path, dtype=dtype)
    as_release_0_2(tmp_path)
    with pytest.raises(EvidenceError, match=r"lacks .* draws.*without --audit-offline"):
        draw(tiny_model, Store(tmp_path, offline=True), dtype=dtype)
    drawn_rows.clear()
    draw(tiny_model, tmp_path, dtype=dtype)
    assert len(drawn_rows) == 6
    assert len(draw(tiny_model, Store(tmp_path, offline=True), dtype=dtype)) == 6


def test_scores_with_rounded_attention_are_scored_again(tiny_model, tmp_path):
    def weights(store):
        return draw(tiny_model, store, dtype="bfloat16").weights("temp0.7")

    draw(tiny_model, tmp_path, [], dtype="bfloat16")
    weights(tmp_path)
    (scores,) = tmp_path.rglob("scores-*")
    as_release_0_2(scores)
    with pytest.raises(EvidenceError, match=r"lacks .* scores"):
        weights(Store(tmp_path, offline=True))
    assert weights(tmp_path).values == pytest.approx(weights(Store(tmp_path, offline=True)).values)


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16", "share_prefixes": False}])
def test_other_draws_of_that_release_stand(tiny_model, tmp_path, options):
    before = draw(tiny_model, tmp_path, **options)
    as_release_0_2(tmp_path, ["reasoning"])
    after = draw(tiny_model, Store(tmp_path, offline=True), **options)
    assert after.completions == before.completions
