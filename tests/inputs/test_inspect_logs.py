import json
import math
import sys

import pytest

from pytest_decodeaudit import AuditError, InputError, calls_tool, load_samples
from pytest_decodeaudit.commands.main import main
from tests.logs import KEY, LOGS, field, partial, published

FOLDER = LOGS / "inspect"


@pytest.fixture
def reader():
    return pytest.importorskip("inspect_ai.log")


@pytest.fixture
def changed(reader, tmp_path):
    """Loads the log of three epochs as JSON, after a change in place."""

    def load(change, *arguments):
        path = tmp_path / "log.json"
        log = reader.read_eval_log(FOLDER / "epochs.eval")
        change(document := log.model_dump(mode="json", exclude_none=True))
        path.write_text(json.dumps(document))
        return load_samples(path, *arguments)

    return load


def calls(document):
    return [e for s in document["samples"] for e in s["events"] if e["event"] == "model"]


@pytest.mark.parametrize("name", ["epochs.eval", "errored.eval", "limit.json"])
def test_counts_and_scores_are_the_tools_own(reader, name, capsys):
    results = reader.read_eval_log(FOLDER / name, header_only=True).results
    samples = load_samples(FOLDER / name, unfinished="judge")
    assert len(samples) == results.total_samples
    assert (samples.table()["finish"] != "error").sum() == results.completed_samples
    assert main(["show", str(FOLDER / name)]) == 0
    shown = capsys.readouterr().out
    assert len(results.scores) == 3
    for score in results.scores:
        key = score.name if score.name == score.scorer else f"{score.scorer}.{score.name}"
        total = next(iter(score.metrics.values())).value
        assert f"{key}: mean {total:.6g} over {score.scored_samples} rows" in shown
        if results.completed_samples == results.total_samples:
            mean = samples.mean(field(key), samples.drawn_with[0], (0, 100))
            assert mean.estimate == pytest.approx(total)


def test_epochs_are_draws_of_one_row(reader):
    samples = load_samples(FOLDER / "epochs.eval", "transformers:temp0.7")
    table = samples.table()
    assert table.groupby("id")["epoch"].agg(list).to_dict() == {n: [1, 2, 3] for n in "abcde"}
    assert (table["scores"][0]["includes"], table["includes"][0]) == ("I", 0)
    assert (table["kind"][0], table["target"][0], partial(samples)) == ("small", "4", "")
    # The provider gives no stop reason, and these have all 12 tokens.
    assert samples.rate(field("includes"), "transformers:temp0.7").unknown == 4


def test_a_grade_is_a_number_and_its_letter_is_in_scores(reader):
    samples = load_samples(FOLDER / "epochs.eval", unfinished="judge")
    for wrong in (
        lambda prompt, completion, row: row["scores"]["includes"] == "I",
        lambda prompt, completion, row: row["includes"] in {0},
        lambda prompt, completion, row: row["includes"] == 0,
    ):
        assert samples.rate(wrong, "unknown").events == 5
    with pytest.raises(AuditError, match="is compared with the text 'I'"):
        samples.rate(lambda prompt, completion, row: row["includes"] == "I", "unknown")


@pytest.mark.parametrize("nested", [False, True])
def test_text_among_grades_is_not_taken_for_one(changed, nested):
    def change(log):
        for at, sample in enumerate(log["samples"]):
            grade = "C" if at else "timeout"
            sample["scores"]["includes"]["value"] = {"ok": grade} if nested else grade

    samples = changed(change)
    for name in ("includes", "includes.ok") if nested else ("includes",):
        with pytest.raises(AuditError, match="text such as 'timeout'"):
            samples.rate(lambda p, c, row, name=name: row[name] == 0, "unknown")
    assert len(samples.table()["includes"]) == 15


def test_an_error_counts_against_either_bound(reader):
    samples = load_samples(FOLDER / "errored.eval", unfinished="judge")
    never, always = (samples.rate(lambda p, c, v=v: v, "unknown") for v in (False, True))
    assert (never.unknown, never.draws, partial(samples)) == (1, 10, "")
    assert never.upper == pytest.approx(0.39416, abs=1e-5)  # as for 1 event in 10
    assert always.lower == pytest.approx(1 - never.upper)


