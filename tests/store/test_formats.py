import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_decodeaudit import EvidenceError, Model, load_trace, record_trace
from pytest_decodeaudit.commands.main import main
from pytest_decodeaudit.common.digests import digest
from pytest_decodeaudit.models import published as downloads
from pytest_decodeaudit.report.schema import Report
from pytest_decodeaudit.store import formats
from pytest_decodeaudit.store.files import Record
from pytest_decodeaudit.store.folder import Store
from pytest_decodeaudit.store.migrations import draws_of_version_1
from tests.environments import LastTurn
from tests.real_models import DATA, ROOT
from tests.servers import serving

KINDS = [
    "trace",
    "readings",
    "draws",
    "scores",
    "generation",
    "look",
    "exchange",
    "accepted",
    "report",
]


def record(store, task="service"):
    return record_trace(Model(adapter="uniform", store=store), task)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_format_version_1_opens(kind, capsys):
    (path,) = (DATA / "format-1").glob(f"{kind}.*")
    assert main(["show", str(path)]) == 0
    assert {"report": "Gate: PASS"}.get(kind, f": {kind}") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("format-2/draws.parquet", "temp0.7 #56: 'yes'"),
        ("format-2/scores.parquet", "targets: temp0.7"),
        ("format-2/trace.safetensors", "only these mappings are recorded: BCA"),
        ("format-2/readings.safetensors", "readings, format version 2"),
        ("format-2/report.json", "Gate: PASS"),
        ("format-3/draws.parquet", '{"name": "weather", "arguments": {"city": "Paris"}}'),
        ("format-3/report.json", "Stored replies were reused for agent"),
        ("servers/draws-2.parquet", "temp0.1 #1: "),
        ("servers/repeats-1.safetensors", 'content: "vary"'),
        ("servers/witnesses-1.safetensors", "witnesses, format version 1"),
        ("tree-1.parquet", "0.25: 'no'"),
        ("asked-1.json", "asked, format version 1"),
        ("answers-1.parquet", "2 answers, of which 1 are yes"),
        ("format-2/answers.parquet", "2 scores, from 0.25 to 3"),
    ],
)
def test_a_file_of_a_later_format_opens(name, shown, capsys):
    assert main(["show", str(DATA / name)]) == 0
    assert shown in capsys.readouterr().out


def test_a_version_1_trace_gives_the_same_results_with_no_code_for_its_environment():
    trace = load_trace(DATA / "format-1" / "trace.safetensors")
    accepted = json.loads((DATA / "format-1" / "accepted.json").read_text())["entries"]["test_kept"]
    assert trace.evaluate("temp0.5", "BCA").metrics == pytest.approx(accepted["value"])


def test_the_documented_schema_is_the_real_one():
    assert json.loads(
        (ROOT / "docs" / "report.schema.json").read_text()
    ) == Report.model_json_schema(mode="serialization")


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty", "header"])
def test_damage_is_named_and_only_a_refresh_overwrites_it(tmp_path, damage):
    path = Path(record(tmp_path).origin.path)
    content = path.read_bytes()
    path.write_bytes(
        damaged := {
            "flip": content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
            "truncate": content[:-100],
            "empty": b"",
            "header": content.replace(b"uniform", b"unicorn"),
        }[damage]
    )
    with pytest.raises(EvidenceError, match=f"{path.name} is damaged.*--audit-refresh"):
        record(tmp_path)
    assert path.read_bytes() == damaged
    assert record(Store(tmp_path, refresh=True)).origin.recorded


def test_a_file_under_another_files_name_is_stale(tmp_path):
    shutil.copy(record(tmp_path, "queue").origin.path, record(tmp_path).origin.path)
    with pytest.raises(
        EvidenceError, match="is stale: it was recorded for another prompts, states"
    ):
        record(tmp_path)


def test_a_newer_format_is_never_overwritten(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setitem(formats.VERSIONS, "trace", 99)
        record(tmp_path)
    with pytest.raises(EvidenceError, match=r"format version 99.*Upgrade"):
        record(Store(tmp_path, refresh=True))


def test_a_cached_trace_is_bound_to_todays_dynamics(tmp_path):
    before, cheaper = record(tmp_path, LastTurn()), LastTurn()
    cheaper.weights = {"success": 2.0}
    after = record(Store(tmp_path, offline=True), cheaper)
    assert after.evaluate("raw", "ABC").expected_return == pytest.approx(
        2 * before.evaluate("raw", "ABC").task_success
    )


@pytest.mark.parametrize(
    ("field", "resign", "message"),
    [
        ("valid_action_mass", False, "checksum is wrong"),
        ("rendered_prompt", True, "row 3: a prompt hash is wrong"),
        ("input_token_ids", True, "row 3: a prompt hash is wrong"),
        ("state_id", True, "missing or bad entry"),
    ],
)
def test_published_hashes_are_verified(published, tmp_path, field, resign, message):
    document = published.read("qwen2.5-0.5b-queue-control.trace.json")
    document["trace"]["rows"][2][field] *= 2
    if resign:
        document["sha256"] = digest(document["trace"])
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(EvidenceError, match=message):
        load_trace(tmp_path / "t.json")


def test_fetch_checks_each_download(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DECODEAUDIT_DATA", str(tmp_path))
    monkeypatch.setattr(downloads, "SHA256", {"t.json": hashlib.sha256(b"right").hexdigest()})
    answers = [(404, b""), (200, b"wrong"), (200, b"right")]
    with serving(lambda request: answers.pop(0)) as url:
        for status in (2, 2, 0, 0):
            assert main(["fetch", "samplerscope", "--mirror", url]) == status
            assert (tmp_path / "samplerscope" / "t.json").exists() == (status == 0)
    assert "SHA256" in capsys.readouterr().err


def test_the_pinned_checksums_are_those_of_the_published_files(published, tmp_path, monkeypatch):
    monkeypatch.setenv("DECODEAUDIT_DATA", str(tmp_path))
    with serving(lambda request: (200, (published.folder / request.path[1:]).read_bytes())) as url:
        assert main(["fetch", "samplerscope", "--mirror", url]) == 0
    assert len(list(tmp_path.glob("samplerscope/*.trace.json"))) == 4


def test_one_formats_new_version_leaves_old_files_and_other_formats_alone(tmp_path, monkeypatch):
    record(tmp_path)
    monkeypatch.setitem(formats.VERSIONS, "trace", 99)
    assert not record(Store(tmp_path, offline=True)).origin.recorded
    assert formats.stamp("look")["version"] == 1


@pytest.mark.parametrize(("ending", "tag"), [("</think>Yes.", "<think>"), ("Yes.", "")])
def test_version_1_completions_show_a_thought_that_the_template_opened(ending, tag):
    record = Record.read(path := DATA / "format-1" / "draws.safetensors")
    pieces = [["Hm.", ending]] * len(record.content["pieces"])
    longer = record.key | {"max_new_tokens": 99}
    thinking = replace(record, key=longer, content=record.content | {"pieces": pieces})
    assert set(draws_of_version_1(path, thinking).read(["opened_tag"])[0].to_pylist()) == {tag}
