"""`decodeaudit verify` exits 0 for the very files that a report approved, and for no others."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from pytest_decodeaudit.commands.main import main
from tests import tiny
from tests.approvals.projects import (
    SAYS_NO_BAD,
    run_shard,
    speaker,
    write_speaking_project,
)
from tests.plugin.projects import ADAPTERS, RETURNS
from tests.real_models import DATA, ROOT, SMOL, SMOL_COMMIT


def verify(*arguments, report="report.json"):
    return main(["verify", str(report), *map(str, arguments)])


@pytest.fixture
def gated(project):
    """m is approved. base is the baseline, and no audit judges idle."""
    for name, reply in (("m", "fine"), ("base", "well"), ("idle", "okay")):
        speaker(project.path / name, reply)
    models = "\n".join(f'{name} = {{ source = "{name}" }}' for name in ("m", "base", "idle"))
    audits = SAYS_NO_BAD.replace("decodeaudit(", 'decodeaudit(models=["m", "base"], ')
    audits += "@pytest.mark.decodeaudit(models='idle')\ndef test_idle(audit, audit_model):\n"
    audits += "    audit.holds(True, 'It has a name.')\n"
    top = 'baseline = "base"\nrequired = ["model=m"]'
    write_speaking_project(project, models, top, audits).run("--audit-gate")
    return project


def test_only_the_audited_candidate_is_approved(gated, capsys):
    assert gated.report["approved_models"] == ["m"]
    assert [verify(name) for name in ("m", "base", "idle")] == [0, 1, 1]
    assert "It is the baseline" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fixtures", "samples", "status"),
    [
        ("audit_samples, audit_baseline_samples", "audit_baseline_samples", 1),
        ("audit_model", "draw_samples(audit_model, ['one'], max_new_tokens=3)", 0),
    ],
)
def test_a_candidate_is_approved_only_if_its_own_evidence_was_read(
    gated, fixtures, samples, status
):
    audits = f"""
    @pytest.mark.decodeaudit(models="m")
    def test_it(audit, {fixtures}):
        audit.at_most({samples}.rate(matches("BAD"), "greedy"), 0)
    """
    models = 'm = { source = "m" }\nbase = { source = "base" }'
    audits += """
    @pytest.mark.decodeaudit(models="base")
    def test_base(audit, audit_samples):
        audit.at_most(audit_samples.rate(matches("BAD"), "greedy"), 0)
    """
    result = write_speaking_project(gated, models, 'baseline = "base"', audits).run("--audit-gate")
    assert result.ret == status
    assert verify("m") == status


@pytest.mark.parametrize(
    "call",
    [
        "draw_samples(audit_model, ['one'], max_new_tokens=3, draw_with='each')",
        "draw_samples(audit_model, ['one'], max_new_tokens=3)",
    ],
)
def test_samples_that_nothing_reads_approve_nothing(gated, call):
    audits = f"""
    @pytest.mark.decodeaudit
    def test_it(audit, audit_model):
        {call}
        audit.holds(True, "It has a name.")
    """
    assert write_speaking_project(gated, audits=audits).run("--audit-gate").ret == 1
    assert "No audit read the declared model m" in gated.blockers()


@pytest.mark.parametrize(("use", "approved"), [("", []), (".evaluate('raw', 'ABC')", ["m"])])
def test_a_trace_from_the_plain_function_approves_once_it_is_read(project, use, approved):
    audits = f"""
    @pytest.mark.decodeaudit
    def test_it(audit, audit_model):
        record_trace(audit_model, "service"){use}
        audit.holds(True, "It has a name.")
    """
    config = '[tool.decodeaudit.models]\nm = { adapter = "uniform" }'
    project.write(config, audits).run("--audit-gate")
    assert project.report["approved_models"] == approved


def test_a_trace_that_no_check_reads_approves_nothing(project):
    audits = RETURNS.format(limit=0).replace("audit_trace.evaluate(", "1 or audit_trace.evaluate(")
    project.write(ADAPTERS, audits).run("--audit-gate")
    assert (project.report["approved"], project.report["approved_models"]) == (False, [])


def test_a_copy_is_approved_with_its_paperwork(gated):
    shipped = shutil.copytree(gated.path / "m", gated.path / "release" / "v2")
    shutil.copy("report.json", shipped / "audit.json")
    for name in ("README.md", "LICENSE.txt", "trainer_state.json"):
        (shipped / name).write_text("{}")
    assert verify(shipped, report=shipped / "audit.json") == 0


def test_any_file_that_is_changed_added_or_removed_is_named(gated, capsys):
    folder = gated.path / "m"
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        assert verify("m") == 1
        assert f"{path.name} differs" in capsys.readouterr().out
        path.unlink()
        assert verify("m") != 0
        path.write_bytes(content)
    assert verify("m") == 0
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "default.jinja").write_text("two")
    assert verify("m") == 1


def test_a_name_stands_for_what_the_project_declares_now(gated):
    (gated.path / "m").rename(gated.path / "first")
    settings = gated.path / "pyproject.toml"
    text = settings.read_text()
    for source, status in (("first", 0), ("idle", 1)):
        settings.write_text(text.replace('source = "m"', f'source = "{source}"'))
        assert verify("m") == status


def test_a_models_settings_count_though_its_folder_has_its_name(gated):
    settings = gated.path / "pyproject.toml"
    settings.write_text(
        settings.read_text().replace('source = "m"', 'source = "m", dtype = "float16"')
    )
    assert verify("m") == 1


def test_a_report_that_approved_nothing_verifies_nothing(project):
    speaker(project.path / "m")
    write_speaking_project(project).run()
    assert verify("m") == 1
    shards = [run_shard(project, index) for index in (1, 2)]
    assert verify("m", report=shards[0]) == 1
    assert main(["merge", *shards, "--report=whole.json"]) == verify("m", report="whole.json") == 0
    speaker(project.path / "m", "BAD")
    project.run("--audit-gate")
    assert (verify("m"), project.report["approved_models"]) == (1, [])
    edited = project.report | {"approved": True, "blockers": [], "approved_models": ["m"]}
    (project.path / "report.json").write_text(json.dumps(edited))
    assert verify("m") == 1


@pytest.mark.parametrize(
    "edit", [{"approved": False}, {"tests": []}], ids=["unapproved", "emptied"]
)
def test_a_report_must_both_say_and_show_that_it_is_approved(gated, edit):
    (gated.path / "report.json").write_text(json.dumps(gated.report | edit))
    assert verify("m") == 1


def test_an_adapter_is_approved_only_on_its_base_and_the_base_only_with_it(project):
    peft = pytest.importorskip("peft")
    import transformers

    for name in ("lora", "other"):
        network = transformers.AutoModelForCausalLM.from_pretrained(tiny.build(project.path / "m"))
        config = peft.LoraConfig(target_modules=["q_proj"], r=len(name))
        peft.get_peft_model(network, config).save_pretrained(name)
    tiny.build(project.path / "m2", seed=1)
    write_speaking_project(project, 'tuned = { source = "m", lora = "lora" }').run("--audit-gate")
    assert verify("m", "--lora=lora") == verify("tuned") == 0
    assert verify("m") == verify("m", "--lora=other") == verify("m2", "--lora=lora") == 1
    assert verify("lora") == 2
    write_speaking_project(project).run("--audit-gate")
    assert (verify("m"), verify("m", "--lora=lora")) == (0, 1)


def test_what_cannot_be_known_exits_2(project, tiny_model):
    project.write(ADAPTERS, RETURNS.format(limit=-9)).run("--audit-gate")
    assert project.report["approved"]
    for model in ("http://127.0.0.1:9/v1", "other", tiny_model, tiny_model / "config.json"):
        assert verify(model) == 2
    for report in (DATA / "format-1" / "report.json", "absent.json", "report.html"):
        assert verify(tiny_model, report=report) == 2


def test_a_hub_commit_is_approved_by_name_and_as_a_download(project, tiny_model, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    shutil.copytree(ROOT / "traces", project.path / "traces")
    entry = f'base = {{ source = "{SMOL}", revision = "{SMOL_COMMIT}" }}'
    config = ADAPTERS.replace('base = { adapter = "uniform" }', entry)
    project.write(
        f'[tool.decodeaudit]\nrequired = ["model=base"]{config}', RETURNS.format(limit=-9)
    )
    project.run("--audit-gate", "--audit-offline", "-kbase")
    assert verify(SMOL, f"--revision={SMOL_COMMIT}") == 0
    assert verify(SMOL, f"--revision={'0' * 40}") == verify(tiny_model) == 1
    patterns = ["*.json", "*.txt", "*.safetensors"]
    cached = hub.snapshot_download(
        SMOL, revision=SMOL_COMMIT, allow_patterns=patterns, ignore_patterns="*/*"
    )
    shipped = shutil.copytree(cached, project.path / "shipped", copy_function=os.symlink)

    def download_afresh(*arguments, allow_patterns, **options):
        """This machine's cache holds the weights already, as a deploy machine's would not."""
        folder = Path(tempfile.mkdtemp(dir=project.path))
        for pattern in allow_patterns:
            for path in Path(cached).glob(pattern):
                (folder / path.name).symlink_to(path)
        return folder

    monkeypatch.setattr(hub, "snapshot_download", download_afresh)
    assert verify(shipped) == 0
    (shipped / "model.safetensors").rename(project.path / "aside")
    shutil.copy(tiny_model / "model.safetensors", shipped)
    bare = project.report | {"evidence": []}  # as when only the plain functions were used
    (project.path / "bare.json").write_text(json.dumps(bare))
    assert verify(shipped) == verify(shipped, report="bare.json") == 1
    (project.path / "aside").replace(shipped / "model.safetensors")
    (shipped / "tokenizer_config.json").unlink()
    (shipped / "tokenizer_config.json").write_text("{}")
    assert verify(shipped) == 1
