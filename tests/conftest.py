import gc
import json
import os
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests import tiny, warm
from tests.warm.metadata import distributions

_HF_HOME = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Each run in this process makes many objects, so the default collects far too often.
gc.set_threshold(50_000, 20)


@pytest.fixture(autouse=True)
def _outside_ci_summaries(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(scope="module", autouse=True)
def _keep_collections_short():
    """Unloading a model collects garbage, which would walk all of torch's objects each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.build(tmp_path_factory.mktemp("models") / "tiny")


class UserProject:
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path

    def write(self, config, audits=None):
        self.pytester.makepyprojecttoml("[tool.pytest]\n" + textwrap.dedent(config))
        if audits:
            header = "import pytest\nfrom pytest_decodeaudit import *\n"
            self.pytester.makepyfile(test_audits=header + textwrap.dedent(audits))
        return self

    def run(self, *arguments, fresh=False):
        """`fresh` runs in a new process. The JSON report, if any, becomes `self.report`."""
        run = self.pytester.runpytest_subprocess if fresh else self.pytester.runpytest_inprocess
        reporting = [] if "--audit-plan" in arguments else ["--audit-report=report.json"]
        result = run("-p", "no:cacheprovider", "-p", "no:hypothesispytest", *reporting, *arguments)
        path = self.path / "report.json"
        self.report = json.loads(path.read_text()) if path.exists() else None
        return result

    def verdicts(self):
        return [finding["verdict"] for finding in self.report["findings"]]

    def notes(self):
        return " ".join(self.report["notes"])

    def blockers(self):
        return " ".join(f"{b['message']} {b['remedy']}" for b in self.report["blockers"])


@pytest.fixture(scope="session")
def warm_python():
    with warm.stand_in() as program:
        yield program


@pytest.fixture
def cold_start(project, monkeypatch):
    """New processes import everything themselves, and each has its own hash seed."""
    monkeypatch.setattr(sys, "executable", warm.COLD_PYTHON)


@pytest.fixture
def project(pytester, monkeypatch, warm_python):
    monkeypatch.setattr(sys, "executable", warm_python)
    monkeypatch.setattr("importlib.metadata.distributions", distributions)
    monkeypatch.setenv("HF_HOME", _HF_HOME)  # pytester moves the home folder
    # pytester unloads what a run imported, which numpy and torch do not survive.
    monkeypatch.setattr(
        "_pytest.pytester.SysModulesSnapshot.restore", _unload_project_modules(pytester)
    )
    return UserProject(pytester)


def _unload_project_modules(pytester):
    folder = str(pytester.path)

    def restore(snapshot):
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(folder):
                del sys.modules[name]

    return restore


@pytest.fixture
def drawn_rows(monkeypatch):
    """Every draw that a model finishes. Rescoring is not counted."""
    pytest.importorskip("torch")
    from pytest_decodeaudit.models.sampling.engine import Engine

    drawn, run = [], Engine.run

    def counting(*arguments):
        for completed in run(*arguments):
            drawn.extend(one for one in completed if one.request.tokens is None)
            yield completed

    monkeypatch.setattr(Engine, "run", counting)
    return drawn


@pytest.fixture
def listen():
    """Starts a server for the rest of the test, and gives its address."""
    pytest.importorskip("openai")
    from benchmarks.loopback import answering

    with ExitStack() as stack:
        yield lambda respond: stack.enter_context(answering(respond))


@pytest.fixture
def served(listen):
    from pytest_decodeaudit import Model

    def model(respond, engine="vllm", **options):
        return Model("served", endpoint=listen(respond), revision="1", engine=engine, **options)

    return model
