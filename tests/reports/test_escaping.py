from pytest_decodeaudit.common.escaping import markdown, printable
from tests.plugin.projects import ADAPTERS, RETURNS, tiny_config
from tests.real_models import DATA
from tests.reports.browser import opened

HOSTILE = "</pre><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
EVERYTHING = f"""
from pathlib import Path

def unwanted(prompt, completion):
    return True
unwanted.__name__ = {HOSTILE + "$x^$"!r}

@pytest.mark.decodeaudit(models="base", decoders=["served", "topp0.5..0.9"])
def test_return(audit, audit_trace, audit_decoder, audit_mapping):
    audit.at_least(audit_trace.evaluate(audit_decoder, audit_mapping).return_shift, -9)

@pytest.mark.decodeaudit(models="base")
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(unwanted, audit_decoder), 0.1)

def test_drift(audit):
    drift = Path({str(DATA)!r}, "drift")
    audit.reproduces(drift / "bfloat16.safetensors", drift / "float32.safetensors")
"""


def test_the_page_in_a_browser_shows_hostile_text_as_text(project, tiny_model, monkeypatch):
    completion = "<b id=injected>{{ 7*7 }}</b>"
    monkeypatch.setattr(
        "pytest_decodeaudit.models.detokenizer.Detokenizer._added", lambda *arguments: completion
    )
    (project.path / "prompts.txt").write_text(HOSTILE)
    project.write(tiny_config(tiny_model, draws=400), EVERYTHING).run(
        "--audit-gate", "--audit-report=r.html"
    )
    with opened(project.path / "r.html") as page:
        assert page.title() == page.inner_text("h1") == "Gate: FAIL"
        assert page.locator("h2").all_inner_texts()[0] == "What blocks it"
        assert page.locator("script, #injected").count() == 0
        assert HOSTILE in page.inner_text("body")
        assert completion in page.inner_text("body")
        widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
        assert len(widths) == 7
        assert min(widths) > 0


def test_markdown_is_short_and_joins_the_step_summary(project, monkeypatch):
    (summary := project.path / "summary").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    many = (
        "@pytest.mark.parametrize('n', range(200))\ndef test_many(audit, n):\n"
        "    audit.at_least(n, 999)"
    )
    project.write(ADAPTERS, RETURNS.format(limit=-9) + many).run(
        "--audit-gate", "--audit-report=r.md"
    )
    text = (project.path / "r.md").read_text()
    assert text.startswith("## Gate: FAIL")
    assert "The same cause blocks 199 other cases" in text
    assert len(text) < 4000
    assert summary.read_text().startswith("earlier\n\n## Gate: FAIL")


def test_text_cannot_drive_a_terminal_a_runner_or_a_page():
    assert printable("a\x1b[2J\n::error::b\u202e") == "a\\x1b[2J\n\\::error::b\\u202e"
    assert printable("##[a] ##vso[b]") == "##\\[a] ##vso\\[b]"
    assert markdown("[x](y)|<b>\n@all") == "\\[x\\](y)\\|\\<b\\> @\u2060all"
