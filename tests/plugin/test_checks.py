import json
import xml.etree.ElementTree as ET

import pytest

from tests.plugin.projects import ADAPTERS, RETURNS, tiny_config

REPRODUCES = """
@pytest.mark.decodeaudit(models="base")
def test_value(audit, audit_trace, audit_decoder):
    audit.reproduces({{"x": {value}, "far": float("inf")}})
    audit.at_most({value}, 5)
"""


def test_three_verdicts_in_the_terminal_json_and_junit(project):
    result = project.write(
        "",
        """
        import numpy as np

        def test_pass(audit):
            audit.at_most(np.float64(-np.inf), 1)
        def test_fail(audit):
            audit.at_least(0.99999, 1, "share")
        def test_unknown(audit):
            audit.at_least(float("nan"), 0)
    """,
    ).run("--junitxml=junit.xml")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["*share is 0.99999; at least 1 is required*", "*1 failed, 1 passed, 1 inconclusive*"]
    )
    assert project.verdicts() == ["FAIL", "PASS", "INCONCLUSIVE"]
    json.loads((project.path / "report.json").read_text(), parse_constant=pytest.fail)
    cases = ET.parse(project.path / "junit.xml").iter("testcase")
    found = [
        (case.find(".//property").get("value"), case.find("failure") is not None) for case in cases
    ]
    assert found == [("PASS", False), ("FAIL", True), ("INCONCLUSIVE", True)]


def test_missing_evidence_offline_is_inconclusive(project):
    assert project.write(ADAPTERS, RETURNS.format(limit=-9)).run("--audit-offline").ret == 1
    assert set(project.verdicts()) == {"INCONCLUSIVE"}
    assert "There is no trace of base on service" in project.blockers()


def test_labels_read_where_the_model_starts_to_think_block(project, tiny_model, monkeypatch):
    import torch

    from pytest_decodeaudit.models.prefix_tree import PrefixTree

    probs = torch.zeros(261).index_put_(
        (torch.tensor([5, 34, 35]),), torch.tensor([0.999996, 3e-6, 1e-6])
    )
    monkeypatch.setattr(
        PrefixTree,
        "logits",
        lambda s, prompts: [(range(len(prompts)), probs.log().expand(len(prompts), -1))],
    )
    assert (
        project.write(tiny_config(tiny_model, floor=0.5), RETURNS.format(limit=-9))
        .run("-k", "base")
        .ret
        == 1
    )
    assert {finding["check"] for finding in project.report["findings"]} == {"label_mass"}
    assert "and 4e-06 in" in project.blockers()


def test_references_are_accepted_only_as_selected(project):
    project.write(ADAPTERS, REPRODUCES.format(value=1.5)).run()
    assert set(project.verdicts()) == {"FAIL"}
    assert "--audit-accept" in project.blockers()
    assert project.run("--audit-accept").ret == 0
    assert project.run().ret == 0
    queue, service = sorted(project.path.glob("fixtures/accepted/test_audits/*.json"))
    kept = queue.read_bytes()

    result = project.write(ADAPTERS, REPRODUCES.format(value=2.25)).run(
        "--audit-accept", "-k", "service and raw"
    )
    result.stdout.fnmatch_lines(["  Accepted a change to *x: 2.25 against 1.5*"])
    assert queue.read_bytes() == kept
    assert [
        entry["value"]["x"] for entry in json.loads(service.read_text())["entries"].values()
    ] == [1.5, 2.25]


def test_accepting_overrides_no_limit_and_takes_no_nan(project):
    for value in ("9.5", "float('nan')"):
        assert (
            project.write(ADAPTERS, REPRODUCES.format(value=value)).run("--audit-accept").ret == 1
        )
        assert not (project.path / "fixtures").exists()


def test_an_accepted_trace_is_text_and_diagnoses_new_weights(project, tmp_path):
    from tests import tiny

    project.write(
        tiny_config(tiny.build(tmp_path / "m")),
        """
        @pytest.mark.decodeaudit(models="base")
        def test_trace(audit, audit_trace):
            audit.reproduces(audit_trace, atol=1e-3)

        @pytest.mark.decodeaudit(models="base")
        def test_sweep(audit, audit_trace):
            audit.reproduces(audit_trace.sweep(), atol=1e-12)
    """,
    ).run("--audit-accept")
    assert project.run().ret == 0
    tiny.build(tmp_path / "m", seed=1)
    project.run()
    assert [(f["verdict"], f["diagnosis"]) for f in project.report["findings"]] == [
        ("FAIL", "changed weights")
    ] * 2


