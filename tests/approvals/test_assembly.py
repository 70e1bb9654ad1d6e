"""Each way in which a run can fall short, put straight to the gate and to `merge`."""

import pytest

from pytest_decodeaudit import InputError
from pytest_decodeaudit.checks.findings import Evidence, Finding, Observations
from pytest_decodeaudit.common.provenance import ModelState, Snapshot
from pytest_decodeaudit.report import schema
from pytest_decodeaudit.report.gate import assemble
from pytest_decodeaudit.report.merge import merge


def report(test="a", outcome="passed", verdict="PASS", seen=None, smoke=False, **run):
    finding = Finding(test=test, check="holds", verdict=verdict, message="", smoke=smoke)
    result = schema.TestResult(id=test, is_audit=True, outcome=outcome)
    parts = [Observations(findings=[finding], **seen or {})]
    return assemble(schema.Run(**{"gate": True, "selected": 1} | run), [result], parts)


def evidence(key, task="t", weights="w"):
    facts = {"kind": "trace", "path": "", "status": "cached"}
    return Evidence(model="m", task=task, key=key, provenance={"weights_sha256": weights}, **facts)


def model(name, sha, is_declared=True):
    return ModelState(
        name, "transformers", name + sha, is_declared, Snapshot("m", "m", None, {"w": sha})
    )


SHORTFALLS = {
    "no-gate": {"gate": False},
    "accept": {"accept": True},
    "problem": {"problems": ["Interrupted."]},
    "one-shard": {"shard_count": 2},
    "dropped": {"assigned": 2},
    "required": {"required_missing": ["audits"]},
    "skipped-module": {"skipped_modules": ["test_b.py"]},
    "edited": {"changed_sources": ["test_a.py"]},
    "unaudited": {"to_cover": {"model": ["m"]}},
    "left-out": {"left_out": "test_b was not selected"},
    "stored-replies": {"seen": {"reused": {"m": ["2026-01-01"]}}},
    "smoke": {"smoke": True},
    "fail": {"verdict": "FAIL"},
    "inconclusive": {"verdict": "INCONCLUSIVE"},
    **{o: {"outcome": o} for o in ("failed", "error", "skipped", "xfailed", "crashed", "not run")},
    "two-keys": {"seen": {"evidence": [evidence("1"), evidence("2")]}},
    "two-models": {"seen": {"models": [ModelState("m", "adapter", d) for d in "12"]}},
    "two-names": {"seen": {"models": [model("m", "1"), model("other", "2", False)]}},
}


@pytest.mark.parametrize("case", SHORTFALLS)
def test_one_shortfall_is_enough_to_withhold_approval(case):
    assert report().approved
    assert not report(**SHORTFALLS[case]).approved


def test_a_test_may_retrain_a_model_of_its_own():
    assert report(seen={"models": [model("own", sha, False) for sha in "12"]}).approved


def merged(folder, first, second):
    for index, changes in enumerate((first, second), 1):
        shard = {"test": str(index), "shards": [index], "shard_count": 2, "selected": 2} | changes
        (folder / f"{index}.json").write_text(report(**shard).model_dump_json())
    return merge([folder / "1.json", folder / "2.json"])


@pytest.mark.parametrize(
    "case",
    ["accept", "problem", "required", "skipped-module", "edited", "smoke", "fail", "skipped"],
)
def test_a_later_shards_shortfall_is_the_merges(tmp_path, case):
    assert merged(tmp_path, {}, {}).approved
    assert not merged(tmp_path, {}, SHORTFALLS[case]).approved


def test_the_shards_must_hold_each_selected_test_once(tmp_path):
    assert not merged(tmp_path, {"selected": 3}, {"selected": 3}).approved
    assert not merged(tmp_path, {}, {"test": "1"}).approved


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[({name: "1"}, {name: "2"}) for name in ("release", "config", "selection")],
        ({"sources": {"a.py": "1"}}, {"sources": {"a.py": "2"}}),
        ({}, {"shards": [1]}),
        ({"shard_count": 3}, {"shard_count": 3}),
        *[
            ({"seen": {field: [one]}}, {"seen": {field: [other]}})
            for field, one, other in [
                ("evidence", evidence("1"), evidence("2")),
                ("evidence", evidence("1", "t", "1"), evidence("2", "u", "2")),
                ("models", ModelState("m", "adapter", "1"), ModelState("m", "adapter", "2")),
                ("models", model("a", "1", False), model("b", "2", False)),
            ]
        ],
    ],
)
def test_unlike_shards_are_refused(tmp_path, first, second):
    with pytest.raises(InputError):
        merged(tmp_path, first, second)
