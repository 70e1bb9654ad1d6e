"""Each kind of model, batched, against transformers' own generation of one prompt at a time."""

import json
import shutil
from functools import partial

import pytest

from pytest_decodeaudit import Decoder, EvidenceError, InputError, Model, draw_samples
from pytest_decodeaudit.store.folder import Store
from tests import tiny
from tests.real_models import loaded

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PROMPTS = ["Once upon a time in", "Once upon", "def f(", "Once more, with feeling!", "Z", "Zoo of"]
GROUPED = {"intermediate_size": 32, "num_key_value_heads": 1}
LINEAR = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8, **GROUPED}
LINEAR |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
LINEAR |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
GEMMA4 = {"head_dim": 8, "global_head_dim": 8, "sliding_window": 8, "num_hidden_layers": 4}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2}
GEMMA4 |= {"vocab_size_per_layer_input": 261, "hidden_size_per_layer_input": 4, **GROUPED}
ARCHITECTURES = {
    "llama": ({}, "refilled slots"),
    "gpt2": ({}, "refilled slots"),
    "qwen2": ({**GROUPED, "num_attention_heads": 8}, "refilled slots"),
    "qwen3": ({"head_dim": 8, **GROUPED}, "refilled slots"),
    "mistral": ({"sliding_window": 8}, "padded batches"),
    "gemma2": ({"head_dim": 8, "attn_logit_softcapping": 1.0, **GROUPED}, "padded batches"),
    "bloom": ({}, "padded batches"),
    "gemma4_text": (GEMMA4, "padded batches"),
    "qwen3_next": (LINEAR | EXPERTS | {"shared_expert_intermediate_size": 8}, "padded batches"),
    "qwen3_5_text": (LINEAR, "padded batches"),
    "lfm2": ({"layer_types": ["conv", "full_attention"], **GROUPED}, "padded batches"),
}


def greedy(model, prompts=PROMPTS, length=12):
    samples = draw_samples(model, prompts, draw_with="each", max_new_tokens=length)
    draws = samples.source.samples(Decoder.parse("greedy"))
    tokens = [
        ids[:n] for ids, n in zip(draws.tokens.ids().tolist(), draws.tokens.lengths, strict=True)
    ]
    return tokens, samples.provenance


def generated(network, folder, prompts=PROMPTS, length=12, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
    outputs = (network.generate(**one, max_new_tokens=length, **options)[0] for one in encoded)
    pairs = zip(outputs, encoded, strict=True)
    return [output[one.input_ids.shape[1] :].tolist() for output, one in pairs]


def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_greedy_text_is_generates_and_a_cache_is_used(tmp_path, kind):
    settings, batching = ARCHITECTURES[kind]
    folder = tiny.build(tmp_path / "m", kind, **settings)
    # So many stop ids that rows end at unlike steps.
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(1, 25)]}))
    tokens, provenance = greedy(Model(folder, device="cpu"))
    assert tokens == generated(plain(folder), folder)
    assert provenance["batching"] == batching


def test_a_cache_that_fails_its_trial_is_not_used(tmp_path, monkeypatch):
    folder = tiny.build(tmp_path / "m", "lfm2", **ARCHITECTURES["lfm2"][0])
    expected = generated(plain(folder), folder)
    reorder = transformers.Cache.reorder_cache
    monkeypatch.setattr(
        transformers.Cache, "reorder_cache", lambda cache, rows: reorder(cache, rows.flip(0))
    )
    tokens, provenance = greedy(Model(folder, device="cpu"))
    assert (tokens, provenance["batching"]) == (expected, "batches with no cache")


def test_long_rope_switches_where_a_whole_pass_does(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": 24}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [3.0, 5.0, 7.0, 9.0]}
    settings = {"rope_parameters": rope, "original_max_position_embeddings": 24, "pad_token_id": 1}
    folder = tiny.build(tmp_path / "m", "phi3", **settings, **GROUPED)
    prompts = [
        "Seventeen letters",
        "Hi",
        "This one is past the switch already",
        "Twenty-two letters now",
    ]
    tokens, _ = greedy(Model(folder, device="cpu"), prompts)
    assert tokens == generated(plain(folder), folder, prompts, use_cache=False)


def test_a_multimodal_wrapper_gives_its_text_model_and_its_stop_ids(tmp_path):
    size = len(tiny.save_tokenizer(tmp_path))
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
    text = {"model_type": "mistral", "vocab_size": size, "initializer_range": 0.4, **GROUPED}
    stops = [*range(1, 40)]
    config = transformers.Mistral3Config(
        text_config=shape | text | {"eos_token_id": stops},
        vision_config=shape | {"model_type": "pixtral", "intermediate_size": 8},
        image_token_index=size + 1,
    )
    torch.manual_seed(0)
    network = transformers.Mistral3ForConditionalGeneration(config).eval()
    network.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    tokens, _ = greedy(Model(tmp_path, device="cpu"))
    assert tokens == generated(network, tmp_path, eos_token_id=stops)
    assert {one[-1] for one in tokens if len(one) < 12} - {tiny.EOS}


def save_lora(base, folder, seed=0):
    peft = pytest.importorskip("peft")
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(plain(base), config).eval()
    adapted.save_pretrained(folder)
    return adapted


def test_an_adapter_is_applied_and_is_part_of_the_key(tiny_model, tmp_path):
    lora, store = tmp_path / "lora", tmp_path / "store"
    adapted = save_lora(tiny_model, lora)
    base, _ = greedy(Model(tiny_model, store=store, device="cpu"))
    tokens, provenance = greedy(Model(tiny_model, lora=str(lora), store=store, device="cpu"))
    assert tokens == generated(adapted, tiny_model) != base
    assert provenance["lora"] == str(lora)
    offline = Store(store, offline=True)
    assert greedy(Model(tiny_model, lora=str(lora), store=offline))[0] == tokens
    save_lora(tiny_model, lora, seed=1)
    with pytest.raises(EvidenceError, match="lacks"):
        greedy(Model(tiny_model, lora=str(lora), store=offline))


def test_an_adapter_of_another_model_is_refused(tiny_model, tmp_path):
    save_lora(tiny.build(tmp_path / "deeper", num_hidden_layers=3), tmp_path / "lora")
    with pytest.raises(EvidenceError, match="does not fit this model"):
        greedy(Model(tiny_model, lora=str(tmp_path / "lora")))


@pytest.mark.parametrize("beside_weights", [False, True])
def test_an_adapter_given_as_the_source_points_to_lora(tiny_model, tmp_path, beside_weights):
    if beside_weights:
        shutil.copytree(tiny_model, tmp_path / "m")
    save_lora(tiny_model, tmp_path / "m")
    with pytest.raises(InputError, match="Give the adapter's folder as `lora`"):
        greedy(Model(tmp_path / "m"))


def test_device_auto_gives_the_same_text(tiny_model):
    pytest.importorskip("accelerate")
    assert greedy(Model(tiny_model, device="auto"))[0] == generated(plain(tiny_model), tiny_model)


def test_layers_that_accelerate_offloads_give_the_same_text(tiny_model, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model = Model(tiny_model, device="cpu")
    loaded(model).causal.network = accelerate.disk_offload(plain(tiny_model), tmp_path, "cpu")
    assert greedy(model)[0] == generated(plain(tiny_model), tiny_model)


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_tf32_is_recorded(tiny_model, request, precision):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = precision
    samples = draw_samples(Model(tiny_model, device="cpu"), ["a"], draws_per_prompt=1)
    assert samples.provenance["tf32"] is (precision == "tf32")
