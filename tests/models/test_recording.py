import shutil

import numpy as np
import pytest

from pytest_decodeaudit import (
    EvidenceError,
    InputError,
    Model,
    PolicyTask,
    compare,
    load_trace,
    record_trace,
    rerun_trace,
)
from pytest_decodeaudit.store.folder import Store
from tests import tiny
from tests.environments import LastTurn, RandomEnvironment
from tests.real_models import loaded

torch = pytest.importorskip("torch")

from pytest_decodeaudit.models import prefix_tree  # noqa: E402
from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402

SMALL = RandomEnvironment(0, timed=True)


@pytest.mark.parametrize(
    ("kind", "settings", "batching"),
    [
        ("llama", {}, "prefix tree"),
        ("llama", {"chat": False}, "prefix tree"),
        ("gpt2", {"max_position_embeddings": 128}, "prefix tree"),
        ("mistral", {"sliding_window": 16}, "one prompt at a time"),
        ("bloom", {}, "one prompt at a time"),
    ],
)
def test_shared_prefixes_match_the_plain_mode(tmp_path, kind, settings, batching, monkeypatch):
    monkeypatch.setattr(prefix_tree, "_TOKENS_PER_PASS", {"cpu": 150})
    folder = tiny.build(tmp_path / "m", kind, **settings)
    shared, plain = (record_trace(Model(folder, share_prefixes=s), SMALL) for s in (True, False))
    assert shared.provenance["batching"] == batching
    assert shared.readings.readout == "logits"
    assert compare(shared, plain, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_is_chosen_and_agrees_with_the_cpu(tiny_model):
    on_gpu = record_trace(Model(tiny_model), SMALL)
    assert on_gpu.provenance["device"] == torch.cuda.get_device_name()
    assert compare(on_gpu, record_trace(Model(tiny_model, device="cpu"), SMALL), atol=1e-3)


def test_a_row_holds_what_the_model_gives(tiny_model):
    model = Model(tiny_model, device="cpu")
    readings, causal = record_trace(model, SMALL).readings, loaded(model).causal
    row = {name: array[7] for name, array in readings.arrays.items()}
    logits = causal.network(torch.tensor([readings.input_ids[7]])).logits[0, -1]
    ids = row["token_ids"][row["token_ids"] >= 0]
    assert row["scores"][row["token_ids"] >= 0] == pytest.approx(logits[ids].numpy(), abs=1e-4)
    assert row["label_mass"] == pytest.approx(logits.softmax(-1)[ids].sum().item(), rel=1e-3)
    assert row["label_rank"] == 1 + min(
        logits.argsort(descending=True).tolist().index(i) for i in ids
    )
    assert row["top_logits"] == pytest.approx(logits.topk(256).values.numpy(), abs=1e-4)


def test_each_shared_token_runs_about_once(tiny_model, monkeypatch):
    fed, forward = [], CausalModel.forward
    monkeypatch.setattr(
        CausalModel,
        "forward",
        lambda s, ids, *a, **k: fed.append(ids.numel()) or forward(s, ids, *a, **k),
    )
    prompts = record_trace(Model(tiny_model), "service").readings.input_ids
    tree = sum(
        len(b) - prefix_tree.shared_length(a, b)
        for a, b in zip([[], *sorted(prompts)], sorted(prompts), strict=False)
    )
    assert tree <= sum(fed) <= 1.05 * tree


def test_replies_of_several_tokens_are_scored_whole_with_their_end(tiny_model):
    model, labels = Model(tiny_model, device="cpu"), ["Y", "Yes", "No"]
    trace, causal = (
        record_trace(model, PolicyTask(LastTurn(), labels=labels)),
        loaded(model).causal,
    )
    prompt = trace.readings.input_ids[0]
    for label, score in zip(labels, trace.readings.arrays["scores"][0], strict=True):
        reply = [*causal.prompter.encode(label, True), tiny.EOS]
        steps = (
            causal.network(torch.tensor([prompt + reply]))
            .logits[0, len(prompt) - 1 :]
            .log_softmax(-1)
        )
        assert score == pytest.approx(steps[range(len(reply)), reply].sum().item(), abs=1e-3)
    assert set(trace.sweep().decoder) == {"raw", "greedy"}
    with pytest.raises(EvidenceError, match=r"topp0\.9 needs the logits of one-token labels"):
        trace.evaluate("topp0.9", "ABC")


def test_whatever_defines_the_measurement_is_in_the_key(tiny_model, tmp_path):
    folder, offline = (
        shutil.copytree(tiny_model, tmp_path / "m"),
        Store(tmp_path / "store", offline=True),
    )
    recorded = record_trace(Model(folder, store=offline.root), SMALL)
    assert (
        compare(record_trace(Model(folder, store=offline, attention="eager"), SMALL), recorded).tier
        == "identical"
    )
    for options, field in [
        ({"dtype": "bfloat16"}, "dtype"),
        ({"template_options": {"mood": "!"}}, "template_options"),
    ]:
        with pytest.raises(EvidenceError, match=f"is stale, as these changed: {field}"):
            record_trace(Model(folder, store=offline, **options), SMALL)
    reworded = RandomEnvironment(0, timed=True)
    reworded.instructions = "Hello."
    with pytest.raises(EvidenceError, match="changed: prompts"):
        record_trace(Model(folder, store=offline), reworded)
    tiny.build(folder, seed=1)
    with pytest.raises(EvidenceError, match="changed: model"):
        record_trace(Model(folder, store=offline), SMALL)


def test_template_options_reach_the_template(tiny_model):
    trace = record_trace(Model(tiny_model, template_options={"mood": " (brief)"}), SMALL)
    assert trace.readings.prompts[0].endswith("assistant (brief):\n")


def test_shipped_follows_the_folder_not_the_stored_trace(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "m")
    store = tmp_path / "store"
    assert record_trace(Model(folder, store=store), SMALL).resolve("shipped").is_greedy
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.6}')
    cached = record_trace(Model(folder, store=Store(store, offline=True)), SMALL)
    assert cached.evaluate("shipped", "ABC").decoder == "transformers:temp0.6"


