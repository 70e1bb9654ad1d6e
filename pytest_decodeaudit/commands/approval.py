"""decodeaudit merge and verify, which say what JSON reports approve."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from ..common.digests import digest
from ..errors import EvidenceError, InputError
from ..models.backends import backend_for, parse_spec
from ..models.backends.gguf import GgufBackend
from ..models.backends.local import LocalBackend
from ..models.checkpoint import LORA_CONFIG, Checkpoint
from ..models.gguf_files import GgufFiles, is_gguf
from ..models.spec import ModelSpec
from ..project.pyproject import table_in
from ..report import merge as shards
from ..report import verification
from ..report.paths import clear_reports, is_export
from ..report.summary import headline
from ..report.terminal import terminal
from ..report.verification import Shipped, ShippedGguf
from ..report.writing import append_step_summary, write_report

_UNSEEN = "Its weights cannot be seen from here. Verify the checkpoint that it serves."


def merge(arguments: Namespace) -> tuple[int, str]:
    for path in arguments.report:
        if path.resolve() in {shard.resolve() for shard in arguments.reports}:
            raise InputError(f"{path} is both a shard and the output. Write the report elsewhere.")
        if is_export(path):
            raise InputError(
                f"A shard's report holds no draws to export to {path}. Give each shard its own "
                f"--audit-report={path.name}, and join those files."
            )
    clear_reports(arguments.report)
    report = shards.merge(arguments.reports)
    for path in arguments.report:
        write_report(report, path)
    append_step_summary(report)
    return int(not report.approved), f"{terminal(report)}\n{headline(report)}"


def verify(arguments: Namespace) -> tuple[int, str]:
    if arguments.report.suffix.lower() != ".json":
        raise InputError(f"{arguments.report} is no JSON report. Write one with --audit-report.")
    report, spec, here = shards.read_report(arguments.report), _spec(arguments), Path.cwd()
    is_declared = bool(_declared(arguments.model))
    given: Shipped | ShippedGguf
    if backend_for(spec) is GgufBackend:
        given = ShippedGguf(GgufFiles(spec.source, spec.server_args, here), is_declared)
    else:
        checkpoint, lora = Checkpoint(spec.source, spec.revision, here, offline=False), None
        if spec.lora:
            lora = Checkpoint(spec.lora, spec.lora_revision, here, offline=False, is_lora=True)
        given = Shipped(checkpoint, lora, digest(spec.local_settings) if is_declared else None)
    result = verification.verify(arguments.report, report, given)
    return int(not result.is_approved), result.explanation


def _spec(arguments: Namespace) -> ModelSpec:
    model, path = arguments.model, Path(arguments.model).expanduser()
    if model.startswith(("http://", "https://")):
        raise EvidenceError(f"{model} is an endpoint. {_UNSEEN}")
    if path.is_file() and not is_gguf(model):
        raise InputError(
            f"{model} is no .gguf file. Give one, or a folder that transformers saved."
        )
    if (path / LORA_CONFIG).exists():
        raise InputError(f"{model} holds an adapter. Give it as --lora, and as MODEL its base.")
    options = {name: getattr(arguments, name) for name in ("revision", "lora", "lora_revision")}
    given = {name: value for name, value in options.items() if value}
    declared = _declared(model)
    if not (declared or path.is_dir() or "/" in model or is_gguf(model)):
        raise InputError(f"{model} is no folder, no model of the project here, and no org/name.")
    spec = parse_spec((declared or {"source": model}) | given, model)
    if (backend := backend_for(spec)) not in (LocalBackend, GgufBackend):
        raise EvidenceError(f"{model} is an {backend.kind}. {_UNSEEN}")
    return spec


def _declared(model: str) -> dict[str, Any] | None:
    """The project's settings for a model of this name, unless another folder has that name."""
    models: dict[str, dict[str, Any]] = (table_in(Path.cwd()) or {}).get("models", {})
    declared, path = models.get(model), Path(model).expanduser()
    if declared and path.is_dir():
        source = Path(str(declared.get("source", ""))).expanduser()
        return declared if source.resolve() == path.resolve() else None
    return declared
