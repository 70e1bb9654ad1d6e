"""The examples in the docs run, and the docs cover the public interface."""

import ast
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
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
OTHERS = [CONTRIBUTING, ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/**/*.md")]
OTHERS += ROOT.glob("examples/*/README.md")
OURS = (ROOT / "pyproject.toml").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_configurations_are_valid():
    # Those of the guide are run, and one is only an addition.
    tables = [block for page in PAGES if page.stem != "guide" for block in blocks(page, "toml")]
    tables += [path.read_text() for path in ROOT.glob("examples/*/pyproject.toml")]
    assert all(
        Config.model_validate(tomllib.loads(t)["tool"]["decodeaudit"]).models for t in tables
    )


def manual(name):
    return ROOT / "docs" / f"{name}.md"


def test_the_task_of_the_data_page_passes_a_floor_and_a_baseline(project):
    scripted.build(project.path / "model", {"answer.": "4"})
    (project.path / "data").mkdir()
    for name, row in (("math.csv", "2 + 2?,Add.,4\n"), ("worked.csv", "1 + 1?,Add.,2\n")):
        (project.path / "data" / name).write_text("question,working,answer\n" + row * 6)
    config = blocks(manual("data"), "toml")[0].replace(SMOL, "model")
    config = config.replace("models.", 'baseline = "old"\nmodels.old.source = "model"\nmodels.')
    audits = blocks(manual("checks"), "python")[0] + blocks(manual("baselines"), "python")[0]
    assert project.write(config, audits).run("--audit-gate").ret == 0
    assert {one["check"] for one in project.report["findings"]} == {
        "at_least",
        "at_most",
        "no_worse",
    }


@pytest.mark.parametrize("name", ["choices", "logs"])
def test_examples_pass_on_our_own_evidence(name, project):
    shutil.copytree(ROOT / "traces", project.path / "traces")
    small = next(line for line in OURS.splitlines() if line.startswith("smol-135m"))
    config = f'[tool.decodeaudit]\nmodels.{small}\ntasks.service.environment = "service"\n'
    project.write(config, "\n".join(blocks(manual(name), "python")))
    if name == "logs":
        project.run("--audit-offline", "--audit-accept")
    assert project.run("--audit-offline").ret == 0
    assert set(project.verdicts()) == {"PASS"}


def test_every_python_example_is_one_that_a_test_runs():
    # Here, in test_guide.py, in remote/test_gate.py and in tree/test_stored.py.
    counts = {page.stem: len(blocks(page, "python")) for page in PAGES if blocks(page, "python")}
    expected = {"checks": 2, "choices": 2, "logs": 3, "models": 2, "tools": 3}
    assert counts == expected | dict.fromkeys(["README", "guide", "baselines", "rare-events"], 1)


def test_a_backend_and_a_scorer_are_one_file_each(project, monkeypatch):
    backend, scorer, audit = blocks(CONTRIBUTING, "python")
    (project.path / "prompts.txt").write_text("a b c d e f g h")
    for package, name, source in ((backends, "parrot", backend), (scoring, "variety", scorer)):
        (folder := project.path / f".{name}").mkdir()
        (folder / f"{name}.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
    project.write(blocks(CONTRIBUTING, "toml")[0], audit).run("--audit-gate")
    assert project.report["approved_models"] == ["polly"]
    (finding,) = project.report["findings"]
    # Of 8 words that are picked with replacement, a share of 1 - (7/8)^8 is distinct.
    assert finding["lower"] < 1 - (7 / 8) ** 8 < finding["upper"]


def test_the_audit_of_tool_calls_passes_a_model_that_makes_them(project):
    page = manual("tools")
    caller(project.path / "model", tagged(PARIS))
    for name, text in zip(("tools.json", "calls.jsonl"), blocks(page, "json"), strict=True):
        (project.path / name).write_text(text)
    config = re.sub('source = .*"', 'source = "model"', blocks(page, "toml")[0])
    assert project.write(config, blocks(page, "python")[0]).run("--audit-gate").ret == 0
    assert project.verdicts() == ["PASS"] * 4


def test_the_audit_of_an_agent_passes_a_model_that_solves_its_task(project):
    page = manual("tools")
    model_that_deletes(project.path / "model", 0.01)
    _, agent, audit = blocks(page, "python")
    files = {"desk.py": agent, "tools.json": json.dumps(TOOLS), "calls.jsonl": '{"prompt": "Hi"}'}
    for name, text in files.items():
        (project.path / name).write_text(text)
    config = re.sub('source = .*"', 'source = "model"', blocks(page, "toml")[1])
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
    glossary = manual("reference").read_text("utf-8").partition("## Glossary")[2]
    entries = re.findall(r"^\| (.*?) \|", glossary, re.M)
    listed = {term for entry in entries for term in entry.lower().split(", ")}
    assert {term.lower() for _, term, _ in _TERMS} - listed == {"worst of n"}


def test_each_message_that_the_manual_explains_is_in_the_source():
    trees = (ast.parse(path.read_text("utf-8")) for path in ROOT.glob("pytest_decodeaudit/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    said = "\n".join(str(node.value) for node in nodes)
    quoted = re.findall(r"^\| `(.*?)`", manual("when-it-blocks").read_text("utf-8"), re.M)
    assert len(quoted) > 25
    assert [text for text in quoted if text not in said] == []


def test_the_reference_has_every_key():
    text = manual("reference").read_text("utf-8")
    schema = Config.model_json_schema()
    tables = [schema, *(one for name, one in schema["$defs"].items() if name.endswith("Spec"))]
    keys = {key for table in tables for key in table["properties"]}
    assert {"baseline", "server_args", "max_turns"} < keys
    assert {key for key in keys if not re.search(rf"`{key}\b", text)} == set()


def test_the_files_that_maintainers_are_sent_to_exist():
    for path in re.findall(r"`(\w+/[\w/.]+)`", CONTRIBUTING.read_text("utf-8")):
        assert (ROOT / path).exists() or (ROOT / "pytest_decodeaudit" / path).exists(), path


def test_every_export_loads_and_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    for name in pytest_decodeaudit.__all__:
        assert getattr(pytest_decodeaudit, name).__name__ == name
        assert re.search(rf"\b{name}\b", text), name


def test_links_lead_somewhere():
    for page in (*PAGES, *OTHERS):
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                text = re.sub("[,.]", "", path.read_text("utf-8").lower())
                assert f"# {anchor.replace('-', ' ')}\n" in text, f"{page.name}: {anchor}"
