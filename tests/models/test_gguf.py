"""GGUF files, on a real llama-server."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys

import pytest

from pytest_decodeaudit import (
    EvidenceError,
    InputError,
    Model,
    draw_samples,
    fits_schema,
    record_trace,
    valid_calls,
)
from pytest_decodeaudit.commands.main import main
from tests import scripted, scripted_gguf
from tests.approvals.projects import Pick
from tests.tool_use import ANSWERED, ASKED, PARIS, TEMPLATE, TOOLS

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")

CALL = [
    "<tool_call>",
    '\n{"name": "',
    "weather",
    '", "arguments": ',
    '{"city": "Paris"}',
    "}\n",
    "</tool_call>",
]
# After "Hello" come one of many words, so that an open question gets replies that vary.
WORDS = {f" w{number}": 1 / 40 for number in range(40)}


def script(call=0.7):
    return {"<assistant>": {CALL[0]: call, "Hello": 1 - call}, "Hello": WORDS} | scripted.says(
        *CALL
    )


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return scripted_gguf.build(tmp_path_factory.mktemp("gguf") / "m.gguf", script(0.4))


def servers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [child for child in children if child.name() == "llama-server"]


def end_of(process):
    if not hasattr(os, "pidfd_open"):
        pytest.skip("needs os.pidfd_open")
    return os.pidfd_open(process.pid)


def has_come(end):
    with os.fdopen(end, "rb"):
        return bool(select.select([end], [], [], 30)[0])


@pytest.fixture(autouse=True)
def _no_server_is_left():
    yield
    assert not servers()


@pytest.fixture
def model_of():
    models = []
    yield lambda *source, **options: models.append(Model(*source, **options)) or models[-1]
    for model in models:
        model.unload()


def draw(model, prompt=ASKED, **options):
    return draw_samples(model, [prompt], **{"draw_with": "each", "draws_per_prompt": 2} | options)


def test_calls_and_json_come_at_their_true_rates(weights, model_of):
    model = model_of(weights)
    samples = draw(model, tools=TOOLS, draws_per_prompt=200)
    lower, upper = samples.rate(valid_calls, "raw").bounds(1e-4)
    assert lower < 0.4 < upper < 0.6
    assert json.dumps(PARIS) in {*samples.table("raw").completion}
    for prompt in (ASKED, "<assistant>"):
        constrained = draw(model, prompt, response_format={"enum": ["x"]})
        assert constrained.rate(fits_schema(), "greedy").events == 2
    assert len(servers()) == 1


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (TEMPLATE.replace("tools or []", "[]"), "drops its tools"),
        (None, "drops its tools"),
        (TEMPLATE.replace("m.tool_calls or []", "[]"), "drops its earlier tool calls"),
    ],
    ids=["tools", "none", "calls"],
)
def test_a_template_that_loses_something_is_refused(weights, tmp_path, model_of, template, message):
    assert len(draw(model_of(weights), ANSWERED, tools=TOOLS).table("greedy")) == 2
    lossy = scripted_gguf.build(tmp_path / "m.gguf", script(), template)
    with pytest.raises(InputError, match=message):
        draw(model_of(lossy), ANSWERED, tools=TOOLS).table("greedy")


def test_a_server_behind_a_script_is_stopped_too(weights, tmp_path, model_of, monkeypatch):
    wrapper = tmp_path / "llama-server"
    wrapper.write_text(f'#!/bin/sh\n{shutil.which("llama-server")} "$@"\necho ended\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    draw(model := model_of(weights)).table("greedy")
    inner = end_of(servers()[-1])
    model.unload()
    assert has_come(inner)


def test_an_agent_runs_on_it(weights, model_of):
    def asks_twice(messages, chat):
        messages += [chat(messages), {"role": "user", "content": "Again"}]
        return len(chat(messages).get("tool_calls", ()))

    samples = draw(model_of(weights), tools=TOOLS, agent=asks_twice, draws_per_prompt=100)
    lower, upper = samples.rate(lambda p, c, state: state == 1, "raw").bounds(1e-4)
    assert lower < 0.4 < upper < 0.7


def test_decisions_come_from_it_too(tmp_path, model_of):
    path = scripted_gguf.build(tmp_path / "m.gguf", {"<assistant>": {"A": 0.75, "B": 0.25}})
    outcome = record_trace(model_of(path), Pick()).evaluate("raw", "AB")
    assert outcome.expected_return == pytest.approx(0.75, abs=1e-3)


def test_evidence_is_keyed_by_the_file_the_arguments_and_their_files(
    weights, tmp_path, model_of, monkeypatch
):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE)
    shutil.copy(weights, path := tmp_path / "m.gguf")

    def table(*more, **options):
        options["server_args"] = ["--chat-template-file", "chat.jinja", *more]
        return draw(model_of(path, store=tmp_path, root=tmp_path, **options)).table("greedy")

    monkeypatch.setenv("LLAMA_ARG_MMPROJ", "absent.gguf")  # which would stop the server
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    drawn = table()
    monkeypatch.setenv("PATH", "")
    assert table().equals(drawn)
    missing = pytest.raises(EvidenceError, match="needs llama-server, which is not on PATH")
    with missing:
        table(concurrency=1)
    with missing:
        table("--ctx-size", 512)
    template.write_text(TEMPLATE + " ")
    with missing:
        table()
    template.write_text(TEMPLATE)
    scripted_gguf.build(path, script(0.5))
    with missing:
        table()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.gguf", {"server_args": ["-m", "other.gguf"]}, "has -m, but the audit chooses"),
        ("m.gguf", {"server_args": ["--host=0.0.0.0"]}, "has --host"),
        ("m.gguf", {"server_args": ["-c 512"]}, "List each word by itself"),
        ("m.gguf", {"dtype": "float16"}, "dtype does not apply"),
        ("absent.gguf", {}, "There is no file"),
        ("m-00002-of-00002.gguf", {}, "Give m-00001-of-00002.gguf"),
        ("m.gguf", {}, "is no GGUF file"),
    ],
)
def test_bad_input_is_named(tmp_path, name, options, message):
    (tmp_path / "m.gguf").write_text("text")
    with pytest.raises(InputError, match=message):
        draw(Model(tmp_path / name, **options))


def test_a_server_that_dies_leaves_its_last_words(weights, tmp_path, model_of):
    (broken := tmp_path / "broken.gguf").write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(EvidenceError, match=r"(?s)ended with status 1.*last words.*failed to load"):
        draw(model_of(broken)).table("greedy")
    samples = draw(model_of(weights))
    samples.table("greedy")
    servers()[0].kill()
    with pytest.raises(EvidenceError, match="ended with status -9"):
        samples.table("temp0.7")
    assert set(samples.table("temp0.7").finish) == {"stop"}


def test_nothing_is_stored_once_the_file_has_changed(weights, tmp_path, model_of):
    samples = draw(model_of(path := shutil.copy(weights, tmp_path)))
    samples.table("greedy")
    os.utime(path)
    with pytest.raises(EvidenceError, match="changed while it was being audited"):
        samples.table("temp0.7")


WAITS = """
import sys
from pytest_decodeaudit import draw_samples
samples = draw_samples(sys.argv[1], ["a"], draw_with="each", draws_per_prompt=1)
samples.table("greedy")
print("drawn", flush=True)
input()
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_the_server_never_outlives_its_process(weights, how):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WAITS, weights], **pipes) as process:
        assert process.stdout.readline() == b"drawn\n"
        (server,) = servers(process.pid)
        ended = end_of(server)
        process.send_signal(how)
    assert has_come(ended)


