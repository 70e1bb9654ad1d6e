"""--audit-report=FILE.jsonl and .parquet."""

import json
import re

import pandas as pd
import pytest

from pytest_decodeaudit.commands.main import main
from tests.plugin.projects import tiny_config
from tests.reports import helpdesk

EXPORTS = ("--audit-report=draws.jsonl", "--audit-report=draws.parquet")

AS_JSON = ["fields", "calls", "messages", "state"]


def lines(project):
    return list(map(json.loads, (project.path / "draws.jsonl").read_text().splitlines()))


def test_each_judged_draw_is_one_row(desk):
    desk.run(*EXPORTS)
    table = pd.DataFrame(lines(desk)).astype({"probability": float})  # null in every line
    stored = pd.read_parquet(desk.path / "draws.parquet")
    assert table.drop(columns=AS_JSON).equals(stored.drop(columns=AS_JSON))
    assert list(table["fields"]) == list(map(json.loads, stored["fields"]))
    for test, rows in table.groupby("test"):
        findings = [one for one in desk.report["findings"] if one["test"] == test]
        sides = 2 if findings[0]["check"] == "no_worse" else 1
        assert len(rows) == sides * sum(one["rate"]["draws"] for one in findings)
        assert rows["model"].nunique() == sides
        assert sides == 2 or rows["value"].sum() == sum(one["rate"]["events"] for one in findings)
    for row in table[table["measure"] == "accuracy"].itertuples():
        assert row.value == row.completion.endswith(f"is {row.fields['answer']}.")


def test_workers_export_the_same_file(desk):
    desk.run(*EXPORTS, "-k", "code")
    alone = lines(desk)
    desk.run(*EXPORTS, "-k", "code", "-n", "2", fresh=True)
    assert lines(desk) == alone != []


def test_a_pools_weights_give_its_estimate(project, tiny_model):
    audits = """
        @pytest.mark.decodeaudit(models="base", decoders="temp0.7+topp0.9")
        def test_rate(audit, audit_samples, audit_decoder):
            audit.at_most(audit_samples.rate(matches("[a-z]"), audit_decoder), 0.99)
    """
    (project.path / "prompts.txt").write_text("Once")
    project.write(tiny_config(tiny_model, draws=600), audits).run(EXPORTS[0])
    rows = lines(project)
    found = sum(row["weight"] for row in rows if re.search("[a-z]", row["completion"]))
    estimate = project.report["findings"][0]["value"]
    assert 0 < estimate == pytest.approx(found / sum(row["weight"] for row in rows))


def test_a_file_of_prompts_is_never_overwritten(desk):
    before = (desk.path / "code.jsonl").read_text()
    assert "no export of ours" in desk.run("--audit-report=code.jsonl").stderr.str()
    assert (desk.path / "code.jsonl").read_text() == before


def test_merge_has_no_draws_to_export(desk, capsys):
    desk.run("-k", "links")
    assert main(["merge", "report.json", "--report", "all.parquet"]) == 2
    assert "Give each shard its own" in capsys.readouterr().err


def test_only_judged_rates_are_exported_and_a_pairs_sides_are_named(desk):
    audits = """
        @pytest.mark.decodeaudit(models="new", tasks="code", decoders="temp0.7")
        def test_tables(audit, audit_samples, audit_decoder):
            audit.ess(audit_samples.rate(matches("x"), audit_decoder), 1)
            new, old = (
                Samples.from_completions([{"prompt": "p", "completion": text}], "raw")
                for text in ("new", "old")
            )
            audit.no_worse(*(s.rate(matches("x"), "raw") for s in (new, old)), 0.9, "lower")
    """
    helpdesk.write(desk, audits).run(EXPORTS[0])
    assert {row["side"]: row["completion"] for row in lines(desk)} == {
        "candidate": "new",
        "baseline": "old",
    }


def test_a_plan_removes_only_the_report_that_could_approve(desk):
    flags = ("-k", "links", "--audit-report=r.json", EXPORTS[0])
    desk.run(*flags)
    assert desk.run(*flags, "--audit-plan").ret == 0
    assert lines(desk)
    assert not (desk.path / "r.json").exists()
