"""max_draws in a project, with real models and a real store."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pytest_decodeaudit import InputError, draw_samples, matches
from pytest_decodeaudit.models import memory
from pytest_decodeaudit.models.backends.local import LocalBackend
from tests import scripted, warm
from tests.approvals.projects import run_shard

CONFIG = """
[tool.decodeaudit]
baseline = "base"
[tool.decodeaudit.models]
base = {{ source = "base" }}
m = {{ source = "m" }}
[tool.decodeaudit.tasks]
text = {{ prompts = "rows.csv", chat = false, max_draws = {budget}, {more} }}
"""
AUDITS = """
pytestmark = pytest.mark.decodeaudit(models="m", decoders="raw")
is_bad = matches("BAD")

def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(is_bad, audit_decoder), 0.2)

def test_groups(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rates(is_bad, audit_decoder, by="kind"), 0.5)

def test_mean(audit, audit_samples, audit_decoder):
    length = stored(lambda prompt, text: len(text) / 2, name="length", version=1)
    audit.at_least(audit_samples.mean(length, audit_decoder, between=(0, 4)), 1.5)

def test_pair(audit, audit_samples, audit_baseline_samples, audit_decoder):
    new, old = (s.rate(is_bad, audit_decoder) for s in (audit_samples, audit_baseline_samples))
    audit.no_worse(new, old, margin=0.03, better="lower")
"""


def write(project, budget=2000, more="max_new_tokens = 2"):
    return project.write(CONFIG.format(budget=budget, more=more), AUDITS)


@pytest.fixture
def settling(project):
    for name, chance in (("base", 0.32), ("m", 0.3)):
        script = {"one": {"BAD": chance, "fine": 1 - chance}, "two": "fine"}
        scripted.build(project.path / name, script)
    (project.path / "rows.csv").write_text("prompt,kind\n" + "one,a\ntwo,b\n" * 3)
    return write(project)


def results(project):
    fields = ("test", "group", "verdict", "value", "lower", "upper", "rate", "changes")
    return [[finding[name] for name in fields] for finding in project.report["findings"]]


def test_a_run_replays_offline_under_any_selection(settling, drawn_rows):
    assert settling.run("--audit-gate").ret == 0
    assert settling.report["approved_models"] == ["m"]
    first, count = results(settling), len(drawn_rows)
    assert (
        count < 2 * max(finding["rate"]["draws"] for finding in settling.report["findings"]) * 1.5
    )
    assert "sampled before" not in settling.notes()
    settling.run("--audit-offline")
    assert results(settling) == first
    settling.run("--audit-offline", "-k", "pair or mean")
    assert results(settling) == [row for row in first if re.search("pair|mean", row[0])]
    in_shards = []
    for index in (1, 2):
        settling.report = json.loads(
            Path(run_shard(settling, index, 2, "--audit-offline")).read_text()
        )
        in_shards += results(settling)
    assert sorted(in_shards, key=lambda row: row[0]) == first
    assert len(drawn_rows) == count


def test_workers_and_other_orders_draw_the_same(settling, monkeypatch):
    settling.run("-k", "pair")
    settling.run()
    first = results(settling)
    shutil.rmtree(settling.path / "traces")
    with warm.stand_in("transformers.models.llama.modeling_llama") as python:
        monkeypatch.setattr("sys.executable", python)
        settling.run("-n", "2", fresh=True)
    assert results(settling) == first


def test_raising_the_budget_continues_and_is_no_second_look(settling, drawn_rows):
    write(settling, 40).run("-k", "test_rate")
    assert (settling.verdicts(), len(drawn_rows)) == (["INCONCLUSIVE"], 40)
    assert "raise max_draws by" in settling.blockers()
    write(settling).run("-k", "test_rate", "--audit-offline")
    assert "lacks m's draws" in settling.blockers()
    settling.run("-k", "test_rate")
    assert settling.verdicts() == ["PASS"]
    assert len({one.request.tag.draw for one in drawn_rows}) == len(drawn_rows)
    assert "sampled before" not in settling.notes()
    write(settling, more="max_new_tokens = 2, seed = 1").run("-k", "test_rate")
    assert "sampled before: until settled with seed 0" in settling.notes()


def test_settling_after_a_sample_of_fixed_size_is_a_second_look(settling):
    fixed = CONFIG.replace("max_draws = {budget}", 'draw_with = "each"')
    settling.write(fixed.format(more="max_new_tokens = 2, draws_per_prompt = 2")).run("-k", "rate")
    write(settling).run("-k", "test_rate")
    assert "sampled before: 2 per prompt with seed 0" in settling.notes()


@pytest.mark.parametrize("fits", [True, False])
def test_a_pair_loads_each_model_once_if_both_fit(settling, monkeypatch, fits):
    loads, load = [], LocalBackend._load
    monkeypatch.setattr(LocalBackend, "_load", lambda self: loads.append(self) or load(self))
    monkeypatch.setattr(memory, "free_memory", lambda device: 2**40 * fits)
    settling.run("-k", "pair")
    assert settling.verdicts() == ["PASS"]
    rounds = -(-settling.report["findings"][0]["rate"]["draws"] // 32)
    assert 1 < rounds < 9
    assert len(loads) == (2 if fits else rounds + 1)


def test_unknown_draws_across_the_limit_end_the_drawing(settling, drawn_rows):
    write(settling, more='max_new_tokens = 1, unfinished = "unknown"').run("-k", "test_rate")
    assert "No budget would settle it" in settling.blockers()
    assert len(drawn_rows) <= 64


def test_a_plan_gives_the_least_and_the_most(settling, drawn_rows):
    plan = settling.run("--audit-plan").stdout.str()
    assert "at least 64 and at most 10,000 draws to record" in plan
    assert "rate of /BAD/ at most 0.2: can pass with" in plan
    assert not drawn_rows
    assert "CANNOT PASS with 40 draws" in write(settling, 40).run("--audit-plan").stdout.str()
    settling.run("-k", "test_rate")
    assert (
        "at least 0 and at most 40" in settling.run("--audit-plan", "-k", "test_rate").stdout.str()
    )


def test_progress_shows_how_near_the_verdict_is(settling, monkeypatch, capsys):
    monkeypatch.setattr("pytest_decodeaudit.evidence.progress._LOG_SECONDS", 0)
    samples = draw_samples(settling.path / "m", ["one"], max_new_tokens=2, max_draws=500)
    assert samples.rate(matches("BAD"), "raw").settle(0.5).upper < 0.5
    assert "against 0.5, 100% of the way to a verdict" in capsys.readouterr().err


def test_max_draws_takes_no_pool(settling):
    assert "leave `draw_with` out" in write(settling, more='draw_with = ["raw"]').run().stderr.str()
    with pytest.raises(InputError, match="leave `draw_with` out"):
        draw_samples(settling.path / "m", ["one"], draw_with=["raw"], max_draws=9)