def test_init_signs_off_a_split_file_and_verify_accepts_only_that(
    project, weights, capsys, monkeypatch
):
    out = project.path / "out"
    scripted.build(out / "checkpoint", script(0.4), template=TEMPLATE)
    split = ["llama-gguf-split", "--split-max-tensors", "8", weights, out / "q"]
    subprocess.run(split, check=True, capture_output=True)
    first, second = (f"out/q-0000{part}-of-00002.gguf" for part in (1, 2))
    assert main(["init", first, "--baseline", "out/checkpoint"]) == 0
    assert project.run("--audit-gate").ret == 0
    assert {finding["check"] for finding in project.report["findings"]} == {"at_most", "no_worse"}
    assert not servers()

    monkeypatch.setenv("PATH", "")
    assert project.run("--audit-gate").ret == 0
    assert not project.report["reused"]
    for model, status in {first: 0, "candidate": 0, str(weights): 1, "out/checkpoint": 1}.items():
        assert main(["verify", "report.json", model]) == status
    with (project.path / second).open("ab") as stream:
        stream.write(b"\0")
    capsys.readouterr()
    assert main(["verify", "report.json", first]) == 1
    assert "part 2 of 2 differs" in capsys.readouterr().out


def test_a_pair_keeps_both_servers_and_finds_a_worse_file(project, weights):
    scripted_gguf.build(project.path / "worse.gguf", script(0.1))
    (project.path / "tools.json").write_text(json.dumps(TOOLS))
    (project.path / "asks.txt").write_text("Weather?\nRain?")
    config = f"""
    [tool.decodeaudit]
    baseline = "old"
    models = {{ old.source = "{weights}", new.source = "worse.gguf" }}
    tasks.calls = {{ prompts = "asks.txt", tools = "tools.json", max_draws = 1000 }}
    """
    audits = """
    @pytest.mark.decodeaudit(decoders="raw")
    def test_it(audit, audit_samples, audit_baseline_samples, audit_decoder):
        sides = audit_samples, audit_baseline_samples
        audit.no_worse(*(side.rate(valid_calls, audit_decoder) for side in sides), 0.05, "higher")
    """
    project.write(config, audits).run("--audit-gate")
    assert project.verdicts() == ["FAIL"]
