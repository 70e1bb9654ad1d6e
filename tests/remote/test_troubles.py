"""Servers that fail, limit the rate or hold keys, and runs that are killed."""

import random
import threading
from contextlib import suppress
from itertools import pairwise

import pytest

from pytest_decodeaudit import EvidenceError, InputError, Model, draw_samples, matches, record_trace
from pytest_decodeaudit.evidence import progress
from pytest_decodeaudit.store.folder import Store
from tests.environments import LastTurn
from tests.processes import forks_with_threads, kill_at, needs_fork
from tests.remote.mock_engine import PROMPTS, MockEngine, chats, says, varied
from tests.servers import serving

KEY = "sk-not-a-real-key"
FAILURES = [
    (429, {"error": "slow down"}),
    (503, {"error": "busy"}),
    (200, {"error": {"message": "out of memory"}}),
    (200, {"choices": []}),
    says("half a rep", "abort"),
]


def table(model, draws=30):
    samples = draw_samples(model, PROMPTS, ["temp0.7"], draws_per_prompt=draws, max_new_tokens=6)
    return samples.table("temp0.7")


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@needs_fork
@forks_with_threads
def test_failures_and_a_kill_leave_the_draws_of_an_untroubled_run(served, tmp_path, monkeypatch):
    engine, generator = MockEngine(), random.Random(0)

    def troubled(path, request):
        if generator.random() < 0.2:
            return generator.choice(FAILURES[:2] * 20 + FAILURES)
        return engine(path, request)

    killed = served(troubled, store=tmp_path)
    with monkeypatch.context() as eager:
        eager.setattr(progress, "_SHORTEST_WAIT", 0)
        eager.setattr(progress, "_WAIT_SHARE", 0)
        kill_at(31, "/draws-", lambda: table(killed))  # in the eleventh save
    before = len(engine.requests)
    resumed = table(served(troubled, store=tmp_path, concurrency=16))
    drawn_after = {r["seed"] for r in engine.requests[before:] if r["max_tokens"] == 6}
    assert 0 < len(drawn_after) < len(resumed)
    assert resumed.equals(table(served(MockEngine(), concurrency=1)))
    assert resumed.equals(table(served(None, store=Store(tmp_path, offline=True))))


def test_more_draws_extend_the_stored_and_no_two_share_a_seed(served, tmp_path):
    model = served(engine := MockEngine(), store=tmp_path)
    few, more = table(model, 3), table(model, 5)
    assert more.groupby("id").head(3).completion.tolist() == few.completion.tolist()
    seeds = sorted(request["seed"] for request in engine.requests)
    assert len(seeds) == len(more)
    assert min(b - a for a, b in pairwise(seeds)) > 1
    with pytest.raises(EvidenceError, match="without --audit-offline"):
        table(served(None, store=Store(tmp_path, offline=True)), 6)


def test_a_draw_whose_tries_are_spent_is_asked_for_again(served):
    seen = set()

    def respond(path, request):
        is_first = request["seed"] not in seen
        seen.add(request["seed"])
        return (500, {}) if is_first and len(seen) % 3 == 0 else varied(request)

    rate = draw_samples(served(respond, retries=0, concurrency=1), ["a"], draws_per_prompt=9).rate(
        matches("x"), "raw"
    )
    assert (rate.draws, rate.unknown) == (9, 0)


@pytest.mark.parametrize(
    ("reply", "words"),
    [*zip(FAILURES, ["slow down", "busy", "out of memory", "no choices", "abort"], strict=True)],
    ids=range(len(FAILURES)),
)
def test_a_lasting_failure_gives_the_servers_words_and_stores_nothing(
    served, tmp_path, reply, words
):
    model = served(lambda *request: reply, retries=0, store=tmp_path)
    with pytest.raises(EvidenceError, match=words):
        table(model)
    with pytest.raises(EvidenceError, match=words):
        record_trace(model, LastTurn())
    assert not [*tmp_path.rglob("*.parquet"), *tmp_path.rglob("exchange-*")]


def test_a_refused_request_names_its_prompt(served):
    model = served(lambda _, r: (400, {"error": "too long"}) if r["prompt"] == "b" else varied(r))
    with pytest.raises(EvidenceError, match=r"row 2: .*HTTP 400.*too long"):
        draw_samples(model, ["a", "b"], ["raw"], draws_per_prompt=2)


