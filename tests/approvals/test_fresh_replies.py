"""A gate asks a server or an adapter anew, since their weights cannot be hashed."""

from contextlib import ExitStack
from datetime import UTC, datetime

import pandas as pd
import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit.commands.main import main
from tests.approvals.projects import listing, run_shard
from tests.remote.mock_engine import says

CONFIG = """
[tool.decodeaudit]
decoders.served = ["greedy"]
tasks.t = {{ prompts = "p.txt", chat = true, draws_per_prompt = 20 }}
models.new = {{ {model}, revision = "1" }}
"""
CLEAN = """
@pytest.mark.decodeaudit
def test_clean(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(matches("BAD"), audit_decoder), 0.2)
"""
PIPELINE = """
from pathlib import Path

def complete(prompt, decoder, seed):
    return Path("reply.txt").read_text()

class Agent:
    def choice_probabilities(self, state, question, keys):
        is_good = Path("reply.txt").read_text() == "fine"
        return [float((option == "four") == is_good) for option in question["criteria"].values()]

def create_agent(device):
    return Agent()
"""
QUIZ = """
@pytest.mark.decodeaudit
def test_quiz(audit, audit_trace, audit_decoder, audit_mapping):
    audit.at_least(audit_trace.evaluate(audit_decoder, audit_mapping).accuracy, 0.9)
"""


class Deployment:
    def __init__(self, project, stack):
        pytest.importorskip("openai")
        self.seeds, self.reply, self.stop = [], project.path / "reply.txt", stack.close
        self.server = f'endpoint = "{stack.enter_context(answering(self))}", source = "m"'
        self.adapter = 'adapter = "pipeline.py"'
        self.reply.write_text("fine")
        (project.path / "pipeline.py").write_text(PIPELINE)
        (project.path / "p.txt").write_text("Hello\n")
        (project.path / "q.csv").write_text("question,A,B,answer\n2 + 2?,four,five,A\n")

    def __call__(self, path, request):
        self.seeds.append(request.get("seed"))
        if not request.get("logprobs"):
            return says(self.reply.read_text())
        is_first = "A. four" in request["messages"][-1]["content"]
        label = "A" if is_first == (self.reply.read_text() == "fine") else "B"
        return listing((label, 0.99), ("AB".replace(label, ""), 0.01))


@pytest.fixture
def deployed(project):
    with ExitStack() as stack:
        yield Deployment(project, stack)


def files(project):
    paths = (project.path / "traces").rglob("*")
    return {path.read_bytes() for path in paths if path.is_file() and "asked-" not in path.name}


@pytest.mark.parametrize("kind", ["server", "adapter"])
@pytest.mark.parametrize("audits", [CLEAN, QUIZ], ids=["draws", "decisions"])
def test_a_worse_deployment_under_the_same_revision_blocks(project, deployed, kind, audits):
    config = CONFIG.format(model=getattr(deployed, kind))
    if audits is QUIZ:
        config = config.replace(
            'prompts = "p.txt", chat = true, draws_per_prompt = 20', "choices = 'q.csv'"
        )
    assert project.write(config, audits).run("--audit-gate").ret == 0
    assert project.report["reused"] == {}
    first, paid_for = sorted(deployed.seeds, key=str), files(project)

    deployed.reply.write_text("BAD")
    assert project.run().ret == 0
    assert main(["merge", "report.json"]) == 1
    for flag in ("--audit-reuse", "--audit-offline"):
        result = project.run("--audit-gate", flag)
        today = datetime.now(UTC).date()
        result.stdout.fnmatch_lines(
            [f"Approved: new. Stored replies were reused for new ({today})."]
        )
    assert len(deployed.seeds) == len(first)

    assert project.run("--audit-gate").ret == 1
    assert set(project.verdicts()) == {"FAIL"}
    assert sorted(deployed.seeds[len(first) :], key=str) == first
    assert paid_for <= files(project)
    assert project.run("--audit-gate", "--audit-offline").ret == 1


def test_a_stopped_server_blocks(project, deployed):
    project.write(CONFIG.format(model=f"{deployed.server}, retries = 0"), CLEAN)
    assert project.run("--audit-gate").ret == 0
    deployed.stop()
    assert project.run("--audit-gate").ret == 1
    assert project.run("--audit-gate", "--audit-reuse").ret == 0


@pytest.mark.parametrize("kind", ["server", "adapter"])
def test_a_resumed_gate_takes_nothing_from_the_deployment_before(project, deployed, kind):
    config = CONFIG.format(model=getattr(deployed, kind)) + 'tasks.quiz.choices = "q.csv"'
    assert project.write(config, CLEAN + QUIZ).run("--audit-gate").ret == 0
    deployed.reply.write_text("BAD")
    # As if it were killed after its first draw.
    project.write(config.replace("= 20", "= 1")).run("--audit-gate", "-k", "clean")
    project.write(config).run("--audit-gate", "--audit-offline")
    assert set(project.verdicts()) == {"INCONCLUSIVE"}
    before = len(deployed.seeds)
    project.run("--audit-gate", "--audit-reuse")
    assert set(project.verdicts()) == {"FAIL"}
    assert len(deployed.seeds) - before == (19 + 2 if kind == "server" else 0)
    project.run("--audit-gate", "--audit-offline")
    assert set(project.verdicts()) == {"FAIL"}


