import pytest

from tests.plugin.projects import ADAPTERS, RETURNS

GOOD = "def test_good(audit):\n    audit.at_least(1, 0)\n"
BAD = {
    "skip": ("def test_bad(audit):\n    audit.at_least(1, 0)\n    pytest.skip('later')", "skipped"),
    "skip-mark": ("@pytest.mark.skip\ndef test_bad(audit):\n    pass", "skipped"),
    "xfail": ("@pytest.mark.xfail\ndef test_bad(audit):\n    audit.at_least(0, 1)", "at least 1"),
    "xfail-inconclusive": (
        "@pytest.mark.xfail\ndef test_bad(audit):\n    audit.at_least(float('nan'), 1)",
        "undefined",
    ),
    "xfail-assert": (
        "@pytest.mark.xfail\ndef test_bad(audit):\n    audit.at_least(1, 0)\n    assert 0",
        "xfail",
    ),
    "swallowed": (
        (
            "def test_bad(audit):\n    with pytest.raises(AssertionError):\n"
            "        audit.at_least(0, 1)"
        ),
        "at least 1",
    ),
    "silent": ("def test_bad(audit):\n    pass", "no finding"),
    "marked-only": ("@pytest.mark.decodeaudit\ndef test_bad():\n    pass", "no finding"),
    "asked-for-late": (
        "def test_bad(request):\n    request.getfixturevalue('audit')",
        "only while it runs",
    ),
    "clean-exit": ("def test_bad(audit):\n    pytest.exit('done', returncode=0)", "never finished"),
    "plain-failure": ("def test_bad():\n    assert 0", "The test failed"),
    "teardown": (
        "@pytest.fixture\ndef late(audit):\n    yield\n"
        "    with pytest.raises(AssertionError):\n        audit.at_least(0, 1)\n"
        "def test_bad(audit, late):\n    audit.at_least(1, 0)",
        "at least 1",
    ),
}


def test_a_clean_run_is_approved_only_under_the_gate(project):
    project.write("", GOOD + "def test_other():\n    pytest.skip()")
    for flags, approved in (([], False), (["--audit-gate"], True)):
        assert project.run(*flags).ret == 0
        assert (project.report["verdict"], project.report["approved"]) == ("PASS", approved)


@pytest.mark.parametrize("case", BAD)
def test_anything_short_of_passing_findings_blocks(project, case):
    source, reason = BAD[case]
    assert project.write("", GOOD + source).run("--audit-gate").ret == 1
    assert not project.report["approved"]
    assert reason in project.blockers()


def test_a_skipped_module_and_an_empty_selection_block(project):
    project.write("", GOOD + "def test_plain():\n    pass")
    assert project.run("--audit-gate", "-k", "plain").ret == 1
    assert "No audit ran" in project.blockers()
    project.pytester.makepyfile(test_more="import pytest\npytest.importorskip('not_installed')")
    assert project.run("--audit-gate").ret == 1
    assert "test_more.py was skipped" in project.blockers()


@pytest.mark.parametrize(
    "required", ["test_return", "test_audits.py", "test_audits.py::test_return"]
)
def test_required_audits_must_be_selected_in_full(project, required):
    project.write(
        f'[tool.decodeaudit]\nrequired = ["{required}"]\n' + ADAPTERS, RETURNS.format(limit=-9)
    )
    assert project.run("--audit-gate").ret == 0
    for narrowing in (
        ["-k", "service"],
        ["test_audits.py::test_return[base-queue-raw-ABC]"],
        ["--audit-only=model=base"],
    ):
        assert project.run("--audit-gate", *narrowing).ret == 1
        assert "not selected in full" in project.blockers()


def test_a_required_audit_that_does_not_exist_blocks(project):
    assert (
        project.write('[tool.decodeaudit]\nrequired = ["test_go"]', GOOD).run("--audit-gate").ret
        == 1
    )


def test_a_smoke_run_is_labelled_and_never_approved(project, tiny_model):
    project.write(
        "",
        f"""
        def test_smoke(audit):
            trace = record_trace(model := Model({str(tiny_model)!r}), "service")
            audit.reproduces(rerun_trace(model, trace, first=3), trace, atol=1e-3)
    """,
    ).run().stdout.fnmatch_lines(["*Smoke run: REPRODUCES*"])
    assert project.run("--audit-gate").ret == 1


def test_a_bad_start_removes_the_last_report(project):
    project.write("", GOOD).run("--audit-gate")
    assert (
        project.write("[tool.decodeaudit]\noops = 1").run("--audit-gate").ret
        == pytest.ExitCode.USAGE_ERROR
    )
    assert project.report is None


def test_accepting_is_no_gate_run(project):
    project.write("", GOOD)
    assert project.run("--audit-gate", "--audit-accept").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_run_still_reports(project, name):
    # A shell's background jobs ignore SIGINT, and their children inherit that.
    stop = (
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"def test_stop(audit):\n    signal.raise_signal(signal.{name})\n"
    )
    project.write("", GOOD + stop).run("--audit-report=r.md", "--audit-report=r.html", fresh=True)
    assert project.verdicts() == ["PASS"]
    for suffix in ("md", "html"):
        assert "The run was interrupted" in (project.path / f"r.{suffix}").read_text()