@pytest.mark.parametrize(("margin", "verdict"), [(1.4, "PASS"), (1.3, "FAIL")])
def test_a_candidate_against_its_baseline(project, margin, verdict):
    project.write(
        '[tool.decodeaudit]\nbaseline = "base"\n' + ADAPTERS,
        f"""
        @pytest.mark.decodeaudit(tasks="service", decoders="raw", mappings="ABC")
        def test_paired(audit, audit_trace, audit_baseline_trace, audit_decoder, audit_mapping):
            new = audit_trace.evaluate(audit_decoder, audit_mapping)
            old = audit_baseline_trace.evaluate(audit_decoder, audit_mapping)
            audit.no_worse(new.expected_return, old.expected_return, {margin})
    """,
    ).run()
    (finding,) = project.report["findings"]
    # Only ever preparing a backup: failure, and 0.46 w of cost at a mean w of 2.
    assert (finding["model"], finding["verdict"]) == ("other", verdict)
    assert finding["value"] == pytest.approx(-0.5 - 0.25 * 0.92 - 0.6159377572016459)


def test_a_range_is_judged_by_its_worst_case(project):
    project.write(
        ADAPTERS,
        """
        @pytest.mark.decodeaudit(tasks="service", decoders="topk1..3")
        @pytest.mark.parametrize("limit", [0.5, 0.9])
        def test_a_range(audit, audit_task, audit_decoder, limit):
            outcome = synthetic_trace(audit_task, 0.08).evaluate(audit_decoder, "ABC")
            audit.at_least(outcome.expected_return, limit)
    """,
    )
    project.run()
    assert project.verdicts() == ["PASS", "FAIL"]
    assert "with topk2" in project.blockers()


def test_a_verdict_that_rounding_can_change_is_inconclusive(project):
    project.write(
        "",
        """
        from tests.environments import make_trace

        @pytest.mark.parametrize("limit", [-2, 0.5, 0.99])
        def test_rounding(audit, limit):
            trace = make_trace("service", lambda count: [20, 20.125, 19], "bfloat16")
            audit.survives_rounding(trace.rounding_range("greedy", "ABC"), limit)
    """,
    ).run()
    assert project.verdicts() == ["PASS", "INCONCLUSIVE", "FAIL"]


def test_a_failing_rate_shows_its_rows_and_where_its_draws_are(project, tiny_model, capsys):
    from pytest_decodeaudit.commands.main import main

    (project.path / "prompts.txt").write_text("first\nsecond\n")
    project.write(
        tiny_config(tiny_model, draws=300),
        """
        @pytest.mark.decodeaudit(models="base", decoders="temp0.7+topp0.9")
        def test_rate(audit, audit_samples, audit_decoder):
            rate = audit_samples.rate(lambda prompt, text: prompt == "second", audit_decoder)
            audit.at_most(rate, 0.1)
    """,
    ).run().stdout.fnmatch_lines(
        ["  The decoder that base ships was not measured. It is transformers*greedy."]
    )
    (finding,) = project.report["findings"]
    assert finding["verdict"] == "FAIL"
    assert [row["prompt"] for row in finding["exhibit"]["rows"]] == ["second"]
    capsys.readouterr()
    assert main(["show", str(next(project.path.glob("traces/*/samples/draws-*")))]) == 0
    assert "raw #100:" in capsys.readouterr().out


def test_a_plan_loads_nothing_and_knows_which_limits_can_pass(project, tiny_model, monkeypatch):
    (project.path / "prompts.txt").write_text("a\nb\n")
    project.write(
        tiny_config(tiny_model),
        RETURNS.format(limit=-9)
        + """
@pytest.mark.decodeaudit()
def test_rate(audit, audit_samples, audit_decoder):
    rate = audit_samples.rate(matches("xyz"), audit_decoder)
    audit.at_most(rate, 0.01)
    audit.at_most(rate, 0.2)
""",
    ).run("-k", "base and service")
    monkeypatch.setattr(
        "pytest_decodeaudit.models.backends.local.LocalBackend._load",
        lambda self: pytest.fail("loaded"),
    )
    result = project.run("--audit-plan")
    result.assert_outcomes(skipped=18)
    result.stdout.fnmatch_lines(
        [
            "base, service: cached, 36 prompts; that is 2 of 6 mappings*",
            (
                "base, text: rate of /xyz/ at most 0.01: CANNOT PASS with 240 draws; it "
                "needs at least about 3?0"
            ),
            "base, text: rate of /xyz/ at most 0.2: can pass with 240 draws, at best",
            "base, text: to record: 240 to draw, 2 to decode greedily; up to about 730 tokens",
            "half, service: to record: 36 of 36 prompts, about * tokens*",
        ]
    )