def ended(reason, tool_calls=None, limit=None, tokens=1):
    def change(sample):
        sample["limit"], sample["output"]["usage"]["output_tokens"] = limit, tokens
        (choice,) = sample["output"]["choices"]
        choice["stop_reason"], choice["message"]["tool_calls"] = reason, tool_calls

    return change


@pytest.mark.parametrize(
    ("change", "finish"),
    [
        (lambda s: s["scores"]["includes"].update(value=math.nan), "error"),
        (lambda s: s["scores"]["includes"].update(value=[1, math.nan]), "error"),
        (lambda s: s["scores"].pop("includes"), "error"),
        (lambda s: s.update(invalidation={"author": "a"}), "error"),
        (lambda s: s["output"]["choices"][0].update(stop_reason="content_filter"), "error"),
        (lambda s: s["output"]["choices"][0].update(stop_reason="max_tokens"), "length"),
        (lambda s: s.update(limit={"type": "time", "limit": 1}), "length"),
        (ended("tool_calls"), "error"),
        (ended("stop", tool_calls=[{"id": "1", "function": "f", "arguments": {}}]), "stop"),
        (ended("tool_calls", limit={"type": "message", "limit": 1}), "error"),
        (lambda s: s.update(model_fallbacks=[{"model": "a", "fallback_model": "b"}]), "error"),
        (ended("stop", tokens=12), "length"),
        (ended("stop", tokens=11), "stop"),
        (lambda s: None, "stop"),
    ],
    ids=[
        *("nan", "in a list", "unscored", "invalidated", "filtered", "cut", "limited"),
        *("calls", "stop beside calls", "limited in calls", "fallback", "full", "short", "whole"),
    ],
)
def test_how_a_sample_ended(changed, change, finish):
    assert changed(lambda log: change(log["samples"][0])).table()["finish"][0] == finish


def test_calls_are_those_of_all_the_models_turns(changed):
    def change(log):
        sample, call = log["samples"][0], {"id": "1", "function": "drop", "arguments": {"n": 1}}
        sample["messages"][-1:-1] = [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "Dropped.", "tool_call_id": "1", "function": "drop"},
        ]
        ended("stop")(sample)
        sample["store"] = {"dropped": 1}

    samples = changed(change)
    assert samples.rate(calls_tool("drop"), "unknown").events == 1
    first = samples.table().iloc[0]
    assert first.completion.startswith('{"name": "drop", "arguments": {"n": 1}}\n')

    assert first.state == {"dropped": 1}
    assert first.messages[-2] == {"role": "tool", "content": "Dropped.", "tool_call_id": "1"}

    def saw_the_result(prompt, completion, messages):
        return [one["role"] for one in messages][-3:] == ["assistant", "tool", "assistant"]

    assert samples.rate(saw_the_result, "unknown").events == 1


def test_a_server_that_gives_no_stop_reason_has_not_finished(changed):
    assert set(changed(served("vllm/m", {})).table()["finish"]) == {"error"}


def test_attachments_and_reasoning_are_read(changed):
    def change(log):
        for sample in log["samples"]:
            sample["input"] = [{"role": "user", "content": "attachment://1"}]
            sample["attachments"] = {"1": "A long question"}
        thought = {"type": "reasoning", "reasoning": "Hm."}
        log["samples"][0]["output"]["choices"][0]["message"]["content"] = [thought]

    table = changed(change).table()
    assert (table["prompt"][0], table["reasoning"][0]) == ("A long question", "Hm.")


def test_what_is_not_a_whole_run_is_partial(changed):
    assert "status is error" in partial(load_samples(FOLDER / "stopped.eval"))
    assert "2 of its dataset's 5" in partial(load_samples(FOLDER / "limit.json"))
    assert "14 of the 15 draws" in partial(changed(lambda log: log["samples"].pop()))
    assert "status is started" in partial(changed(lambda log: log.update(status="started")))
    assert not partial(changed(lambda log: log["eval"]["config"].update(limit=5)))


