"""A project that release 0.1 recorded and accepted, used through the public interface alone."""

import json

import pytest

from pytest_decodeaudit import Model, draw_samples
from tests.plugin.projects import upgraded_release


@pytest.fixture
def released(project):
    return upgraded_release(project)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_audits_pass_on_its_evidence_and_references(released):
    before = contents(released.path / "traces")
    released.run("--audit-gate", "--audit-offline").assert_outcomes(passed=10)
    assert released.report["approved"]
    assert contents(released.path / "traces") == before


def test_its_draws_are_extended_and_scored_for_new_targets(released, drawn_rows):
    before = contents(released.path / "traces")
    lines = (released.path / "data" / "prompts.jsonl").read_text().splitlines()
    rows = list(map(json.loads, lines))
    prompts = [row.get("prompt") or row.get("Prompt") or row["messages"] for row in rows]

    def draw(store, draws):
        model = Model(released.path / "model", store=store)
        pool = ["raw", "temp0.7", "vllm:temp0.8+topp0.9"]
        return draw_samples(
            model, prompts, draw_with=pool, draws_per_prompt=draws, max_new_tokens=3
        )

    mixed = draw(released.path / "traces", 120)
    assert len(drawn_rows) == 30 * len(prompts)
    fresh = draw(released.path / "fresh", 120)
    assert mixed.completions == fresh.completions
    for target in ("temp0.7", "topk5"):
        assert mixed.weights(target).values == pytest.approx(fresh.weights(target).values, rel=1e-3)
    assert before.items() <= contents(released.path / "traces").items()
    released.run("--audit-gate", "--audit-offline", "-k", "rates or draws")
    assert set(released.verdicts()) == {"PASS"}


def test_an_accepted_rate_whose_bounds_have_moved_says_so(released):
    released.run("--audit-offline", "-k", "default_length").assert_outcomes(passed=1)
    assert "bounds" in str(released.report["notes"]) + str(
        released.report["findings"][0]["details"]
    )
