"""The README, the guide and the manual's commands, followed as a newcomer would."""

import json
import re
import shlex
import shutil

import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit.commands.main import main
from tests import scripted
from tests.real_models import DATA, ROOT
from tests.remote.mock_engine import PROMPTS, SCRIPT, MockEngine, says
from tests.test_docs import assert_as_shown, blocks, manual

README, GUIDE = ROOT / "README.md", manual("guide")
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
    assert blocks(GUIDE, "python")[0] in audits.read_text()

    failure, approval = blocks(GUIDE, "text")
    result = first_gate.run("--audit-gate", "--audit-offline")
    assert_as_shown([failure], result, first_gate.report)

    header = addition.splitlines(keepends=True)[0]
    config.write_text(config.read_text().replace(header, addition))
    result = first_gate.run("--audit-gate", "--audit-offline")
    assert_as_shown([approval], result, first_gate.report)
    assert first_gate.report["approved"]


@pytest.fixture
def recipe(project):
    """Runs a page's nth `init` on models that know their answers, and then the gate."""
    script = {"now?": "4", "Answer:": {"A": 0.99, "B": 0.01}}
    scripted.build(project.path / "out/checkpoint", script, template=None)
    scripted.build(project.path / "out/rounded", script | {"unused": "piece"}, template=None)
    (project.path / "questions.csv").write_text("question,answer\nWhat is 2 + 2 now?,4\n")
    (project.path / "quiz.csv").write_text("question,A,B,answer\nWhich?,red,blue,A\n")

    def follow(page, number=0, url=SERVER, only=""):
        command = init_commands(manual(page))[number]
        assert main([url if word == SERVER else word for word in command]) == 0
        project.run("--audit-gate", "-k", only)
        return {(finding["check"], finding["verdict"]) for finding in project.report["findings"]}

    return follow


def serving(respond):
    pytest.importorskip("openai")
    listed = {"data": [{"id": "ours", "owned_by": "vllm"}]}
    return answering(lambda path, body: (200, listed) if "models" in path else respond(path, body))


PASSED = {("at_least", "PASS"), ("at_most", "PASS"), ("no_worse", "PASS")}


def test_a_quantised_candidate(recipe):
    assert recipe("baselines", 1) == PASSED


def test_a_served_candidate_against_local_weights(recipe, project):
    scripted.build(project.path / "out/checkpoint", {"now?": "4"})
    with serving(lambda path, request: says(f"Reply {request['seed']} is 4")) as url:
        assert recipe("baselines", 2, url) == PASSED


def test_a_server_and_its_sampler(recipe, project):
    scripted.build(project.path / "out/checkpoint", SCRIPT)
    (project.path / "questions.csv").write_text("\n".join(["question", *PROMPTS]))
    with serving(MockEngine()) as url:
        assert recipe("models", 0, url, only="test_sampler and temp") == {("conforms", "PASS")}


def test_multiple_choice_exposes_a_favourite_place(recipe):
    assert recipe("choices") == {("at_least", "PASS"), ("at_least", "FAIL")}


@pytest.fixture
def judged(project, monkeypatch):
    """Gates by the manual's recipe, given the model's accuracy and the judge's rate of errors."""

    def run(accuracy, leniency, word="Yes."):
        (project.path / "model.py").write_text(
            "import random\n\ndef complete(prompt, decoder, seed):\n"
            "    rng = random.Random(seed)\n"
            f"    return f'{{4 if rng.random() < {accuracy} else 5}} {{rng.randrange(100)}}'\n"
        )
        (project.path / "questions.csv").write_text("prompt,answer\nWhat is 2 + 2?,4\n")
        rows = [f"Question {n},{4 + n % 2} {n},4,{('right', 'wrong')[n % 2]}" for n in range(100)]
        (project.path / "labelled.csv").write_text(
            "\n".join(["prompt,completion,answer,label", *rows])
        )

        def judge(path, request):
            case = json.loads(request["messages"][-1]["content"])
            answer, percentile = case["reply"].split()
            is_accepted = answer == case["reference"] or int(percentile) < 100 * leniency
            return says(word if is_accepted else "NO")

        config = """[tool.decodeaudit]
            decoders.served = ["greedy"]
            models.candidate = { adapter = "model.py", revision = "1" }
            tasks.replies = { prompts = "questions.csv", chat = true, max_draws = 4000 }"""
        monkeypatch.setenv("JUDGE_KEY", "made-up")
        with serving(judge) as url:
            monkeypatch.setenv("JUDGE_URL", url)
            project.write(config, blocks(manual("checks"), "python")[1]).run("--audit-gate")
        return project.report

    return run


def test_a_strict_judge_approves_a_good_model(judged):
    assert judged(0.95, 0)["approved"]


def test_a_lenient_judge_that_says_81_percent_of_70_approves_nothing(judged):
    report = judged(0.7, 0.37)
    of_the_judge = next(one for one in report["findings"] if one["check"] == "at_most")
    assert (report["approved"], of_the_judge["verdict"]) == (False, "FAIL")


def test_the_errors_that_a_judge_is_allowed_come_off_its_figure(judged):
    limits = {one["check"]: one["limit"] for one in judged(0.5, 0)["findings"]}
    # What the judge says of a model at the floor, if it errs as often as it may.
    assert limits["at_least"] == pytest.approx(0.75 + 0.25 * limits["at_most"])


def test_a_judge_that_says_neither_yes_nor_no_blocks(judged):
    assert judged(0.95, 0, "Maybe")["verdict"] == "INCONCLUSIVE"