def test_only_one_model_is_resident(tiny_model):
    import weakref

    first, second = Model(tiny_model), Model(tiny_model, dtype="bfloat16")
    record_trace(first, SMALL)
    network = weakref.ref(loaded(first).causal.network)
    record_trace(second, SMALL)
    assert network() is None


def test_broken_weights_are_refused(tiny_model, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny_model, tmp_path / "m")
    weights = load_file(tiny_model / "model.safetensors")
    save_file(
        weights | {"model.norm.weight": torch.full((16,), np.nan)}, folder / "model.safetensors"
    )
    with pytest.raises(EvidenceError, match="NaN"):
        record_trace(folder, SMALL)
    save_file(
        {k: v for k, v in weights.items() if k != "model.norm.weight"}, folder / "model.safetensors"
    )
    with pytest.raises(EvidenceError, match="make up at random"):
        record_trace(folder, SMALL)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        record_trace(folder, SMALL)
    with pytest.raises(InputError, match="does not exist"):
        record_trace(tmp_path / "absent", SMALL)


def test_stored_prompts_run_again_and_a_smoke_run_says_so(tiny_model, tmp_path):
    model = Model(tiny_model)
    trace = load_trace(record_trace(model, SMALL).origin.path)
    assert compare(rerun_trace(model, trace), trace, atol=1e-4)
    smoke = str(compare(rerun_trace(model, trace, first=7), trace, atol=1e-4))
    assert smoke.startswith("Smoke run: REPRODUCES")
    assert "53 of 60 accepted rows, which were not run" in smoke
    other = compare(rerun_trace(tiny.build(tmp_path / "m", seed=1), trace), trace, atol=1e-4)
    assert (other.verdict, other.diagnosis.kind) == ("DIFFERS", "changed weights")


def test_a_published_trace_runs_again(tiny_model, published, tmp_path):
    trace = published.trace("0.5b", "service")
    found = compare(rerun_trace(tiny_model, trace, first=3), trace)
    assert (found.verdict, found.diagnosis.kind, found.tally.rows) == (
        "DIFFERS",
        "changed tokens",
        3,
    )
