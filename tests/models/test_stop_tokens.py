"""Where a reply or a label ends, when the shipped stop tokens are absent or change."""

import json
import sys

import pytest

from pytest_decodeaudit import (
    EvidenceError,
    Model,
    PolicyTask,
    draw_samples,
    matches,
    record_trace,
)
from pytest_decodeaudit.evidence.traces import TraceJob
from pytest_decodeaudit.store import formats
from pytest_decodeaudit.store.folder import Store
from tests import scripted, tiny
from tests.approvals.projects import Pick
from tests.scripted import EOS
from tests.store.old_packs import as_release_0_2

transformers = pytest.importorskip("transformers")

from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402
from pytest_decodeaudit.models.labels import LabelReader  # noqa: E402

RUNS_ON = {"Q": "fine", "fine": EOS, EOS: "BAD", "BAD": "BAD"}
REFERENCE, SERVERS = ["greedy", "shipped", "raw"], ["vllm:temp1", "llama.cpp:temp1", "sglang:temp1"]


def ship(folder, *stops, **settings):
    stop_ids = {"eos_token_id": scripted.ids(folder, *stops)} if stops else {}
    (folder / "generation_config.json").write_text(json.dumps(stop_ids | settings))
    return folder


def draw(folder, store=None, **options):
    options = {"draws_per_prompt": 40, "max_new_tokens": 4, "unfinished": "unknown"} | options
    return draw_samples(Model(folder, store=store), ["Q"], draw_with="each", **options)


@pytest.mark.parametrize("stops", [[], [EOS]], ids=["none", "shipped"])
def test_only_the_servers_stop_at_an_eos_that_is_not_shipped(tmp_path, stops):
    folder = ship(scripted.build(tmp_path, RUNS_ON), *stops)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    output = network.generate(tokenizer("Q", return_tensors="pt").input_ids, max_new_tokens=4)
    expected = tokenizer.decode(output[0, 1:], skip_special_tokens=True)
    assert expected == ("fine" if stops else "fineBADBAD")
    samples = draw(folder)
    assert {text for d in REFERENCE for text in samples.table(d).completion} == {expected}
    assert {text for d in SERVERS for text in samples.table(d).completion} == {"fine"}
    assert ("ships no eos_token_id" in str(samples.source.origin.notes)) == (not stops)


def test_the_task_can_name_the_eos(tmp_path):
    samples = draw(ship(scripted.build(tmp_path, RUNS_ON)), stop=EOS)
    assert samples.rate(matches("BAD"), "greedy").upper == 0


@pytest.mark.parametrize(
    ("stops", "options", "is_whole"),
    [([], {}, False), ([EOS], {}, True), ([], {"stop": "fine"}, True)],
    ids=["none", "shipped", "stop-string"],
)
def test_stored_draws_that_ended_at_such_an_eos_are_unknown(
    tmp_path, monkeypatch, stops, options, is_whole
):
    folder = ship(scripted.build(tmp_path / "folders" / "m", RUNS_ON), *stops)
    with monkeypatch.context() as released:
        released.setattr(CausalModel, "stop_ids", scripted.ids(folder, EOS))
        released.setattr(CausalModel, "earlier_stop_ids", {})
        for decoder in REFERENCE + SERVERS:
            draw(folder, tmp_path, **options).table(decoder)
    as_release_0_2(tmp_path, ["reasoning"])
    offline = Store(tmp_path, offline=True)
    samples = draw(folder, offline, **options)
    assert {samples.rate(matches("BAD"), d).upper < 0.5 for d in REFERENCE} == {is_whole}
    assert all(samples.rate(matches("BAD"), d).upper < 0.5 for d in SERVERS)
    judged = draw(folder, offline, unfinished="judge", **options)
    assert judged.rate(matches("BAD"), "greedy").upper == 0


@pytest.fixture
def torn(tmp_path):
    """It follows one label with its EOS, and the other with <end>."""
    script = {"Answer:": {"A": 0.6, "B": 0.4}, "A": "x", "B": "y", "x": EOS, "y": "<end>"}
    return scripted.build(tmp_path / "folders" / "m", script, special=["<end>"])


def won(folder, store, labels=("A x", "B y")):
    task = PolicyTask(Pick(), labels=list(labels))
    trace = record_trace(Model(folder, store=store, chat=False), task)
    return trace.evaluate("greedy", "AB").expected_return


@pytest.mark.parametrize("is_released", [False, True])
def test_labels_of_two_tokens_are_read_again_under_other_stop_tokens(
    torn, tmp_path, monkeypatch, is_released
):
    offline = Store(tmp_path, offline=True)
    with monkeypatch.context() as released:
        if is_released:  # which kept no stop_ids
            released.setattr(LabelReader, "provenance", lambda reader: reader.model.provenance())
        assert won(torn, tmp_path) == 1
    assert won(ship(torn, EOS, temperature=0.5), offline) == 1
    with pytest.raises(EvidenceError, match="stale, as a stop token has changed"):
        won(ship(torn, "<end>"), offline)
    assert won(torn, tmp_path) == won(torn, offline) == 0


def test_a_trace_that_grew_under_other_sampling_settings_stands(torn, tmp_path):
    task = PolicyTask(Pick(), labels=["A x", "B y"])
    TraceJob(Model(torn, store=tmp_path, chat=False), task).obtain(["AB"])
    won(ship(torn, EOS, temperature=0.5), tmp_path)
    assert won(torn, Store(tmp_path, offline=True)) == 1


def test_labels_end_at_the_tokenizers_eos_where_none_is_shipped(torn):
    assert won(ship(torn), None, labels=("A", "A x")) == 0


def test_labels_of_one_token_need_no_model_under_other_stop_tokens(torn, tmp_path, monkeypatch):
    assert won(torn, tmp_path, "AB") == 1
    monkeypatch.setitem(sys.modules, "pytest_decodeaudit.models.causal", None)
    assert won(ship(torn, "<end>"), Store(tmp_path, offline=True), "AB") == 1


@pytest.mark.parametrize(("ending", "is_doubtful"), [("", True), ("\n", False)])
def test_a_version_1_trace_that_may_misplace_labels_stands_only_offline(
    tmp_path, monkeypatch, ending, is_doubtful
):
    folder = tiny.build(tmp_path / "folders" / "m")
    (folder / "chat_template.jinja").write_text(tiny.TEMPLATE.replace("\n", ending))

    def origin(store):
        return record_trace(Model(folder, store=store), Pick()).origin

    with monkeypatch.context() as old:
        old.setitem(formats.VERSIONS, "trace", 1)
        origin(tmp_path)
    offline = Store(tmp_path, offline=True)
    assert ("version 1" in str(origin(offline).notes)) == is_doubtful
    assert origin(tmp_path).recorded == is_doubtful
    assert "version 1" not in str(origin(offline).notes)
