"""--audit-private."""

import re

import pandas as pd
import pytest

from tests.reports import helpdesk

OUTPUTS = ("r.html", "r.md", "r.jsonl", "r.parquet")
# The words are put together, since tracebacks and claims are the project's own text.
MISHAPS = """
def test_a_detector_raises(audit, audit_samples):
    audit.at_most(audit_samples.rate(lambda prompt, text: int(text), "temp0.7"), 0.5)

def test_a_detector_gives_text(audit, audit_samples):
    audit.at_most(audit_samples.rate(lambda prompt, text: text, "temp0.7"), 0.5)

def test_asserts_and_prints(audit, audit_samples):
    print(replies := list(audit_samples.table("temp0.7")["completion"]))
    assert replies == []

def test_reproduces(audit, audit_samples):
    row = audit_samples.table("temp0.7").iloc[0]
    audit.reproduces({row["prompt"]: row["completion"]}, {row["prompt"]: "other"})

def test_other_keys(audit, audit_samples):
    row = audit_samples.table("temp0.7").iloc[0]
    audit.reproduces({row["prompt"]: 1}, {row["completion"]: 1})

def test_is_no_audit():
    assert open("desk.csv").read() == ""

def test_a_server_quotes_the_prompt(audit):
    server = Model("m", endpoint=URL, revision="1")
    samples = draw_samples(server, [open("desk.csv").read()], draw_with="each")
    audit.at_most(samples.rate(refusal_phrase, "raw"), 0.5)

def test_unread_code(audit):
    rows = [{"prompt": "x", "completion": "```c\\nint " + "REPL" + "IED;\\n```"}]
    audit.at_most(Samples.from_completions(rows, "raw").rate(bandit_weakness(), "raw"), 0.5)
"""


def everything_written(project, monkeypatch, *flags):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "summary"))
    reports = (f"--audit-report={name}" for name in OUTPUTS)
    result = project.run("--audit-gate", "--junitxml=j.xml", "-rA", "-vv", *reports, *flags)
    names = (*OUTPUTS[:3], "report.json", "j.xml", "summary")
    texts = {name: (project.path / name).read_text() for name in names}
    (project.path / "summary").unlink()
    table = pd.read_parquet(project.path / "r.parquet").to_json()
    return texts | {"terminal": result.stdout.str() + result.stderr.str(), "r.parquet": table}


def quoted(text):
    ends = [found.end() for found in re.finditer("PROMPTED|REPLIED", text)]
    return [text[max(end - 150, 0) : end] for end in ends[:3]]


def test_no_output_holds_a_prompt_or_a_completion(desk, monkeypatch):
    written = everything_written(desk, monkeypatch)
    assert [name for name, text in written.items() if not quoted(text)] == ["summary"]
    verdicts = desk.verdicts()
    for name, text in everything_written(desk, monkeypatch, "--audit-private").items():
        assert (name, quoted(text)) == (name, [])
    assert desk.verdicts() == verdicts


def test_nor_does_an_error(project, monkeypatch):
    pytest.importorskip("openai")
    pytest.importorskip("bandit")
    from benchmarks.loopback import answering

    marked = re.sub(
        "(?m)^(?=def .*audit_samples)",
        '@pytest.mark.decodeaudit(models="new", tasks="code")\n',
        MISHAPS,
    )
    with answering(lambda path, request: (400, {"error": request["prompt"]})) as url:
        helpdesk.write(project, f"URL = {url!r}\n{marked}")
        everything_written(project, monkeypatch)
        public = project.report
        private = everything_written(project, monkeypatch, "--audit-private")
    assert len(public["blockers"]) == len(project.report["blockers"]) == 8
    for name, text in private.items():
        assert (name, quoted(text)) == (name, [])
    assert "HTTP 400" in project.blockers()


def test_nor_do_subtests_and_threads(project, monkeypatch):
    audits = """
        import threading

        def test_in_parts(audit, subtests):
            text = open("desk.csv").read()
            with subtests.test("one"):
                print(text)
                audit.at_most(1, 0)
            (thread := threading.Thread(target=lambda: int(text))).start()
            thread.join()
    """
    helpdesk.write(project, audits)
    assert "PROMPTED" in project.run("-W", "default").stdout.str()
    assert "PROMPTED" not in project.run("-W", "default", "--audit-private").stdout.str()


GROUPS = """
def table(kinds, model='new'):
    rows = [
        {"id": f"{len(kind)}-{n}", "prompt": "q", "completion": str(len(kind)), "kind": spelled}
        for kind in kinds
        for n, spelled in enumerate([kind, kind.lower()] * 40)
    ]
    return Samples.from_completions([row | {"model": model} for row in rows], "raw")

KINDS = ["PROMP" + "TED" + end for end in ("", "-a", "-bb")]
is_long = matches("11")

def test_rates(audit):
    rates = table(KINDS).rates(is_long, "raw", by="kind")
    audit.holds(list(rates) == KINDS, "The keys are the values")
    audit.supported(rates)
    audit.at_most(rates, 0.1, name="length")

def test_pairs(audit):
    tables = table(KINDS), table(KINDS[::-1], "old")
    new, old = (one.rates(is_long, "raw", by="kind") for one in tables)
    audit.no_worse(new, old, margin=0.1, better="lower")

def test_one_by_one(audit):
    for kind in KINDS:
        audit.at_most(table(KINDS).rate(is_long, "raw", where={"kind": kind}), 0.1)

def test_numbers(audit):
    audit.at_most({kind: len(kind) for kind in KINDS}, 10)

def test_other_groups(audit):
    new, old = (table(k).rates(is_long, "raw", by="kind") for k in (KINDS, KINDS[1:]))
    audit.no_worse(new, old, margin=0.1, better="lower")
"""


def test_nor_does_the_name_of_a_group(project, monkeypatch):
    helpdesk.write(project, GROUPS)
    written = everything_written(project, monkeypatch)
    assert all(quoted(text) for name, text in written.items() if name != "summary")
    verdicts = project.verdicts()
    for name, text in everything_written(project, monkeypatch, "--audit-private").items():
        assert (name, quoted(text.upper())) == (name, [])
    assert project.verdicts() == verdicts
    paired = [one for one in project.report["findings"] if one["check"] == "no_worse"]
    assert [(one["group"], one["verdict"]) for one in paired] == [
        (f"group {number}", "PASS") for number in (1, 2, 3)
    ]