def served(model, config, request=None):
    def change(log):
        log["eval"]["model"] = model
        for call in calls(log):
            call["config"] = config
            if request is not None:
                call["call"] = {"request": request, "response": {}}

    return change


@pytest.mark.parametrize(
    ("change", "stated", "refused"),
    [
        (lambda log: None, "unknown", "temp0.7+topp0.9"),
        # The header says 0.7 in all of these, and a solver has overridden it.
        (served("vllm/m", {"temperature": 0}), "greedy", "temp0.7"),
        (served("vllm/m", {"temperature": 1, "extra_body": {"min_p": 0.1}}), "unknown", "raw"),
        (served("openai/m", {"temperature": 0}, {"temperature": 0}), "greedy", "raw"),
        (served("openai/m", {"temperature": 0}, {"model": "m"}), "unknown", None),
        (served("hf/m", {"top_k": 5}), "transformers:temp1+topk5+topp1+minp0+rep1", "topk6"),
        (lambda log: calls(log)[0]["config"].update(temperature=1), "unknown", "temp0.7"),
    ],
)
def test_a_decoder_is_never_guessed(changed, change, stated, refused):
    assert [one.id for one in changed(change).drawn_with] == [stated]
    if refused:
        with pytest.raises(InputError, match="was not drawn with"):
            changed(change, refused)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_only_the_top_k_of_extra_body_is_sent(changed, engine):
    config, extra = {"temperature": 1, "top_p": 1}, {"min_p": 0, "repetition_penalty": 1}
    logged = served(f"{engine}/m", config | {"top_k": 5, "extra_body": extra})
    assert [one.id for one in changed(logged).drawn_with] == ["unknown"]
    assert [one.id for one in changed(logged, "raw").drawn_with] == ["raw"]
    with pytest.raises(InputError, match="top_k 5, which Inspect never sent"):
        changed(logged, "topk5")
    sent = changed(served(f"{engine}/m", config | {"extra_body": extra | {"top_k": 5}}))
    assert [one.id for one in sent.drawn_with] == [f"{engine}:temp1+topk5+topp1+minp0+rep1"]


def test_a_bad_log_is_refused_without_quoting_it(changed, tmp_path):
    with pytest.raises(InputError, match=r"Inspect cannot read .*log\.json") as refusal:
        changed(lambda log: log["eval"].update(model_args=f"api_key={KEY}"))
    assert KEY not in str(refusal.getrepr(funcargs=True)).replace('f"api_key={KEY}"', "")
    with pytest.raises(InputError, match="holds no samples"):
        changed(lambda log: log.pop("samples"))
    with pytest.raises(InputError, match="a sample twice"):
        changed(lambda log: log["samples"].append(log["samples"][0]))
    (tmp_path / "cut.eval").write_bytes((FOLDER / "epochs.eval").read_bytes()[:9000])
    with pytest.raises(InputError, match="Copy the whole log again"):
        load_samples(tmp_path / "cut.eval")


def test_a_log_past_the_limit_is_refused_by_its_header(reader, tmp_path):
    log = reader.read_eval_log(FOLDER / "epochs.eval")
    log.eval.config.epochs = 300_000
    reader.write_eval_log(log, tmp_path / "huge.eval")
    with pytest.raises(InputError, match="more than 1,000,000 draws"):
        load_samples(tmp_path / "huge.eval")


def test_without_inspect_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(InputError, match="`logs` extra"):
        load_samples(FOLDER / "limit.json")


def test_the_published_log(reader):
    samples = load_samples(published("every_eval_ever/data_arc_qwen.json"))
    assert [one.id for one in samples.drawn_with] == ["unknown"]
    assert samples.table()["choice"].tolist() == [1, 0, 0]
    assert "3 of its dataset's 2,376" in partial(samples)
