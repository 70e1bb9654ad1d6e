"""A project that release 0.1 recorded and accepted, used through the public interface alone."""

import shutil

import pytest

from tests.real_models import DATA


@pytest.fixture
def released(project):
    shutil.copytree(DATA / "release-0.1", project.path, dirs_exist_ok=True)
    return project


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_audits_pass_on_its_evidence_and_references(released):
    before = contents(released.path / "traces")
    released.run("--audit-gate", "--audit-offline").assert_outcomes(passed=10)
    assert released.report["approved"]
    assert contents(released.path / "traces") == before
