"""The examples in the docs run, and the docs cover the public interface."""

import re
import shutil
import tomllib

import pytest

import pytest_decodeaudit
from pytest_decodeaudit.project.config import Config
from tests import scripted
from tests.real_models import ROOT, SMOL

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OURS = (ROOT / "pyproject.toml").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_configurations_are_valid():
    tables = [block for page in PAGES for block in blocks(page, "toml")]
    tables.append((ROOT / "examples" / "release-gate" / "pyproject.toml").read_text())
    assert all(
        Config.model_validate(tomllib.loads(t)["tool"]["decodeaudit"]).models for t in tables
    )


def with_its_own_task(page, folder):
    """The page's configuration, with a few rows and a model that answers at once."""
    scripted.build(folder / "model", {"answer.": "4"})
    (folder / "data").mkdir()
    for name in ("math.csv", "worked.csv"):
        (folder / "data" / name).write_text("question,working,answer\n" + "2 + 2?,Add.,4\n" * 60)
    return blocks(page, "toml")[0].replace(SMOL, "model")


# Those of servers.md run in tests/remote.
WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python") and page.stem != "servers"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_python_examples_run(page, project):
    pytest.importorskip("torch")
    shutil.copytree(ROOT / "traces", project.path / "traces")
    shutil.copytree(ROOT / "fixtures", project.path / "fixtures")
    small = next(line for line in OURS.splitlines() if line.startswith("smol-135m"))
    models = f"[tool.decodeaudit.models]\n{small}\n{small.replace('smol-135m', 'base')}\n"
    tasks = OURS[OURS.index("[tool.decodeaudit.tasks]") : OURS.index("[tool.ruff]")]
    config = f'[tool.decodeaudit]\nbaseline = "base"\n{models}{tasks}'
    offline = ["--audit-offline"]
    if page.stem == "data":
        config, offline = with_its_own_task(page, project.path), []
    if page.stem == "transfer":  # its notebook examples draw
        offline = []
    examples = (
        "\n".join(blocks(page, "python")) + "\ndef test_ran(audit):\n    audit.holds(True, '')"
    )
    result = project.write(config, examples).run(*offline, "--audit-accept", "-k", "not base-")
    # An example may well find fault with the model, but must do so through a check.
    judged = {
        f["test"]
        for f in project.report["findings"]
        if f["verdict"] != "PASS" and f["check"] != "evidence"
    }
    assert {test["id"] for test in project.report["tests"] if test["outcome"] != "passed"} == judged
    assert not project.report["run"]["problems"]
    for shown in blocks(page, "text"):
        lines = [line.strip() for line in shown.splitlines() if line.strip() not in ("", "...")]
        assert [line for line in lines if line not in result.stdout.str()] == []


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
            assert (
                not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text("utf-8").lower()
            )
