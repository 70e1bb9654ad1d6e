import pytest

from pytest_decodeaudit.commands.main import main
from tests import scripted
from tests.plugin.projects import upgraded_release

CONFIG = """
[tool.decodeaudit]
models.m.source = "m"
decoders.served = ["greedy", "temp0.7"]
tasks.t = {{ prompts = "p.txt", chat = false, draws_per_prompt = 120, seed = {seed} }}
"""
AUDITS = """
judge = stored(lambda prompt, text: text == "b", name="judge", version={version})

@pytest.mark.decodeaudit()
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(matches("a"), audit_decoder), 0.01)  # it fails
    audit.at_most(audit_samples.rate(judge, audit_decoder), 0.99)
"""


def files(project):
    return {
        p for p in (project.path / "traces").rglob("*") if p.is_file() and ".locks" not in p.parts
    }


@pytest.fixture
def outgrown(project):
    """The files of an earlier seed and judge, in a project that has moved on."""
    scripted.build(project.path / "m", {"Q": {"a": 0.6, "b": 0.4}})
    (project.path / "p.txt").write_text("Q")
    passing = AUDITS.replace('"a"', '"z"').replace("0.01", "0.5")
    project.write(CONFIG.format(seed=0), passing.format(version=1)).run()
    old = files(project)
    project.write(CONFIG.format(seed=1), passing.format(version=2)).run()
    project.write(CONFIG.format(seed=1), AUDITS.format(version=2))
    return old


def test_it_lists_what_is_unused_and_deletes_only_when_told(project, outgrown, capsys):
    (project.path / "traces" / "m" / "notes.txt").write_text("mine")
    before, unused = files(project), {path for path in outgrown if "look-" not in path.name}
    capsys.readouterr()
    assert main(["prune"]) == 0
    listed = capsys.readouterr().out.splitlines()[:-1]
    assert {project.path / "traces" / line for line in listed} == unused
    assert files(project) == before
    assert main(["prune", "--delete"]) == 0
    assert files(project) == before - unused
    passing = AUDITS.replace('"a"', '"z"').replace("0.01", "0.5").format(version=2)
    project.write(CONFIG.format(seed=1), passing).run("--audit-offline").assert_outcomes(passed=2)
    assert "also sampled before: 120 per prompt with seed 0" in str(project.report["notes"])


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("test_more.py", "import pytest\ndef test_x(audit):\n    pytest.skip('later')", "later"),
        ("test_more.py", "import no_such_module\ndef test_x(audit): ...", "was not collected"),
        ("p.txt", "Q\nQ", "did not run to its end"),
    ],
)
def test_it_works_only_from_a_whole_run(project, outgrown, capsys, path, text, said):
    (project.path / path).write_text(text)
    before = files(project)
    assert main(["prune", "--delete"]) == 2
    assert said in capsys.readouterr().err
    assert files(project) == before


def test_audits_that_a_default_run_leaves_out_keep_their_evidence(project, outgrown):
    (project.path / "slow").mkdir()
    (project.path / "test_audits.py").rename(project.path / "slow" / "release.py")
    (project.path / "test_other.py").write_text("def test_x(audit): audit.holds(True, '')")
    project.write('norecursedirs = ["slow"]' + CONFIG.format(seed=1))
    assert main(["prune", "--delete"]) == 0
    project.run("--audit-offline", "slow/release.py")
    assert project.verdicts() == ["FAIL", "FAIL"]


def test_the_run_behind_it_never_passes_for_a_gate(project, outgrown):
    assert project.run("--audit-gate", "--audit-offline", "--audit-usage=usage.json").ret != 0


def test_it_keeps_the_released_files_that_audits_use(project):
    upgraded_release(project)
    assert main(["prune", "--delete"]) == 0
    project.run("--audit-gate", "--audit-offline").assert_outcomes(passed=10)