def test_a_rate_limit_spends_no_tries_while_others_get_through(served):
    turn, seeds, unlucky = threading.Barrier(2, timeout=30), [], []

    def respond(path, request):
        seeds.append(request["seed"])
        if seeds[16:17] == [request["seed"]]:
            unlucky.append(request["seed"])
            if len(unlucky) <= 4:
                turn.wait()  # another request gets through,
                turn.wait()  # and the client has seen that, since it sends the next
                return 429, {}
            turn.abort()
        elif unlucky:
            with suppress(threading.BrokenBarrierError):
                turn.wait()
        return varied(request)

    assert set(table(served(respond, retries=1, concurrency=2), 20).finish) == {"stop"}
    assert len(unlucky) == 5
    assert unlucky[0] not in seeds[len(seeds) // 2 :]  # it was not put aside until the end


@pytest.mark.parametrize(
    "work", [table, lambda model: record_trace(model, LastTurn())], ids=["draws", "trace"]
)
def test_requests_run_concurrently_up_to_the_limit(served, work):
    lock, gate, counts = threading.Lock(), threading.Barrier(3), {"begun": 0, "open": 0, "most": 0}

    def respond(path, request):
        with lock:
            counts.update(begun=counts["begun"] + 1, open=counts["open"] + 1)
            counts["most"], is_early = max(counts["most"], counts["open"]), counts["begun"] <= 3
        if is_early:
            gate.wait(30)
        with lock:
            counts["open"] -= 1
        return says("FINAL: A")

    work(served(respond, concurrency=3, readout="final"))
    assert counts["most"] == 3


def test_a_decision_is_asked_with_only_the_newer_token_limit(served):
    requests = []
    model = served(
        lambda path, request: requests.append(request) or says("FINAL: A"),
        readout="final",
        extra_body={"max_completion_tokens": 50},
    )
    record_trace(model, LastTurn())
    assert {(r["max_completion_tokens"], "max_tokens" in r) for r in requests} == {(50, False)}


def test_openais_own_headers_go_to_no_other_server_and_a_key_is_stripped(monkeypatch):
    pytest.importorskip("openai")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: private")
    monkeypatch.setenv("SERVED_KEY", f"{KEY}\n")
    headers = []
    with serving(lambda request: headers.append(request.headers) or says()) as url:
        table(Model("served", endpoint=url, revision="1", api_key_env="SERVED_KEY"), 1)
    assert {one["Authorization"] for one in headers} == {f"Bearer {KEY}"}
    assert "private" not in str(headers[0])
    monkeypatch.setenv("SERVED_KEY", "two\nlines")
    with pytest.raises(InputError, match="line break"):
        table(Model("served", endpoint=url, revision="1", api_key_env="SERVED_KEY"), 1)


def test_a_key_in_extra_body_is_sent_and_never_stored(served, tmp_path):
    def respond(path, request):
        return says(f"{request['auth']['api_key']}\nFINAL: A")

    model = served(respond, store=tmp_path, readout="final", extra_body={"auth": {"api_key": KEY}})
    record_trace(model, LastTurn())
    samples = draw_samples(model, chats(["a"]), ["raw"], draws_per_prompt=1)
    assert samples.table("raw").completion[0] == "[key]\nFINAL: A"
    assert samples.rate(matches(KEY), "raw").upper == 1
    assert KEY.encode() not in stored_bytes(tmp_path)


def test_fields_that_look_like_keys_still_tell_models_apart(served, tmp_path):
    def respond(path, request):
        return says(f"{request['routing_key'] == 'new'} {request['seed']}")

    old, new = (
        table(served(respond, store=tmp_path, extra_body={"routing_key": route}), 2).completion[0]
        for route in ("old", "new")
    )
    assert (old[:5], new[:4]) == ("False", "True")


def test_a_reply_that_is_filtered_with_the_status_200_is_not_drawn_again(served):
    generator, filtered = random.Random(0), (200, {"error": {"code": "content_filter"}})
    model = served(lambda _, r: filtered if generator.random() < 0.2 else varied(r), concurrency=1)
    assert 0.1 < (table(model).finish == "error").mean() < 0.3


def test_a_server_of_another_engine_is_refused(served):
    model = served(lambda _, r: (200, varied(r)[1] | {"system_fingerprint": "b9222-3c585b3"}))
    with pytest.raises(EvidenceError, match=r'Set engine = "llama\.cpp"'):
        table(model)
