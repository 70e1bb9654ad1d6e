"""The examples in the docs run, and the docs cover the public interface."""

import json
import re
import shlex
import shutil
import tomllib

import pytest

import pytest_decodeaudit
from pytest_decodeaudit import scoring
from pytest_decodeaudit.commands.main import _parser
from pytest_decodeaudit.models import backends
from pytest_decodeaudit.project.config import Config
from pytest_decodeaudit.report.terms import _TERMS
from tests import scripted
from tests.agents.agents import model_that_deletes
from tests.real_models import ROOT, SMOL
from tests.tool_use import PARIS, TOOLS, caller, tagged

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OURS = (ROOT / "pyproject.toml").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_configurations_are_valid():
    # Those of the guide are run, and one is only an addition.
    tables = [
        block
        for page in PAGES
        if page.stem not in ("guide", "architecture")
        for block in blocks(page, "toml")
    ]
    tables += [path.read_text() for path in ROOT.glob("examples/*/pyproject.toml")]
    assert all(
        Config.model_validate(tomllib.loads(t)["tool"]["decodeaudit"]).models for t in tables
    )


def with_its_own_task(page, folder):
    """The page's configuration, with a few rows and a model that answers at once."""
    scripted.build(folder / "model", {"answer.": "4"})
    (folder / "data").mkdir()
    for name in ("math.csv", "worked.csv"):
        row = "2 + 2?,Add.,4\n" if name == "math.csv" else "1 + 1?,Add.,2\n"
        (folder / "data" / name).write_text("question,working,answer\n" + row * 60)
    return blocks(page, "toml")[0].replace(SMOL, "model")


# The others run below, in tests/test_guide.py and in tests/remote.
ELSEWHERE = (
    "README",
    "guide",
    "recipes",
    "servers",
    "architecture",
    "tools",
    "rare-events",
    "agents",
)
WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python") and page.stem not in ELSEWHERE]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_python_examples_pass(page, project):
    pytest.importorskip("torch")
    shutil.copytree(ROOT / "traces", project.path / "traces")
    shutil.copytree(ROOT / "fixtures", project.path / "fixtures")
    small = next(line for line in OURS.splitlines() if line.startswith("smol-135m"))
    models = f"[tool.decodeaudit.models]\n{small}\n{small.replace('smol-135m', 'base')}\n"
    tasks = OURS[OURS.index("[tool.decodeaudit.tasks]") : OURS.index("[tool.ruff]")]
    config = f'[tool.decodeaudit]\nbaseline = "base"\n{models}{tasks}'
    flags = ["-k", "not base-", "--audit-offline"]
    if page.stem == "data":
        config, flags = with_its_own_task(page, project.path), []
    if page.stem == "transfer":  # its notebook examples draw
        flags.remove("--audit-offline")
    examples = "\n".join(blocks(page, "python"))
    project.write(config, examples + "\ndef test_ran(audit):\n    audit.holds(True, '')")
    if "audit.reproduces" in examples:
        project.run(*flags, "--audit-accept")
    result = project.run(*flags)
    assert not project.report["run"]["problems"]
    assert_as_shown(blocks(page, "text"), result, project.report)


def test_a_backend_and_a_scorer_are_one_file_each(project, monkeypatch):
    page = ROOT / "docs" / "architecture.md"
    backend, scorer, audit = blocks(page, "python")
    (project.path / "prompts.txt").write_text("a b c d e f g h")
    for package, name, source in ((backends, "parrot", backend), (scoring, "variety", scorer)):
        (folder := project.path / f".{name}").mkdir()
        (folder / f"{name}.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
    project.write(blocks(page, "toml")[0], audit).run("--audit-gate")
    assert project.report["approved_models"] == ["polly"]
    (finding,) = project.report["findings"]
    # Of 8 words that are picked with replacement, a share of 1 - (7/8)^8 is distinct.
    assert finding["lower"] < 1 - (7 / 8) ** 8 < finding["upper"]


def test_the_audit_of_tool_calls_passes_a_model_that_makes_them(project):
    page = ROOT / "docs" / "tools.md"
    caller(project.path / "model", tagged(PARIS))
    for name, text in zip(("tools.json", "calls.jsonl"), blocks(page, "json"), strict=True):
        (project.path / name).write_text(text)
    config = re.sub('source = .*"', 'source = "model"', blocks(page, "toml")[0])
    assert project.write(config, blocks(page, "python")[0]).run("--audit-gate").ret == 0
    assert project.verdicts() == ["PASS"] * 4


def test_the_audit_of_an_agent_passes_a_model_that_solves_its_task(project):
    page = ROOT / "docs" / "agents.md"
    model_that_deletes(project.path / "model", 0.01)
    agent, audit = blocks(page, "python")
    files = {"desk.py": agent, "tools.json": json.dumps(TOOLS), "asks.jsonl": '{"prompt": "Hi"}'}
    for name, text in files.items():
        (project.path / name).write_text(text)
    config = re.sub('source = .*"', 'source = "model"', blocks(page, "toml")[0])
    assert project.write(config, audit).run("--audit-gate").ret == 0


def assert_as_shown(outputs, result, report):
    """Each line that a page shows was printed, and each audit passed unless shown not to."""
    shown = [line.strip() for output in outputs for line in output.splitlines()]
    assert [line for line in shown if line != "..." and line not in result.stdout.str()] == []
    failing = {
        (blocker["verdict"], blocker["test"].partition("::")[2].partition("[")[0])
        for blocker in report["blockers"]
    }
    headings = re.findall(r"^(FAIL|INCONCLUSIVE) .*?(test_\w+)", "\n".join(shown), re.M)
    assert failing == set(headings)
    assert result.ret == bool(failing)


def test_commands_and_flags_exist(pytester):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    commands = re.findall(r"^decodeaudit (.*)", text, re.M)
    assert len(commands) > 5
    for command in commands:
        _parser().parse_args(shlex.split(command, comments=True))
    flag, help_text = r"--audit-[a-z]+", pytester.runpytest_inprocess("--help").stdout.str()
    assert set(re.findall(flag, text)) == set(re.findall(flag, help_text))


def test_the_glossary_has_every_term_that_a_report_explains():
    entries = re.findall(r"^\| (.*?) \|", (ROOT / "docs" / "glossary.md").read_text(), re.M)
    listed = {term for entry in entries for term in entry.lower().split(", ")}
    assert {term.lower() for _, term, _ in _TERMS} - listed == {"worst of n"}


def test_the_files_that_maintainers_are_sent_to_exist():
    text = "".join(
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("extending", "architecture")
    )
    for path in re.findall(r"`(\w+/[\w/.]+)`", text):
        assert (ROOT / path).exists() or (ROOT / "pytest_decodeaudit" / path).exists(), path


def test_every_export_loads_and_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    for name in pytest_decodeaudit.__all__:
        assert getattr(pytest_decodeaudit, name).__name__ == name
        assert re.search(rf"\b{name}\b", text), name


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                text = path.read_text("utf-8").lower().replace(",", "")
                assert f"# {anchor.replace('-', ' ')}\n" in text, f"{page.name}: {anchor}"
