"""The README, the guide and the recipes, followed as a newcomer would."""

import re
import shlex
import shutil

import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit.commands.main import main
from tests import scripted
from tests.real_models import DATA, ROOT
from tests.remote.mock_engine import PROMPTS, SCRIPT, MockEngine, says
from tests.test_docs import assert_as_shown, blocks

README, GUIDE, RECIPES = ROOT / "README.md", ROOT / "docs/guide.md", ROOT / "docs/recipes.md"
COMMIT = "a10cc1512eabd3dde888204e902eca88bddb4951"
SERVER = "http://127.0.0.1:8000"


def init_commands(page):
    lines = re.findall(r"^decodeaudit (init .*)", page.read_text(), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def first_gate(project):
    """The guide's project after `init`, with its evidence recorded."""
    pytest.importorskip("torch")
    shutil.copy(ROOT / "examples/first-gate/questions.csv", project.path)
    shutil.copytree(DATA / "guide", project.path / "traces")
    assert init_commands(README) == init_commands(GUIDE)
    assert main([*init_commands(GUIDE)[0], "--revision", COMMIT]) == 0
    return project


def test_the_guide_fails_and_then_passes_as_it_shows(first_gate):
    config, audits = (first_gate.path / n for n in ("pyproject.toml", "audits/test_release.py"))
    written, addition = blocks(GUIDE, "toml")
    questions = (first_gate.path / "questions.csv").read_text()
    assert questions.startswith(blocks(GUIDE, "csv")[0])
    assert written in config.read_text()
    for block in (*blocks(README, "python"), *blocks(GUIDE, "python")):
        assert block in audits.read_text()

    failure, approval = blocks(GUIDE, "text")
    result = first_gate.run("--audit-gate", "--audit-offline")
    assert_as_shown([failure, *blocks(README, "text")], result, first_gate.report)

    header = addition.splitlines(keepends=True)[0]
    config.write_text(config.read_text().replace(header, addition))
    result = first_gate.run("--audit-gate", "--audit-offline")
    assert_as_shown([approval], result, first_gate.report)
    assert first_gate.report["approved"]


@pytest.fixture
def recipe(project):
    """Runs the recipes' nth `init` on models that know their answers, and then the gate."""
    script = {"now?": "4", "Answer:": {"A": 0.99, "B": 0.01}}
    scripted.build(project.path / "out/checkpoint", script, template=None)
    scripted.build(project.path / "out/rounded", script | {"unused": "piece"}, template=None)
    (project.path / "questions.csv").write_text("question,answer\nWhat is 2 + 2 now?,4\n")
    (project.path / "quiz.csv").write_text("question,A,B,answer\nWhich?,red,blue,A\n")

    def follow(number, url=SERVER, only=""):
        assert main([url if w == SERVER else w for w in init_commands(RECIPES)[number]]) == 0
        project.run("--audit-gate", "-k", only)
        return {(finding["check"], finding["verdict"]) for finding in project.report["findings"]}

    return follow


def serving(respond):
    pytest.importorskip("openai")
    listed = {"data": [{"id": "ours", "owned_by": "vllm"}]}
    return answering(lambda path, body: (200, listed) if "models" in path else respond(path, body))


PASSED = {("at_least", "PASS"), ("at_most", "PASS"), ("no_worse", "PASS")}


def test_a_quantised_candidate(recipe):
    assert recipe(0) == PASSED


def test_a_served_candidate_against_local_weights(recipe, project):
    scripted.build(project.path / "out/checkpoint", {"now?": "4"})
    with serving(lambda path, request: says(f"Reply {request['seed']} is 4")) as url:
        assert recipe(1, url) == PASSED


def test_a_server_and_its_sampler(recipe, project):
    scripted.build(project.path / "out/checkpoint", SCRIPT)
    (project.path / "questions.csv").write_text("\n".join(["question", *PROMPTS]))
    with serving(MockEngine()) as url:
        assert recipe(2, url, only="test_sampler and temp") == {("conforms", "PASS")}


def test_multiple_choice_exposes_a_favourite_place(recipe):
    assert recipe(3) == {("at_least", "PASS"), ("at_least", "FAIL")}


@pytest.mark.parametrize(
    ("answer", "verdict"), [("Yes.", "PASS"), ("NO", "FAIL"), ("Maybe", "INCONCLUSIVE")]
)
def test_a_judge(recipe, project, monkeypatch, answer, verdict):
    (project.path / "audits").mkdir()
    (project.path / "audits/test_judge.py").write_text(blocks(RECIPES, "python")[0])
    monkeypatch.setenv("JUDGE_KEY", "made-up")
    with serving(lambda path, request: says(answer)) as url:
        monkeypatch.setenv("JUDGE_URL", url)
        recipe(0)
    assert project.report["verdict"] == verdict
    project.run("--audit-gate", "--audit-offline")
    assert project.report["verdict"] == verdict
