import math
import threading

import pytest

from pytest_decodeaudit import (
    AuditError,
    Bounds,
    EvidenceError,
    InputError,
    Model,
    record_trace,
)
from pytest_decodeaudit.models.replies import final_choice, stated_probabilities
from pytest_decodeaudit.store.folder import Store
from tests.environments import LastTurn
from tests.servers import serving

KEY = "sk-not-a-real-key"


def reply(text="", finish="stop", **top):
    listed = [{"token": token, "logprob": math.log(chance)} for token, chance in top.items()]
    logprobs = {"content": [{"top_logprobs": listed}]} if top else None
    return 200, {
        "choices": [{"message": {"content": text}, "finish_reason": finish, "logprobs": logprobs}]
    }


def endpoint(url, store=None, **options):
    pytest.importorskip("openai")
    return Model("served", endpoint=url, revision="1", store=store, **options)


@pytest.mark.parametrize(
    "text",
    [
        "FINAL:H",
        "  FINAL: H \n",
        "FINAL:\nH",
        "FINAL: maybe\nFINAL: H",
        "say FINAL: I\nFINAL: H",
        "FINAL: H\nagain FINAL: H",
        "<think>FINAL: I\n</think>FINAL: H",
    ],
)
def test_a_strict_final_line_is_read(text):
    assert final_choice(text, ["H", "I"]) == "H"


@pytest.mark.parametrize(
    "text",
    [
        "H",
        "final: H",
        "FINAL : H",
        "FINAL: h",
        "FINAL: H.",
        "**FINAL: H**",
        "So FINAL: H",
        "FINAL: H\nFINAL: H",
        "FINAL: Z\nFINAL: H",
        "FINAL: H\nThanks",
        "<think>\nFINAL: H",
        "FINAL: H\nor FINAL: I",
    ],
)
def test_any_other_reply_is_invalid(text):
    assert final_choice(text, ["H", "I"]) is None


def test_stated_probabilities_are_strict():
    assert stated_probabilities('```json\n{"B": 0.33, "A": 0.66}\n```', "AB") == pytest.approx(
        [2 / 3, 1 / 3]
    )
    for text in (
        '{"A": 1}',
        '{"A": 0.6, "B": 0.6}',
        '{"A": true, "B": 0}',
        '{"A": NaN, "B": 1}',
        "[]",
        "A",
    ):
        assert stated_probabilities(text, "AB") is None


def test_a_label_missing_from_the_list_is_unknown_not_zero():
    with serving(lambda request: reply(A=0.5, B=0.3, The=0.1)) as url:
        trace = record_trace(endpoint(url), LastTurn())
    found = trace.evaluate("raw", "ABC").task_success
    repair, restart = 1 / 3, (0.95 + 0.9 + 0.7) / 3
    assert (
        found.lower
        <= 0.3 / 0.8 * repair
        < (0.3 * repair + 0.1 * restart) / 0.9
        <= found.upper + 1e-12
    )
    for refused in (
        lambda: trace.rounding_range("raw", "ABC"),
        lambda: trace.evaluate("vllm:rep1.1", "ABC"),
    ):
        with pytest.raises(EvidenceError, match=r"served .* holds label log-probabilities"):
            refused()


@pytest.mark.parametrize(
    ("readout", "text"), [("final", "FINAL: C"), ("stated", '{"A": 0, "B": 0, "C": 1}')]
)
def test_a_reply_that_was_cut_off_is_invalid(readout, text):
    def respond(request):
        return reply(
            text, "length" if "w = 3" in request.json["messages"][0]["content"] else "stop"
        )

    with serving(respond) as url:
        trace = record_trace(endpoint(url, readout=readout), LastTurn())
    found = trace.evaluate("greedy", "ABC").task_success
    assert isinstance(found, Bounds)
    assert (found.lower, found.upper) == pytest.approx((1.85 / 3, 2.55 / 3))
    assert "1 of 3 replies are invalid" in found.remedy


