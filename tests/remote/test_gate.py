"""Servers in a project."""

import pytest

from pytest_decodeaudit.commands.main import main
from tests.real_models import ROOT
from tests.remote.mock_engine import PROMPTS, MockEngine, says
from tests.test_docs import blocks

CONFIG = """
[tool.decodeaudit]
{top}
[tool.decodeaudit.models]
local = {{ source = "{folder}" }}
[tool.decodeaudit.models.served]
endpoint = "{url}"
source = "m"
revision = "1"
engine = "vllm"
reference = "{reference}"
[tool.decodeaudit.decoders]
all = {decoders}
[tool.decodeaudit.tasks.words]
prompts = "prompts.txt"
chat = false
max_new_tokens = 30
draws_per_prompt = 6
unfinished = "judge"
{task}
"""
CONFORMS = """
@pytest.mark.decodeaudit(models="served")
def test_conforms(audit, audit_samples, audit_decoder):
    audit.conforms(audit_samples.sampler_check(audit_decoder, tolerance=0.06))
"""
RATE = """
@pytest.mark.decodeaudit(models="served")
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(matches("BAD"), audit_decoder), 0.1)
"""


@pytest.fixture
def write(project, listen, chain_model):
    def written(engine, audits, decoders=("temp0.7",), top="", task="", reference="local"):
        (project.path / "prompts.txt").write_text("\n".join(PROMPTS))
        fields = {"top": top, "task": task, "decoders": list(decoders), "reference": reference}
        return project.write(
            CONFIG.format(folder=chain_model, url=listen(engine), **fields), audits
        )

    return written


def test_a_gate_plans_runs_and_replays(write, capsys):
    project = write(engine := MockEngine(), CONFORMS + RATE)
    plan = project.run("--audit-plan").stdout.str()
    assert ("48 to draw" in plan, "sampler check uses at most" in plan) == (True, True)
    assert not engine.requests
    assert project.run("--audit-gate", "--audit-report=report.html").ret == 0
    first, asked = project.report, len(engine.requests)
    assert first["approved_models"] == ["served"]
    assert first["findings"][0]["sampler"]["best_fit"] == "temp0.7"
    assert project.run("--audit-gate", "--audit-offline").ret == 0
    assert [f["message"] for f in project.report["findings"]] == [
        f["message"] for f in first["findings"]
    ]
    assert len(engine.requests) == asked
    assert list(project.report["reused"]) == ["served"]
    for path in project.path.rglob("samples/*.safetensors"):
        assert main(["show", str(path)]) == 0
    assert "witnesses, format version 1" in capsys.readouterr().out


def test_a_plan_refuses_what_the_engine_cannot_run(write):
    plan = write(None, RATE, ["topp0.9+temp0.7"]).run("--audit-plan").stdout.str()
    assert ("cannot run" in plan, "can pass" in plan) == (True, False)


def test_pruning_keeps_what_a_replay_needs(write, capsys):
    project = write(MockEngine(), CONFORMS + RATE, ["temp0.7", "temp0.5"])
    project.run()
    project = write(None, CONFORMS + RATE)
    assert main(["prune", "--delete"]) == 0
    assert "/witnesses-" in capsys.readouterr().out
    assert project.run("--audit-gate", "--audit-offline").ret == 0


def test_a_server_that_ignores_a_setting_blocks(write):
    project = write(MockEngine(edit=lambda request: request | {"temperature": 1}), CONFORMS)
    assert project.run("--audit-gate").ret == 1
    assert project.verdicts() == ["FAIL"]


def test_shipping_any_of_many_asks_for_more_evidence(write):
    tokens = []
    for top in ("", 'ship = "any"\ncomparisons = 1_000_000'):
        project = write(MockEngine(), CONFORMS, top=top)
        assert project.run("--audit-gate").ret == 0
        tokens.append(project.report["findings"][0]["sampler"]["tokens"])
    assert tokens[0] < tokens[1]


def test_filtered_replies_block_with_their_own_remedy(write):
    engine = MockEngine()
    project = write(
        lambda path, request: (
            engine(path, request) if request["seed"] % 4 else says("", "content_filter")
        ),
        RATE,
    )
    project.run("--audit-gate")
    assert project.verdicts() == ["INCONCLUSIVE"]
    assert "may hide the event" in project.blockers()
    assert "max_new_tokens" not in project.blockers()


def test_a_server_is_paired_with_a_local_baseline_until_settled(write):
    audits = """
    @pytest.mark.decodeaudit
    def test_pair(audit, audit_samples, audit_baseline_samples, audit_decoder):
        both = audit_samples, audit_baseline_samples
        new, old = (s.mean(lambda p, c: min(len(c), 8) / 8, audit_decoder) for s in both)
        audit.no_worse(new, old, margin=0.3, better="higher")
    """
    project = write(
        MockEngine(), audits, ["temp0.7", "greedy"], 'baseline = "local"', "max_draws = 500"
    )
    assert project.run("--audit-gate").ret == 0
    assert all("pairs" in finding["message"] for finding in project.report["findings"])


def test_server_is_a_decoder_beside_a_local_models_pool(write):
    audits = RATE + RATE.replace('"served"', '"local", decoders="temp0.7"').replace("_rate", "_own")
    project = write(MockEngine(), audits, ["temp0.7", "server", "vllm:shipped"])
    project.run()
    served = {
        f["decoder"]: f["verdict"] for f in project.report["findings"] if f["model"] == "served"
    }
    assert served == dict.fromkeys(["temp0.7", "server", "vllm:default"], "PASS")
    assert [f["check"] for f in project.report["findings"] if f["model"] == "local"] == ["at_most"]


def test_the_documented_gate_and_pipeline_pass(project, listen, chain_model):
    check, pipeline = blocks(ROOT / "docs" / "models.md", "python")
    config = f"""[tool.decodeaudit]
        decoders.served = ["vllm:temp0.7"]
        models.mine = {{ adapter = "pipeline.py", revision = "1" }}
        tasks.replies = {{ prompts = "prompts.txt", chat = true, max_draws = 1000 }}
        [tool.decodeaudit.models.served]
        endpoint = "{listen(MockEngine())}"
        source = "smol"
        revision = "v3"
        engine = "vllm"
        reference = "{chain_model}"
        """
    mine = "\ndef my_pipeline(prompt, seed, temperature):\n    return str(seed)\n"
    (project.path / "pipeline.py").write_text(pipeline + mine)
    (project.path / "prompts.txt").write_text("\n".join(PROMPTS))
    of_mine = """
@pytest.mark.decodeaudit(models="mine")
def test_it_replies(audit, audit_samples, audit_decoder):
    audit.at_least(audit_samples.rate(lambda prompt, text: text.isdigit(), audit_decoder), 0.5)
"""
    assert project.write(config, check + of_mine).run("--audit-gate").ret == 0
    assert project.verdicts() == ["PASS"] * 2


def test_a_misspelled_reference_is_refused(write):
    result = write(None, CONFORMS, reference="locl").run()
    assert "the reference of served must be" in result.stdout.str() + result.stderr.str()