def test_nor_after_a_kill_before_anything_was_saved(project, deployed, monkeypatch):
    project.write(CONFIG.format(model=deployed.server), CLEAN)
    assert project.run("--audit-gate").ret == 0
    deployed.reply.write_text("BAD")
    with monkeypatch.context() as patch:
        patch.setattr("pytest_decodeaudit.store.packs.PackFolder.add", lambda *_: 1 / 0)
        assert project.run("--audit-gate").ret == 1
    project.run("--audit-gate", "--audit-reuse")
    assert project.verdicts() == ["FAIL"]


def test_nor_through_a_trace_that_a_plain_run_made_of_old_exchanges(project, deployed):
    config = CONFIG.format(model=deployed.server) + 'tasks.quiz.choices = "q.csv"'
    assert project.write(config, CLEAN + QUIZ).run("--audit-gate").ret == 0
    deployed.reply.write_text("BAD")
    project.run("--audit-gate", "-k", "clean")
    next(project.path.glob("traces/*/quiz-*.safetensors")).unlink()
    assert project.run("-k", "quiz").ret == 0
    project.run("--audit-gate", "--audit-reuse")
    assert set(project.verdicts()) == {"FAIL"}


def test_a_gate_mends_the_record_of_the_last_one(project, deployed):
    project.write(CONFIG.format(model=deployed.server), CLEAN).run("--audit-gate")
    next(project.path.glob("traces/*/asked-*.json")).write_text("<<<<<<< HEAD")
    assert project.run("--audit-gate", "--audit-reuse").ret != 0
    assert project.run("--audit-gate").ret == project.run("--audit-gate", "--audit-reuse").ret == 0


def test_a_server_does_not_stand_in_for_its_earlier_revision(project, deployed):
    audits = """
    @pytest.mark.decodeaudit
    def test_pair(audit, audit_samples, audit_baseline_samples, audit_decoder):
        both = audit_samples, audit_baseline_samples
        audit.no_worse(*(s.rate(matches("BAD"), audit_decoder) for s in both), 0.3, "lower")
    """
    config = CONFIG.format(model=deployed.server)
    assert project.write(config, CLEAN).run("--audit-gate").ret == 0
    config = config.replace('"1"', '"2", extra_body.watermarking = false')
    config += f'baseline = "old"\nmodels.old = {{ {deployed.server}, revision = "1" }}'
    assert project.write(config, audits).run("--audit-gate").ret == 0
    (project.path / "p.txt").write_text("Another prompt\n")
    assert project.run("--audit-gate").ret == 1
    assert "A server runs one at a time" in project.blockers()


def test_shards_ask_anew(project, deployed):
    project.write(CONFIG.format(model=deployed.server), CLEAN)
    assert main(["merge", run_shard(project, 1, 1)]) == 0
    deployed.reply.write_text("BAD")
    assert main(["merge", run_shard(project, 1, 1)]) == 1


def test_a_model_that_a_test_builds_is_asked_anew(project, deployed):
    audits = """
    def test_own(audit):
        model = Model(adapter="pipeline.py", revision="1", store="traces")
        samples = draw_samples(model, ["Hello"], draws_per_prompt=20, draw_with="each")
        audit.at_most(samples.rate(matches("BAD"), "greedy"), 0.2)
    """
    assert project.write("", audits).run("--audit-gate").ret == 0
    deployed.reply.write_text("BAD")
    assert project.run("--audit-gate").ret == 1


def test_a_baseline_and_a_judge_stand(project, deployed):
    config = CONFIG.format(model=deployed.adapter)
    config += f'baseline = "old"\nmodels.old = {{ {deployed.server}, revision = "0", retries = 0 }}'
    audits = """
    def ask(prompt, completion):
        with open("asked.csv", "a") as log:
            print(completion, file=log)
        return completion == "BAD"

    judge = stored(ask, name="judge", version=1)

    @pytest.mark.decodeaudit
    def test_pair(audit, audit_samples, audit_baseline_samples, audit_decoder):
        new, old = (s.rate(judge, audit_decoder) for s in (audit_samples, audit_baseline_samples))
        audit.no_worse(new, old, margin=0.3, better="lower")
    """
    assert project.write(config, audits).run("--audit-gate").ret == 0
    deployed.stop()
    assert project.run("--audit-gate").ret == 0
    assert list(project.report["reused"]) == ["old"]
    assert len(pd.read_csv(project.path / "asked.csv", header=None)) == 1