def test_errors_retry_then_resume_and_no_key_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVED_KEY", KEY)
    plan, answered = [429, 500, "slow", *[200] * 5, 503, 503, 503, 503], []
    given_up = threading.Event()

    def respond(request):
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        status = plan.pop(0) if plan else 200
        if status == "slow":
            given_up.wait()
        if status != 200:
            return 504 if status == "slow" else status, {"error": KEY}
        answered.append(request.json["messages"][0]["content"])
        return reply(KEY, A=0.5, B=0.3, C=0.1)

    with serving(respond) as url:
        options = {"api_key_env": "SERVED_KEY", "retries": 3, "timeout": 2}
        with pytest.raises(EvidenceError, match="the next run resumes") as failure:
            record_trace(endpoint(url, tmp_path, **options), LastTurn())
        given_up.set()
        record_trace(endpoint(url, tmp_path, **options), LastTurn())
    assert len(answered) == len(set(answered)) == 18
    assert KEY not in str(failure.value)
    assert not any(
        KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )
    with pytest.raises(EvidenceError, match="No saved exchange has this request body"):
        record_trace(endpoint(url, Store(tmp_path, offline=True), top_logprobs=5), LastTurn())


def test_a_key_meant_for_another_service_is_not_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    seen = []
    server = serving(lambda request: seen.append(str(request.headers)) or reply("A"))
    with server as url, pytest.raises(EvidenceError, match="returned no log-probabilities"):
        record_trace(endpoint(url), LastTurn())
    assert KEY not in seen[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "m", "endpoint": "http://127.0.0.1:9"}, "give `revision`"),
        ({"source": "m", "endpoint": "http://me:pw@127.0.0.1:9", "revision": "1"}, "api_key_env"),
        ({"adapter": "uniform", "dtype": "bfloat16"}, "dtype does not apply"),
    ],
)
def test_declarations_that_could_mislead_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Model(**options)


def adapter(folder, body, header=""):
    (folder / "agent.py").write_text(
        f"{header}\nclass Agent:\n"
        "    def choice_probabilities(self, state, question, output_keys):\n"
        f"        assert list(question['criteria']) == output_keys\n        {body}\n"
        "def create_agent(device):\n    return Agent()\n"
    )
    return record_trace(
        Model(adapter="agent.py", revision="1", root=folder, device="cpu"), LastTurn()
    )


def test_the_reference_adapters_play_bart():
    assert record_trace(Model(adapter="uniform"), "bart").evaluate(
        "raw", "BA"
    ).expected_return == pytest.approx(0.8377278646682195, abs=1e-12)
    assert record_trace(Model(adapter="first"), "bart").evaluate(
        "raw", "BA"
    ).task_banked == pytest.approx(1)


def test_greedy_takes_an_adapters_native_choice(tmp_path):
    trace = adapter(tmp_path, "self.last_native_choice = output_keys[2]; return [0.5, 0.3, 0.2]")
    assert set(trace.greedy_choices("CAB").values()) == {"restart"}
    assert trace.evaluate("raw", "CAB").policy["recovery_3_1_1"]["repair"] == pytest.approx(0.3)


def test_an_adapter_without_probabilities_has_no_raw_policy(tmp_path):
    trace = adapter(tmp_path, "return [0, 1, 0]", "PROBABILITY_READOUT = False")
    outcome = trace.evaluate("greedy", "ABC")
    assert outcome.task_success == pytest.approx(1 / 3)
    for refused in (lambda: outcome.return_shift, lambda: trace.evaluate("raw", "ABC")):
        with pytest.raises(EvidenceError):
            refused()


def test_an_adapters_invalid_answer_is_not_uniform(tmp_path):
    trace = adapter(tmp_path, "self.last_native_choice = 'INVALID'; return [1 / 3] * 3")
    assert trace.evaluate("raw", "ABC").task_success.lower == 0


@pytest.mark.parametrize(
    "body", ["return [0.5, 0.5]", "return [0.5, 0.6, -0.1]", "return None", "return 1 / 0"]
)
def test_a_faulty_adapter_is_named(tmp_path, body):
    with pytest.raises(AuditError, match=r"The adapter agent\.py"):
        adapter(tmp_path, body)
